"""What Felix writes to etcd reaches Neutron and Nova."""

import datetime
import re

import pytest
import sqlalchemy as sa

from networking_calico.tests.functional.driver.statuses.events import PLUGGED, events
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.waiting import eventually


def test_a_heartbeat_is_a_live_agent_that_ports_bind_to(cloud, network):
    Felix(cloud.etcd, "host-new").heartbeat(first=True)

    [agent] = eventually(lambda: cloud.api.list("agent", host="host-new"))
    assert (agent["agent_type"], agent["binary"], agent["topic"], agent["alive"]) == (
        "Calico per-host agent (felix)",
        "calico-felix",
        "N/A",
        True,
    )
    assert cloud.vm_port(network, "host-new")["binding:vif_type"] == "tap"


@pytest.mark.parametrize(
    ("silent_seconds", "is_first", "goes_through_neutron"),
    [(60, False, False), (60, True, True), (10**7, False, True)],
    ids=["ordinary", "restarted", "revived"],
)
def test_only_an_ordinary_heartbeat_bypasses_neutron(
    cloud, silent_seconds, is_first, goes_through_neutron
):
    """Neutron writes an agent's `configurations` anew with each report."""
    felix = Felix(cloud.etcd, f"host-{silent_seconds}-{is_first}")
    felix.heartbeat()
    eventually(lambda: cloud.api.list("agent", host=felix.host))
    cloud.database.execute(
        "UPDATE agents SET configurations = :mark, heartbeat_timestamp = :then WHERE host = :host",
        mark='{"mark": 1}',
        then=datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
        - datetime.timedelta(seconds=silent_seconds),
        host=felix.host,
    )

    felix.heartbeat(first=is_first)

    def heard_again():
        [agent] = cloud.api.list("agent", host=felix.host)
        return agent["heartbeat_timestamp"] >= agent["created_at"] and agent

    assert (eventually(heard_again)["configurations"] == {}) is goes_through_neutron


@pytest.mark.parametrize("host", ["host-a.example.test", "HOST-A"])
def test_a_near_match_of_the_host_does_not_bind_and_is_named(cloud, network, host):
    port = cloud.vm_port(network, host)

    assert port["binding:vif_type"] == "binding_failed"
    assert f"no Felix reports as '{host}', but one does as 'host-a'" in cloud.neutron.log()


def test_up_completes_provisioning_and_down_follows(cloud, active_port):
    blocks = cloud.database.execute(
        "SELECT entity FROM provisioningblocks JOIN ports USING (standard_attr_id) WHERE id = :id",
        id=active_port["id"],
    )
    assert blocks == []

    cloud.felix["host-a"].report(active_port, "down")
    cloud.await_status(active_port, "DOWN")


def test_a_port_that_another_component_blocks_stays_down(cloud, port, catch_up):
    cloud.database.execute(
        "INSERT INTO provisioningblocks (standard_attr_id, entity) "
        "SELECT standard_attr_id, 'DHCP' FROM ports WHERE id = :id",
        id=port["id"],
    )
    cloud.felix["host-a"].report(port, "up")

    catch_up()
    assert cloud.status(port) == "DOWN"


def test_a_block_that_another_writer_is_lifting_is_no_failure(cloud, port, catch_up):
    """The leader and a worker's check of the binding may both act on a first report."""
    block = "(SELECT standard_attr_id FROM ports WHERE id = :id)"
    lift = f"DELETE FROM provisioningblocks WHERE standard_attr_id = {block}"
    held_up = (
        "SELECT 1 FROM information_schema.processlist "
        f"WHERE info LIKE CONCAT('DELETE FROM provisioningblocks %_id = ', {block}, ' %')"
    )
    with cloud.database.engine.begin() as transaction:
        transaction.execute(sa.text(lift), {"id": port["id"]})
        cloud.felix["host-a"].report(port, "up")
        eventually(lambda: cloud.database.execute(held_up, id=port["id"]))

    cloud.await_status(port, "ACTIVE")
    catch_up()
    assert events(cloud, port) == [PLUGGED]
    assert f"status of {port['id']}" not in cloud.neutron.log()


def test_only_the_bound_host_decides(cloud, active_port, catch_up):
    cloud.felix["host-b"].report(active_port, "down")
    catch_up()
    cloud.felix["host-b"].withdraw(active_port)
    catch_up()

    assert cloud.status(active_port) == "ACTIVE"


def test_a_port_that_another_driver_bound_is_left_alone(cloud, port, catch_up):
    cloud.database.execute(
        "UPDATE ml2_port_binding_levels SET driver = 'sriovnicswitch' WHERE port_id = :id",
        id=port["id"],
    )
    cloud.felix["host-a"].report(port, "error")

    catch_up()
    assert cloud.status(port) == "DOWN"


def test_a_key_that_goes_is_an_error_and_nova_hears_of_the_recovery(cloud, active_port):
    cloud.felix["host-a"].withdraw(active_port)
    cloud.await_status(active_port, "ERROR")

    cloud.felix["host-a"].report(active_port, "up")
    cloud.await_status(active_port, "ACTIVE")
    eventually(lambda: events(cloud, active_port) == [PLUGGED] * 2)


@pytest.mark.parametrize(
    "change", [{"admin_state_up": False}, {"device_id": ""}, {"device_id": "no/name"}]
)
def test_a_key_that_goes_from_a_port_with_no_endpoint_is_down(cloud, active_port, change):
    cloud.update_port(active_port, **change)
    cloud.felix["host-a"].withdraw(active_port)

    cloud.await_status(active_port, "DOWN")


MIGRATE = ["""UPDATE ml2_port_bindings SET profile = '{"migrating_to": "host-b"}'"""]
MOVE = [f"UPDATE ml2_port_{table} SET host = 'host-b'" for table in ("bindings", "binding_levels")]


@pytest.mark.parametrize(
    ("report", "rebind", "ends"),
    [
        pytest.param("up", MIGRATE, "ACTIVE", id="up-migrates"),
        pytest.param("up", MOVE, "DOWN", id="up-moves"),
        pytest.param("error", MIGRATE, "ERROR", id="error-migrates"),
        pytest.param("error", MOVE, "DOWN", id="error-moves"),
    ],
)
def test_a_write_that_a_rebind_overtakes_tells_nova_nothing(
    cloud, port, catch_up, report, rebind, ends
):
    """Neutron retries the write that loses, long after we chose it."""
    bump = (
        "UPDATE standardattributes SET revision_number = revision_number + 1 "
        "WHERE id = (SELECT standard_attr_id FROM ports WHERE id = :id)"
    )
    held_up = (
        "SELECT 1 FROM information_schema.processlist, ports WHERE ports.id = :id "
        "AND info LIKE CONCAT('UPDATE standardattributes %.id = ', standard_attr_id, ' %')"
    )
    with cloud.database.engine.begin() as transaction:
        for sql in (bump, *(f"{change} WHERE port_id = :id" for change in rebind)):
            transaction.execute(sa.text(sql), {"id": port["id"]})
        cloud.felix["host-a"].report(port, report)
        eventually(lambda: cloud.database.execute(held_up, id=port["id"]))

    outcomes = (f"Port {port['id']} went from", f"port {port['id']} was rebound")
    eventually(lambda: any(outcome in cloud.neutron.log() for outcome in outcomes))
    cloud.await_status(port, ends)
    catch_up()
    assert (cloud.status(port), events(cloud, port)) == (ends, [])


def test_up_again_after_neutron_reset_the_port(cloud, active_port):
    cloud.database.execute("UPDATE ports SET status = 'DOWN' WHERE id = :id", id=active_port["id"])

    cloud.felix["host-a"].report(active_port, "up")
    cloud.await_status(active_port, "ACTIVE")


def test_heartbeats_that_expire_change_no_port(cloud, active_port, catch_up):
    lease = cloud.etcd.grant(90)
    for host in ("host-a", *(f"rack-{number}" for number in range(99))):
        Felix(cloud.etcd, host).heartbeat(lease=lease)
    eventually(lambda: cloud.api.list("agent", host="rack-98"), 60)

    cloud.etcd.revoke(lease)

    catch_up()
    assert cloud.status(active_port) == "ACTIVE"
    cloud.felix["host-a"].heartbeat()


def test_a_malformed_report_affects_only_its_own_port(cloud, active_port, catch_up):
    felix = cloud.felix["host-a"]
    for key in (felix.status_key(active_port), Felix(cloud.etcd, "host-odd").heartbeat_key):
        cloud.etcd.put(key, "{")
        eventually(lambda key=key: f"malformed report at '{key}'" in cloud.neutron.log())

    catch_up()
    assert cloud.status(active_port) == "ACTIVE"


@pytest.mark.parametrize("host", ["h" * 300, "host-\udcff"], ids=["too long", "not UTF-8"])
def test_a_heartbeat_that_neutron_cannot_store_gives_one_warning(cloud, catch_up, host):
    key = Felix(cloud.etcd, host).heartbeat_key
    raw_key = key.encode(errors="surrogateescape")
    for uptime in (0, 30):
        cloud.etcd.put(raw_key, {"uptime": uptime})
        catch_up()
    cloud.etcd.delete(raw_key)

    assert cloud.neutron.log().count(f"Ignoring Felix's reports at {key!r}") == 1
    assert f"write the agent status of {ascii(host)[1:-1]}" not in cloud.neutron.log()


def test_reports_get_through_after_restarts_of_etcd_and_the_database(cloud, active_port, mariadb):
    cloud.etcd.restart()
    mariadb.stop()
    cloud.felix["host-a"].report(active_port, "error")
    # Which of the two fails depends on whether the watch was back before the database went.
    failure = f"(port status of {active_port['id']}|status watch will try again): .*database"
    eventually(lambda: re.search(failure, cloud.neutron.log()), 60)
    mariadb.start()

    cloud.await_status(active_port, "ERROR")


@pytest.mark.parametrize(
    ("report", "status", "lost"), [("up", "ACTIVE", "DOWN"), ("down", "DOWN", "ACTIVE")]
)
def test_a_heartbeat_mends_a_status_that_the_database_has_lost(
    cloud, active_port, catch_up, report, status, lost
):
    cloud.felix["host-a"].report(active_port, report)
    cloud.await_status(active_port, status)
    catch_up()
    cloud.database.execute(
        "UPDATE ports SET status = :lost WHERE id = :id", lost=lost, id=active_port["id"]
    )

    cloud.felix["host-a"].heartbeat()

    cloud.await_status(active_port, status)


def test_a_withdrawal_that_was_compacted_away_is_noticed(cloud, active_port):
    cloud.felix["host-a"].heartbeat()
    cloud.neutron.workers.pause()
    try:
        # The watch's connection goes, so that etcd can't deliver the event.
        cloud.etcd.restart()
        cloud.felix["host-a"].withdraw(active_port)
        cloud.etcd.put("/elsewhere", "")
        cloud.etcd.compact()
    finally:
        cloud.neutron.workers.resume()

    cloud.await_status(active_port, "ERROR")
