"""OpenStack's own tests of the network API, against `core_plugin = calico`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.openstack import tempest_list
from networking_calico.tests.rig.openstack.keystone import REGION
from networking_calico.tests.rig.openstack.uwsgi import NO_PROXY


@pytest.fixture(scope="module")
def run_list(cloud, tmp_path_factory):
    folder, keystone = tmp_path_factory.mktemp("tempest"), cloud.servers.keystone
    api = cloud.admin.network
    provider = {"provider:network_type": "flat", "provider:physical_network": "public"}
    public = api.post("networks", network={"router:external": True, **provider})["network"]["id"]
    api.post("subnets", subnet={"network_id": public, "ip_version": 4, "cidr": "192.0.2.0/24"})
    others = ("nova", "glance", "cinder", "swift", "horizon")
    sections = {
        "DEFAULT": {"log_file": folder / "tempest.log"},
        "auth": {
            "admin_username": "admin",
            "admin_password": keystone.password,
            "admin_project_name": "admin",
            "admin_domain_name": "Default",
        },
        "identity": {"uri_v3": f"{keystone.url}/v3", "region": REGION},
        "service_available": {"neutron": True, **dict.fromkeys(others, False)},
        "network": {"public_network_id": public},
        "network-feature-enabled": {
            "api_extensions": [each["alias"] for each in api.get("extensions")["extensions"]],
            "port_security": True,
            "ipv6_subnet_attributes": True,
        },
        "neutron_plugin_options": {"create_shared_resources": True},
        "oslo_concurrency": {"lock_path": folder},
    }
    write_conf(folder / "tempest.conf", sections)

    def run(name):
        command = [sys.executable, "-m", tempest_list.__name__, Path(__file__).with_name(name)]
        env = {**os.environ, **NO_PROXY, "TEMPEST_CONFIG_DIR": str(folder)}
        return subprocess.run(command, cwd=folder, env=env, check=False).returncode

    return run


def test_the_short_list(cloud, run_list):
    assert run_list("tempest-short.txt") == 0
    cloud.assert_in_sync()


@pytest.mark.timeout(3600, func_only=True)
def test_the_long_list(cloud, run_list):
    assert run_list("tempest-long.txt") == 0
    cloud.assert_in_sync()
