"""What Felix writes to etcd reaches Neutron and Nova."""

import re

import pytest
import sqlalchemy as sa

from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.waiting import eventually

PLUGGED = ("network-vif-plugged", "completed")


@pytest.fixture
def port(cloud, network):
    return once_checked(cloud, cloud.vm_port(network, "host-a"))


@pytest.fixture
def active_port(cloud, port):
    cloud.felix["host-a"].report(port, "up")
    cloud.await_status(port, "ACTIVE")
    eventually(lambda: events(cloud, port) == [PLUGGED])
    return port


@pytest.fixture
def catch_up(cloud, network):
    """Waits until all that Felix has said so far is handled, so that "nothing happened" is sure.

    A later report on another port is followed all the way to Nova.
    """

    def wait():
        marker = once_checked(cloud, cloud.vm_port(network, "host-c"))
        cloud.felix["host-c"].report(marker, "up")
        eventually(lambda: events(cloud, marker) == [PLUGGED])

    return wait


def once_checked(cloud, port):
    """A worker's check of a new binding must not act on what the test does next."""
    eventually(lambda: port["id"] not in {row["target"] for row in cloud.pending()})
    return port


def events(cloud, port):
    own = (event for event in cloud.nova.events if event.get("tag") == port["id"])
    return [(each["name"], each["status"]) for each in own if each["name"] == PLUGGED[0]]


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


def test_a_target_that_is_up_before_the_rebind_ends_tells_nova_too(cloud, active_port, catch_up):
    cloud.felix["host-b"].report(active_port, "up")
    catch_up()
    assert events(cloud, active_port) == [PLUGGED]

    start_migration(cloud, active_port)

    eventually(lambda: events(cloud, active_port)[1:2] == [PLUGGED])


def test_a_port_ends_active_after_an_aborted_migration_and_an_activated_binding(cloud, active_port):
    port = active_port
    cloud.update_port(port, binding__profile={"migrating_to": "host-b"})
    cloud.update_port(port, binding__profile={})
    cloud.await_status(port, "ACTIVE")

    cloud.api.create("binding", port["id"], host="host-b")
    cloud.update_port(port, binding__profile={"migrating_to": "host-b"})
    cloud.felix["host-b"].report(port, "up")
    cloud.api.request("PUT", f"ports/{port['id']}/bindings/host-b/activate")
    cloud.await_status(port, "ACTIVE")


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
