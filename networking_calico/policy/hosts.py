"""What a compute host does to a packet apart from the VMs' policies."""

import functools
import ipaddress
from collections.abc import Iterator, Mapping
from typing import Any

from networking_calico.model import addresses, keys, protocols
from networking_calico.model.resources import Json, section
from networking_calico.policy.holders import strings
from networking_calico.policy.packets import Packet
from networking_calico.policy.rules import NO_PORT
from networking_calico.policy.truth import Truth, Unsure

IP_IN_IP = 4
_VXLAN_PORT = 4789


def switch_for(packet: Packet) -> str:
    """The field of FelixConfiguration that lets a VM send this kind of tunnel."""
    return f"allow{'IPIP' if packet.protocol == IP_IN_IP else 'VXLAN'}PacketsFromWorkloads"


class Hosts:
    def __init__(self, documents: Mapping[str, Json | None]) -> None:
        def specs(prefix: str) -> dict[str, Json]:
            own = (key for key in documents if key.startswith(prefix))
            return {key.removeprefix(prefix): section(documents[key], "spec") for key in own}

        self._settings = specs(keys.FELIX_CONFIGURATIONS)
        self._host_endpoints = specs(keys.HOST_ENDPOINTS)
        self._nodes = specs(keys.NODES)
        self._gateways = {
            address
            for spec in specs(keys.ALL_ENDPOINTS).values()
            for address in _addresses(spec.get("ipv4Gateway"), spec.get("ipv6Gateway"))
        }
        self.filters_on = functools.cache(self._filters_on)
        self.why_not_forwarded = functools.cache(self._why_not_forwarded)

    def drops_as_tunnel(self, host: str, packet: Packet) -> Truth:
        """Whether Felix drops a VM's packet as VXLAN or IP-in-IP, before any policy."""
        if packet.protocol not in (protocols.UDP, IP_IN_IP):
            return False
        common = self._settings.get("default", {})
        drops = _drops_as_tunnel(common, packet)
        own = self._settings.get(f"node.{host}")
        if own and _drops_as_tunnel(common | own, packet) != drops:
            return Unsure(f"the per-host FelixConfiguration node.{host} is not evaluated")
        return drops

    def _filters_on(self, host: str) -> tuple[str, ...]:
        """What else on the host may drop a packet that the VM's policies allow."""
        found = [
            f"the HostEndpoint {name} on {host} is not evaluated"
            for name, spec in self._host_endpoints.items()
            if spec.get("node") == host
        ]
        if self._settings.get(f"node.{host}", {}).get("interfacePrefix"):
            found.append(f"interfacePrefix of FelixConfiguration node.{host} is not evaluated")
        return tuple(found)

    def _why_not_forwarded(self, address: str, host: str) -> str:
        """Why an address that is no VM's isn't simply beyond the host; ``""`` if it is."""
        parsed = ipaddress.ip_address(address)
        is_special = parsed.is_multicast or parsed.is_unspecified or address == "255.255.255.255"
        if is_special or parsed.is_loopback or parsed.is_link_local:
            return f"{address} is not routed: a packet for the compute host itself is not evaluated"
        if address in self._gateways or address in _node_addresses(self._nodes.get(host, {})):
            return f"{address} is on the compute host itself, whose own packets are not evaluated"
        for name, spec in self._host_endpoints.items():
            if address in _addresses(*strings(spec.get("expectedIPs"))):
                return f"{address} belongs to the HostEndpoint {name}, which is not evaluated"
        return ""


def _drops_as_tunnel(settings: Json, packet: Packet) -> Truth:
    if settings.get(switch_for(packet)) is True:
        return False
    if packet.protocol == IP_IN_IP:
        return True
    if packet.port is None:
        return NO_PORT
    return packet.port == (settings.get("vxlanPort") or _VXLAN_PORT)


def _node_addresses(spec: Json) -> Iterator[str]:
    bgp, listed = section(spec, "bgp"), spec.get("addresses")
    yield from _addresses(bgp.get("ipv4Address"), bgp.get("ipv6Address"))
    if isinstance(listed, list):
        yield from _addresses(*(section(each).get("address") for each in listed))


def _addresses(*values: Any) -> Iterator[str]:
    """An interface's address may be written with its subnet's length."""
    return filter(None, (addresses.single(str(each).partition("/")[0]) for each in values))
