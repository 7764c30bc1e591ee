"""What a compute host does to a VM's packet, apart from the VM's own policies."""

import functools
import ipaddress
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from networking_calico.model import addresses, keys, protocols
from networking_calico.model.addresses import Network
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy.rules import NO_PORT, Packet, Policy, Truth
from networking_calico.policy.settings import FelixSettings

IP_IN_IP = 4
METADATA_ADDRESS, METADATA_PORT = "169.254.169.254", 80
DNS_PORT = 53

_VXLAN_PORT = 4789
_TUNNEL_SETTINGS = ("vxlanPort", "allowIPIPPacketsFromWorkloads", "allowVXLANPacketsFromWorkloads")


def switch_for(packet: Packet) -> str:
    """The field of FelixConfiguration that lets a VM send this kind of tunnel."""
    return f"allow{'IPIP' if packet.protocol == IP_IN_IP else 'VXLAN'}PacketsFromWorkloads"


class Hosts:
    """``addresses`` are the hosts' own, each with what to call its owner."""

    def __init__(self, documents: Mapping[str, Json | None], policies: Sequence[Policy]) -> None:
        def under(prefix: str) -> dict[str, Json | None]:
            return {k.removeprefix(prefix): v for k, v in documents.items() if k.startswith(prefix)}

        self.settings = FelixSettings(documents).of
        self.addresses: dict[str, str] = {}
        for name, node in under(keys.NODES).items():
            self.addresses |= dict.fromkeys(_node_addresses(section(node, "spec")), f"Node {name}")
        self._host_endpoints: dict[str, dict[str, Json | None]] = defaultdict(dict)
        for name, document in under(keys.HOST_ENDPOINTS).items():
            spec = section(document, "spec")
            self._host_endpoints[str(spec.get("node"))][name] = document
            expected = _plain_addresses(*strings(spec.get("expectedIPs")))
            self.addresses |= dict.fromkeys(expected, f"HostEndpoint {name}")
        specs = [section(each, "spec") for each in under(keys.ALL_ENDPOINTS).values()]
        named = (spec.get(each) for spec in specs for each in ("ipv4Gateway", "ipv6Gateway"))
        self._gateways = set(_plain_addresses(*named))
        pools = {name: section(each, "spec") for name, each in under(keys.IP_POOLS).items()}
        self._pools = [
            (name, prefix, spec)
            for name, spec in pools.items()
            if (prefix := addresses.parse_prefix(str(spec.get("cidr"))))
        ]
        self.forward_policies = [
            each for each in policies if each.applies_on_forward or each.unreadable
        ]
        self.filters_on = functools.cache(self._filters_on)

    @property
    def pool_prefixes(self) -> list[Network]:
        return [prefix for _, prefix, _ in self._pools]

    def character(self, host: str) -> object:
        """Equal for two hosts that treat every packet alike."""
        reasons = (self.filters_on, self.lacks_ipv6, self.why_not_translated, self.why_unpoliced)
        tunnels = (self.settings(host).text(name) for name in _TUNNEL_SETTINGS)
        return *(each(host) for each in reasons), *tunnels

    def special_traffic(self, host: str) -> list[tuple[int, int | None]]:
        """The protocols and ports that a VM's host may treat apart from all others."""
        udp = [(protocols.UDP, each) for each in (self._vxlan_port(host), DNS_PORT)]
        return [(IP_IN_IP, None), (protocols.TCP, METADATA_PORT), *udp]

    def service_for(self, host: str, packet: Packet) -> str:
        """If Felix hands a VM's packet to the host before any policy: what must be listening."""
        if (packet.protocol, packet.port) == (protocols.UDP, DNS_PORT):
            is_for_host = packet.destination in self._gateways
            return f"The DHCP agent's DNS server must be running on {host}" if is_for_host else ""
        settings = self.settings(host)
        address = settings.text("metadataAddr", "127.0.0.1")
        is_metadata = packet[1:4] == (METADATA_ADDRESS, protocols.TCP, METADATA_PORT)
        if not is_metadata or address.lower() == "none":
            return ""
        port = settings.text("metadataPort", "8775")
        return f"Nova's metadata API must be listening at {address}:{port} on {host}"

    def drops_as_tunnel(self, host: str, packet: Packet) -> Truth:
        """Whether Felix drops a VM's packet as VXLAN or IP-in-IP, before any policy."""
        switch = self.settings(host).get(switch_for(packet))
        if packet.protocol not in (protocols.UDP, IP_IN_IP) or (switch and switch.is_true):
            return False
        if packet.protocol == IP_IN_IP:
            return True
        return NO_PORT if packet.port is None else packet.port == self._vxlan_port(host)

    def lacks_ipv6(self, host: str) -> str:
        setting = self.settings(host).get("ipv6Support")
        return f"ipv6Support is false in {setting.place}" if setting and not setting.is_true else ""

    def why_not_translated(self, host: str) -> str:
        setting = self.settings(host).get("floatingIPs")
        if not setting or setting.text.lower() == "enabled":
            return ""
        return f"floatingIPs is {setting.text} in {setting.place}, so it may not be translated"

    def masquerade_of(self, packet: Packet) -> str:
        """If the packet leaves the sender's host with that host's address: why."""
        if not self._pools:
            return ""
        source, destination = map(ipaddress.ip_address, packet[:2])
        for _, prefix, spec in self._pools:
            if destination in prefix and spec.get("allowedUses") != ["LoadBalancer"]:
                return ""
        return next(
            (
                f"IPPool {name} has natOutgoing, so the receiver sees the address of the sender's "
                "host, which no VM's group or label selects"
                for name, prefix, spec in self._pools
                if source in prefix and spec.get("natOutgoing") is True
            ),
            "",
        )

    def why_not_forwarded(self, address: str) -> str:
        """Why an address that is no VM's isn't simply beyond the host; ``""`` if it is."""
        parsed = ipaddress.ip_address(address)
        is_special = parsed.is_multicast or parsed.is_unspecified or address == "255.255.255.255"
        if is_special or parsed.is_loopback or parsed.is_link_local:
            return f"{address} is not routed: a packet for the compute host itself is not evaluated"
        if address in self._gateways:
            return f"{address} is on the compute host itself, whose own packets are not evaluated"
        if owner := self.addresses.get(address):
            return f"{address} belongs to the {owner}, whose own packets are not evaluated"
        return ""

    def _vxlan_port(self, host: str) -> int:
        text = self.settings(host).text("vxlanPort")
        return (int(text) if text.isdecimal() else 0) or _VXLAN_PORT

    def _filters_on(self, host: str) -> tuple[str, ...]:
        """What else on the host may drop a packet that the VM's policies allow."""
        found: list[str] = []
        for name, document in self._host_endpoints.get(host, {}).items():
            labels = {k: str(v) for k, v in section(document, "metadata", "labels").items()}
            # Its profiles may give it more labels.
            has_profiles = section(document, "spec").get("profiles")
            found += (
                f"{policy.title} may apply on forward at the HostEndpoint {name} on {host}, which "
                "is not evaluated"
                for policy in self.forward_policies
                if not policy.namespace and (has_profiles or policy.matches(labels))
            )
        settings = self.settings(host)
        for name in ("iptablesFilterAllowAction", "nftablesFilterAllowAction"):
            if (action := settings.get(name)) and action.text.lower() == "return":
                found.append(f"{name} is Return in {action.place}, so the host's own rules decide")
        return tuple(found)

    def why_unpoliced(self, host: str) -> str:
        """Why Felix may not be applying the VM's policies at all."""
        settings = self.settings(host)
        prefixes = settings.get("interfacePrefix")
        if prefixes and "tap" not in prefixes.text.split(","):
            return (
                f"interfacePrefix lacks tap in {prefixes.place}, so Felix ignores VMs' interfaces"
            )
        return settings.doubt


def _node_addresses(spec: Json) -> Iterator[str]:
    bgp, listed = section(spec, "bgp"), spec.get("addresses")
    yield from _plain_addresses(bgp.get("ipv4Address"), bgp.get("ipv6Address"))
    if isinstance(listed, list):
        yield from _plain_addresses(*(section(each).get("address") for each in listed))


def _plain_addresses(*values: Any) -> Iterator[str]:
    """An interface's address may be written with its subnet's length."""
    return filter(None, (addresses.single(str(each).partition("/")[0]) for each in values if each))
