"""The scenarios of Felix's heartbeats and reports, which --against also runs on its commit."""

import datetime
import functools
import itertools
import json
import sys
import threading
import time
import uuid

import psutil

from networking_calico.model.felix import AGENT_TYPE
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.floor import gateway, put
from networking_calico.tests.benchmark.versions import in_turns
from networking_calico.tests.benchmark.with_neutron import report_keys, workers
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.process import run
from networking_calico.util import threads

HEARTBEAT_SECONDS = 30
AGENT_DOWN_SECONDS = 75
STORM_SECONDS = 120
STATUSES_TIMES_NEUTRON = 1.15
_UP = {"status": "up"}


def heartbeats(bench):
    """What one round of heartbeats from 2,000 hosts, with 10 ports each, costs the workers."""
    with bench.site(ports=20_000, hosts=2000) as site:
        site.etcd.put_many(dict.fromkeys(report_keys(site), _UP))

        def measure(env):
            _add_agents(site)
            with workers(site, env, DEFAULT={"agent_down_time": 7200}) as neutron:
                cost = functools.partial(_cost, site, neutron.workers)
                cost(lambda: time.sleep(10))  # A new leader has other work to finish.
                idle = cost(lambda: time.sleep(HEARTBEAT_SECONDS + 3))
                busy = cost(lambda: _one_round(site))
            return *idle, *(total - own for total, own in zip(busy, idle, strict=True))

        sides = in_turns(measure, bench.versions.environments, site.runs)
    idle_ms, idle_statements, ms, statements = zip(*sides, strict=True)
    for name, own, idle, unit in (
        ("CPU", ms, idle_ms, "ms"),
        ("SQL", statements, idle_statements, "statements"),
    ):
        work, units = f"Round of heartbeats, {name}", {"unit": unit, "of": "hosts"}
        yield Figure(f"{work} / idle", 2000, own[0], idle[0], **units)
        yield from bench.versions.figures(work, 2000, own, **units)


def storm(bench):
    """How old a heartbeat of 10,000 hosts gets in Neutron, while 10,000 ports come up."""
    with bench.site(ports=20_000, hosts=10_000) as site:
        keys = report_keys(site)

        def measure(env):
            _take_down(site, site.cloud.ports[:10_000])
            site.etcd.put_many(dict.fromkeys(keys[10_000:], _UP))
            _add_agents(site)
            is_over = threading.Event()
            sending = threads.start(_send_heartbeats, site, itertools.count(), is_over)
            with workers(site, env):
                site.etcd.put_many(dict.fromkeys(keys[:10_000], _UP))
                oldest = max(_oldest_heartbeat(site) for _ in range(STORM_SECONDS))
            is_over.set()
            sending.result()
            return [oldest]

        ages = [age for (age,) in in_turns(measure, bench.versions.environments, site.runs)]
    work, units = "Oldest heartbeat in a storm", {"unit": "s", "of": "hosts"}
    yield Figure(work, 10_000, ages[0], target=AGENT_DOWN_SECONDS, **units)
    yield from bench.versions.figures(work, 10_000, ages, **units)


def statuses(bench):
    """1,000 ports come up together, beside Neutron's own calls for that."""
    with bench.site(ports=1000, projects=1) as site:
        ports = site.cloud.ports

        def by_the_driver(env):
            _take_down(site, ports)
            with workers(site, env):
                before, started = _statements(site), time.perf_counter()
                site.etcd.put_many(dict.fromkeys(report_keys(site), _UP))
                _await_none(site, "SELECT 1 FROM ports WHERE status != 'ACTIVE' LIMIT 1")
                ms = (time.perf_counter() - started) * 1000
                return ms, (_statements(site) - before) / len(ports)

        def by_neutron_alone():
            _take_down(site, ports)
            program = (sys.executable, "-m", f"{__package__}.neutron_alone")
            before, conf = _statements(site), site.folder / "workers/neutron.conf"
            ms = float(run(*program, conf, *ports).splitlines()[-1])
            _await_none(site, "SELECT 1 FROM ports WHERE status != 'ACTIVE' LIMIT 1", 0)
            return ms, (_statements(site) - before) / len(ports)

        sides = [functools.partial(by_the_driver, env) for env in bench.versions.environments]
        *own, floor = in_turns(lambda side: side(), [*sides, by_neutron_alone], site.runs)
    times, statements = zip(*own, strict=True)
    yield Figure("Ports come up", 1000, times[0], floor[0], STATUSES_TIMES_NEUTRON)
    yield from bench.versions.figures("Ports come up", 1000, times)
    work = "Ports come up, SQL for each"
    yield Figure(work, 1000, statements[0], floor[1], unit="statements")
    yield from bench.versions.figures(work, 1000, statements, unit="statements")


def _add_agents(site):
    """Every host is known to Neutron, which heard from it 10 s ago."""
    heard_at = _now() - datetime.timedelta(seconds=10)
    times = dict.fromkeys(("created_at", "started_at", "heartbeat_timestamp"), heard_at)
    common = {"agent_type": AGENT_TYPE, "binary": "calico-felix", "topic": "N/A", **times}
    site.database.execute("DELETE FROM agents")
    rows = [
        {"id": str(uuid.uuid4()), "host": host, "configurations": "{}", **common}
        for host in site.cloud.hosts
    ]
    site.database.load({"agents": rows})


def _take_down(site, port_ids):
    """Leave the ports as they are just after their binding, with no report from Felix."""
    site.etcd.delete_prefix("/calico/felix/")
    site.database.execute("DELETE FROM provisioningblocks")
    chosen = f"id IN ({', '.join(map(repr, port_ids))})"
    site.database.execute(f"UPDATE ports SET status = 'DOWN' WHERE {chosen}")
    site.database.execute(
        "INSERT INTO provisioningblocks (standard_attr_id, entity) "
        f"SELECT standard_attr_id, 'L2' FROM ports WHERE {chosen}"
    )


def _one_round(site):
    began = _now().replace(microsecond=0) - datetime.timedelta(seconds=1)
    _send_heartbeats(site, range(len(site.cloud.hosts)), threading.Event())
    time.sleep(3)
    _await_none(site, f"SELECT 1 FROM agents WHERE heartbeat_timestamp < '{began}' LIMIT 1")


def _send_heartbeats(site, numbers, is_over):
    """The hosts take turns at an even pace, each with a request of its own."""
    keys, started = [Felix(site.etcd, h).heartbeat_key for h in site.cloud.hosts], time.monotonic()
    with gateway(site.etcd) as send:
        for number in numbers:
            if is_over.wait(started + number * HEARTBEAT_SECONDS / len(keys) - time.monotonic()):
                return
            status = {"time": f"{_now():%Y-%m-%dT%H:%M:%SZ}", "uptime": 3600, "first_update": False}
            send(json.dumps({"success": [put(keys[number % len(keys)], status)]}))


def _oldest_heartbeat(site):
    time.sleep(1)
    [row] = site.database.execute("SELECT MIN(heartbeat_timestamp) AS oldest FROM agents")
    return (_now() - row["oldest"]).total_seconds()


def _cost(site, daemon, work):
    """The CPU time of the workers' processes, and the database's statements, during the work."""
    main = psutil.Process(daemon.pid)
    processes = [main, *main.children(recursive=True)]

    def counters():
        return sum(sum(each.cpu_times()[:2]) for each in processes) * 1000, _statements(site)

    before = counters()
    work()
    return [now - then for now, then in zip(counters(), before, strict=True)]


def _statements(site):
    [row] = site.database.execute("SHOW GLOBAL STATUS LIKE 'Questions'")
    return int(row["Value"])


def _await_none(site, query, seconds=600):
    """Asks seldom, so that its own statements hardly count."""
    deadline = time.monotonic() + seconds
    while site.database.execute(query):
        if time.monotonic() > deadline:
            raise TimeoutError(query)
        time.sleep(0.25)


def _now():
    return datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
