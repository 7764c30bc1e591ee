"""A Neutron on the database of a test's choice, and a firewall rule to revoke in it."""

import contextlib

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.waiting import eventually


@contextlib.contextmanager
def running_cloud(folder, database, etcd, port=None, **calico):
    """No startup resync runs. With `port`, Neutron reaches the database there."""
    overrides = {
        **LONG_LIVED_AGENTS,
        "calico": {"startup_resync": "never", **calico},
        "database": {"connection": database.url_on_port(port) if port else database.url},
    }
    with Neutron(folder / "neutron", database, etcd, overrides=overrides, api_workers=1) as neutron:
        yield Cloud(neutron, etcd, database)


def resets_noticed(cloud):
    """Wait until the marker has advanced, which follows a check, and count the resets so far."""

    def marker():
        return eventually(lambda: cloud.database.execute("SELECT * FROM calico_markers"))[0]

    before = marker()["serial"]
    eventually(lambda: marker()["serial"] > before, timeout=60)
    return marker()["resets"]


class OpenRule:
    """The only ingress rule of a new security group."""

    def __init__(self, cloud):
        self._cloud = cloud
        self._group = cloud.api.create("security_group", name="ssh")
        self._rule = cloud.api.create(
            "security_group_rule", security_group_id=self._group["id"], direction="ingress"
        )

    def revoke(self):
        self._cloud.api.delete("security_group_rule", self._rule["id"])

    def is_open(self):
        policy = self._cloud.policy(self._group)
        return bool(policy and policy["spec"]["ingress"])

    def is_closed(self):
        return self._cloud.policy(self._group)["spec"]["ingress"] == []
