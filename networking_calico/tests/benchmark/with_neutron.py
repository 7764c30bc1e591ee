"""The scenarios that need a running Neutron with the driver."""

import concurrent.futures
import contextlib
import functools
import ipaddress
import itertools
import re
import statistics
import time
import uuid

from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.benchmark.floor import floor_ms
from networking_calico.tests.benchmark.meter import measure
from networking_calico.tests.demo import SITE_POLICY
from networking_calico.tests.rig import seed
from networking_calico.tests.rig.command import neutron_command, resync_command
from networking_calico.tests.rig.conf import merge_sections
from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.keys import ELECTION_KEY, ENDPOINTS, POLICIES, V3
from networking_calico.tests.rig.neutron import Neutron
from networking_calico.tests.rig.waiting import eventually

UPDATE_TIMES_IGNORED = 1.25
REPORT_TIMES_UPDATE = 1.5
ABSORB_TIMES_FLOOR = 10
NEIGHBOUR_TIMES_QUIET = 3
CALLS_PER_RUN = 12
FIRST_PAIR = ipaddress.IPv4Address("192.0.2.1")
_LARGE_WORK_UNDER_WAY = "SELECT 1 FROM calico_pending WHERE large AND attempts > 0"


def update(bench):
    """An API update of a VM's port, and a Felix report, at 3,000 and 30,000 ports."""
    for size in (3000, 30_000):
        with bench.site(ports=size) as site, running(site) as neutron:
            yield from _update_and_report(site, neutron.api)


def leader(bench):
    """A new leader absorbs 1,000 hosts and 30,000 statuses that Neutron already has."""
    with bench.site(ports=30_000, hosts=1000) as site:
        floor = statistics.median(floor_ms(site.etcd, site.database) for _ in range(site.runs))
        with _healthy_neutron(site) as neutron:
            times = [_new_term_ms(site, neutron) for _ in range(site.runs)]
    yield Figure("New leader", 30_000, statistics.median(times), floor, ABSORB_TIMES_FLOOR)


def diagnose(bench):
    """calico-neutron's questions, on a healthy cloud of 100,000 ports and 1,000 hosts."""
    with bench.site(ports=100_000, hosts=1000) as site, _healthy_neutron(site) as neutron:
        for words in (["status"], ["explain", site.cloud.ports[0]]):
            command = neutron_command(*words, "--config-file", neutron.conf_path)
            reading, floor = site.beside_floor(functools.partial(_without_complaint, command))
            yield Figure(f"{words[0]}, whole process", 100_000, reading.ms, floor)
        neutron.stop()
        yield from _exposed_and_trace(site, ["--config-file", neutron.conf_path])


def _exposed_and_trace(site, conf):
    def check_ms(*_):
        return _without_complaint(resync_command("--check", *conf)).ms

    (policy_file := site.folder / "site.yaml").write_text(
        SITE_POLICY.replace("198.51.100", "172.16.2")
    )
    for words in (["exposed"], ["exposed", "--format=json"], ["exposed", "--with", policy_file]):
        work = functools.partial(_without_complaint, neutron_command(*words, *conf), expected=1)
        reading, floor = site.beside_floor(work, check_ms)
        name = " ".join(words[:2])
        yield Figure(f"{name} / --check", 100_000, reading.ms, floor, None if words[2:] else 1)
        yield Figure(f"{name}, memory", 100_000, reading.peak_mb, unit="MB")

    trace = neutron_command("trace", "172.16.2.9", site.cloud.ports[0], "--port=1002", *conf)
    without_sets, _ = site.beside_floor(functools.partial(_without_complaint, trace))
    tried, _ = site.beside_floor(lambda: _without_complaint([*trace, f"--with={policy_file}"], 1))
    yield Figure("trace --with / trace", 100_000, tried.ms, without_sets.ms)
    addresses = seed.many_addresses(20_000)
    for number in range(50):
        site.etcd.put(f"{V3}/globalnetworksets/unused-{number}", {"spec": {"nets": addresses}})
    with_sets, _ = site.beside_floor(functools.partial(_without_complaint, trace))
    work = "trace beside a million unused nets"
    yield Figure(f"{work} / without", 100_000, with_sets.ms, without_sets.ms)
    yield Figure(f"{work}, memory", 100_000, with_sets.peak_mb, without_sets.peak_mb, unit="MB")


def rename(bench):
    """A network with 30,000 ports is renamed, and one with a tenth of that."""
    totals = []
    for size in (3000, 30_000):
        with bench.site(ports=size, networks=1) as site, running(site) as neutron:
            runs = [_rename_ms(site, neutron.api, f"name-{run}") for run in range(site.runs)]
            call, total = map(statistics.median, zip(*runs, strict=True))
        totals.append(total)
        yield Figure("Network renamed, the API call", size, call)
        yield Figure("Network renamed, until all in etcd", size, total)
    yield Figure("Network renamed, growth", size, totals[1] / totals[0], target=10, unit="x")


def busy(bench):
    """Ports are created through the API while a 100,000-port resync runs."""
    with bench.site(ports=100_000) as site, running(site) as neutron:
        api, network = neutron.api, neutron.api.create("network")["id"]
        api.create("subnet", network_id=network, ip_version=4, cidr="172.20.0.0/16")
        _bring_up(site, api, site.cloud.hosts[0])

        def create():
            owner = {"device_owner": "compute:nova", "binding__host_id": site.cloud.hosts[0]}
            return _ms(api.create, "port", network_id=network, device_id=str(uuid.uuid4()), **owner)

        quiet = statistics.median(create() for _ in range(site.runs * CALLS_PER_RUN))
        site.etcd.delete_prefix(ENDPOINTS)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            rebuild, times = pool.submit(site.resync, expect=None), []
            while not rebuild.done():
                times.append(create())
        if "deferred" in neutron.log():
            raise RuntimeError("A hook had to wait for the resync")
    yield Figure("Port created in a rebuild / quiet", 100_000, statistics.median(times), quiet)
    yield Figure("Port created in a rebuild, slowest", 100_000, max(times))
    yield Figure("That rebuild", 100_000, rebuild.result().total_ms)


def neighbour(bench):
    """A rule is revoked just after another tenant has touched a group of 40 rules x 20,000."""
    with bench.site(ports=100, groups=2, projects=2, rules_per_group=40) as site:
        large, small = site.cloud.groups
        addresses = seed.many_addresses(20_000)
        seed.add_address_group(site.database, large, str(uuid.uuid4()), addresses)
        with running(site) as neutron:

            def add_rule(group, port):
                fields = {"protocol": "tcp", "port_range_min": port, "port_range_max": port}
                rule = {"security_group_id": group, "direction": "egress", **fields}
                return neutron.api.create("security_group_rule", **rule)

            def revoke_ms(before):
                rule = add_rule(small, 22)
                _await_no_pending_work(site)
                before()
                started = time.perf_counter()
                neutron.api.delete("security_group_rule", rule["id"])
                _poll(lambda: b"[22]" not in site.etcd.raw(POLICIES + small))
                return (time.perf_counter() - started) * 1000

            def touch_and_wait_for_the_worker():
                add_rule(large, next(ports))
                _poll(lambda: site.database.execute(_LARGE_WORK_UNDER_WAY))

            ports = itertools.count(2000)
            runs = [
                (
                    revoke_ms(lambda: None),
                    revoke_ms(lambda: add_rule(large, next(ports))),
                    revoke_ms(touch_and_wait_for_the_worker),
                )
                for _ in range(site.runs)
            ]
    quiet, just_after, during = map(statistics.median, zip(*runs, strict=True))
    for when, ms in (("just after", just_after), ("during", during)):
        work = f"Revocation {when} a neighbour's change / quiet"
        yield Figure(work, 20_000, ms, quiet, NEIGHBOUR_TIMES_QUIET, of="addresses")


def behind(bench):
    """A rule of a 45 KB policy is revoked just after another tenant's 100 policies of 600 KB."""
    with bench.site(ports=10, groups=202, projects=2, rules_per_group=1) as site:
        large, small = site.cloud.groups[::2][:100], site.cloud.groups[1]
        addresses, shared = seed.many_addresses(33_000), str(uuid.uuid4())
        seed.add_address_group(site.database, small, str(uuid.uuid4()), addresses[:2500])
        seed.add_address_group(site.database, large[0], shared, addresses)
        for group in large:
            site.database.execute(
                "UPDATE securitygrouprules SET remote_address_group_id = :id, remote_group_id = "
                "NULL, remote_ip_prefix = NULL WHERE security_group_id = :own",
                id=shared,
                own=group,
            )
        site.resync(expect=None)
        with running(site) as neutron:

            def revoke_ms(address):
                fields = {"protocol": "tcp", "port_range_min": 2222, "port_range_max": 2222}
                rule = {"security_group_id": small, "direction": "egress", **fields}
                rule = neutron.api.create("security_group_rule", **rule)
                _await_no_pending_work(site)
                path = f"address-groups/{shared}/remove_addresses"
                neutron.api.request("PUT", path, {"addresses": [address]})
                _poll(lambda: site.database.execute(_LARGE_WORK_UNDER_WAY))
                started = time.perf_counter()
                neutron.api.delete("security_group_rule", rule["id"])
                eventually(lambda: b"[2222]" not in site.etcd.raw(POLICIES + small), 600)
                return (time.perf_counter() - started) * 1000

            ms = statistics.median(map(revoke_ms, addresses[: site.runs]))
    yield Figure("Revocation behind large policies", 100, ms, target=20_000, of="policies")


@contextlib.contextmanager
def running(site, **calico_options):
    """Yield a Neutron whose leader is at work."""
    options = {"startup_resync": "never", **calico_options}
    overrides = {"DEFAULT": {"agent_down_time": 7200}, "calico": options}
    servers = (site.folder / "neutron", site.database, site.etcd, site.keystone)
    with Neutron(*servers, overrides=overrides, api_workers=1) as neutron:
        eventually(lambda: "Absorbed" in neutron.log(), 120)
        yield neutron


@contextlib.contextmanager
def workers(site, env, **sections):
    """Yield a Neutron with no API, whose leader is at work."""
    overrides = merge_sections({"calico": {"startup_resync": "never"}}, sections)
    servers = (site.folder / "workers", site.database, site.etcd, site.keystone)
    with contextlib.closing(Neutron(*servers, overrides=overrides, env=env)) as neutron:
        neutron.workers.start()
        eventually(lambda: "Absorbed" in neutron.workers.log_of_this_run(), 120)
        yield neutron
        neutron.workers.stop()


def report_keys(site):
    """The key of Felix's report for each port."""
    hosts = [Felix(site.etcd, host) for host in site.cloud.hosts]
    reports = zip(itertools.cycle(hosts), map(_port(site), range(len(site.cloud.ports))))
    return [felix.status_key(port) for felix, port in reports]


@contextlib.contextmanager
def _healthy_neutron(site):
    """Every host's Felix is alive, and has reported every port up."""
    hosts = [Felix(site.etcd, host) for host in site.cloud.hosts]
    site.etcd.put_many({key: {"status": "up"} for key in report_keys(site)})
    with running(site) as neutron:
        for felix in hosts:
            felix.heartbeat()
        eventually(lambda: len(site.database.execute("SELECT id FROM agents")) == len(hosts), 300)
        yield neutron


def _without_complaint(command, expected=0):
    reading = measure(command)
    if reading.returncode != expected:
        raise RuntimeError(f"{command} exited with {reading.returncode}")
    return reading


def _await_no_pending_work(site):
    _poll(lambda: not site.database.execute("SELECT 1 FROM calico_pending LIMIT 1"))


def _port(site):
    return lambda number: {"id": site.cloud.ports[number], "device_id": site.cloud.devices[number]}


def _bring_up(site, api, host):
    felix = Felix(site.etcd, host)
    felix.heartbeat()
    eventually(lambda: api.list("agent", host=host))
    return felix


def _ms(call, *args, **kwargs):
    started = time.perf_counter()
    call(*args, **kwargs)
    return (time.perf_counter() - started) * 1000


def _poll(is_done):
    """Far more often than `eventually`, whose pause would show in the figures."""
    deadline = time.monotonic() + 600
    while not is_done():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.004)


def edit_ms(site, api, port_id, number, first_pair=FIRST_PAIR):
    """Time a change that the driver has to write to etcd, if the port is a VM's."""
    pairs = [{"ip_address": str(first_pair + number % 200)}]
    ms = _ms(api.update, "port", port_id, allowed_address_pairs=pairs)
    # The check after the write must not slow the next call, which is the yardstick.
    _await_no_pending_work(site)
    api.show("port", port_id)
    return ms


def _update_and_report(site, api):
    size, vm, ignored = len(site.cloud.ports), _port(site)(0), _port(site)(1)
    api.update("port", ignored["id"], device_owner="benchmark:ignored")
    felix = _bring_up(site, api, site.cloud.hosts[0])

    with site.database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as watcher:

        def report(status, expected):
            query = "SELECT status FROM ports WHERE id = %s"
            felix.report(vm, status)
            _poll(lambda: watcher.exec_driver_sql(query, (vm["id"],)).scalar() == expected)

        runs = []
        for number in range(site.runs * CALLS_PER_RUN):
            report("down", "DOWN")
            # Gives the leader the time to finish with that report.
            api.show("port", vm["id"])
            delay = _ms(report, "up", "ACTIVE")
            api.show("port", vm["id"])
            revision = site.etcd.revision()
            runs.append(
                (
                    *(
                        edit_ms(site, api, each["id"], number + offset)
                        for offset, each in ((0, vm), (100, ignored))
                    ),
                    delay,
                )
            )
            if site.etcd.revision() == revision:
                raise RuntimeError("The update did not reach etcd")
    mirrored, unmirrored, delay = map(statistics.median, zip(*runs, strict=True))
    yield Figure(
        "API update / of an ignored port", size, mirrored, unmirrored, UPDATE_TIMES_IGNORED
    )
    yield Figure("Report to ACTIVE / API update", size, delay, mirrored, REPORT_TIMES_UPDATE)


def _new_term_ms(site, neutron):
    line = (
        r"Absorbed 1000 hosts and 30000 endpoint statuses in (\d+) ms; (\d+) agents and (\d+) ports"
    )
    seen = len(re.findall(line, neutron.log()))
    site.etcd.delete(ELECTION_KEY)
    [(ms, *writes)] = eventually(lambda: re.findall(line, neutron.log())[seen:], 120)
    if writes != ["0", "0"]:
        raise RuntimeError(f"The new leader had agents and ports to write: {writes}")
    return int(ms)


def _rename_ms(site, api, name):
    before, started = site.etcd.revision(), time.perf_counter()
    call = _ms(api.update, "network", site.cloud.networks[0], name=name)
    seen_at = {}

    def last_write():
        # Listing the keys would load etcd, so that waits until the writes have paused.
        revision, now = site.etcd.revision(), time.perf_counter()
        seen_at.setdefault(revision, now)
        if now - seen_at[revision] < 1:
            return None
        revisions = site.etcd.revisions(ENDPOINTS).values()
        return min(revisions) > before and max(revisions)

    last = eventually(last_write, 600)
    ended = min(moment for revision, moment in seen_at.items() if revision >= last)
    return call, (ended - started) * 1000
