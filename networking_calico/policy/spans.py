"""Sets of numbers as sorted lists of ranges. Addresses are such numbers, and so is traffic."""

import bisect
import ipaddress
import itertools
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from networking_calico.model.addresses import Network

# IPv6 addresses come after all IPv4 addresses, with a gap so that no span joins the two.
_IPV6_START = 2**33
ADDRESSES = {4: range(2**32), 6: range(_IPV6_START, _IPV6_START + 2**128)}


def merged(spans: Iterable[range]) -> list[range]:
    found: list[range] = []
    for span in sorted(filter(None, spans), key=lambda each: each.start):
        if found and span.start <= found[-1].stop:
            found[-1] = range(found[-1].start, max(found[-1].stop, span.stop))
        else:
            found.append(span)
    return found


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def first_not_in(spans: Sequence[range], within: range) -> int | None:
    """The lowest number of ``within`` that none of the ``merged`` spans has."""
    place = bisect.bisect_right(spans, within.start, key=lambda each: each.start)
    first = max(within.start, spans[place - 1].stop) if place else within.start
    return first if first < within.stop else None


def partition(within: range, sets: Iterable[Iterable[range]]) -> list[list[range]]:
    """Cut ``within`` into classes, so that each set has either all of a class or none of it."""
    flips: dict[int, int] = defaultdict(int, {within.start: 0, within.stop: 0})
    for place, spans in enumerate(sets):
        for span in merged(overlap(each, within) for each in spans):
            flips[span.start] ^= 1 << place
            flips[span.stop] ^= 1 << place
    classes, members = defaultdict(list), 0  # A bit for each set that has the numbers.
    for start, stop in itertools.pairwise(sorted(flips)):
        members ^= flips[start]
        classes[members].append(range(start, stop))
    return list(classes.values())


def number_of(address: str) -> int:
    """Raises ``OSError`` for other text. It is ten times as quick as ``ipaddress``."""
    family, start = (socket.AF_INET6, _IPV6_START) if ":" in address else (socket.AF_INET, 0)
    return start + int.from_bytes(socket.inet_pton(family, address), "big")


def address_of(number: int) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    if number < _IPV6_START:
        return ipaddress.IPv4Address(number)
    return ipaddress.IPv6Address(number - _IPV6_START)


def span_of(prefix: Network) -> range:
    start = ADDRESSES[prefix.version].start + int(prefix.network_address)
    return range(start, start + prefix.num_addresses)


def prefixes_of(spans: Iterable[range]) -> Iterator[str]:
    for span in spans:
        yield from map(
            str, ipaddress.summarize_address_range(*map(address_of, (span[0], span[-1])))
        )
