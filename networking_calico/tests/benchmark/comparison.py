"""This checkout beside an earlier commit, taking turns on the same servers."""

import contextlib
import itertools
import shutil
import statistics

from networking_calico.tests import CHECKOUT
from networking_calico.tests.benchmark import with_neutron
from networking_calico.tests.benchmark.bench import progress
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.process import run


def measure(bench, commit, sizes):
    """Yield figures whose yardstick is the commit's time, in place of the floor."""
    earlier = bench.folder / "earlier"
    run("git", "clone", "--quiet", "--no-checkout", CHECKOUT, earlier)
    run("git", "-C", earlier, "checkout", "--quiet", commit)
    # Neutron loads parts of this checkout's rig, from wherever the package is.
    rig = "networking_calico/tests/rig"
    shutil.copytree(CHECKOUT / rig, earlier / rig, dirs_exist_ok=True)
    environments = [{"PYTHONPATH": str(folder)} for folder in (CHECKOUT, earlier)]
    for ports in sizes:
        with bench.site(ports=ports) as site:
            for work, timed in _resyncs(site).items():
                progress(work)
                yield Figure(
                    f"{work} / {commit}", ports, *_in_turns(timed, environments, site.runs)
                )
            progress("API update")
            yield Figure(f"API update / {commit}", ports, *_updates(site, environments))


def _in_turns(timed, sides, runs):
    """Return each side's median. They go first in turn, after one run each that warms caches."""
    times = [[] for _ in sides]
    for number in range(runs + 1):
        for index in (0, 1) if number % 2 else (1, 0):
            times[index].append(timed(sides[index]))
    return [statistics.median(own[1:]) for own in times]


def _resyncs(site):
    def nothing_to_fix(env):
        return site.resync(expect=site.everything("correct"), env=env).total_ms

    def one_port(env):
        expected = {("endpoints", "correct"): 1}
        return site.resync("--port", site.cloud.ports[0], expect=expected, env=env).total_ms

    def rebuild(env):
        site.etcd.wipe()
        site.etcd.compact()
        return site.resync(expect=site.everything("created"), env=env).total_ms

    return {"Nothing to fix": nothing_to_fix, "One port": one_port, "Rebuild": rebuild}


def _updates(site, environments):
    """Each side has an API server of its own, and no workers."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        apis = []
        for index, env in enumerate(environments):
            servers = (site.folder / f"neutron-{index}", site.database, site.etcd, site.keystone)
            neutron = Neutron(*servers, api_workers=1, env=env)
            stack.callback(neutron.close)
            neutron.api_server.start()
            apis.append(neutron.api)

        def update(api):
            return with_neutron.edit_ms(site, api, site.cloud.ports[0], next(numbers))

        return _in_turns(update, apis, site.runs * with_neutron.CALLS_PER_RUN)
