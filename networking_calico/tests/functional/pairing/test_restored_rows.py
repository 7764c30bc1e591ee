"""The pending rows that come back with a database lose no revocation, and open nothing."""

import pytest

from networking_calico import wiring
from networking_calico.etcd.client import UnpairedError
from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.ports import OF_NETWORK, PORT
from networking_calico.model import labels
from networking_calico.model.plan import KEY, Target
from networking_calico.pairing import verdicts
from networking_calico.pairing.verdicts import Verdict
from networking_calico.pending.table import Lane, new_row
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ENDPOINTS, MARKER_KEY, POLICIES
from networking_calico.util.errors import UnavailableError

pytestmark = pytest.mark.usefixtures("no_watch")


class Restore:
    """The test edits the database as it was at the backup. `notice` makes that an hour ago."""

    def __init__(self, site):
        self.site, self.server, self.cloud = site, site.server, site.cloud
        self.group, self.port = self.cloud.groups[0], self.cloud.ports[0]

    def add_row(self, kind, object_id, *, closes):
        row = new_row(Target(kind, object_id))._replace(closes_for="shop" if closes else "")
        self.server.table.add([row])

    def age_the_backup(self):
        self.site.database.execute("UPDATE calico_pending SET created_at = created_at - 3600")
        now = self.server.marker.row.read().now
        self.site.etcd.put(MARKER_KEY, f"700 {now - 60}")

    def notice(self):
        assert self.server.marker.check().verdict is Verdict.DATABASE_RESTORED

    def work(self):
        self.server.table.release_rows_from_backup(self.server.marker.is_resynced)
        self.server.work(Lane.SMALL)
        self.server.work(Lane.LARGE)

    def run(self):
        self.age_the_backup()
        self.notice()
        self.work()

    def change_rule(self, port, sql):
        self.site.database.execute(
            f"{sql} WHERE security_group_id = :id AND port_range_min = {port}", id=self.group
        )

    def open_ports(self):
        rules = self.site.etcd.get(POLICIES + self.group)["spec"]["ingress"]
        return {port for rule in rules for port in rule["destination"]["ports"]}

    def move_the_vm_in_etcd_alone(self):
        """Returns its endpoint's key on the new host, whose Felix reports it up."""
        site, key = self.site, self.site.key_of(0, "newer-host")
        site.etcd.put(key, site.etcd.get(site.key_of(0)))
        site.etcd.delete(site.key_of(0))
        port = {"id": self.port, "device_id": self.cloud.devices[0]}
        Felix(site.etcd, "newer-host").report(port, "up")
        return key


@pytest.fixture
def restore(production):
    return Restore(production)


def test_a_rows_loss_is_written_and_its_gain_waits_for_the_resync(restore):
    restore.change_rule(1000, "UPDATE securitygrouprules SET port_range_max = 2000")
    restore.add_row(GROUP, restore.group, closes=True)

    restore.run()

    assert not {1000, "1000:2000"} & restore.open_ports()
    assert [(row["kind"], row["closes_for"]) for row in restore.server.rows()] == [
        ("old group", "")
    ]

    assert restore.site.resync()["ok"]
    restore.work()

    assert "1000:2000" in restore.open_ports()
    assert restore.server.rows() == []


def test_a_rule_that_came_back_is_not_written(restore):
    restore.site.etcd.delete(POLICIES + restore.group)
    restore.add_row(GROUP, restore.group, closes=False)

    restore.run()

    assert restore.site.etcd.get(POLICIES + restore.group) is None
    assert len(restore.server.rows()) == 1
    assert restore.server.table.overview().rows == 0


def test_a_revocation_while_etcd_is_down_survives_merging_with_a_row_of_the_backup(restore):
    restore.add_row(GROUP, restore.group, closes=False)
    restore.age_the_backup()
    restore.site.etcd.stop()
    restore.change_rule(1000, "DELETE FROM securitygrouprules")
    restore.add_row(GROUP, restore.group, closes=True)
    with pytest.raises(UnavailableError):
        restore.work()
    assert len(restore.server.rows()) == 1
    restore.site.etcd.start()

    restore.notice()
    restore.work()

    assert 1000 not in restore.open_ports()


def test_a_change_after_the_restore_is_written_in_full_beside_a_row_of_the_backup(restore):
    restore.add_row(GROUP, restore.group, closes=True)
    restore.run()

    restore.change_rule(1000, "UPDATE securitygrouprules SET port_range_max = 2000")
    restore.server.processor.settle(
        restore.server.record(GROUP, restore.group), {Target(GROUP, restore.group): "a hiccup"}
    )
    restore.work()

    assert "1000:2000" in restore.open_ports()


def test_a_row_that_was_taken_before_the_restore_was_recorded_stays_marked(restore):
    restore.add_row(GROUP, restore.group, closes=False)
    restore.age_the_backup()
    taken = restore.server.table.take_due(Lane.SMALL, 10)

    restore.notice()
    restore.server.processor.settle(taken, {taken[0].target: "etcd is away"})

    assert [row["kind"] for row in restore.server.rows()] == ["old group"]


def test_a_running_vm_that_has_moved_since_keeps_its_endpoint(restore):
    key = restore.move_the_vm_in_etcd_alone()
    restore.add_row(KEY, key, closes=True)
    restore.add_row(PORT, restore.port, closes=True)

    restore.run()

    assert restore.site.etcd.get(key)
    assert restore.site.etcd.get(restore.site.key_of(0)) is None


@pytest.mark.parametrize("when", ["before the backup", "after the restore"])
@pytest.mark.parametrize("how", ["deleted", "disabled"])
def test_a_port_that_has_moved_since_is_cut_off_if_it_is(restore, how, when):
    key = restore.move_the_vm_in_etcd_alone()
    if when == "after the restore":
        restore.run()
    if how == "deleted":
        restore.site.delete("ports", restore.port)
    else:
        restore.site.update_port(0, admin_state_up=False)
    restore.add_row(PORT, restore.port, closes=True)

    if when == "after the restore":
        restore.work()
    else:
        restore.run()

    assert restore.site.etcd.get(key) is None


def test_a_clock_that_steps_back_holds_up_no_rebuild(production, monkeypatch):
    monkeypatch.setattr(verdicts, "WATCH_SECONDS", 10)
    production.database.execute("UPDATE calico_markers SET advanced_at = advanced_at + 3600")
    production.etcd.wipe()

    assert production.resync()["ok"]

    assert production.etcd.count(ENDPOINTS) == 4


@pytest.mark.parametrize("what", ["address", "group"])
def test_a_running_vm_whose_port_has_been_given_another_since_stays_online(restore, what):
    site, key = restore.site, restore.site.key_of(0)
    newer = site.etcd.get(key)
    if what == "address":
        newer["spec"]["ipNetworks"] = ["192.0.2.9/32"]
    else:
        newer["metadata"]["labels"] = {"sg.projectcalico.org/openstack-newer": ""}
    site.etcd.put(key, newer)
    port = {"id": restore.port, "device_id": restore.cloud.devices[0]}
    Felix(site.etcd, restore.cloud.hosts[0]).report(port, "up")
    restore.add_row(PORT, restore.port, closes=True)

    restore.run()

    assert site.etcd.get(key) == newer


def test_a_running_vm_does_leave_its_last_group(restore):
    site, key = restore.site, restore.site.key_of(0)
    site.etcd.put(key, site.etcd.get(key))
    site.database.execute("DELETE FROM securitygroupportbindings")
    port = {"id": restore.port, "device_id": restore.cloud.devices[0]}
    Felix(site.etcd, restore.cloud.hosts[0]).report(port, "up")
    restore.add_row(PORT, restore.port, closes=True)

    restore.run()

    assert labels.groups_in(site.etcd.get(key)["metadata"]["labels"]) == []


def test_a_command_on_a_copy_does_not_go_by_the_servers_file(production, copy, folder, server_on):
    for each in (production, copy):
        each.configure(DEFAULT={"state_path": folder})
    marker = server_on(production).marker
    marker.check()
    marker.visits.save()
    # The same path as production's config, so the same file would be read.
    production.configure(database={"connection": copy.database.url})
    copy.database.execute("UPDATE calico_markers SET other_neutron = 'production'")

    assert "--take-over" in production.resync()["error"]


def test_a_worker_takes_no_row_on_a_permit_from_before_the_failover(restore):
    restore.server.store.client.gate.permit()
    restore.site.etcd.delete(POLICIES + restore.group)
    restore.add_row(GROUP, restore.group, closes=False)
    restore.site.database.execute("UPDATE calico_markers SET serial = serial - 2, revision = 1")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verdicts, "WATCH_SECONDS", 60)
        with pytest.raises(UnpairedError):
            restore.work()

    assert restore.site.etcd.get(POLICIES + restore.group) is None


class LossyFailover:
    """The primary commits a change, and is then replaced by a replica that lacks it."""

    def __init__(self, site, server, monkeypatch):
        self._database, self._server, self._monkeypatch = site.database, server, monkeypatch
        self._on_the_replica = site.database.rows()
        for _ in range(3):
            server.marker.advance(as_worker=True)

    def happen(self, *, is_recorded):
        self._monkeypatch.setattr(verdicts, "WATCH_SECONDS", 60)
        self._database.replace_rows(self._on_the_replica)
        self._server.engine.dispose()
        if is_recorded:
            self.record()

    def record(self):
        self._monkeypatch.setattr(verdicts, "WATCH_SECONDS", 0)
        assert self._server.marker.check().verdict is Verdict.DATABASE_RESTORED


@pytest.fixture
def failover(restore, server_on, monkeypatch):
    monkeypatch.setattr(wiring, "PERMIT_SECONDS", 3600)
    restore.server = server_on(restore.site)
    return LossyFailover(restore.site, restore.server, monkeypatch)


def make_rows_newer_than_the_marker(restore):
    """As when a second has passed since the marker's last move."""
    restore.site.etcd.put(MARKER_KEY, f"700 {restore.server.marker.row.read().now - 60}")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_failover_between_a_write_and_its_check_does_not_undo_a_revocation(
    restore, failover, is_recorded
):
    restore.site.database.execute("DELETE FROM securitygrouprules")
    batch = restore.server.processor.write(restore.server.record(GROUP, restore.group))
    make_rows_newer_than_the_marker(restore)

    failover.happen(is_recorded=is_recorded)
    restore.server.processor.finish(batch)
    failover.record()
    restore.work()

    assert restore.site.etcd.get(POLICIES + restore.group)["spec"]["ingress"] == []
    assert [row["kind"].startswith("old ") for row in restore.server.rows()] == [True]

    assert restore.site.resync()["ok"]
    restore.work()

    assert 1000 in restore.open_ports()
    assert restore.server.rows() == []


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("kind", [PORT, OF_NETWORK])
def test_a_hook_that_reaches_the_replica_does_not_write_what_it_finds_there(
    restore, failover, kind, is_recorded
):
    """The old primary had cut the port off, which the replica doesn't know."""
    restore.site.etcd.delete(restore.site.key_of(0))
    rows = restore.server.record(kind, restore.port if kind == PORT else restore.cloud.networks[0])
    make_rows_newer_than_the_marker(restore)

    failover.happen(is_recorded=is_recorded)
    restore.server.processor.process(rows)
    failover.record()
    restore.work()

    assert restore.site.etcd.get(restore.site.key_of(0)) is None


def test_a_row_that_is_marked_while_it_is_in_hand_opens_nothing(restore):
    restore.site.etcd.delete(POLICIES + restore.group)
    rows = restore.server.record(GROUP, restore.group)
    restore.age_the_backup()
    restore.notice()

    restore.server.processor.process(rows)
    restore.work()

    assert restore.site.etcd.get(POLICIES + restore.group) is None


def test_a_repair_that_is_under_way_stops_at_a_failover(restore, failover):
    assert restore.server.marker.permit_to_repair()

    failover.happen(is_recorded=True)

    with pytest.raises(UnpairedError, match="older than etcd"):
        restore.server.marker.permit_to_repair()


def test_a_failed_attempt_on_a_row_that_another_has_finished_is_still_made_good(restore):
    rows = restore.server.record(GROUP, restore.group)
    restore.work()
    restore.site.etcd.delete(POLICIES + restore.group)

    restore.server.processor.settle(rows, {rows[0].target: "etcd did not answer"})
    restore.work()

    assert 1000 in restore.open_ports()
    assert restore.server.rows() == []
