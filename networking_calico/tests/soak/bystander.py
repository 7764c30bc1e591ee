"""A project that gets no load. No API call rewrites its keys, so none can hide damage to them."""

import requests
import tenacity

from networking_calico.tests.functional.driver.cloud import HOSTS, vm_port_fields
from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.keys import ENDPOINTS, POLICIES, SUBNETS, endpoint_name

_PROJECT = "b" * 32

# A respawned API process answers 403 while another of its threads is still loading the policy, and
# 500 on a database connection that a fault has cut.
_despite_earlier_faults = tenacity.retry(
    retry=tenacity.retry_if_exception_type((ApiError, requests.ConnectionError)),
    wait=tenacity.wait_fixed(0.2),
    stop=tenacity.stop_after_delay(60),
    reraise=True,
)


class Bystander:
    def __init__(self, api, keystone):
        keystone.projects[_PROJECT] = {"name": "bystander", "parent_id": "default"}
        self._api = api
        self.network = self._create("network")
        cidr = "192.168.0.0/24"
        subnet = self._create("subnet", network_id=self.network["id"], ip_version=4, cidr=cidr)
        self._group = self._create("security_group", name="closed")
        self.policy_key = POLICIES + self._group["id"]
        self.endpoint_keys = [self.add_port(host)[1] for host in HOSTS]
        self.keys = [SUBNETS + subnet["id"], self.policy_key, *self.endpoint_keys]

    def add_port(self, host):
        """Return its ID, and its endpoint's key."""
        fields = vm_port_fields(self.network, host)
        port = self._create("port", **fields, security_groups=[self._group["id"]])
        return port["id"], ENDPOINTS + endpoint_name(host, port["device_id"], port["id"])

    def delete_port(self, port_id):
        _despite_earlier_faults(self._api.delete)("port", port_id)

    def _create(self, kind, **fields):
        return _despite_earlier_faults(self._api.create)(kind, project_id=_PROJECT, **fields)
