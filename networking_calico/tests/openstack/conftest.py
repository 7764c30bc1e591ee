"""One control plane for all the tests. Each makes its own objects, or leaves them as found."""

import pytest

from networking_calico.tests.openstack.cloud import Cloud
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.openstack.control_plane import ControlPlane


@pytest.fixture(scope="session")
def control_plane():
    with temporary_folder() as folder, ControlPlane(folder) as started:
        yield started


@pytest.fixture(scope="session")
def cloud(control_plane):
    return Cloud(control_plane)
