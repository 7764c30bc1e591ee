"""Two Galera writers, one of which is behind. Every option has its default."""

import contextlib
import json

from networking_calico.tests.functional.databases.neutron import (
    OpenRule,
    resets_noticed,
    running_cloud,
)
from networking_calico.tests.functional.driver.races import make_overlapping_subnets_at_once
from networking_calico.tests.functional.resync.deployment import Deployment
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ELECTION_KEY, POLICIES, WAITING_KEY
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.proxy import DRIVERS_MARKER, Proxy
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


def test_revoked_rules_close_though_the_driver_reads_on_the_node_that_is_behind(
    folder, galera, galera_database, etcd
):
    ahead, behind = galera.nodes
    with (
        Proxy(ahead.port, DRIVERS_MARKER) as balancer,
        running_cloud(folder, galera_database, etcd, balancer.port) as cloud,
    ):
        first, *rules = (OpenRule(cloud) for _ in range(4))
        # Neutron's pool now gets every connection that a revocation needs, on the first node.
        first.revoke()
        eventually(lambda: first.is_closed() and all(rule.is_open() for rule in rules))
        balancer.target_port = behind.port
        assert balancer.cut(only_marked=True)

        with behind.held_behind():
            for rule in rules:
                rule.revoke()
            eventually(behind.waiting_reads)
            assert all(rule.is_open() for rule in rules)

        eventually(lambda: all(rule.is_closed() for rule in rules))
        assert resets_noticed(cloud) == 0


def test_of_ten_overlapping_subnets_made_at_once_on_two_writers_one_is_made(
    folder, galera, galera_database, etcd
):
    with contextlib.ExitStack() as stack:
        apis = []
        for node in galera.nodes:
            overrides = {"database": {"connection": galera_database.url_on_port(node.port)}}
            neutron = Neutron(
                folder / str(node.port), galera_database, etcd, overrides=overrides, api_workers=1
            )
            stack.callback(neutron.close)
            neutron.api_server.start()
            apis.append(neutron.api)

        # The first round has to insert the row on which the second takes turns.
        for first_address in ("198.20.0.0", "198.21.0.0"):
            statuses = make_overlapping_subnets_at_once(apis[0], first_address, apis[1])

            assert statuses == [201] + [409] * 9


def test_a_standby_leads_while_the_leaders_node_is_locked_for_a_backup(
    folder, galera, galera_database, etcd
):
    def leader():
        return (etcd.get(ELECTION_KEY) or "").partition(":")[0]

    with contextlib.ExitStack() as stack:
        for name, node in zip(("first", "second"), galera.nodes, strict=True):
            url = galera_database.url_on_port(node.port)
            overrides = {"database": {"connection": url}, "calico": {"elector_name": name}}
            neutron = Neutron(folder / name, galera_database, etcd, overrides=overrides)
            stack.callback(neutron.close)
            neutron.workers.start()
            eventually(lambda own=neutron: "Startup resync result" in own.log(), 60)
            eventually(lambda: leader() == "first")

        with galera.nodes[0].held_behind():
            eventually(lambda: leader() == "second", 30)
            Felix(etcd, "new-host").heartbeat(first=True)
            with galera.nodes[1].connect() as connection, connection.cursor() as cursor:
                connection.autocommit(True)
                sql = f"SELECT 1 FROM {galera_database.name}.agents WHERE host = 'new-host'"
                eventually(lambda: cursor.execute(sql))
            eventually(lambda: (etcd.get(WAITING_KEY) or "").startswith("first"))
