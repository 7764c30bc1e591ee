"""What is measured, and its targets.

A scenario yields Figures, and its docstring is its line in `--help`. One in AT_EACH_SIZE is handed
a Site of each size in `--ports`. One in ON_THEIR_OWN is handed the Bench, and seeds what it needs.
"""

import math
from typing import NamedTuple

from networking_calico.tests.benchmark import backlog, comparison, drift, hosts, with_neutron
from networking_calico.tests.benchmark.bench import progress
from networking_calico.tests.benchmark.dhcp import dhcp
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.floor import libraries_ms

REBUILD_TIMES_FLOOR = 15
PORT_TIMES_FLOOR = 1.5
PORT_PROCESS_TIMES_FLOOR = {3000: 15}
PEAK_MB = {100_000: 200, 1_000_000: 500}
PROJECTS_PER_KEYSTONE_PAGE = 1000


class _Sample(NamedTuple):
    size: int
    timings: dict  # for each kind of work, the median Run and the floor


def resync(site):
    """A full resync with nothing to fix, and its peak memory."""
    ports = len(site.cloud.ports)
    run, floor = _resync(site)
    yield Figure("Resync, nothing to fix", ports, run.total_ms, floor)
    yield Figure("Resync, peak memory", ports, run.peak_mb, target=PEAK_MB.get(ports), unit="MB")


def fetch(site):
    """That resync beside its limit: only fetching both sides through etcd3gw and PyMySQL."""
    run, limit = site.beside_floor(
        lambda: site.resync(expect=site.everything("correct")), libraries_ms
    )
    yield Figure("Resync / fetching in Python", len(site.cloud.ports), run.total_ms, limit)


def rebuild(site):
    """A full resync into an empty etcd, and its peak memory."""
    ports = len(site.cloud.ports)
    run, floor = _rebuild(site)
    yield Figure("Rebuild", ports, run.total_ms, floor, REBUILD_TIMES_FLOOR)
    yield Figure("Rebuild, peak memory", ports, run.peak_mb, target=PEAK_MB.get(ports), unit="MB")


def port(site):
    """A resync of one port, beside the whole cloud's floor."""
    ports = len(site.cloud.ports)
    run, floor = site.beside_floor(
        lambda: site.resync("--port", site.cloud.ports[0], expect={("endpoints", "correct"): 1})
    )
    yield Figure("One port", ports, run.total_ms, floor, PORT_TIMES_FLOOR)
    target = PORT_PROCESS_TIMES_FLOOR.get(ports)
    yield Figure("One port, whole process", ports, run.process_ms, floor, target)


def rewrite(site):
    """A full resync that updates every endpoint, and its peak memory."""
    ports = len(site.cloud.ports)
    expected = site.everything("correct")
    expected["endpoints", "updated"] = expected.pop(("endpoints", "correct"))

    def work():
        site.database.execute("UPDATE networks SET name = REVERSE(name)")
        site.etcd.compact()
        return site.resync(expect=expected)

    run, floor = site.beside_floor(work)
    yield Figure("Rewrite", ports, run.total_ms, floor)
    yield Figure("Rewrite, peak memory", ports, run.peak_mb, target=PEAK_MB.get(ports), unit="MB")


def groups(bench):
    """5,000 security groups with 100,000 rules, and a tenth of that."""
    small, large = (_sample(bench, n, ports=100, groups=n, rules_per_group=20) for n in (500, 5000))
    yield from _growth("groups", small, large)


def rules(bench):
    """One security group with 2,000 rules, and a tenth of that."""
    small, large = (_sample(bench, n, ports=100, groups=1, rules_per_group=n) for n in (200, 2000))
    yield from _growth("rules", small, large)


def projects(bench):
    """5,000 projects with a port each, and a tenth of that."""
    small, large = (_sample(bench, n, ports=n, projects=n) for n in (500, 5000))
    yield from _growth("projects", small, large)
    few, many = (sample.timings["rebuild"][0].keystone_requests for sample in (small, large))
    work = "Many projects, Keystone"
    yield Figure(work, small.size, few, unit="requests", of="projects")
    few_pages, many_pages = (math.ceil(s.size / PROJECTS_PER_KEYSTONE_PAGE) for s in (small, large))
    one_listing = few - few_pages + many_pages
    yield Figure(work, large.size, many, target=one_listing, unit="requests", of="projects")


AT_EACH_SIZE = {run.__name__: run for run in (resync, fetch, rebuild, port, rewrite)}
_WITH_NEUTRON = (
    with_neutron.update,
    with_neutron.leader,
    with_neutron.diagnose,
    with_neutron.rename,
    with_neutron.busy,
    with_neutron.neighbour,
    with_neutron.behind,
)
_AFTER_FAULTS = (backlog.drain, backlog.revoke, drift.watch)
# These also run on the commit that --against names.
COMPARED = (
    *(comparison.steady, comparison.refill, comparison.pairs, drift.repair),
    *(hosts.heartbeats, hosts.storm, hosts.statuses),
)
ON_THEIR_OWN = {
    run.__name__: run
    for run in (groups, rules, projects, *_WITH_NEUTRON, *_AFTER_FAULTS, *COMPARED, dhcp)
}
ALL = AT_EACH_SIZE | ON_THEIR_OWN


def measure(bench, names, sizes):
    """Yield the figures of the scenarios named, seeding each size once for all of them."""
    at_each_size = [run for name, run in AT_EACH_SIZE.items() if name in names]
    for ports in sizes if at_each_size else ():
        with bench.site(ports=ports) as site:
            for run in at_each_size:
                progress(run.__doc__)
                yield from (figure._replace(charted=run is not fetch) for figure in run(site))
    for name, run in ON_THEIR_OWN.items():
        if name in names:
            progress(run.__doc__)
            yield from run(bench)


def _resync(site):
    return site.beside_floor(lambda: site.resync(expect=site.everything("correct")))


def _rebuild(site):
    def work():
        site.etcd.wipe()
        site.etcd.compact()
        return site.resync(expect=site.everything("created"))

    return site.beside_floor(work)


def _sample(bench, size, **shape):
    with bench.site(**shape) as site:
        return _Sample(size, {"nothing to fix": _resync(site), "rebuild": _rebuild(site)})


def _growth(noun, small, large):
    """Yield the times of two samples. They may grow no faster than the size does."""
    for kind in small.timings:
        work = f"Many {noun}, {kind}"
        (small_run, small_floor), (large_run, large_floor) = (
            small.timings[kind],
            large.timings[kind],
        )
        yield Figure(work, small.size, small_run.total_ms, small_floor, of=noun)
        yield Figure(work, large.size, large_run.total_ms, large_floor, of=noun)
        growth, limit = large_run.total_ms / small_run.total_ms, large.size / small.size
        yield Figure(f"{work}, growth", large.size, growth, target=limit, unit="x", of=noun)
