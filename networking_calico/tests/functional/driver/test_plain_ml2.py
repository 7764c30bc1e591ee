"""``core_plugin = ml2`` with ``mechanism_drivers = calico``, in a region."""

import signal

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


def test_ports_work_and_a_clean_stop_drains_the_backlog(own_neutron, etcd, database):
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
    neutron.api_server.send_signal(signal.SIGTERM)
    eventually(lambda: "Calico driver is writing its backlog" in neutron.log())
    etcd.start()
    eventually(lambda: not neutron.api_server.running, 60)
    assert etcd.count(ENDPOINTS) == 1
    assert database.execute("SELECT status FROM ports") == [{"status": "ACTIVE"}]
