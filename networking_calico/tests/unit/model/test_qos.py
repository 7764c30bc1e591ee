import pytest

from networking_calico.model.qos import DirectionOptions, QosOptions
from networking_calico.model.records import QosLimit
from networking_calico.tests.unit.samples import PORT, translate_port

BURST = 4294967296


def controls(*limits, **options):
    [endpoint], problems = translate_port(PORT._replace(qos=limits), qos=QosOptions(**options))
    return endpoint.spec.get("qosControls"), problems


@pytest.mark.parametrize("direction", ["ingress", "egress"])
@pytest.mark.parametrize(
    ("limit", "options", "expected"),
    [
        ({"max_kbps": 5}, {}, {"Bandwidth": 5000, "Burst": BURST}),
        ({"max_kbps": 5}, {"burst_bits": 8000}, {"Bandwidth": 5000, "Burst": 8000}),
        ({"max_kbps": 5}, {"minburst_bytes": 1500}, {"Bandwidth": 5000, "Burst": BURST}),
        (
            {"max_kbps": 5, "max_burst_kbps": 6},
            {},
            {"Bandwidth": 5000, "Burst": BURST, "Peakrate": 6000},
        ),
        (
            {"max_kbps": 5, "max_burst_kbps": 6},
            {"minburst_bytes": 1500},
            {"Bandwidth": 5000, "Burst": BURST, "Peakrate": 6000, "Minburst": 1500},
        ),
        ({"max_kpps": 10}, {}, {"PacketRate": 10000, "PacketBurst": 5}),
        ({"max_kpps": 2}, {"burst_packets": 9}, {"PacketRate": 2000, "PacketBurst": 9}),
        ({}, {"max_connections": 70}, {"MaxConnections": 70}),
    ],
    ids=str,
)
def test_a_rule_and_the_options_give_the_controls(direction, limit, options, expected):
    made = controls(QosLimit(direction, **limit), **{direction: DirectionOptions(**options)})

    assert made == ({direction + suffix: value for suffix, value in expected.items()}, [])


def test_options_that_only_tune_a_limit_give_nothing_without_one():
    options = DirectionOptions(burst_bits=8000, minburst_bytes=1500, burst_packets=9)

    assert controls(QosLimit("ingress"), ingress=options) == (None, [])


def test_the_connection_limit_applies_without_a_policy():
    made, _ = controls(egress=DirectionOptions(max_connections=70))

    assert made == {"egressMaxConnections": 70}


def test_each_direction_has_its_own_rules_and_options():
    limits = QosLimit("egress", 1), QosLimit("ingress", max_kpps=3), QosLimit("ingress", 2)

    made, _ = controls(*limits, egress=DirectionOptions(burst_bits=8000, burst_packets=9))

    assert made == {
        "egressBandwidth": 1000,
        "egressBurst": 8000,
        "ingressBandwidth": 2000,
        "ingressBurst": BURST,
        "ingressPacketRate": 3000,
        "ingressPacketBurst": 5,
    }


@pytest.mark.parametrize(("kbps", "peak"), [(5, 5), (5, 4), (0, 4)])
def test_a_peak_rate_that_is_not_above_a_bandwidth_is_left_out_and_reported(kbps, peak):
    made, [problem] = controls(QosLimit("egress", kbps, peak))

    assert "egressPeakrate" not in (made or {})
    assert f"max_burst_kbps {peak}" in problem


def test_a_packet_rate_above_felixs_maximum_is_lowered_and_reported():
    made, [problem] = controls(QosLimit("egress", max_kpps=11))

    assert made["egressPacketRate"] == 10000
    assert "11 kpps" in problem


@pytest.mark.parametrize(
    ("value", "expected"),
    [(1, [1000, 1000, 1, 1]), (10**20, [34359738360, 10**8, 10000, 4294967295])],
)
def test_options_are_clamped_to_felixs_ranges(value, expected):
    made, _ = controls(QosLimit("egress", 1, 2, 1), egress=DirectionOptions(*[value] * 4))

    suffixes = ("Burst", "Minburst", "PacketBurst", "MaxConnections")
    assert [made[f"egress{suffix}"] for suffix in suffixes] == expected
