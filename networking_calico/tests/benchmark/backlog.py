"""The scenarios of pending work after an outage of etcd."""

import statistics
import time
import uuid

from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import Target
from networking_calico.pending.table import Lane, new_row
from networking_calico.pending.takers import Taker
from networking_calico.tests.benchmark import with_neutron
from networking_calico.tests.benchmark.cost import Cost, cost_of, drivers_work
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.rig.keys import ENDPOINTS, endpoint_name
from networking_calico.tests.rig.waiting import eventually

SIZES = (3000, 30_000)
DRAIN_TIMES_NO_OUTAGE = 2
REVOCATION_MS = 20_000

_NO_OUTAGE = {}
_FAILED = {"attempts": 1, "accounted": 1, "last_error": "etcd is down"}
_WRITER_DIED = {"attempts": 1, "accounted": 0}


def drain(bench):
    """3,000 and 30,000 pending rows after an outage, beside the same work with no outage."""
    for size in SIZES:
        with bench.site(ports=size) as site, drivers_work(site) as (_, work):
            histories = (_NO_OUTAGE, _FAILED, _WRITER_DIED)
            runs = [[_drain(site, work, each) for each in histories] for _ in range(site.runs)]
        plain, *others = map(Cost.median, zip(*runs, strict=True))
        for name, cost in zip(("failed rows", "a dead writer's rows"), others, strict=True):
            title, common = f"Drain of {name} / no outage", {"of": "rows"}
            common["target"] = DRAIN_TIMES_NO_OUTAGE
            yield Figure(title, size, cost.ms, plain.ms, **common)
            yield Figure(f"{title}, read", size, cost.read_kb, plain.read_kb, unit="kB", **common)


def revoke(bench):
    """A port leaves a group behind those rows: from etcd's return until a worker writes that."""
    for size in SIZES:
        with (
            bench.site(ports=size) as site,
            with_neutron.running(site),
            drivers_work(site) as (_, work),
        ):
            table = work.processor.table
            times = [_revocation_ms(site, table, number) for number in range(site.runs)]
        title = "Revocation behind a backlog"
        yield Figure(title, size, statistics.median(times), target=REVOCATION_MS, of="rows")
        yield Figure(f"{title}, slowest", size, max(times), target=REVOCATION_MS, of="rows")


def _change_ports(site, table, ports, history):
    """Each gets a row of its own, as after that many API calls."""
    site.database.execute("UPDATE networks SET name = :name", name=uuid.uuid4().hex[:9])
    table.add([new_row(Target(PORT, port))._replace(**history) for port in ports])


def _drain(site, work, history):
    """In this process, so that the figures hold no watch, and no pause between two polls."""
    site.etcd.compact()
    before, table = site.etcd.revision(), work.processor.table
    _change_ports(site, table, site.cloud.ports, history)
    cost = cost_of(site, Taker(work.processor, Lane.SMALL, lambda: False).step)
    if table.overview().rows or min(site.etcd.revisions(ENDPOINTS).values()) <= before:
        raise RuntimeError(f"The drain left work undone: {table.overview()}")
    return cost


def _revocation_ms(site, table, number):
    """Its row is the newest of all, and the rest are of the kind that costs most."""
    cloud = site.cloud
    port, group = cloud.ports[number], cloud.groups[number % len(cloud.groups)]
    host = cloud.hosts[number % len(cloud.hosts)]
    key = ENDPOINTS + endpoint_name(host, cloud.devices[number], port)
    if group.encode() not in site.etcd.raw(key):
        raise RuntimeError(f"Port {port} is not in group {group}")
    [owner] = site.database.execute("SELECT project_id FROM ports WHERE id = :port", port=port)

    site.etcd.kill()
    site.database.execute("DELETE FROM calico_pending")
    _change_ports(site, table, [each for each in cloud.ports if each != port], _WRITER_DIED)
    site.database.execute("UPDATE calico_pending SET due_at = due_at - 60")
    site.database.execute(
        "DELETE FROM securitygroupportbindings WHERE port_id = :port AND security_group_id = :own",
        port=port,
        own=group,
    )
    table.add([new_row(Target(PORT, port))._replace(closes_for=owner["project_id"], **_FAILED)])
    site.etcd.start()
    started = time.perf_counter()
    eventually(lambda: group.encode() not in site.etcd.raw(key), 600)
    return (time.perf_counter() - started) * 1000
