"""Two Galera writers, one of which is behind. Every option has its default."""

import contextlib
import json

from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.keys import POLICIES
from networking_calico.tests.rig.waiting import eventually


def test_the_command_waits_for_its_node_and_closes_a_revoked_rule(
    folder, galera, galera_database, etcd, keystone
):
    site, behind = Deployment(folder, galera_database, etcd, keystone), galera.nodes[1]
    [group] = site.seed(groups=1).groups
    site.configure(database={"connection": galera_database.url_on_port(behind.port)})
    assert site.command().result["ok"]
    assert etcd.get(POLICIES + group)["spec"]["ingress"]

    with contextlib.ExitStack() as hold:
        hold.enter_context(behind.held_behind())
        galera_database.execute("DELETE FROM securitygrouprules")
        with site.started() as process:
            eventually(lambda: behind.waiting_reads() or process.poll() is not None, timeout=120)
            hold.close()
            stdout, _ = process.communicate()

    assert json.loads(stdout)["ok"]
    assert etcd.get(POLICIES + group)["spec"]["ingress"] == []
