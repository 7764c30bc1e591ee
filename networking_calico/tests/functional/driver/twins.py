"""Two projects with one range, as Calico's own driver allowed."""

import itertools

from networking_calico.tests.functional.driver.cloud import vm_port_fields
from networking_calico.tests.rig.waiting import eventually

_numbers = itertools.count(1)


def _await_check(cloud, made):
    """A hook reads its object again after the call has returned, and would mirror our SQL."""
    rows = "SELECT 1 FROM calico_pending WHERE target = :id AND kind IN ('subnet', 'port')"
    eventually(lambda: not cloud.database.execute(rows, id=made["id"]))


class Twins:
    """`older` and `newer` are the networks, by the age of their subnets."""

    def __init__(self, cloud, length=24, **fields):
        self._cloud, self._base = cloud, f"192.168.{next(_numbers)}"
        cidr, networks = f"{self._base}.0/{length}", []
        for _ in range(2):
            owner = {"project_id": cloud.api.as_new_project().project_id}
            network = cloud.api.create("network", **owner, **fields)
            network["subnet"] = cloud.api.create(
                "subnet", network_id=network["id"], ip_version=4, cidr=cidr, **owner
            )
            networks.append(network)
            _await_check(cloud, network["subnet"])
            # Out of the way, or the second subnet would be refused.
            cloud.database.execute(
                "UPDATE subnets SET cidr = '0.0.0.1/32' WHERE id = :id", id=network["subnet"]["id"]
            )
        cloud.database.execute(
            "UPDATE subnets SET cidr = :cidr WHERE cidr = '0.0.0.1/32'", cidr=cidr
        )
        self.older, self.newer = networks

    def address(self, number):
        return f"{self._base}.{number}"

    def vm_fields(self, network, number=None, **fields):
        at = {"fixed_ips": [{"ip_address": self.address(number)}]} if number else {}
        return {**vm_port_fields(network), "project_id": network["project_id"], **at, **fields}

    def boot(self, network, number=None, **fields):
        return self._cloud.api.create("port", **self.vm_fields(network, number, **fields))

    def renumber(self, port, number):
        """Give the port an address in SQL, past the API's checks. etcd is not told."""
        _await_check(self._cloud, port)
        [own], new = port["fixed_ips"], self.address(number)
        self._cloud.database.execute(
            "UPDATE ipallocations SET ip_address = :new WHERE port_id = :id", new=new, id=port["id"]
        )
        self._cloud.database.execute(
            "UPDATE ipamallocations SET ip_address = :new WHERE ip_address = :old AND "
            "ipam_subnet_id = (SELECT id FROM ipamsubnets WHERE neutron_subnet_id = :subnet)",
            new=new,
            old=own["ip_address"],
            subnet=own["subnet_id"],
        )
