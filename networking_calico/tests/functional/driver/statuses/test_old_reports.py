"""A Felix that dies leaves its reports in etcd. They say nothing of a later endpoint."""

import pytest

from networking_calico.tests.functional.driver.statuses.events import PLUGGED, events, once_checked
from networking_calico.tests.rig.waiting import eventually


def leave_host_a(cloud, port):
    """Its Felix is dead, so its report stays."""
    once_checked(cloud, cloud.update_port(port, binding__host_id="host-b"))


def migrate_back(cloud, port):
    cloud.update_port(port, binding__profile={"migrating_to": "host-a"})


def rebind_back(cloud, port):
    cloud.update_port(port, binding__host_id="host-a")


def boot_there_after_shelving(cloud, port):
    cloud.update_port(port, binding__host_id="")
    cloud.update_port(port, binding__host_id="host-a")


@pytest.mark.parametrize("come_back", [migrate_back, rebind_back, boot_there_after_shelving])
@pytest.mark.parametrize("sign_of_life", ["heartbeat", "report"])
def test_nova_waits_until_the_hosts_felix_is_heard_from(
    cloud, active_port, catch_up, come_back, sign_of_life
):
    port, felix = active_port, cloud.felix["host-a"]
    felix.heartbeat()
    leave_host_a(cloud, port)

    come_back(cloud, port)

    once_checked(cloud, port)
    catch_up()
    assert cloud.status(port) == "DOWN"
    assert events(cloud, port) == [PLUGGED]

    if sign_of_life == "heartbeat":
        felix.heartbeat()
    else:
        felix.report(port, "up")

    eventually(lambda: events(cloud, port)[1:2] == [PLUGGED])


def test_an_old_error_does_not_fail_a_new_boot(cloud, port, catch_up):
    cloud.felix["host-a"].report(port, "error")
    cloud.await_status(port, "ERROR")
    leave_host_a(cloud, port)

    rebind_back(cloud, port)

    once_checked(cloud, port)
    catch_up()
    assert cloud.status(port) == "DOWN"


def test_a_report_still_counts_after_its_endpoint_is_edited(cloud, active_port):
    """Felix won't say "up" again, so only the endpoint's creation may outdate a report."""
    cloud.update_port(active_port, security_groups=[])

    rebound = cloud.update_port(active_port, binding__profile={"note": "edited"})

    assert rebound["status"] == "DOWN"
    cloud.await_status(active_port, "ACTIVE")


def test_later_heartbeats_tell_nova_nothing_more(cloud, active_port, catch_up):
    leave_host_a(cloud, active_port)
    migrate_back(cloud, active_port)
    once_checked(cloud, active_port)

    for _ in range(2):
        cloud.felix["host-a"].heartbeat()
        eventually(lambda: events(cloud, active_port)[1:])
        catch_up()

    assert events(cloud, active_port) == [PLUGGED] * 2
