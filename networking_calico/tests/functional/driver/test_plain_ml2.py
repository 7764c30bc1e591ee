"""``core_plugin = ml2`` with ``mechanism_drivers = calico``, in a region."""

from networking_calico.tests.functional.driver.cloud import Cloud
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import V3
from networking_calico.tests.rig.waiting import eventually

ENDPOINTS = f"{V3}/workloadendpoints/openstack-region-west/"
SECTIONS = {
    "DEFAULT": {"core_plugin": "ml2"},
    "ml2": {"mechanism_drivers": "calico", "type_drivers": "local,flat", "extension_drivers": ""},
    "calico": {"openstack_region": "west", "startup_resync": "never"},
}


def test_ports_work_and_the_backlog_outlives_every_process_with_no_resync_and_no_lead(
    own_neutron, etcd, database
):
    neutron = own_neutron(overrides=SECTIONS)
    neutron.start()
    cloud = Cloud(neutron, etcd, database)
    cloud.felix = {host: Felix(etcd, host, "west") for host in cloud.felix}
    cloud.bring_up_hosts()
    flat = {"provider__network_type": "flat", "provider__physical_network": "anywhere"}
    network = cloud.network(**flat)

    port, doomed = cloud.vm_port(network), cloud.vm_port(network)
    assert (port["binding:vif_type"], etcd.count(ENDPOINTS)) == ("tap", 2)
    cloud.felix["host-a"].report(port, "up")
    cloud.await_status(port, "ACTIVE")

    etcd.stop()
    cloud.api.delete("port", doomed["id"])
    assert cloud.update_port(port, binding__profile={"edited": "yes"})["status"] == "DOWN"
    neutron.kill()
    etcd.start()
    # Calico's own driver may lead, in a fleet that is being upgraded.
    etcd.put("/calico/openstack/v2/region-west/neutron_election", "old-server:1")
    neutron.workers.start()

    eventually(lambda: "Calico driver takes pending work" in neutron.workers.log_of_this_run(), 60)
    cloud.await_no_pending_work()
    assert etcd.count(ENDPOINTS) == 1
    assert database.execute("SELECT status FROM ports") == [{"status": "ACTIVE"}]
    assert "is now the leader" not in neutron.workers.log_of_this_run()
