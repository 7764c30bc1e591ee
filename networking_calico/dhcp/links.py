"""The host's links and addresses: follow them, and put the gateways on the taps."""

import contextlib
import errno
import ipaddress
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink import rtnl
from pyroute2.netlink.rtnl.ifaddrmsg import IFA_F_NODAD, IFA_F_NOPREFIXROUTE

from networking_calico.dhcp.guests import Prefix
from networking_calico.dhcp.plan import Interface, Tap
from networking_calico.util.errors import UnavailableError

# Calico's own agent has such a link for each network, with the gateways on it.
CALICOS_LINK_PREFIX = "ns-"

# It has the start of its port's ID. A link such as a VPN's tap0 is the host's own.
_VMS_TAP = re.compile(r"tap[-0-9a-f]{11}")
_EVENTS = rtnl.RTMGRP_LINK | rtnl.RTMGRP_IPV4_IFADDR | rtnl.RTMGRP_IPV6_IFADDR
_ALREADY_SO = (errno.EEXIST, errno.EADDRNOTAVAIL, errno.ENODEV)


class HostLink(NamedTuple):
    name: str
    mtu: int


class Host(NamedTuple):
    """The links and addresses at one moment."""

    links: dict[int, HostLink]  # by index
    flags: dict[tuple[int, Interface], int]  # of each address, by its link's index and itself

    @property
    def taps(self) -> dict[str, Tap]:
        return {
            name: Tap(i, mtu) for i, (name, mtu) in self.links.items() if _VMS_TAP.fullmatch(name)
        }

    @property
    def own_networks(self) -> set[Prefix]:
        """Those that the host is on for itself, and not for its guests."""
        own = {
            i
            for i, (name, _) in self.links.items()
            if not (_VMS_TAP.fullmatch(name) or name.startswith(CALICOS_LINK_PREFIX))
        }
        return {address.network for index, address in self.flags if index in own}

    def note(self, message: Any) -> None:
        index = message.get("index")
        match message["event"]:
            case "RTM_NEWLINK":
                self.links[index] = HostLink(*map(message.get_attr, ("IFLA_IFNAME", "IFLA_MTU")))
            # A bridge says the same, under its own family, of a link that merely leaves it.
            case "RTM_DELLINK" if not message["family"]:
                self.links.pop(index, None)
            case "RTM_NEWADDR":
                self.flags[index, _address_in(message)] = message.get_attr("IFA_FLAGS")
            case "RTM_DELADDR":
                self.flags.pop((index, _address_in(message)), None)


def _address_in(message: Any) -> Interface:
    # On a point-to-point link, IFA_ADDRESS is the peer's.
    address = message.get_attr("IFA_LOCAL") or message.get_attr("IFA_ADDRESS")
    return ipaddress.ip_interface(f"{address}/{message['prefixlen']}")


def read_host() -> Host:
    host = Host({}, {})
    with IPRoute() as kernel:
        for message in (*kernel.get_links(), *kernel.get_addr()):
            host.note(message)
    return host


class HostWatcher:
    """Keeps a ``Host`` up to date from the kernel's events. Reading it all each time is slow."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        self._host = read_host()

    def now(self) -> Host:
        with self._lock:
            return Host(dict(self._host.links), dict(self._host.flags))

    def follow(self) -> None:
        """Runs until events have been lost. It can then simply be called again."""
        with IPRoute() as kernel:
            kernel.bind(_EVENTS)
            self._host = read_host()
            while True:
                self._on_change()
                try:
                    messages = list(kernel.get())
                except (OSError, NetlinkError) as error:
                    raise UnavailableError(f"it has missed some events: {error}") from None
                with self._lock:
                    for message in messages:
                        self._host.note(message)


def set_addresses(host: Host, wanted: Mapping[str, set[Interface]], problems: list[str]) -> None:
    """Give each tap these addresses, and no others of ours.

    Ours are marked ``noprefixroute``. They add no route, so there is none for BGP to announce.
    """
    taps = {tap.link_index: name for name, tap in host.taps.items()}
    missing = {(i, each) for i, name in taps.items() for each in wanted.get(name, ())}
    ours = {own for own, flags in host.flags.items() if flags & IFA_F_NOPREFIXROUTE}
    changes = [
        *(("del", *each) for each in ours - missing if each[0] in taps),
        *(("add", *each) for each in missing - host.flags.keys()),
    ]
    if not changes:
        return
    with IPRoute() as kernel:
        for action, index, address in changes:
            flags = IFA_F_NOPREFIXROUTE | (IFA_F_NODAD if address.version == 6 else 0)
            fields = {"address": str(address.ip), "prefixlen": address.network.prefixlen}
            try:
                kernel.addr(action, index=index, flags=flags, **fields)
            except NetlinkError as error:
                if error.code not in _ALREADY_SO:
                    problems.append(f"can't {action} {address} on {taps[index]}: {error}")


def delete_link(index: int) -> None:
    with IPRoute() as kernel, contextlib.suppress(NetlinkError):
        kernel.link("del", index=index)
