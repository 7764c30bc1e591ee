"""etcd is wiped or restored, or the database is restored, under a running Neutron."""

import contextlib
import re

import pytest

from networking_calico.tests.functional.driver.cloud import LONG_LIVED_AGENTS, Cloud
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.keys import CLUSTER_INFORMATION, ELECTION_KEY, MARKER_KEY, POLICIES
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.waiting import eventually
from networking_calico.tests.rig.watching_felix import WatchingFelix

LOSS = "etcd has lost writes that it had acknowledged"
OLD_DATABASE = "Neutron's database is older than etcd"
RESTART_FELIX = "Restart Felix on every compute host"
REPAIRED = r'Recovery resync result: .*"ok": true'
# As the manual promises.
NOTICE_SECONDS = 30


class Site(Cloud):
    """Has two hosts. What it says of the log is since the start of the test."""

    def begin(self):
        self._log_starts = {daemon: len(daemon.log()) for daemon in self.neutron.daemons}

    def log(self):
        return "".join(daemon.log()[start:] for daemon, start in self._log_starts.items())

    def await_line(self, pattern):
        return eventually(lambda: re.search(pattern, self.log()), NOTICE_SECONDS)

    def marker(self):
        [row] = self.database.execute("SELECT * FROM calico_markers")
        return row

    def await_advances(self, count):
        """Each advance follows a check, so this is a barrier for "nothing was noticed"."""
        goal = self.marker()["serial"] + count
        eventually(lambda: self.marker()["serial"] >= goal, NOTICE_SECONDS)

    def active_port(self, **fields):
        port = self.vm_port(self.shared_network, **fields)
        self.felix["host-a"].report(port, "up")
        self.await_status(port, "ACTIVE")
        return port

    def await_new_leader(self):
        """Returns once it has handled all that it found: a later report has gone through."""
        snapshots = self.log().count("Absorbed")
        eventually(lambda: self.etcd.get(ELECTION_KEY), NOTICE_SECONDS)
        self.etcd.delete(ELECTION_KEY)
        eventually(lambda: self.log().count("Absorbed") > snapshots, NOTICE_SECONDS)
        self.active_port()

    def restart_felix(self):
        for felix in self.felix.values():
            felix.restart()
        eventually(lambda: not self.marker()["rewound_at"])


@pytest.fixture(scope="module")
def shared_site(session_folder, mariadb_databases):
    folder, database = session_folder / "resets", mariadb_databases.create()
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Etcd(folder / "etcd"))
        sections = merge_sections(LONG_LIVED_AGENTS, {"calico": {"startup_resync": "always"}})
        neutron = Neutron(folder, database, etcd, overrides=sections, api_workers=1)
        site = Site(stack.enter_context(neutron), etcd, database)
        hosts = ("host-a", "host-b")
        site.felix = {host: stack.enter_context(WatchingFelix(etcd, host)) for host in hosts}
        eventually(lambda: len(site.api.list("agent")) == len(hosts), 60)
        eventually(lambda: "Startup resync result" in neutron.log(), 60)
        site.shared_network = site.network()
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.begin()
    return shared_site


class Story:
    """A snapshot is taken. Then an SSH rule is revoked, a VM boots, and another's port comes up."""

    def __init__(self, site):
        self.site = site
        self.group = site.api.create("security_group", name="ssh")
        self.older = site.vm_port(site.shared_network)
        site.felix["host-a"].report(self.older, "error")
        site.await_status(self.older, "ERROR")
        rule = self.open_ssh()
        self.snapshot = site.etcd.snapshot()

        site.api.delete("security_group_rule", rule["id"])
        site.felix["host-a"].report(self.older, "up")
        site.await_status(self.older, "ACTIVE")
        self.newer = site.active_port()
        eventually(lambda: self.rules_in_felix() == [])
        # Until its row has gone, a lost write is just made again, and need not be noticed.
        site.await_no_pending_work()

    def open_ssh(self):
        ssh = {
            "direction": "ingress",
            "protocol": "tcp",
            "port_range_min": 22,
            "port_range_max": 22,
        }
        return self.site.api.create(
            "security_group_rule", security_group_id=self.group["id"], **ssh
        )

    def rules_in_felix(self):
        policy = self.site.felix["host-a"].view.get(POLICIES + self.group["id"])
        return policy and policy["spec"]["ingress"]

    def assert_repaired_and_no_port_harmed(self):
        site = self.site
        assert site.policy(self.group)["spec"]["ingress"] == []
        assert site.endpoints(self.newer)
        assert site.etcd.get(CLUSTER_INFORMATION)
        site.await_new_leader()
        assert [site.status(port) for port in (self.older, self.newer)] == ["ACTIVE"] * 2
        assert "went from ACTIVE" not in site.log()
        assert site.resync("--check").returncode == 0


def test_a_restart_and_a_compaction_of_etcd_are_no_alarm(site):
    resets = site.marker()["resets"]
    site.etcd.restart()
    site.await_advances(1)
    site.etcd.compact()
    site.etcd.kill()
    site.etcd.start()

    site.await_advances(2)

    assert (site.marker()["resets"], LOSS in site.log()) == (resets, False)


REWINDS = {
    "restored": lambda etcd, snapshot: etcd.restore(snapshot),
    "caught up": lambda etcd, snapshot: etcd.restore(snapshot, etcd.revision() + 50),
    "wiped": lambda etcd, _: etcd.wipe_data(),
}
LOSSES_THAT_FELIX_FOLLOWS = {
    "bumped": lambda etcd, snapshot: etcd.restore(snapshot, etcd.revision() + 50, compacted=True),
    "deleted": lambda etcd, _: etcd.delete_prefix("/calico/"),
}


@pytest.mark.parametrize("fault", REWINDS)
def test_a_rewound_etcd_is_repaired_and_each_felix_must_restart(site, fault):
    story = Story(site)

    REWINDS[fault](site.etcd, story.snapshot)

    site.await_line(REPAIRED)
    site.await_line(f"ERROR .*{RESTART_FELIX}; 2 have not restarted it: host-a, host-b")
    assert re.search(f"ERROR .*{LOSS}.*Running a full resync", site.log())
    story.assert_repaired_and_no_port_harmed()
    assert len(re.findall("Recovery resync result", site.log())) == 1

    site.felix["host-b"].restart()
    site.await_line("must restart Felix, 1 have not restarted it: host-a")
    site.restart_felix()
    site.await_line("Every Felix has restarted")
    story.open_ssh()
    eventually(story.rules_in_felix)
    forget_the_ports(site)


def test_a_felix_that_is_not_restarted_misses_a_rule_while_the_check_is_clean(site):
    """This is why the driver asks for the restart."""
    for _ in range(500):
        site.etcd.put("/elsewhere", "")
    story, felix = Story(site), site.felix["host-a"]
    site.etcd.wipe_data()
    site.await_line(REPAIRED)

    story.open_ssh()

    for _ in range(2):
        last = site.etcd.revisions(felix.heartbeat_key)
        eventually(lambda last=last: site.etcd.revisions(felix.heartbeat_key) != last)
    assert (story.rules_in_felix(), site.resync("--check").returncode) == ([], 0)
    forget_the_ports(site)
    site.restart_felix()
    eventually(story.rules_in_felix)


def forget_the_ports(site):
    """A real Felix would report them all again as it restarts."""
    for port in site.api.list("port"):
        site.api.delete("port", port["id"])


@pytest.mark.parametrize("fault", LOSSES_THAT_FELIX_FOLLOWS)
def test_a_loss_that_felix_follows_is_repaired_with_no_call_to_restart_it(site, fault):
    story = Story(site)

    LOSSES_THAT_FELIX_FOLLOWS[fault](site.etcd, story.snapshot)

    site.await_line(REPAIRED)
    story.assert_repaired_and_no_port_harmed()
    story.open_ssh()
    eventually(story.rules_in_felix)
    assert (site.marker()["rewound_at"], RESTART_FELIX in site.log()) == (0, False)


def test_with_never_a_restore_that_nobody_saw_stays_an_error_until_the_command_has_run(site):
    story = Story(site)
    site.neutron.stop()
    site.etcd.restore(story.snapshot)
    site.neutron.configure({"calico": {"startup_resync": "never"}})

    site.neutron.start()

    site.await_line(f"ERROR .*{LOSS}.*Run calico-resync")
    assert site.policy(story.group)["spec"]["ingress"]
    for partial in (["--dry-run"], ["--security-group", story.group["id"]]):
        assert site.resync(*partial).returncode == 0
    assert site.marker()["unrepaired"] == "etcd"

    outcome = site.resync()

    assert (outcome.returncode, site.marker()["unrepaired"]) == (0, "")
    assert RESTART_FELIX in outcome.stderr
    assert "resync result" not in site.log()
    story.assert_repaired_and_no_port_harmed()
    forget_the_ports(site)
    site.restart_felix()


def test_a_restored_database_repairs_nothing_unasked_even_at_start_up(site):
    backup = site.backup()
    port = site.active_port()
    site.await_advances(2)
    site.neutron.stop()
    marker = site.etcd.raw(MARKER_KEY)
    site.database.replace_rows(backup)
    site.neutron.configure({"calico": {"startup_resync": "always"}})

    site.neutron.start()

    site.await_line(f"ERROR .*Startup resync skipped: {OLD_DATABASE}.*calico-resync --dry-run")
    assert list(site.endpoints(site.vm_port(site.shared_network))) == ["host-a"]
    site.await_no_pending_work()
    assert (site.etcd.raw(MARKER_KEY), bool(site.endpoints(port))) == (marker, True)
    assert site.marker()["unrepaired"] == "database"

    assert site.resync().returncode == 0
    assert (site.endpoints(port), site.marker()["unrepaired"]) == ({}, "")
    assert int(site.etcd.raw(MARKER_KEY).split()[0]) - site.marker()["serial"] <= 1


def test_the_recovery_heeds_the_guard_and_then_asks_for_the_operator(site):
    stale = {f"{POLICIES}stale-{number}": {} for number in range(200)}
    site.etcd.put_many(stale)
    site.etcd.delete(MARKER_KEY)

    site.await_line("ERROR .*Recovery resync result: .*refusing to delete 200")
    site.database.execute("UPDATE calico_markers SET claimed_until = 0")
    site.await_line(f"ERROR .*{LOSS}.*Run calico-resync")

    assert site.etcd.count(f"{POLICIES}stale-") == len(stale)
    assert site.log().count("Recovery resync result") == 1
