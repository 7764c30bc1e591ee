"""A key on a lease says that its writer is at work, so it must not outlive the writer's access."""

import json

import pytest

from networking_calico.dhcp.heartbeat import AgentHeartbeat
from networking_calico.etcd.election import Election, revoke_lease
from networking_calico.etcd.errors import TokenError
from networking_calico.tests.rig.clock import Clock
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.waiting import eventually

KEY = "/calico/sign-of-life"


def seconds_used(etcd, lease):
    found = json.loads(etcd.ctl("lease", "timetolive", f"{int(lease):x}", "--write-out=json"))
    return found["granted-ttl"] - found["ttl"]


@pytest.mark.parametrize("writer", ["DHCP agent", "leader"])
def test_a_writer_that_is_locked_out_renews_nothing(folder, connect, writer):
    with Etcd(folder) as etcd:
        client, clock = connect(etcd), Clock()
        steps = {
            "DHCP agent": AgentHeartbeat(client, KEY).beat,
            "leader": Election(client, KEY, "one:1", clock).step,
        }
        steps[writer]()
        lease = etcd.lease_of(KEY)
        etcd.enable_auth("another", "secret")
        eventually(lambda: seconds_used(etcd, lease) >= 3)
        clock.now += 3

        with pytest.raises(TokenError):
            steps[writer]()

        assert seconds_used(etcd, lease) >= 3


def test_the_agent_keeps_its_lease_and_replaces_one_that_has_gone(etcd, connect):
    heartbeat = AgentHeartbeat(connect(etcd), KEY)
    heartbeat.beat()
    lease, revisions = etcd.lease_of(KEY), etcd.revisions()
    heartbeat.beat()
    assert (etcd.lease_of(KEY), etcd.revisions()) == (lease, revisions)

    revoke_lease(connect(etcd), lease)
    heartbeat.beat()

    assert etcd.lease_of(KEY) not in (0, lease)
