"""The scenarios of the command and the API that --against also runs on an earlier commit."""

import contextlib
import functools
import ipaddress
import itertools

from networking_calico.tests.benchmark import with_neutron
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.floor import floor_ms, writes_ms
from networking_calico.tests.benchmark.versions import in_turns
from networking_calico.tests.rig.neutron import Neutron

PORTS = 30_000
PORTS_WITH_PAIRS = 20_000


def steady(bench):
    """At 30,000 ports: a resync with nothing to fix, its memory, --port, and an API update."""
    versions = bench.versions
    with bench.site(ports=PORTS) as site:
        for work, flags, expected in (
            ("Nothing to fix", (), site.everything("correct")),
            ("One port", ("--port", site.cloud.ports[0]), {("endpoints", "correct"): 1}),
        ):
            resync = functools.partial(_resync, site, flags, expected)
            yield from _beside_both(bench, site, work, resync, floor_ms)
        yield from versions.figures("API update", PORTS, _updates(site, versions.environments))


def refill(bench):
    """A rebuild of 30,000 endpoints, beside what etcd's gateway needs to take the same writes."""
    with bench.site(ports=PORTS) as site:
        rebuild = functools.partial(rebuild_ms_and_mb, site)
        yield from _beside_both(bench, site, "Rebuild", rebuild, writes_ms)


def pairs(bench):
    """--check and an API update, where 20,000 ports have an IPv6 pair each, beside IPv4 pairs."""
    environments, results = bench.versions.environments, []
    with bench.site(ports=PORTS_WITH_PAIRS) as site:
        for first in map(ipaddress.ip_address, ("100.64.0.0", "2001:db8::")):
            site.database.execute("DELETE FROM allowedaddresspairs")
            rows = [
                {"port_id": port, "mac_address": "fa:16:3e:0:0:0", "ip_address": str(first + n)}
                for n, port in enumerate(site.cloud.ports)
            ]
            site.database.load({"allowedaddresspairs": rows})
            site.resync(expect=None)
            check = functools.partial(_resync, site, ["--check"], None)
            checks = [ms for ms, _ in in_turns(check, environments, site.runs)]
            results.append((checks, _updates(site, environments, first - 1000)))
    for work, ipv4, ipv6 in zip(("--check", "API update"), *results, strict=True):
        yield Figure(f"{work}, IPv6 pairs / IPv4", PORTS_WITH_PAIRS, ipv6[0], ipv4[0])
        yield from bench.versions.figures(f"{work}, IPv6 pairs", PORTS_WITH_PAIRS, ipv6)


def rebuild_ms_and_mb(site, env):
    site.etcd.wipe()
    site.etcd.compact()
    return _resync(site, (), site.everything("created"), env)


def _resync(site, flags, expected, env):
    run = site.resync(*flags, expect=expected, env=env)
    return run.total_ms, run.peak_mb


def _beside_both(bench, site, work, measure, floor):
    """The floor takes its turn like a version."""
    versions = bench.versions
    sides = [
        *(functools.partial(measure, env) for env in versions.environments),
        lambda: (floor(site.etcd, site.database), 0),
    ]
    *own, (least_ms, _) = in_turns(lambda side: side(), sides, site.runs)
    times, peaks = zip(*own, strict=True)
    yield Figure(work, PORTS, times[0], least_ms)
    yield from versions.figures(work, PORTS, times)
    yield from versions.figures(f"{work}, memory", PORTS, peaks, unit="MB")


def _updates(site, environments, first_pair=with_neutron.FIRST_PAIR):
    """Each version has an API server of its own, and no workers."""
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
            return [with_neutron.edit_ms(site, api, site.cloud.ports[0], next(numbers), first_pair)]

        return [ms for (ms,) in in_turns(update, apis, site.runs * with_neutron.CALLS_PER_RUN)]
