"""Turn what etcd holds into guests: who is behind each tap, and on which subnets.

Anyone may have written these values, and parts of them are tenants' text. So each part is parsed
into a type here, or matched against a pattern. Only an extra option's value goes on as it came.
"""

import ipaddress
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from networking_calico.model.endpoints import (
    DHCP_OPTIONS_ANNOTATION,
    FQDN_ANNOTATION,
    NETWORK_ANNOTATION,
    StoredEndpoint,
)
from networking_calico.model.records import DhcpOption
from networking_calico.model.resources import Json, strings

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Prefix = ipaddress.IPv4Network | ipaddress.IPv6Network

_TAP = re.compile(r"tap[-\w]{1,12}", re.ASCII)
_MAC = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}")
_ID = re.compile(r"[-\w]{1,64}", re.ASCII)
_DNS_NAME = re.compile(r"(?=.{1,253}$)[-\w]{1,63}(\.[-\w]{1,63})*", re.ASCII)
# dnsmasq takes them all on one line, whose length is limited.
_MOST_LEASES = 20
_MALFORMED = (ValueError, KeyError, TypeError, RecursionError)


class ServedSubnet(NamedTuple):
    key: str
    prefix: Prefix
    gateway: Address | None
    dns_servers: tuple[Address, ...]
    routes: tuple[tuple[Prefix, Address], ...]
    ipv6_mode: str  # "" unless the subnet's two modes agree


class Lease(NamedTuple):
    address: Address
    subnet: ServedSubnet


class Guest(NamedTuple):
    port_id: str
    network_id: str
    tap: str
    mac: str
    fqdn: str
    leases: tuple[Lease, ...]  # for its first IPv4 address, and for each IPv6 address
    options: tuple[DhcpOption, ...]


def guests_of(
    endpoints: Mapping[str, Json], subnets: Mapping[str, Json], domain: str, problems: list[str]
) -> dict[str, Guest]:
    """The guests that have a subnet with DHCP, by tap. Where two keys compete, the later wins."""
    by_network: dict[str, dict[str, Json]] = defaultdict(dict)
    for key, subnet in reversed(list(subnets.items())):
        by_network[str(subnet.get("network_id"))][key] = subnet
    guests = {}
    for key, document in endpoints.items():
        endpoint = StoredEndpoint(key, document)
        own_subnets = by_network.get(str(endpoint.annotations.get(NETWORK_ANNOTATION)), {})
        try:
            if leases := _leases(endpoint, list(_parsed(own_subnets, problems))):
                guest = _guest(endpoint, leases, domain, problems)
                guests[guest.tap] = guest
        except _MALFORMED as error:
            problems.append(f"{key} is not served, because it is malformed: {error!r}")
    return guests


def _parsed(subnets: Mapping[str, Json], problems: list[str]) -> Iterator[ServedSubnet]:
    for key, spec in subnets.items():
        mode = spec.get("ipv6_ra_mode")
        try:
            yield ServedSubnet(
                key,
                _prefix(spec["cidr"]),
                _address(spec["gateway_ip"]) if spec.get("gateway_ip") else None,
                tuple(map(_address, strings(spec.get("dns_servers")))),
                tuple(
                    (_prefix(each["destination"]), _address(each["nexthop"]))
                    for each in spec.get("host_routes") or ()
                ),
                str(mode) if mode and mode == spec.get("ipv6_address_mode") else "",
            )
        except _MALFORMED as error:
            problems.append(f"{key} is not served, because it is malformed: {error!r}")


def _address(value: object) -> Address:
    # Python takes any text after a '%' as an IPv6 scope, and would print it again.
    return ipaddress.ip_address(str(value).partition("%")[0])


def _prefix(value: object) -> Prefix:
    address, slash, length = str(value).partition("/")
    return ipaddress.ip_network(f"{_address(address)}{slash}{length}", strict=False)


def _leases(endpoint: StoredEndpoint, subnets: list[ServedSubnet]) -> tuple[Lease, ...]:
    pairs = strings(endpoint.spec.get("allowedIps"))
    fixed = (_prefix(each).network_address for each in endpoint.nets if each not in pairs)
    leases = [
        Lease(address, subnet)
        for address in fixed
        if (subnet := next((each for each in subnets if address in each.prefix), None))
    ]
    ipv4 = [each for each in leases if each.address.version == 4]
    return (*ipv4[:1], *(each for each in leases if each.address.version == 6))


def _guest(
    endpoint: StoredEndpoint, leases: tuple[Lease, ...], domain: str, problems: list[str]
) -> Guest:
    port_id, annotations = endpoint.port_id, endpoint.annotations
    # Without a dns extension driver there is no annotation. Neutron's own agent uses this name.
    fqdn = f"host-{re.sub('[.:]', '-', str(leases[0].address))}.{domain}".strip(".")
    given = str(annotations.get(FQDN_ANNOTATION, fqdn)).removesuffix(".")
    if _DNS_NAME.fullmatch(given):
        fqdn = given
    else:
        problems.append(f"port {port_id}: its name {given!r} is left out: it is no host name")
    if len(leases) > _MOST_LEASES:
        problems.append(f"port {port_id}: only its first {_MOST_LEASES} addresses are served")
    try:
        listed = json.loads(annotations.get(DHCP_OPTIONS_ANNOTATION, "[]"))
        options = [DhcpOption(int(version), str(name), str(text)) for version, name, text in listed]
    except (*_MALFORMED, OverflowError):
        options = []
        problems.append(f"port {port_id}: its DHCP options are left out: they are malformed")
    return Guest(
        port_id,
        _matching(_ID, annotations[NETWORK_ANNOTATION]),
        _matching(_TAP, endpoint.spec["interfaceName"]),
        _matching(_MAC, str(endpoint.spec["mac"]).lower()),
        fqdn,
        leases[:_MOST_LEASES],
        tuple(options),
    )


def _matching(pattern: re.Pattern[str], text: str) -> str:
    if not pattern.fullmatch(text):
        raise ValueError(text)
    return text
