"""What Neutron's database says about one object.

A record holds everything in Neutron that the object's resources depend on. So two equal records
give equal resources, which is how the reconciler checks its own writes.
"""

import enum
from typing import NamedTuple

_MAX_BYTES_PER_RULE = 300
_MAX_BYTES_PER_ADDRESS = 46


class Subnet(NamedTuple):
    id: str
    network_id: str
    cidr: str
    gateway_ip: str | None = None
    enable_dhcp: bool = True
    ipv6_ra_mode: str | None = None
    ipv6_address_mode: str | None = None
    host_routes: tuple[tuple[str, str], ...] = ()  # (destination, next hop), sorted
    dns_servers: tuple[str, ...] = ()  # in order of preference


class Rule(NamedTuple):
    id: str
    direction: str
    ethertype: str
    protocol: str | None = None
    port_range_min: int | None = None
    port_range_max: int | None = None
    remote_ip_prefix: str | None = None
    remote_group_id: str | None = None
    remote_addresses: tuple[str, ...] | None = None  # None: the rule names no address group
    remote_address_group_id: str | None = None


class AddressGroup(NamedTuple):
    """An address group that some rule refers to. Unused groups have no record."""

    id: str
    addresses: tuple[str, ...] = ()  # sorted


class SecurityGroup(NamedTuple):
    id: str
    stateful: bool = True
    rules: tuple[Rule, ...] = ()  # sorted by ID

    def may_exceed(self, size: int) -> bool:
        """False only if the group's policy is sure to take no more bytes than that."""
        addresses = sum(len(rule.remote_addresses or ()) for rule in self.rules)
        return (
            _MAX_BYTES_PER_RULE * (len(self.rules) + 4) + _MAX_BYTES_PER_ADDRESS * addresses > size
        )


class QosLimit(NamedTuple):
    """One QoS rule. A value of 0 is unset."""

    direction: str
    max_kbps: int = 0
    max_burst_kbps: int = 0
    max_kpps: int = 0


class Role(str, enum.Enum):
    """How a port has an address."""

    FIXED = "a fixed IP"
    FLOATING = "a floating IP"
    PAIR = "an address pair"


class Loss(NamedTuple):
    """An address that is left out of a port's endpoint, because another port wins it."""

    address: str
    role: Role
    winner: str  # that port's ID
    winners_role: Role
    reason: str

    def in_words(self, port_id: str) -> str:
        return (
            f"{self.address}, {self.role.value} of port {port_id}, is left out: Calico has one "
            f"address space, and it is also {self.winners_role.value} of port {self.winner}, "
            f"which keeps it because {self.reason}"
        )


class IdleFloatingIp(NamedTuple):
    """A floating IP that is not translated, because its router or its network is disabled."""

    address: str
    disabled_type: str  # "router" or "network"
    disabled_id: str

    def in_words(self) -> str:
        return (
            f"floating IP {self.address} is left out: its {self.disabled_type} "
            f"{self.disabled_id} is disabled"
        )


class DhcpOption(NamedTuple):
    """One of a port's extra DHCP options, as the tenant typed it."""

    ip_version: int
    name: str
    value: str


class Port(NamedTuple):
    """A port with its ACTIVE binding. Every tuple is sorted."""

    id: str
    project_id: str
    network_id: str
    network_name: str
    mac: str
    device_id: str
    device_owner: str
    admin_state_up: bool = True
    host: str = ""
    migrating_to: str = ""
    port_security: bool = True
    dns_name: str = ""
    dns_domain: str = ""
    fixed_ips: tuple[tuple[str, str], ...] = ()  # (address, its subnet's gateway or "")
    address_pairs: tuple[str, ...] = ()
    groups: tuple[tuple[str, str], ...] = ()  # (ID, name)
    floating_ips: tuple[tuple[str, str], ...] = ()  # (fixed address, floating address)
    qos: tuple[QosLimit, ...] = ()  # of the port's policy, else of its network's
    # (host, migrating_to) of any further ACTIVE binding. Neutron's API makes none, but SQL may.
    other_bindings: tuple[tuple[str, str], ...] = ()
    losses: tuple[Loss, ...] = ()
    network_is_up: bool = True
    idle_floating_ips: tuple[IdleFloatingIp, ...] = ()  # these are not in ``floating_ips``
    dhcp_options: tuple[DhcpOption, ...] = ()

    @property
    def hosts(self) -> tuple[str, ...]:
        """Every host on which the port may have keys."""
        if not (self.migrating_to or self.other_bindings):
            return (self.host,)
        return (
            self.host,
            self.migrating_to,
            *(each for own in self.other_bindings for each in own),
        )


class Project(NamedTuple):
    name: str
    parent_id: str | None = None
