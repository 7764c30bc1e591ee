"""All kinds of traffic on one line of numbers, so that what is open is a list of ranges.

Each protocol has 65,536 numbers: its ports, or for ICMP, 256 codes for each type.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from networking_calico.model import protocols
from networking_calico.policy.rules import PINGS, WITH_PORTS, Packet, PolicyRule

_WIDTH, _CODES = 65536, 256
EVERYTHING = range(256 * _WIDTH)


class Traffic(NamedTuple):
    """Some whole protocols, or a part of one."""

    protocols: range
    ports: range | None = None
    icmp_types: range | None = None
    icmp_codes: range | None = None  # only with one type


def span_of(protocol: int, ports: range | None = None) -> range:
    first = protocol * _WIDTH
    if ports is None:
        return range(first, first + _WIDTH)
    # There is no port 0, so that number goes with port 1.
    return range(first + (0 if ports.start == 1 else ports.start), first + ports.stop)


def chosen(version: int, protocol: int | None, port: int | None) -> list[range]:
    """What a question is about. Either number for ICMP stands for that of the IP version."""
    if protocol in PINGS:
        protocol = protocols.ICMPV6 if version == 6 else protocols.ICMP
    if port:
        return [
            span_of(each, range(port, port + 1)) for each in WITH_PORTS if protocol in (None, each)
        ]
    return [span_of(protocol) if protocol else EVERYTHING]


def named_by(rules: Iterable[PolicyRule]) -> Iterator[range]:
    """No rule tells apart two numbers that have no end of these spans between them."""
    for rule in rules:
        yield from (span_of(each) for each in (rule.protocol, rule.not_protocol) if each)
        for ports in filter(None, (rule.ports, rule.not_ports)):
            yield from (span_of(rule.protocol or 0, each) for each in ports.ranges)
        for icmp_type, code in filter(None, (rule.icmp, rule.not_icmp)):
            first = (rule.protocol or 0) * _WIDTH + icmp_type * _CODES
            yield (
                range(first, first + _CODES)
                if code is None
                else range(first + code, first + code + 1)
            )


def packet_at(number: int, source: str, destination: str) -> Packet:
    protocol, rest = divmod(number, _WIDTH)
    if protocol in WITH_PORTS:
        return Packet(source, destination, protocol, max(rest, 1))
    return Packet(source, destination, protocol, icmp=divmod(rest, _CODES))


def parts_of(span: range) -> Iterator[Traffic]:
    for part, numbers in _by_unit(span, _WIDTH):
        if numbers is None:
            yield Traffic(part)
        elif part.start in WITH_PORTS:
            yield Traffic(part, ports=range(max(numbers.start, 1), numbers.stop))
        else:
            yield from (Traffic(part, None, *each) for each in _by_unit(numbers, _CODES))


def _by_unit(span: range, size: int) -> Iterator[tuple[range, range | None]]:
    """Runs of whole units, each with None; and single units, each with the part that is covered."""
    start = span.start
    while start < span.stop:
        unit, offset = divmod(start, size)
        if offset or span.stop - start < size:
            start = min(span.stop, (unit + 1) * size)
            yield range(unit, unit + 1), range(offset, start - unit * size)
        else:
            start = span.stop // size * size
            yield range(unit, start // size), None
