"""What the real Felix did with 732 packets, under each of 60 sets of an operator's policies.

It was recorded at Calico's commit 87c15906, on the iptables dataplane, with six VMs on two hosts.
"""

import json
from pathlib import Path

from networking_calico.model import protocols
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import PacketVerdict, follow
from networking_calico.policy.rules import packet_of


def test_every_recorded_packet_gets_felixs_verdict():
    recording = json.loads(Path(__file__).with_name("recorded-flows.json").read_text())
    packets = [
        packet_of(source, destination, protocols.NUMBERS[protocol], port or None)
        for source, destination, protocol, port in recording["flows"]
    ]
    verdicts = {"1": PacketVerdict.PASSES, "0": PacketVerdict.DROPPED}

    wrong = []
    for number, scenario in enumerate(recording["scenarios"]):
        datastore = Datastore(recording["keys"] | scenario["keys"])
        for packet, passed in zip(packets, scenario["passes"], strict=True):
            if follow(datastore, packet).verdict is not verdicts[passed]:
                wrong.append((number, packet, passed))

    assert len(packets) * len(recording["scenarios"]) == 43_920
    assert wrong == []
