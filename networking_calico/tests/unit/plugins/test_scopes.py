from networking_calico.model.keys import Keyspace
from networking_calico.plugins.ml2 import scopes
from networking_calico.resync.scope import TargetKind, ids_in

KEYSPACE = Keyspace()
VM_PORT = {
    "id": "p",
    "device_id": "vm",
    "device_owner": "compute:nova",
    "binding:host_id": "a",
    "binding:profile": {"migrating_to": "b"},
    "status": "DOWN",
}


def test_a_detached_port_still_names_the_keys_that_it_had():
    scope = scopes.of_port(KEYSPACE, VM_PORT, {"id": "p", "device_owner": "", "device_id": ""})

    assert ids_in(scope, TargetKind.PORT) == {"p"}
    assert {key.split("/", 5)[5] for key in ids_in(scope, TargetKind.KEY)} == {
        f"{kind}/openstack/{host}-openstack-vm-p"
        for kind in ("workloadendpoints", "livemigrations")
        for host in "ab"
    }


def test_what_calico_does_not_care_about_has_no_scope():
    assert not scopes.of_port(KEYSPACE, {**VM_PORT, "device_owner": "network:dhcp"})
    assert not scopes.of_network_update({"id": "n", "mtu": 1}, {"id": "n", "mtu": 2})
    assert not scopes.of_floating_ip({"port_id": None})


def test_an_unowned_port_is_looked_at_in_case_it_has_just_been_attached():
    unowned = {"id": "p", "device_owner": ""}

    assert scopes.of_port_update(KEYSPACE, unowned, unowned) == {(TargetKind.PORT, "p")}


def test_only_a_change_of_status_alone_is_a_status_update():
    active = {**VM_PORT, "status": "ACTIVE", "revision_number": 2}

    assert scopes.is_status_update(VM_PORT, active)
    assert not scopes.is_status_update(VM_PORT, {**active, "binding:host_id": "b"})
    assert not scopes.is_status_update(VM_PORT, VM_PORT)
