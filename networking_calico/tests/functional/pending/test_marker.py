"""The marker, with no Neutron: what it takes for a reset, and what it doesn't."""

import concurrent.futures
import datetime

import pytest

from networking_calico.mirror.ports import PORT
from networking_calico.pairing.marker import DebouncedAdvance, Marker
from networking_calico.pairing.monitor import deaf_hosts_among
from networking_calico.pairing.state import MarkerRow, Relation, Side, read_both_sides, relate
from networking_calico.tests.functional.resync.deployment import before
from networking_calico.tests.rig.keys import MARKER_KEY
from networking_calico.tests.rig.waiting import eventually
from networking_calico.util.errors import UnavailableError

# No other Neutron runs here, so a still marker need not be watched.
pytestmark = pytest.mark.usefixtures("no_watch")


@pytest.fixture
def marker_on(server_on):
    def make(deployment):
        server = server_on(deployment)
        marker = server.marker
        marker.server = server
        return marker

    return make


def test_many_processes_advance_it_at_once_with_no_alarm(site, marker_on):
    markers = [marker_on(site) for _ in range(4)]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda marker: [marker.advance() for _ in range(15)], markers))

    state = markers[0].check().state
    assert state.resets == 0
    assert state.serial >= 15


@pytest.mark.quick
def test_a_step_that_was_left_half_done_is_no_alarm(any_site, marker_on):
    marker = marker_on(any_site)
    marker.advance()
    any_site.etcd.put(MARKER_KEY, "2 0")

    marker.advance()

    assert marker.check().state.resets == 0
    assert marker.check().state.serial == 3


def test_a_failover_is_no_alarm(site_with_own_etcd, marker_on):
    site = site_with_own_etcd(members=3)
    site.configure(calico={"etcd_endpoints": site.etcd.urls})
    marker = marker_on(site)
    marker.advance()

    site.etcd.members[0].kill()
    eventually(lambda: site.resync("--check")["ok"], 120)
    marker.advance()

    assert marker.check().state.resets == 0


def test_a_snapshot_from_just_before_a_hooks_write_is_noticed_with_no_worker_up(
    site_with_own_etcd, server_on
):
    site = site_with_own_etcd()
    server, port = server_on(site), site.seed().ports[0]
    server.marker.advance()
    snapshot = site.etcd.snapshot()

    server.hook(PORT, port)
    site.etcd.restore(snapshot, site.etcd.revision() + 10, compacted=True)

    assert server.rows() == []
    assert server.marker.check().state.unrepaired is Side.ETCD


@pytest.mark.quick
def test_a_write_that_is_lost_before_the_marker_has_followed_it_is_made_again(
    site_with_own_etcd, server_on
):
    site = site_with_own_etcd()
    server, port = server_on(site), site.seed().ports[0]
    server.marker.advance()
    snapshot = site.etcd.snapshot()

    batch = server.processor.write(server.record(PORT, port))
    site.etcd.stop()
    server.processor.finish(batch)
    site.etcd.restore(snapshot)
    assert site.etcd.get(site.key_of(0)) is None
    assert server.marker.check().state.resets == 0
    server.work()

    assert site.etcd.get(site.key_of(0))


def test_writes_at_one_time_share_an_advance(site, marker_on):
    marker = marker_on(site)
    debounced, writers = DebouncedAdvance(marker), 20

    with concurrent.futures.ThreadPoolExecutor(writers) as pool:
        list(pool.map(lambda _: debounced.wait_for_advance(), range(writers)))

    assert 0 < marker.check().state.serial < writers / 2


def test_a_backup_restored_over_a_wiped_etcd_is_etcds_second_loss(site_with_own_etcd, marker_on):
    site = site_with_own_etcd()
    marker = marker_on(site)
    for _ in range(5):
        marker.advance()
    snapshot = site.etcd.snapshot()
    site.etcd.wipe_data()
    assert marker.note_repaired(resets=1).unrepaired is Side.NEITHER

    site.etcd.restore(snapshot)

    assert marker.check().state.unrepaired is Side.ETCD
    assert marker.check().state.resets == 2


@pytest.mark.quick
def test_a_resync_that_began_before_a_loss_does_not_count_as_its_repair(site, marker_on):
    marker = marker_on(site)
    marker.advance()
    resets = marker.compare().expected_state.resets

    site.etcd.wipe()

    assert marker.note_repaired(resets).unrepaired is Side.ETCD


@pytest.mark.quick
def test_an_old_database_marks_its_own_pending_rows_and_never_repairs_etcd(site, marker_on):
    marker = marker_on(site)
    marker.advance()
    marker.server.record(PORT, "from-the-backup")
    site.database.execute("UPDATE calico_pending SET created_at = created_at - 3600")
    marker.server.record(PORT, "since-the-restore")
    site.etcd.put(MARKER_KEY, f"700 {marker.check().state.now - 60}")

    assert marker.check().state.unrepaired is Side.DATABASE
    kinds = {row["target"]: row["kind"] for row in marker.server.rows()}
    assert kinds == {"from-the-backup": "old port", "since-the-restore": "port"}

    site.etcd.wipe()
    assert marker.check().state.unrepaired is Side.DATABASE


def test_advances_by_others_between_the_two_reads_are_no_old_database(site, marker_on):
    run, other = site.prepare(), marker_on(site)
    client = run.wiring.client(None, timeout=60)
    slow = Marker(run.database, client, run.backends.keyspace)
    other.advance()
    before(client, "call", lambda: [other.advance() for _ in range(3)])

    assert slow.check().state.resets == 0


def test_a_reader_that_others_overtake_every_time_is_in_step(site, marker_on):
    slow, other = marker_on(site).server, marker_on(site)
    other.advance()

    class Overtaken(MarkerRow):
        def read(self):
            state = super().read()
            other.advance()
            other.advance()
            return state

    keyspace = slow.processor.backends.keyspace
    client = slow.store.client.for_each_member[0]
    state, [etcd] = read_both_sides(Overtaken(slow.database, keyspace), [client], keyspace)

    assert relate(state.point, etcd.point) is Relation.IN_STEP


@pytest.mark.quick
def test_only_a_worker_shows_that_a_worker_is_up(site, marker_on):
    marker = marker_on(site)

    marker.advance()
    assert not marker.check().state.has_live_worker

    marker.advance(as_worker=True)
    assert marker.check().state.has_live_worker


def test_a_rewind_after_writes_with_no_worker_up_still_has_its_deaf_hosts(
    site_with_own_etcd, marker_on
):
    site = site_with_own_etcd()
    marker = marker_on(site)
    marker.advance(as_worker=True)
    site.database.execute("UPDATE calico_markers SET advanced_at = advanced_at - 3600")
    last_heard = datetime.datetime.fromtimestamp(
        marker.check().state.advanced_at, datetime.timezone.utc
    )
    marker.advance()

    site.etcd.wipe_data()

    assert deaf_hosts_among({"host": last_heard}, {}, marker.check().state) == {"host"}


@pytest.mark.quick
def test_only_one_server_claims_a_recovery(site, marker_on):
    first, second = marker_on(site), marker_on(site)
    first.advance()
    site.etcd.wipe()
    first.check()

    assert first.row.lease_recovery()
    assert not second.row.lease_recovery()


def test_a_command_with_the_wrong_database_that_is_refused_writes_nowhere(synced):
    synced.etcd.put_many({synced.key_of(0, f"host{number}"): {} for number in range(60)})
    synced.etcd.put(MARKER_KEY, "700 0")
    revision = synced.etcd.revision()

    assert synced.command().returncode == 1

    assert synced.etcd.revision() == revision
    assert synced.database.execute("SELECT * FROM calico_markers") == []


def test_a_read_only_database_never_moves_the_marker_or_gets_a_permit(site, marker_on):
    marker = marker_on(site)
    marker.advance()
    before = site.etcd.revision()

    site.database.execute("SET GLOBAL read_only = 1")
    try:
        with pytest.raises(UnavailableError, match="read-only"):
            marker.advance(as_worker=True)
        with pytest.raises(UnavailableError, match="read-only"):
            marker.permit()
    finally:
        site.database.execute("SET GLOBAL read_only = 0")

    assert site.etcd.revision() == before


def test_a_database_that_lacks_just_one_change_is_known_to_be_old(site, server_on):
    server, port = server_on(site), site.seed().ports[0]
    server.marker.advance()
    replica = site.database.rows()

    server.hook(PORT, port)
    site.database.replace_rows(replica)

    assert server.marker.check().state.unrepaired is Side.DATABASE
