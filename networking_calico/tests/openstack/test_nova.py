"""A VM's life. Nova waits for Neutron's events, and fails a step if one doesn't come."""

import pytest

from networking_calico.tests.openstack.vm import Vm
from networking_calico.tests.rig.openstack.client import Client
from networking_calico.tests.rig.waiting import eventually


@pytest.fixture(scope="module")
def boot(cloud):
    """Boots a VM as a member of the project "web-shop"."""
    cloud.servers.start_nova()
    keystone, admin = cloud.servers.keystone, cloud.admin
    keystone.add_user("member", f"projects/{keystone.add_project('web-shop')}", "member")
    owner = Client(keystone.login("member", "web-shop"))
    flavor = admin.compute.post("flavors", flavor={"name": "s", "ram": 64, "vcpus": 1, "disk": 1})
    image = admin.image.post(
        "v2/images", name="os", disk_format="raw", container_format="bare", visibility="public"
    )
    admin.image.adapter.put(
        f"v2/images/{image['id']}/file",
        data=bytes(1024),
        headers={"Content-Type": "application/octet-stream"},
    )
    return lambda: Vm(cloud, owner, flavorRef=flavor["flavor"]["id"], imageRef=image["id"])


@pytest.fixture(scope="module")
def vm(boot):
    """Each test leaves it running, on either host."""
    return boot()


@pytest.fixture
def new_vm(boot):
    """Neutron delays events, so one from an earlier test could end a wait of the shared VM's."""
    made = boot()
    yield made
    made.delete()


@pytest.fixture
def felix(cloud):
    """By host. A test may close one."""
    yield cloud.servers.felix
    for each in cloud.servers.felix.values():
        each.start()


def test_boot_and_delete(cloud, boot):
    vm = boot()
    host = vm.host
    assert cloud.port(vm.port_id)["status"] == "ACTIVE", "Nova did not wait for the port"
    labels = cloud.endpoints(vm.port_id)[host]["metadata"]["labels"]
    assert labels["projectcalico.org/openstack-project-name"] == "web-shop"
    vm.assert_runs_on(host)

    vm.delete()

    assert vm.owner.network.get("ports", device_id=vm.id)["ports"] == []
    eventually(lambda: not cloud.endpoints(vm.port_id))
    cloud.assert_in_sync()


def test_stop_and_start(cloud, vm):
    host = vm.host

    vm.act("os-stop")
    vm.await_status("SHUTOFF")
    cloud.await_port(vm.port_id, "DOWN", host, [host])
    cloud.assert_in_sync()

    vm.act("os-start")
    vm.assert_runs_on(host)


def test_attach_and_detach(cloud, vm):
    host, interfaces = vm.host, f"{vm.path}/os-interface"
    port = vm.owner.network.post("ports", port={"network_id": cloud.network_id})["port"]

    vm.owner.compute.post(interfaces, interfaceAttachment={"port_id": port["id"]})
    cloud.await_port(port["id"], "ACTIVE", host, [host])
    vm.assert_runs_on(host)

    vm.owner.compute.delete(f"{interfaces}/{port['id']}")
    cloud.await_port(port["id"], "DOWN", "", [])
    vm.assert_runs_on(host)


def test_shelve_and_unshelve(cloud, vm):
    target = vm.other_host

    vm.act("shelve")
    vm.await_status("SHELVED_OFFLOADED")
    cloud.await_port(vm.port_id, "DOWN", "", [])
    cloud.assert_in_sync()

    vm.act_as_admin("unshelve", host=target)
    vm.assert_runs_on(target)


@pytest.mark.parametrize("decision", ["revertResize", "confirmResize"])
def test_cold_migration(vm, decision):
    source, target = vm.host, vm.other_host

    vm.act_as_admin("migrate")
    vm.assert_runs_on(target, "VERIFY_RESIZE")

    vm.act(decision)
    vm.assert_runs_on(source if decision == "revertResize" else target)


def test_live_migration(new_vm):
    target = new_vm.other_host

    assert new_vm.live_migrate() == "completed"

    new_vm.assert_runs_on(target)


def test_live_migration_that_the_hypervisor_rolls_back(vm):
    source = vm.host
    vm.owner.compute.post(f"{vm.path}/metadata", metadata={"live_migration": "fails"})

    outcome = vm.live_migrate()

    vm.owner.compute.delete(f"{vm.path}/metadata/live_migration")
    assert outcome == "failed"
    vm.assert_runs_on(source)


def test_live_migration_is_rolled_back_if_the_targets_felix_says_nothing(cloud, new_vm, felix):
    source, target = new_vm.host, new_vm.other_host
    # A new heartbeat keeps it alive in Neutron's eyes for longer than Nova waits.
    felix[target].start()
    felix[target].close()

    assert new_vm.live_migrate() != "completed"

    assert "Timed out waiting for events" in cloud.servers.nova.computes[source].log()
    new_vm.assert_runs_on(source)


def test_live_migration_with_a_disabled_port_away_from_a_dead_felix(cloud, new_vm, felix):
    vm = new_vm
    source, target, interfaces = vm.host, vm.other_host, f"{vm.path}/os-interface"
    fields = {"network_id": cloud.network_id, "admin_state_up": False}
    disabled = vm.owner.network.post("ports", port=fields)["port"]["id"]
    vm.owner.compute.post(interfaces, interfaceAttachment={"port_id": disabled})
    felix[source].close()
    cloud.servers.database.execute(
        "UPDATE agents SET heartbeat_timestamp = '2020-01-01' WHERE host = :host", host=source
    )

    assert vm.live_migrate() == "completed"

    assert f"Failed to bind port {vm.port_id} on host {source}" in cloud.servers.neutron.log()
    cloud.await_port(disabled, "DOWN", target, [])
    vm.assert_runs_on(target)


def test_evacuation(cloud, vm, felix):
    source, target, api = vm.host, vm.other_host, cloud.admin.compute
    [service] = api.get("os-services", host=source)["services"]
    cloud.servers.nova.computes[source].kill()
    felix[source].close()
    api.put(f"os-services/{service['id']}", forced_down=True)

    vm.act_as_admin("evacuate", host=target)

    vm.assert_runs_on(target)
    cloud.servers.nova.taps[source].clear()
    felix[source].start()
    cloud.servers.nova.computes[source].start()
    api.put(f"os-services/{service['id']}", forced_down=False)
    vm.assert_runs_on(target)
