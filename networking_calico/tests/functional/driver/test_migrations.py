"""A VM that moves, through ``binding:profile`` and through the port bindings API."""

import concurrent.futures

import pytest

from networking_calico.tests.rig.waiting import eventually

LOCK_WAITS = (
    "SHOW GLOBAL STATUS WHERE variable_name = 'Innodb_row_lock_current_waits' AND value > 0"
)


@pytest.fixture
def port(cloud, network):
    yield cloud.vm_port(network, "host-a")
    cloud.assert_in_sync()


def migrate(cloud, port, target):
    cloud.update_port(port, binding__profile={"migrating_to": target} if target else {})


def uid(cloud, port, host):
    return cloud.endpoints(port)[host]["metadata"]["uid"]


def test_the_running_side_never_loses_its_key(cloud, port):
    start, source_uid = cloud.etcd.revision(), uid(cloud, port, "host-a")

    migrate(cloud, port, "host-b")
    assert cloud.migrations(port) == [("host-a", "host-b")]
    assert cloud.endpoints(port).keys() == {"host-a", "host-b"}

    migrate(cloud, port, None)
    assert (cloud.migrations(port), list(cloud.endpoints(port))) == ([], ["host-a"])

    migrate(cloud, port, "host-b")
    migrate(cloud, port, "host-c")
    assert cloud.migrations(port) == [("host-a", "host-c")]
    assert cloud.endpoints(port).keys() == {"host-a", "host-c"}
    assert cloud.etcd.history(cloud.endpoint_key(port, "host-a"), start) == []
    assert uid(cloud, port, "host-a") == source_uid

    target_uid = uid(cloud, port, "host-c")
    cloud.update_port(port, binding__host_id="host-c", binding__profile={})
    assert (cloud.migrations(port), list(cloud.endpoints(port))) == ([], ["host-c"])
    assert cloud.etcd.history(cloud.endpoint_key(port, "host-c"), start) == ["PUT"]
    assert uid(cloud, port, "host-c") == target_uid


def test_a_migration_through_the_bindings_api(cloud, port):
    start = cloud.etcd.revision()
    binding = cloud.api.create("binding", port["id"], host="host-b")
    assert (binding["vif_type"], list(cloud.endpoints(port))) == ("tap", ["host-a"])

    migrate(cloud, port, "host-b")
    cloud.api.request("PUT", f"ports/{port['id']}/bindings/host-b/activate")
    assert (cloud.migrations(port), list(cloud.endpoints(port))) == ([], ["host-b"])

    cloud.api.delete("binding", "host-a", port["id"])
    assert cloud.etcd.history(cloud.endpoint_key(port, "host-b"), start) == ["PUT"]


def test_a_profile_edited_on_the_binding_itself_leaves_no_old_target(cloud, port):
    def set_profile(**profile):
        cloud.api.update("binding", "host-a", port["id"], profile=profile)
        return cloud.endpoints(port).keys()

    assert set_profile(migrating_to="host-b") == {"host-a", "host-b"}
    assert set_profile(migrating_to="host-c") == {"host-a", "host-c"}
    assert set_profile(other="thing") == {"host-a"}


def test_deleting_the_active_binding_removes_the_endpoints(cloud, port):
    migrate(cloud, port, "host-b")

    cloud.api.delete("binding", "host-a", port["id"])

    assert (cloud.migrations(port), cloud.endpoints(port)) == ([], {})
    # Neutron 24 can't list ports while one has no binding.
    cloud.database.execute("DELETE FROM ports WHERE id = :id", id=port["id"])


def test_two_requests_that_race_leave_no_key_that_neither_saw(cloud, port):
    """The second request reads the port, and then waits for the first one's lock."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with cloud.database.engine.begin() as first:
            first.exec_driver_sql(
                "UPDATE ml2_port_bindings SET profile = %s WHERE port_id = %s",
                ('{"migrating_to": "host-c"}', port["id"]),
            )
            second = pool.submit(migrate, cloud, port, "host-b")
            eventually(lambda: cloud.database.execute(LOCK_WAITS))
            # What the first request's hook would write once it has committed.
            cloud.etcd.put(cloud.endpoint_key(port, "host-c"), "{}")
        second.result()

    assert cloud.etcd.get(cloud.endpoint_key(port, "host-c")) is None


def test_cold_migration_there_and_back(cloud, port):
    for host in ("host-b", "host-a"):
        cloud.update_port(port, binding__host_id=host)
        assert list(cloud.endpoints(port)) == [host]
