"""When Nova is told to go on with a live migration, and the port's status meanwhile."""

import pytest

from networking_calico.tests.functional.driver.statuses.events import PLUGGED, events, once_checked
from networking_calico.tests.rig.waiting import eventually


def start_migration(cloud, port):
    return cloud.update_port(port, binding__profile={"migrating_to": "host-b"})


@pytest.fixture
def migrating_port(cloud, active_port):
    start_migration(cloud, active_port)
    cloud.await_status(active_port, "ACTIVE")
    return once_checked(cloud, active_port)


@pytest.fixture
def dead_felix(cloud):
    """Call it to have Neutron take host-a's Felix for dead until the test ends."""

    def last_heard(time):
        sql = f"UPDATE agents SET heartbeat_timestamp = {time} WHERE host = 'host-a'"
        cloud.database.execute(sql)

    yield lambda: last_heard("'2020-01-01'")
    last_heard("UTC_TIMESTAMP()")


def test_neither_the_source_nor_a_target_in_error_lets_nova_go_on(cloud, migrating_port, catch_up):
    cloud.felix["host-a"].report(migrating_port, "up")
    cloud.felix["host-b"].report(migrating_port, "error")

    catch_up()
    assert (cloud.status(migrating_port), events(cloud, migrating_port)) == ("ACTIVE", [PLUGGED])


@pytest.mark.parametrize("report", ["down", "up"])
def test_the_targets_first_report_lets_nova_go_on(cloud, migrating_port, catch_up, report):
    cloud.felix["host-b"].report(migrating_port, report)

    eventually(lambda: events(cloud, migrating_port) == [PLUGGED] * 2)
    catch_up()
    assert cloud.status(migrating_port) == "ACTIVE"


def test_a_port_ends_active_after_its_migration(cloud, migrating_port, catch_up):
    port = migrating_port
    cloud.felix["host-b"].report(port, "up")
    catch_up()

    cloud.update_port(port, binding__host_id="host-b", binding__profile={})
    cloud.felix["host-a"].withdraw(port)

    cloud.await_status(port, "ACTIVE")
    catch_up()
    assert cloud.status(port) == "ACTIVE"


@pytest.mark.parametrize("source_is_dead", [False, True])
@pytest.mark.parametrize("fields", [{"admin_state_up": False}, {"fixed_ips": []}], ids=str)
def test_a_port_with_no_endpoint_lets_nova_go_on_at_once(
    cloud, network, dead_felix, fields, source_is_dead
):
    port = cloud.vm_port(network, **fields)
    if source_is_dead:
        dead_felix()

    start_migration(cloud, port)

    eventually(lambda: PLUGGED in events(cloud, port))
    assert cloud.status(port) == "DOWN"


def test_the_target_lets_nova_go_on_when_the_sources_felix_is_dead(
    cloud, active_port, dead_felix, catch_up
):
    dead_felix()
    assert start_migration(cloud, active_port)["binding:vif_type"] == "binding_failed"
    catch_up()
    assert events(cloud, active_port) == [PLUGGED]

    cloud.felix["host-b"].report(active_port, "down")

    eventually(lambda: events(cloud, active_port)[1:2] == [PLUGGED])


def test_a_migration_to_another_drivers_binding_is_left_alone(cloud, port, dead_felix, catch_up):
    cloud.api.create("binding", port["id"], host="host-b")
    cloud.database.execute(
        "UPDATE ml2_port_binding_levels SET driver = 'sriovnicswitch' WHERE port_id = :id",
        id=port["id"],
    )
    dead_felix()
    start_migration(cloud, port)

    cloud.felix["host-b"].report(port, "down")

    catch_up()
    assert events(cloud, port) == []


def test_the_check_after_a_rebind_tells_nova_of_a_target_that_is_already_ready(
    cloud, migrating_port
):
    """If an abort and a new attempt reach etcd as one change, Felix has nothing new to report."""
    cloud.felix["host-b"].report(migrating_port, "down")
    eventually(lambda: events(cloud, migrating_port) == [PLUGGED] * 2)

    cloud.update_port(migrating_port, binding__profile={"migrating_to": "host-b", "attempt": 2})

    eventually(lambda: events(cloud, migrating_port) == [PLUGGED] * 3)


def test_nova_hears_once_of_each_attempt_though_the_target_keeps_reporting(
    cloud, migrating_port, catch_up
):
    port, target = migrating_port, cloud.felix["host-b"]
    # QEMU starts there, and is killed by an abort.
    for report in ("down", "up", "down"):
        target.report(port, report)
        catch_up()
    cloud.update_port(port, binding__profile={})
    target.withdraw(port)
    cloud.await_status(port, "ACTIVE")
    catch_up()
    assert cloud.neutron.log().count(f"Port {port['id']} is ready on its migration's") == 1

    once_checked(cloud, start_migration(cloud, port))
    target.report(port, "down")

    catch_up()
    assert cloud.neutron.log().count(f"Port {port['id']} is ready on its migration's") == 2


def test_neutron_takes_the_port_down_for_a_moment_when_a_migration_starts(cloud, active_port):
    """ML2 does that at every change of a binding, whatever the driver. The manual says so."""
    assert start_migration(cloud, active_port)["status"] == "DOWN"

    cloud.await_status(active_port, "ACTIVE")
    unplugged = {"name": "network-vif-unplugged", "tag": active_port["id"]}.items()
    eventually(lambda: any(unplugged <= each.items() for each in cloud.nova.events))


def test_a_port_ends_active_after_an_aborted_migration_and_an_activated_binding(cloud, active_port):
    port = active_port
    cloud.update_port(port, binding__profile={"migrating_to": "host-b"})
    cloud.update_port(port, binding__profile={})
    cloud.await_status(port, "ACTIVE")

    cloud.api.create("binding", port["id"], host="host-b")
    cloud.update_port(port, binding__profile={"migrating_to": "host-b"})
    cloud.come_up(port, "host-b")
    cloud.api.request("PUT", f"ports/{port['id']}/bindings/host-b/activate")
    cloud.await_status(port, "ACTIVE")
