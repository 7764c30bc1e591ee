"""A pure function from guests and the host's links to what the host should run.

Each tap has a dnsmasq of its own, for DHCP and router advertisements. It knows one guest and holds
no state. So a lease is bound to its tap, and a bad option can hurt only its own port. With just one
interface, dnsmasq also binds its socket to the device, which is how renewals by unicast reach it.

Each network has one more dnsmasq, for DNS. It answers only what arrives on that network's taps.
"""

import ipaddress
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.dhcp.guests import Address, Guest, Lease, Prefix
from networking_calico.dhcp.settings import INFINITE, AgentSettings
from networking_calico.model.records import DhcpOption

Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface

# The server addresses of networks that have no usable gateway. They end before the metadata's.
_LINK_LOCAL = range(0xA9FE_0100, 0xA9FE_A900)  # 169.254.1.0 to 169.254.168.255
_LONGEST_IPV6_RANGE = 64  # dnsmasq serves no wider one
_IPV6_MODES = {"slaac": "ra-only", "dhcpv6-stateless": "ra-stateless"}
# As Neutron does, let an option depend on whether the client is iPXE.
_OPTION_NAME = re.compile(r"(tag:!?[-\w]+,)?([-\w]+)", re.ASCII)
_IPXE_TAGS = ("dhcp-match=set:ipxe,175", "dhcp-userclass=set:ipxe6,iPXE")
# In this form dnsmasq finds neither a comment nor an open quote.
_PLAIN_VALUE = re.compile(r'([^"#]|"[^"\\]*")*')
# Neutron's agent finds a client by this option. Ours goes by the tap.
_CLIENT_ID = ("client-id", "61")


class Tap(NamedTuple):
    link_index: int  # differs when a tap is made again under the same name
    mtu: int


class Server(NamedTuple):
    """One dnsmasq's configuration."""

    lines: tuple[str, ...]
    # More lines, of which dnsmasq may refuse some. Each has what to call it in the log.
    options: tuple[tuple[str, str], ...] = ()


class Plan(NamedTuple):
    addresses: dict[str, set[Interface]]  # by tap
    servers: dict[str, Server]  # by a name that suits a file


class _Offer(NamedTuple):
    """A lease, with the range and the host's address from which it is served."""

    lease: Lease
    prefix: Prefix
    server: Address

    @property
    def dns_servers(self) -> list[Address]:
        """As in Neutron, a subnet whose server is 0.0.0.0 or :: announces none."""
        named = self.lease.subnet.dns_servers
        return [each for each in named if not each.is_unspecified] if named else [self.server]

    @property
    def tap_address(self) -> Interface:
        # dnsmasq advertises an IPv6 range only if the tap has an address with its length.
        length = self.prefix.prefixlen if self.server.version == 6 else 32
        return ipaddress.ip_interface(f"{self.server}/{length}")


def plan(
    guests: Iterable[Guest],
    taps: Mapping[str, Tap],
    hosts_own: Collection[Prefix],
    settings: AgentSettings,
    problems: list[str],
) -> Plan:
    """``hosts_own`` are the networks of the host's other links. A gateway in one is refused."""
    made = Plan({}, {})
    present = sorted((each for each in guests if each.tap in taps), key=lambda each: each.tap)
    leased = {lease.address for guest in present for lease in guest.leases}
    for guest in present:
        offers = []
        for lease in guest.leases:
            offer = _offer(guest, lease, hosts_own, problems)
            server = offer.server
            if server.version == 6 and (server in leased or any(server in e for e in hosts_own)):
                problems.append(
                    f"port {guest.port_id}: {lease.address} is not served, because the host would "
                    f"have to take {server}, which is a VM's or in one of its own networks"
                )
            else:
                offers.append(offer)
        made.addresses[guest.tap] = {each.tap_address for each in offers}
        made.servers[guest.tap] = _dhcp_server(guest, offers, taps[guest.tap], settings, problems)
    made.servers.update(_dns_servers(present, made.addresses, settings, problems))
    return made


def _offer(
    guest: Guest, lease: Lease, hosts_own: Collection[Prefix], problems: list[str]
) -> _Offer:
    prefix, gateway = lease.subnet.prefix, lease.subnet.gateway
    if gateway and (own := next((each for each in hosts_own if gateway in each), None)):
        problems.append(
            f"the gateway {gateway} of network {guest.network_id} is not put on any tap, because "
            f"this host uses {own} itself"
        )
        gateway = None
    if prefix.version == 4:
        spare = _LINK_LOCAL[zlib.crc32(guest.network_id.encode()) % len(_LINK_LOCAL)]
        return _Offer(lease, prefix, gateway or ipaddress.IPv4Address(spare))
    length = max(prefix.prefixlen, _LONGEST_IPV6_RANGE)
    prefix = ipaddress.ip_network(f"{lease.address}/{length}", strict=False)
    # A prefix's first address is reserved for its routers.
    return _Offer(lease, prefix, gateway if gateway and gateway in prefix else prefix[0])


def _dhcp_server(
    guest: Guest, offers: Sequence[_Offer], tap: Tap, settings: AgentSettings, problems: list[str]
) -> Server:
    seconds = "infinite" if settings.lease_seconds == INFINITE else str(settings.lease_seconds)
    leased = (each.lease.address for each in offers if each.lease.subnet.ipv6_mode != "slaac")
    lines = [
        # A change to this line restarts dnsmasq, whose socket would stay bound to the old tap.
        f"# Port {guest.port_id!a}, on link {tap.link_index} with MTU {tap.mtu}",
        *shared_lines(settings, guest.network_id),
        f"interface={guest.tap}",
        *("port=0", "leasefile-ro", "dhcp-authoritative", "no-ping"),
        *("dhcp-ignore-clid", "dhcp-ignore-names", *_IPXE_TAGS),
        f"dhcp-host={_listed([guest.mac, *leased])}",
        *(["dhcp-broadcast"] if settings.broadcasts_replies else []),
    ]
    options: dict[str, str] = {}
    if ipv4 := next((each for each in offers if each.prefix.version == 4), None):
        start = ipv4.prefix.network_address
        lines.append(f"dhcp-range={start},static,{ipv4.prefix.netmask},{seconds}")
        if ipv4.server not in ipv4.prefix:
            lines.append(f"shared-network={guest.tap},{start}")
        options |= _ipv4_options(guest, ipv4, tap, settings)
    if ipv6 := [each for each in offers if each.prefix.version == 6]:
        lines += _ipv6_lines(guest, ipv6, seconds)
        servers = dict.fromkeys(server for each in ipv6 for server in each.dns_servers)
        options["option6:dns-server"] = _listed(each for each in servers if each.version == 6)
        if domain := guest.fqdn.partition(".")[2]:
            options["option6:domain-search"] = domain
    # Of two lines for one option, dnsmasq takes the later. So the port's own come last.
    every = [*options.items(), *_extra_options(guest, problems)]
    return Server(
        tuple(lines),
        tuple(
            (f"dhcp-option={name},{value}".removesuffix(","), f"port {guest.port_id}: its {name}")
            for name, value in every
        ),
    )


def _ipv4_options(guest: Guest, offer: _Offer, tap: Tap, settings: AgentSettings) -> dict[str, str]:
    gateway, (name, _, domain) = offer.lease.subnet.gateway, guest.fqdn.partition(".")
    options = {
        "option:router": str(gateway or ""),
        "option:dns-server": _listed(each for each in offer.dns_servers if each.version == 4),
        "option:mtu": str(tap.mtu),
        # Not in dhcp-host, where a name such as "ignore" or "45m" would be a keyword.
        "12": quoted(name),
    }
    if domain:
        options["option:domain-name"] = quoted(domain)
    # The guest must reach its router, and this server for renewals, even outside its subnet.
    outside = (each for each in (gateway, offer.server) if each and each not in offer.prefix)
    routes = {f"{each}/32": "0.0.0.0" for each in outside}
    routes |= {str(to): str(via) for to, via in offer.lease.subnet.routes}
    if routes:
        if gateway:  # A client that takes these routes ignores the option "router".
            routes.setdefault("0.0.0.0/0", str(gateway))
        pairs = ",".join(f"{to},{via}" for to, via in routes.items())
        options["option:classless-static-route"] = options["249"] = pairs  # 249 is Microsoft's.
    timers = {"option:T1": settings.renewal_seconds, "option:T2": settings.rebinding_seconds}
    return options | {timer: str(seconds) for timer, seconds in timers.items() if seconds}


def _ipv6_lines(guest: Guest, offers: Sequence[_Offer], seconds: str) -> Iterator[str]:
    """The prefix is never on-link, because a guest reaches even its neighbours through the host."""
    yield "enable-ra"
    for prefix, mode in {each.prefix: each.lease.subnet.ipv6_mode for each in offers}.items():
        served_as = _IPV6_MODES.get(mode, "static")
        yield f"dhcp-range={prefix[0]},{served_as},off-link,{prefix.prefixlen},{seconds}"
    if not any(each.lease.subnet.gateway for each in offers):
        # The host must still be a router, but a guest's other network should get its traffic.
        yield f"ra-param={guest.tap},low,0"


def _extra_options(guest: Guest, problems: list[str]) -> Iterator[tuple[str, str]]:
    versions = {each.address.version for each in guest.leases}
    for option in guest.options:
        if option.name in _CLIENT_ID:
            continue
        if option.ip_version not in versions:
            reason = f"the port has no IPv{option.ip_version} address on a subnet with DHCP"
        elif not (name := _name_for_dnsmasq(option)):
            reason = "that is no option's name"
        elif not option.value.isprintable():
            reason = "its value holds a control character"
        else:
            is_plain = _PLAIN_VALUE.fullmatch(option.value)
            yield name, option.value if is_plain else quoted(option.value)
            continue
        problems.append(f"port {guest.port_id}: its option {option.name!r} is left out: {reason}")


def _name_for_dnsmasq(option: DhcpOption) -> str | None:
    if not (match := _OPTION_NAME.fullmatch(option.name)):
        return None
    tag, name = match.groups("")
    kind = "option6:" if option.ip_version == 6 else "" if name.isdigit() else "option:"
    return tag + kind + name


def _dns_servers(
    guests: Sequence[Guest],
    addresses: Mapping[str, set[Interface]],
    settings: AgentSettings,
    problems: list[str],
) -> dict[str, Server]:
    """A server for each network on which some guest is told to ask the host.

    Only one process can answer at an address. So networks with the same gateway get one server
    between them, which knows no names: it would tell each network the other's.
    """
    asking = [each for each in guests if not all(own.subnet.dns_servers for own in each.leases)]
    networks_at = defaultdict(set)
    for guest in asking:
        for each in addresses[guest.tap]:
            networks_at[each.ip].add(guest.network_id)
    sharing = set().union(*(own for own in networks_at.values() if len(own) > 1))
    problems += (
        f"network {each} gets no names of its VMs, because another network here has its gateway"
        for each in sorted(sharing)
    )
    lines: dict[str, list[str]] = defaultdict(list)
    for guest in asking:
        server = "shared" if guest.network_id in sharing else guest.network_id
        lines[server] += [f"interface={guest.tap}"]
    for guest in guests:
        if guest.network_id in lines:
            # The dots keep a name of digits from being read as an address or a number.
            names = f"{guest.fqdn}.,{guest.fqdn.partition('.')[0]}."
            lines[guest.network_id] += [
                f"local=/{guest.fqdn}/",
                *(f"host-record={names},{each.address}" for each in guest.leases),
            ]
    return {
        f"dns-{server}": Server((*shared_lines(settings, server), "domain-needed", *own))
        for server, own in lines.items()
    }


def shared_lines(settings: AgentSettings, network_id: str) -> Iterator[str]:
    """What every dnsmasq of ours is told."""
    # With bind-dynamic, unlike bind-interfaces, dnsmasq checks on which link a query arrived.
    yield from ("bind-dynamic", "except-interface=lo", "no-hosts")
    yield from (f"server={each}" for each in settings.upstream_servers)
    if settings.upstream_servers or not settings.uses_resolv_conf:
        yield "no-resolv"
    if settings.extra_conf:
        yield f"conf-file={quoted(str(settings.extra_conf))}"
    if settings.log_folder:
        yield f"log-facility={quoted(str(settings.log_folder / f'{network_id}.log'))}"
        yield from ("log-queries", "log-dhcp")


def quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _listed(values: Iterable[object]) -> str:
    return ",".join(
        f"[{each}]" if isinstance(each, ipaddress.IPv6Address) else str(each) for each in values
    )
