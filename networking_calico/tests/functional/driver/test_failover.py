"""A real replica is promoted under two Neutron servers, which follow it in different ways."""

import contextlib
import time
import uuid

import pytest

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.functional.pairing.conftest import check
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keys import MARKER_KEY
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.process import DaemonGroup
from networking_calico.tests.rig.proxy import Proxy
from networking_calico.tests.rig.replication import Replicated
from networking_calico.tests.rig.waiting import eventually

PROMISED_SECONDS = 60
SSH = {"direction": "ingress", "protocol": "tcp", "port_range_min": 22, "port_range_max": 22}


class Site:
    """`first` and `second` are the cloud as each server shows it."""

    def __init__(self, folder, stack):
        self.databases = stack.enter_context(Replicated(folder))
        self.etcd = stack.enter_context(Etcd(folder / "etcd"))
        self.first, self.second = (self._server(folder / name, stack) for name in ("one", "two"))
        self.servers = (self.first, self.second)
        DaemonGroup(each for server in self.servers for each in server.neutron.daemons).start()
        self.first.bring_up_hosts()
        for server in self.servers:
            eventually(lambda own=server: "Startup resync result" in own.neutron.log(), 60)
        self.network = self.first.network()

    def _server(self, folder, stack):
        primary = self.databases.primary
        proxy = stack.enter_context(Proxy(primary.server.port))
        own = {"database": {"connection": self.databases.url_on_port(proxy.port)}}
        overrides = merge_sections(LONG_LIVED_AGENTS, own)
        neutron = Neutron(folder, primary, self.etcd, overrides=overrides, api_workers=1)
        stack.callback(neutron.close)
        server = Cloud(neutron, self.etcd, primary)
        server.proxy = proxy
        return server

    def follow(self, *servers):
        for server in servers:
            server.database = self.databases.primary
            server.proxy.point_at(server.database.server.port)

    def marker(self):
        return self.databases.primary.execute("SELECT * FROM calico_markers")[0]

    def open_rule(self):
        group = self.first.api.create("security_group", name="ssh")
        rule = self.first.api.create("security_group_rule", security_group_id=group["id"], **SSH)
        eventually(lambda: self.is_open(rule))
        return rule

    def is_open(self, rule):
        return bool(self.first.policy({"id": rule["security_group_id"]})["spec"]["ingress"])

    def running_vm(self):
        port = self.first.vm_port(self.network)
        self.first.come_up(port)
        self.first.await_status(port, "ACTIVE")
        return port


class Failover:
    """A cloud with a running VM and some open rules, all of which the replica has."""

    def __init__(self, site):
        self.site, self.databases = site, site.databases
        self.databases.replicate()
        self.older_vm = site.running_vm()
        self.rule, self.rule_with_a_row, self.lost_rule = (site.open_rule() for _ in range(3))
        site.first.await_no_pending_work()
        self._log_start = len(self._log_of_first())

    def lose_changes(self):
        """The primary boots a VM and revokes a rule, and the replica hears of neither."""
        self.databases.stop_replicating()
        self._leave_a_revocation_pending_on_the_replica()
        self.lost_vm = self.site.running_vm()
        self.site.first.api.delete("security_group_rule", self.lost_rule["id"])
        eventually(lambda: not self.site.is_open(self.lost_rule))
        self.databases.await_loss()

    def _leave_a_revocation_pending_on_the_replica(self):
        """As if the primary had failed between that commit and its hook."""
        rule, replica = self.rule_with_a_row, self.databases.standby
        replica.execute("DELETE FROM securitygrouprules WHERE id = :id", id=rule["id"])
        row = {"id": uuid.uuid4().hex, "kind": "group", "target": rule["security_group_id"]}
        row |= {"closes_for": rule["project_id"], "large": False, "request_id": "", "attempts": 1}
        now = int(time.time())
        times = {"created_at": now - 1, "due_at": now + 5, "last_error": ""}
        replica.insert("calico_pending", [row | times])

    def await_refusal(self):
        """The first server has seen the second move the marker."""
        eventually(lambda: "as in a failover" in self._log_of_first()[self._log_start :], 60)

    def _log_of_first(self):
        return self.site.first.neutron.workers.log()

    def change_things(self):
        # Times are whole seconds, and a row as old as the marker's last move may be from a backup.
        moved_at = int(self.site.etcd.raw(MARKER_KEY).split()[1])
        eventually(lambda: time.time() >= moved_at + 1)
        self.site.first.api.delete("security_group_rule", self.rule["id"])
        self.new_vm = self.site.first.vm_port(self.site.network)

    def assert_all_works_unasked(self):
        site, deadline = self.site, time.monotonic() + PROMISED_SECONDS

        def in_time(condition):
            eventually(condition, deadline - time.monotonic())

        in_time(lambda: not site.is_open(self.rule))
        in_time(lambda: site.first.endpoints(self.new_vm))
        site.first.come_up(self.new_vm)
        in_time(lambda: site.first.status(self.new_vm) == "ACTIVE")
        assert site.first.endpoints(self.older_vm)
        return in_time

    def assert_the_loss_waits_for_a_plain_resync(self):
        site = self.site
        in_time = self.assert_all_works_unasked()
        in_time(lambda: not site.is_open(self.rule_with_a_row))
        assert site.marker()["unrepaired"] == "database"
        assert site.first.endpoints(self.lost_vm)
        assert not site.is_open(self.lost_rule)

        assert site.second.resync().returncode == 0

        assert site.marker()["unrepaired"] == ""
        assert site.first.endpoints(self.lost_vm) == {}
        assert site.is_open(self.lost_rule)
        site.first.await_no_pending_work(60)


@pytest.fixture(scope="module")
def site(session_folder):
    with contextlib.ExitStack() as stack:
        yield Site(session_folder / "failover", stack)


@pytest.fixture
def failover(site):
    return Failover(site)


@pytest.mark.parametrize("second_follows", ["together", "late"])
def test_a_switchover_that_loses_nothing_raises_no_alarm(site, failover, second_follows):
    resets = site.marker()["resets"]
    site.databases.make_read_only()
    site.databases.stop_replicating()
    site.databases.promote()
    site.follow(site.first)
    if second_follows == "late":
        serial = site.marker()["serial"]
        eventually(lambda: site.marker()["serial"] > serial + 1)
    failover.change_things()
    site.follow(site.second)

    failover.assert_all_works_unasked()

    assert site.marker()["resets"] == resets
    assert site.second.resync("--check").returncode == 0


def test_the_primary_dies_and_both_follow(site, failover):
    failover.lose_changes()
    site.databases.primary.server.kill()
    site.databases.promote()
    site.follow(*site.servers)
    failover.change_things()

    failover.assert_the_loss_waits_for_a_plain_resync()


def test_one_server_stays_on_a_read_only_primary_and_holds_nothing_up(site, failover):
    failover.lose_changes()
    site.databases.make_read_only()
    site.databases.promote()
    site.follow(site.first)
    failover.change_things()

    failover.assert_all_works_unasked()

    site.follow(site.second)
    eventually(lambda: not site.is_open(failover.rule_with_a_row))
    assert site.second.resync().returncode == 0
    site.first.await_no_pending_work(60)


@pytest.mark.parametrize("by", ["a new connection", "a restart of both"])
def test_one_server_follows_late_from_a_writable_primary(site, failover, by, capsys):
    failover.lose_changes()
    site.databases.promote()
    site.follow(site.first)
    failover.await_refusal()
    conf = site.first.neutron.conf_path
    eventually(lambda: "the workers log why" in str(check("pair", conf, capsys).get("cure")))
    failover.change_things()

    if by == "a restart of both":
        workers = DaemonGroup(server.neutron.workers for server in site.servers)
        workers.stop()
        site.follow(site.second)
        workers.start()
    else:
        site.follow(site.second)

    failover.assert_the_loss_waits_for_a_plain_resync()
