"""The scenarios of the watch for drift."""

import functools
import threading
import time

from networking_calico import wiring
from networking_calico.drift.detect import Feed, Inspector
from networking_calico.drift.project_names import Renames
from networking_calico.etcd.client import Gate
from networking_calico.etcd.compaction import History
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.tests.benchmark import with_neutron
from networking_calico.tests.benchmark.comparison import rebuild_ms_and_mb
from networking_calico.tests.benchmark.cost import Cost, cost_of, drivers_work
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.versions import in_turns
from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.waiting import eventually
from networking_calico.util import threads

SIZES = (3000, 30_000)
REPAIR_DELAY_MS = 10_000

_NUDGE_KEY = "/calico/benchmark"


def watch(bench):
    """What the leader spends on checking a rebuild's writes, beside that rebuild."""
    for size in SIZES:
        with bench.site(ports=size) as site, drivers_work(site) as (wired, work):
            gate = Gate(work.marker.permit, wiring.PERMIT_SECONDS)
            backends = wired.backends(gate, wiring.FOR_DRIFT)
            runs = [_rebuild_and_watch(site, backends) for _ in range(site.runs)]
            backends.database.engine.dispose()
        rebuild, feed, inspector = map(Cost.median, zip(*runs, strict=True))
        for part, cost in (("feed", feed), ("inspector", inspector)):
            title = f"Watch's {part} / rebuild"
            yield Figure(f"{title}, CPU", size, cost.cpu_ms, rebuild.cpu_ms)
            yield Figure(f"{title}, bytes", size, cost.moved_kb, rebuild.moved_kb, unit="kB")


def repair(bench):
    """30,000 endpoints are deleted from etcd, and the workers put them back, beside a rebuild."""
    versions, size = bench.versions, SIZES[-1]
    with bench.site(ports=size) as site:
        rebuild = functools.partial(rebuild_ms_and_mb, site)
        [(rebuild_ms, _)] = in_turns(rebuild, versions.environments[:1], site.runs)

        def measure(env):
            with with_neutron.workers(site, env, calico={"recovery_resync": "always"}):
                return [_repair_ms(site)]

        times = [ms for (ms,) in in_turns(measure, versions.environments, site.runs)]
    work = "Deleted endpoints are back"
    yield Figure(f"{work} / rebuild", size, times[0], rebuild_ms)
    yield Figure(f"{work}, later than that", size, times[0] - rebuild_ms, target=REPAIR_DELAY_MS)
    yield from versions.figures(work, size, times)


def _rebuild_and_watch(site, backends):
    """The three take turns, so that each has the CPU's and etcd's counters to itself."""
    site.etcd.delete_prefix(ENDPOINTS)
    site.etcd.compact()
    expected = site.everything("correct")
    expected["endpoints", "created"] = expected.pop(("endpoints", "correct"))
    before, runs = site.etcd.revision(), []
    rebuild = cost_of(site, lambda: runs.append(site.resync(expect=expected)))
    last_write = max(site.etcd.revisions(ENDPOINTS).values())

    history, is_over = History(before, 0), threading.Event()
    listeners = (history.add, Renames(backends, is_over.is_set).note)
    feed = Feed(backends.store, backends.keyspace, before, listeners)
    inspector, inspected = Inspector(backends, threading.Event()), []

    def has_caught_up():
        # Keeping no history at all means keeping from the last revision that has been seen.
        return history.revision_to_keep_from(0, 0) >= last_write

    def follow():
        following = threads.start(feed.follow, is_over.is_set)
        eventually(lambda: following.done() or has_caught_up(), 600)
        is_over.set()
        # The feed notices that only when an event comes.
        site.etcd.put(_NUDGE_KEY, "")
        following.result()

    def inspect():
        while sum(inspected) < len(site.cloud.ports):
            due = eventually(lambda: feed.take_due(PAGE_SIZE))
            inspector.inspect(due)
            inspected.append(len(due))
            feed.done()

    costs = cost_of(site, follow), cost_of(site, inspect)
    return rebuild._replace(cpu_ms=runs[0].cpu_ms), *costs


def _repair_ms(site):
    def is_quiet():
        """The leader has checked the last run's writes, and has found nothing left to do."""
        [row] = site.database.execute("SELECT checked_revision FROM calico_markers")
        is_checked = row["checked_revision"] >= last_write
        return is_checked and not site.database.execute(
            "SELECT 1 FROM calico_drift WHERE state != 'right' LIMIT 1"
        )

    last_write = max(site.etcd.revisions(ENDPOINTS).values())
    eventually(is_quiet, 600)
    # As the leader does after a quiet hour. Otherwise the fifth run would be held up as a fight.
    site.database.execute("DELETE FROM calico_drift")
    started = time.perf_counter()
    site.etcd.delete_prefix(ENDPOINTS)
    # Counting walks every key, so doing it often would slow the repair.
    while site.etcd.count(ENDPOINTS) < len(site.cloud.ports):
        if time.perf_counter() > started + 600:
            raise TimeoutError
        time.sleep(0.5)
    return (time.perf_counter() - started) * 1000
