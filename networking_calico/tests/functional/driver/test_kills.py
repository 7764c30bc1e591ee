"""Once Neutron has committed a change, etcd gets it, whatever dies. No resync is run."""

import pytest

from networking_calico.tests.functional.driver import trap as points
from networking_calico.tests.functional.driver.changes import EveryChange
from networking_calico.tests.functional.driver.trap import Trap
from networking_calico.tests.rig.waiting import eventually

PLUGGED = "network-vif-plugged"


@pytest.fixture(scope="module")
def every_change(shared_cloud):
    return EveryChange(shared_cloud)


@pytest.fixture
def trap(cloud):
    yield Trap(cloud.neutron)
    eventually(lambda: cloud.api.list("agent"), 120)


@pytest.mark.parametrize(
    ("point", "etcd_is_up"),
    [
        *((point, True) for point in points.POINTS),
        # A hook that can't read etcd passes no other point.
        *((point, False) for point in (points.BEFORE_READ, points.BEFORE_ROWS_GO)),
    ],
)
def test_the_rows_alone_bring_etcd_into_sync(cloud, every_change, trap, point, etcd_is_up):
    cloud.await_no_pending_work()

    with trap.set_at(point):
        if not etcd_is_up:
            cloud.etcd.stop()
        every_change.make_all()
        eventually(lambda: len(trap.caught()) >= len(every_change))
        trap.kill_the_caught()
        cloud.etcd.start()
        if point == points.BEFORE_READ:
            drift = cloud.resync("--check").result["changes"]
            assert len(drift) >= len(every_change)

    cloud.await_no_pending_work()
    cloud.assert_in_sync()


def test_a_rebound_port_ends_active_and_nova_hears_of_it(cloud, network, trap):
    def events():
        return [each for each in cloud.nova.events if (each.get("tag"), each["name"]) == wanted]

    port = cloud.vm_port(network, "host-a")
    wanted = (port["id"], PLUGGED)
    cloud.await_no_pending_work()
    cloud.come_up(port)
    eventually(events)

    with trap.set_at(points.BEFORE_READ):
        assert cloud.update_port(port, binding__profile={"edited": "yes"})["status"] == "DOWN"
        trap.kill_the_caught()
    cloud.await_no_pending_work()

    assert cloud.database.execute("SELECT status FROM ports WHERE id = :id", id=port["id"]) == [
        {"status": "ACTIVE"}
    ]
    assert len(eventually(lambda: events()[1:])) == 1


def test_nova_hears_of_a_rebind_whose_checker_died_with_the_event_unsent(cloud, network):
    port = cloud.vm_port(network, "host-a")
    cloud.await_no_pending_work()

    # What such a worker leaves: the status written, and its claim on the row run out.
    cloud.database.execute("UPDATE ports SET status = 'ACTIVE' WHERE id = :id", id=port["id"])
    row = {"id": "0" * 32, "kind": "status of port", "target": port["id"], "attempts": 1}
    blanks = {"large": False, "request_id": "", "last_error": "", "created_at": 0, "due_at": 0}
    cloud.database.insert("calico_pending", [row | blanks])

    eventually(
        lambda: any(
            each.get("tag") == port["id"] and each["name"] == PLUGGED for each in cloud.nova.events
        )
    )
    cloud.await_no_pending_work()


def test_a_change_that_neutron_rolls_back_leaves_no_row(cloud, network, trap):
    port = cloud.vm_port(network)
    cloud.await_no_pending_work()

    with trap.set_at(points.BEFORE_READ):
        with pytest.raises(RuntimeError, match="404"):
            cloud.update_port(port, device_id="other", security_groups=[port["id"]])
        assert (cloud.pending(), trap.caught()) == ([], [])


def test_a_port_that_is_not_a_vms_makes_no_work(cloud, network, trap):
    cloud.await_no_pending_work()

    with trap.set_at(points.BEFORE_READ):
        port = cloud.api.create("port", network_id=network["id"], device_owner="other:thing")
        cloud.update_port(port, allowed_address_pairs=[{"ip_address": "192.0.2.1"}])
        cloud.api.delete("port", port["id"])
        assert cloud.pending() == []
