"""A guest's life, apart from live migration. After each step it must answer again."""

import pytest

from networking_calico.tests.openstack.cloud import patiently

# The exit codes of `calico-neutron explain`.
BROKEN, NOT_FOUND = 1, 2


def test_boot_and_delete(cloud, boot):
    guest = boot()
    assert guest.port["status"] == "ACTIVE", "Nova did not wait for the port"
    guest.assert_works_on(guest.host)

    guest.delete()

    assert guest.ports() == []
    assert guest.hosts_with_its_domain() == []
    assert guest.hosts_with_a_tap(guest.port) == []
    patiently(lambda: not cloud.endpoints(guest.port_id))
    cloud.assert_in_sync()
    assert guest.explain().returncode == NOT_FOUND


@pytest.mark.long
def test_hard_reboot(guest):
    host, boot_id = guest.host, guest.boot_id()

    guest.act("reboot", type="HARD")

    guest.assert_works_on(host)
    assert guest.boot_id() != boot_id


@pytest.mark.long
def test_stop_and_start(cloud, guest):
    host = guest.host

    guest.act("os-stop")
    guest.await_status("SHUTOFF")
    cloud.await_port(guest.port_id, "DOWN", host, [host])
    cloud.assert_in_sync()
    assert guest.explain().returncode == BROKEN

    guest.act("os-start")
    guest.assert_works_on(host)


@pytest.mark.long
def test_suspend_and_resume(cloud, guest):
    host, boot_id = guest.host, guest.boot_id()

    guest.act("suspend")
    guest.await_status("SUSPENDED")
    cloud.await_port(guest.port_id, "DOWN", host, [host])
    cloud.assert_in_sync()
    assert guest.explain().returncode == BROKEN

    guest.act("resume")
    guest.assert_works_on(host)
    assert guest.boot_id() == boot_id


@pytest.mark.long
def test_attach_and_detach(guest):
    host = guest.host

    with guest.second_port() as port:
        assert len(guest.ports()) == 2
        guest.assert_works_on(host)

    assert guest.hosts_with_a_tap(port) == []
    guest.assert_works_on(host)


@pytest.mark.long
def test_rebuild(guest, image_id):
    host, boot_id = guest.host, guest.boot_id()

    guest.act("rebuild", imageRef=image_id)

    guest.assert_works_on(host)
    assert guest.boot_id() != boot_id


@pytest.mark.long
def test_shelve_and_unshelve_on_the_other_host(cloud, guest):
    target = guest.other_host

    guest.act("shelve")
    guest.await_status("SHELVED_OFFLOADED")
    cloud.await_port(guest.port_id, "DOWN", "", [])
    cloud.assert_in_sync()

    guest.act_as_admin("unshelve", host=target)
    guest.assert_works_on(target)
