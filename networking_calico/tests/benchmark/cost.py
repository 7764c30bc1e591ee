"""Running parts of the driver in this process, and what they cost."""

import contextlib
import statistics
import time
from typing import NamedTuple

from networking_calico import wiring
from networking_calico.commands import configuration
from networking_calico.commands.resync import parse
from networking_calico.db import upgrade


class Cost(NamedTuple):
    ms: float
    cpu_ms: float
    read_kb: float
    moved_kb: float  # to etcd and from it

    @classmethod
    def median(cls, costs):
        return cls(*map(statistics.median, zip(*costs, strict=True)))


def cost_of(site, work):
    """Nothing else may use this process, or read from etcd, meanwhile."""
    before, started, cpu = site.etcd.traffic(), time.perf_counter(), time.process_time()
    work()
    ms, cpu_ms = (time.perf_counter() - started) * 1000, (time.process_time() - cpu) * 1000
    read, written = (now - then for now, then in zip(site.etcd.traffic(), before, strict=True))
    return Cost(ms, cpu_ms, read / 1000, (read + written) / 1000)


@contextlib.contextmanager
def drivers_work(site):
    """Yield the `Wiring` and the `PendingWork` that a Neutron process would have."""
    upgrade.upgrade_tables(site.database.engine)
    sources = parse(["--config-file", str(site.write_conf())]).sources
    wired = wiring.Wiring(configuration.load_conf(sources), inside_neutron=True)
    work = wired.pending_work()
    try:
        work.marker.advance()
        yield wired, work
    finally:
        work.processor.backends.database.engine.dispose()
