import pytest

from networking_calico.tests.functional.driver.statuses.events import PLUGGED, events, once_checked
from networking_calico.tests.rig.waiting import eventually


@pytest.fixture(scope="package")
def network(shared_cloud):
    """These tests leave ports failed or unbound, and later ones expect a healthy cloud."""
    network = shared_cloud.network(name="statuses")
    yield network
    for port in shared_cloud.api.list("port", network_id=network["id"]):
        shared_cloud.api.delete("port", port["id"])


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
