"""The scenarios of the command and the API that --against also runs on an earlier commit."""

import contextlib
import functools
import ipaddress
import itertools
from typing import NamedTuple

from networking_calico.tests.benchmark import with_neutron
from networking_calico.tests.benchmark.bench import Site
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.floor import floor_ms, writes_ms
from networking_calico.tests.benchmark.versions import in_turns
from networking_calico.tests.rig.neutron import Neutron

PORTS = 30_000
PORTS_WITH_PAIRS = 20_000
FIRST_IPV4, FIRST_IPV6 = map(ipaddress.ip_address, ("100.64.0.0", "2001:db8::"))


class Side(NamedTuple):
    """A cloud, the environment of a version, and where the pairs that updates add begin."""

    site: Site
    env: dict
    first_pair: object = with_neutron.FIRST_PAIR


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
        sides = [Side(site, env) for env in versions.environments]
        yield from versions.figures("API update", PORTS, _updates(sides, bench.runs))


def refill(bench):
    """A rebuild of 30,000 endpoints, beside what etcd's gateway needs to take the same writes."""
    with bench.site(ports=PORTS) as site:
        rebuild = functools.partial(rebuild_ms_and_mb, site)
        yield from _beside_both(bench, site, "Rebuild", rebuild, writes_ms)


def pairs(bench):
    """--check and an API update, where 20,000 ports have an IPv6 pair each, beside IPv4 pairs."""
    environments = bench.versions.environments
    with _with_pairs(bench, FIRST_IPV4) as ipv4, _with_pairs(bench, FIRST_IPV6) as ipv6:
        sides = [Side(ipv4, environments[0], FIRST_IPV4 - 1000)]
        sides += (Side(ipv6, env, FIRST_IPV6 - 1000) for env in environments)
        runs = in_turns(
            lambda side: _resync(side.site, ["--check"], None, side.env), sides, bench.runs
        )
        results = {"--check": [ms for ms, _ in runs], "API update": _updates(sides, bench.runs)}
    for work, (ipv4_ms, *ipv6_ms) in results.items():
        yield Figure(f"{work}, IPv6 pairs / IPv4", PORTS_WITH_PAIRS, ipv6_ms[0], ipv4_ms)
        yield from bench.versions.figures(f"{work}, IPv6 pairs", PORTS_WITH_PAIRS, ipv6_ms)


@contextlib.contextmanager
def _with_pairs(bench, first):
    with bench.site(ports=PORTS_WITH_PAIRS) as site:
        rows = [
            {"port_id": port, "mac_address": "fa:16:3e:0:0:0", "ip_address": str(first + n)}
            for n, port in enumerate(site.cloud.ports)
        ]
        site.database.load({"allowedaddresspairs": rows})
        site.resync(expect=None)
        yield site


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


def _updates(sides, runs):
    """Each side has an API server of its own, and no workers."""
    numbers = itertools.count()

    def update(site, api, first_pair):
        return [with_neutron.edit_ms(site, api, site.cloud.ports[0], next(numbers), first_pair)]

    with contextlib.ExitStack() as stack:
        calls = []
        for index, (site, env, first_pair) in enumerate(sides):
            servers = (site.folder / f"neutron-{index}", site.database, site.etcd, site.keystone)
            neutron = Neutron(*servers, api_workers=1, env=env)
            stack.callback(neutron.close)
            neutron.api_server.start()
            calls.append(functools.partial(update, site, neutron.api, first_pair))
        return [ms for (ms,) in in_turns(lambda c: c(), calls, runs * with_neutron.CALLS_PER_RUN)]
