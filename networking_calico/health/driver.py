"""Judge the driver, its servers and Felix. Each check is a plain function of facts."""

from collections.abc import Collection

from networking_calico.db import tables
from networking_calico.drift.table import describe_fight, describe_wrong_keys
from networking_calico.etcd.compaction import LARGE_HISTORY_BYTES
from networking_calico.health.facts import Facts
from networking_calico.health.output import Level, Result
from networking_calico.pairing.state import Side
from networking_calico.pairing.verdicts import (
    OUT_OF_STEP,
    TYPHA_FIRST,
    Verdict,
    describe_unrepaired,
    format_time,
)
from networking_calico.pending.table import STUCK_SECONDS
from networking_calico.util.text import named_alike, some_of

START_WORKERS = (
    "start or restart the service with the driver's workers (neutron-periodic-workers, or "
    "neutron-server up to Neutron 26), and read its log"
)
REVIVE_AGENT = (
    "if Felix has just died, start it. Otherwise keep its reportingInterval below half of "
    "Neutron's agent_down_time, which is {} s, and check the clocks and the leader's log"
)
_READ_LEADER = "read the leader's log"
_UNCHECKED_SECONDS = 120
# The leader would have compacted well before this, if it could.
_HISTORY_ALARM_BYTES = LARGE_HISTORY_BYTES * 6 // 5
_HEARTBEAT_LAG_SECONDS = 45  # Felix's interval, and time to store its report


def database(facts: Facts) -> Result:
    if facts.database_fault:
        cure = "check that it is running, and [database] connection"
        return Result(Level.CRITICAL, facts.database_fault, cure)
    if facts.is_read_only:
        summary = "it answers, but is read-only, so Neutron and the driver can store nothing"
        cure = "make it writable, or point [database] connection at the primary"
        return Result(Level.CRITICAL, summary, cure)
    if denial := facts.denial:
        cure = (
            "if Neutron connects as this user, grant it its rights again. If not, run this as "
            "Neutron's user"
        )
        return Result(Level.CRITICAL, f"it refuses this user's writes: {denial}", cure)
    return Result(Level.OK, "it answers")


def members(facts: Facts) -> Result:
    faults, strays = facts.member_faults, facts.strays
    down = [fault for fault in faults.values() if fault]
    summary = f"{len(faults) - len(down)} of {len(faults)} members answer"
    if strays:
        lines = [f"{url} is not a member of the cluster that is in step" for url in strays]
        cure = "take each such endpoint out of [calico] etcd_endpoints, or join it to the cluster"
        return Result(Level.WARNING, "\n".join([summary, *lines, *down]), cure)
    if not down:
        return Result(Level.OK, f"{summary}: {', '.join(faults)}")
    level = Level.CRITICAL if len(down) == len(faults) else Level.WARNING
    cure = "do what each of those lines says, or else bring that member back"
    return Result(level, "\n".join([summary, *down]), cure)


def etcd_access(open_urls_by_member: Collection[set[str]]) -> Result:
    """A member that neither served nor refused a stranger is left out of the argument."""
    if not open_urls_by_member:
        summary = "not known: etcd did not answer a request without credentials"
        return Result(Level.WARNING, summary, "run this again")
    if not (open_urls := set().union(*open_urls_by_member)):
        return Result(Level.OK, "on loopback, or behind a password or a certificate")
    summary = (
        f"etcd asks for neither a password nor a certificate at {some_of(open_urls)}, so a VM that "
        "can reach it can rewrite every policy"
    )
    cure = "turn on etcd's authentication or --client-cert-auth, and firewall it from VMs"
    return Result(Level.WARNING, summary, cure)


def leader(facts: Facts) -> Result:
    """The watch is keeping up if the heartbeats that Felix has written have reached Neutron."""
    if not (name := facts.comparison.etcd.leader):
        return Result(Level.CRITICAL, "none, so no port binds or goes ACTIVE", START_WORKERS)

    if behind := _not_passed_on(facts):
        summary = f"{name}, but Neutron lacks the latest heartbeats of {some_of(behind)}"
        cure = f"{_READ_LEADER}, for a write that fails or a message bus that is away"
        return Result(Level.CRITICAL, summary, cure, hosts=behind)
    return Result(Level.OK, f"{name}; its watch is keeping up")


def _not_passed_on(facts: Facts) -> set[str]:
    """The hosts that Neutron counts as dead, although etcd has a later heartbeat from them."""
    heard_at = facts.heartbeats_in_neutron
    return {
        host
        for host in facts.hosts_dead_to_neutron & heard_at.keys()
        if (sent_at := facts.heartbeats[host].time)
        and (sent_at - heard_at[host]).total_seconds() > _HEARTBEAT_LAG_SECONDS
    }


def reading(facts: Facts) -> Result | None:
    return (
        Result(Level.CRITICAL, facts.reading_fault, "run this again")
        if facts.reading_fault
        else None
    )


def pending(facts: Facts) -> Result | None:
    if facts.reading_fault:
        return None
    work = facts.work
    summary = f"{work.rows} waiting, the oldest for {work.oldest_age} s" if work.rows else "none"
    if work.last_error:
        summary += f"; its last error: {work.last_error}"
    # With no etcd, the marker can't show whether a worker is up.
    if facts.compared and not facts.compared.state.has_live_worker:
        cure = START_WORKERS
        if (leader := facts.compared.etcd.leader) and not facts.is_wrong_etcd:
            cure = f"the workers on {leader} still lead, so read their log for the write that fails"
        return Result(Level.CRITICAL, f"{summary}; no worker is taking any", cure)
    if work.oldest_age >= STUCK_SECONDS:
        cure = f"unless their number is falling, {START_WORKERS}"
        if facts.is_wrong_etcd:
            cure = "see the check 'pair'; changes are held until that is mended"
        elif work.last_error:
            cure = "mend what the error names; the work then lands by itself"
        return Result(Level.CRITICAL, summary, cure)
    return Result(Level.OK, summary)


def no_tables(facts: Facts) -> Result | None:
    if not (missing := facts.missing_tables):
        return None
    effect = "the driver's workers fail"
    if {tables.pending.name, tables.turns.name}.intersection(missing):
        effect = "API calls that write there fail with HTTP 500"
    summary = f"the database lacks {some_of(missing)}, so {effect}"
    cure = (
        "restart Neutron, which creates what is missing. If its user may not create tables, first "
        "run 'neutron-db-manage --subproject networking-calico upgrade heads'"
    )
    return Result(Level.CRITICAL, summary, cure)


def pair(facts: Facts) -> Result:
    """The check ``reset`` speaks for a side that has gone back."""
    comparison = facts.comparison
    # We read etcd once. The workers watch it, and so may have found a reason not to write.
    if comparison.verdict is Verdict.WATCHING_ETCD and comparison.state.has_worker_out_of_step:
        cure = "wait 15 s. If this lasts, the workers log why, after 'Calico driver writes nothing'"
        return Result(Level.CRITICAL, comparison.in_words(OUT_OF_STEP), cure)
    if all_clear := comparison.ruling.all_clear:
        return Result(Level.OK, comparison.in_words(all_clear))
    return Result(Level.CRITICAL, comparison.problem, comparison.ruling.cure)


def reset(facts: Facts) -> Result:
    if (state := facts.resets).unrepaired is Side.NEITHER:
        return Result(Level.OK, "none is unrepaired")
    return Result(Level.CRITICAL, *describe_unrepaired(state))


def drift(facts: Facts) -> Result:
    """What the leader has recorded of keys that something else changed in etcd."""
    problems, state = facts.wrong_keys, facts.comparison.state
    found = describe_wrong_keys(problems)
    level = Level.CRITICAL if found else Level.WARNING
    if problems.fought_over.total:
        found.append(describe_fight(problems.fought_over))
    unchecked_for = abs(state.now - state.checked_at) if state.checked_at else 0
    if unchecked_for > _UNCHECKED_SECONDS and state.unrepaired is Side.NEITHER:
        found.append((f"no leader has checked etcd's changes for {unchecked_for} s", _READ_LEADER))
    if not found:
        return Result(Level.OK, "no key is known to be wrong")
    summaries, cures = zip(*found, strict=True)
    return Result(level, "\n".join(summaries), "; also ".join(cures))


def history(facts: Facts) -> Result:
    size = facts.comparison.state.history_bytes
    summary = f"at most {size // 1_000_000} MB written since etcd was last compacted"
    if size <= _HISTORY_ALARM_BYTES:
        return Result(Level.OK, summary)
    cure = "compact etcd, or set [calico] etcd_compaction_period_mins above 0"
    if facts.settings.compaction_period:
        cure = "read the leader's log. If etcd refuses it, give its user the root role"
    return Result(Level.WARNING, f"{summary}, so its quota may fill", cure)


def deaf_felix(facts: Facts) -> Result:
    if (hosts := facts.deaf_hosts) is None:
        return Result(Level.OK, "not known until the reset has been recorded")
    if not hosts:
        return Result(Level.OK, "none")
    summary = f"etcd's history was rewound, and Felix misses changes on {some_of(hosts)}"
    cure = f"restart Felix on each of those hosts. {TYPHA_FIRST}"
    return Result(Level.CRITICAL, summary, cure, hosts=hosts)


def last_resync(facts: Facts) -> Result:
    if (last := facts.last_resync) is None:
        return Result(Level.OK, "no full resync is on record")
    when_and_where = f"{format_time(last.finished_at)} on {last.host} ({last.occasion})"
    if last.error:
        summary = f"{when_and_where}, failed: {last.error}"
        return Result(Level.WARNING, summary, "mend that, and run calico-resync")
    return Result(Level.OK, f"{when_and_where}, {last.changes} changes")


def silent_felix(facts: Facts) -> Result:
    ports_by_host, heard = facts.ports_by_host, facts.heartbeats
    if not (silent := ports_by_host.keys() - set(heard)):
        return Result(Level.OK, f"none of {len(ports_by_host)} hosts with VM ports")
    ports = sum(ports_by_host[host] for host in silent)
    summary = f"no heartbeat from {some_of(silent)}, with {ports} VM ports"
    alike = named_alike(silent, heard)
    cures = []
    if near := [f"{each} (for {host})" for host, names in alike.items() for each in names]:
        summary += f"\nbut there is one from {some_of(near)}"
        cures.append("if that is the same host, set its FelixHostname to the name that Nova uses")
    if not all(alike.values()):
        where = "on the others" if near else "there"
        cures.append(f"start Felix {where}, and check its FelixHostname and its region")
    level = Level.WARNING if ports_by_host.keys() & set(heard) else Level.CRITICAL
    return Result(level, summary, "; ".join(cures), hosts=silent)


def agents(facts: Facts) -> Result | None:
    """Neutron goes by its own record of each heartbeat, and by ``agent_down_time``."""
    if not facts.hosts_dead_to_neutron:
        return Result(Level.OK, "Neutron counts each Felix that has a heartbeat as alive")
    if not (dead := facts.hosts_dead_to_neutron - _not_passed_on(facts)):
        return None  # The check "leader" speaks for those.
    summary = (
        f"Felix's heartbeat is in etcd, but Neutron counts it as dead, so no port binds on "
        f"{some_of(dead)}"
    )
    level = Level.CRITICAL if len(dead) == len(facts.heartbeats) else Level.WARNING
    return Result(level, summary, REVIVE_AGENT.format(facts.settings.agent_down_time), hosts=dead)


def features(facts: Facts) -> Result:
    """Only information: tenants can ask for these at any time."""
    nouns = {
        "shared_address_pairs": "address pairs on several running VMs",
        "wide_address_pairs": "address pairs wider than one address",
        "features_without_effect": "other features without effect",
    }
    if not (counts := [f"{nouns[name]}: {n}" for name, n in facts.without_effect.items() if n]):
        return Result(Level.OK, "nothing is asked for that has no effect")
    return Result(Level.OK, "; ".join([*counts, "'calico-resync --check' names each"]))


def dhcp_agents(facts: Facts) -> Result | None:
    """Left out until some host runs our agent, because Calico's own sends no heartbeat."""
    if not facts.hosts_with_dhcp:
        return None
    if not (silent := facts.hosts_without_dhcp):
        return Result(
            Level.OK, f"an agent on each of {len(facts.ports_by_host)} hosts with VM ports"
        )
    summary = f"no heartbeat from the DHCP agent on {some_of(silent)}"
    return Result(
        Level.WARNING,
        summary,
        "start calico-dhcp-agent there, and check its [DEFAULT] host and its region",
        hosts=silent,
    )


def vm_ports(facts: Facts) -> Result:
    failed, total = facts.failed_ports, sum(facts.ports_by_host.values())
    if not failed:
        return Result(Level.OK, f"none of {total} VM ports is in ERROR or unbound")
    lines = []
    for is_unbound, state in ((False, "in ERROR"), (True, "unbound, or their binding has failed")):
        if own := [each for each in failed if each.is_unbound is is_unbound]:
            count, hosts = sum(each.ports for each in own), {each.host for each in own}
            lines.append(f"{count} of {total} VM ports are {state}, on {some_of(hosts)}")
    is_most = 2 * sum(each.ports for each in failed) > total
    cure = f"find the cause with 'calico-neutron explain {min(each.example for each in failed)}'"
    level = Level.CRITICAL if is_most else Level.WARNING
    return Result(level, "\n".join(lines), cure, hosts={each.host for each in failed})
