"""An endpoint's ``qosControls``. Felix checks none of these values, and panics on some."""

from collections.abc import Collection
from typing import NamedTuple

from networking_calico.model.records import QosLimit

DEFAULT_BURST_BITS = 4294967296
DEFAULT_BURST_PACKETS = 5

_RANGES = {
    "Bandwidth": (1000, 10**15),
    "Burst": (1000, 34359738360),
    "Peakrate": (1010, 101 * 10**13),
    "Minburst": (1000, 10**8),
    "PacketRate": (1, 10000),
    "PacketBurst": (1, 10000),
    "MaxConnections": (1, 4294967295),
}


class DirectionOptions(NamedTuple):
    """What neutron.conf adds to the rules of one direction. A value of 0 is unset."""

    burst_bits: int = 0
    minburst_bytes: int = 0
    burst_packets: int = 0
    max_connections: int = 0


class QosOptions(NamedTuple):
    ingress: DirectionOptions = DirectionOptions()
    egress: DirectionOptions = DirectionOptions()


def qos_controls(
    limits: Collection[QosLimit], options: QosOptions, problems: list[str]
) -> dict[str, int]:
    controls = {}
    for direction, own_options in options._asdict().items():
        values: dict[str, int] = {}
        for limit in limits:
            if limit.direction == direction:
                values |= _bandwidth(limit, own_options, problems)
                values |= _packet_rate(limit, own_options, problems)
        if own_options.max_connections > 0:
            values["MaxConnections"] = own_options.max_connections
        for suffix, value in values.items():
            controls[direction + suffix] = _clamp(suffix, value)
    return controls


def _bandwidth(limit: QosLimit, options: DirectionOptions, problems: list[str]) -> dict[str, int]:
    values = {}
    if limit.max_kbps > 0:
        values["Bandwidth"] = limit.max_kbps * 1000
        values["Burst"] = options.burst_bits or DEFAULT_BURST_BITS
    # With a peak rate that is not above the bandwidth, nothing at all would be shaped.
    if 0 < limit.max_kbps < limit.max_burst_kbps:
        values["Peakrate"] = limit.max_burst_kbps * 1000
        if options.minburst_bytes > 0:
            values["Minburst"] = options.minburst_bytes
    elif limit.max_burst_kbps > 0:
        problems.append(
            f"the {limit.direction} QoS peak rate (max_burst_kbps {limit.max_burst_kbps}) is left "
            f"out: it needs a lower bandwidth limit, and max_kbps is {limit.max_kbps}"
        )
    return values


def _packet_rate(limit: QosLimit, options: DirectionOptions, problems: list[str]) -> dict[str, int]:
    if limit.max_kpps <= 0:
        return {}
    rate = _clamp("PacketRate", limit.max_kpps * 1000)
    if rate != limit.max_kpps * 1000:
        problems.append(
            f"the {limit.direction} QoS packet rate of {limit.max_kpps} kpps is lowered to "
            f"Calico's maximum of {rate} packets a second"
        )
    return {"PacketRate": rate, "PacketBurst": options.burst_packets or DEFAULT_BURST_PACKETS}


def _clamp(suffix: str, value: int) -> int:
    least, most = _RANGES[suffix]
    return max(least, min(value, most))
