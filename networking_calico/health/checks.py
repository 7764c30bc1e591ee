"""The table of ``status``'s checks, and a run through it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from networking_calico.config.settings import Settings
from networking_calico.db.database import Database
from networking_calico.health import calico, config, driver, etcd
from networking_calico.health.config import Review
from networking_calico.health.facts import Facts, Source, gather
from networking_calico.health.output import FIGURES, Health, Level, Result
from networking_calico.pairing.state import Side

_PAIRED = Source.TABLES | Source.BOTH


class Cause(NamedTuple):
    """A fault that makes other checks fail too. Their own cures, such as a restart, won't help."""

    symptoms: tuple[str, ...]
    why: str
    is_present: Callable[[Facts, Result], bool] = lambda _, result: result.level is Level.CRITICAL
    yields: bool = False  # to any other cause of the same symptom


class Check(NamedTuple):
    """It is left out unless its ``needs`` are known, or if ``judge`` gives None."""

    name: str
    needs: Source
    judge: Callable[[Facts], Result | None]
    figures: Callable[[Facts], Mapping[str, float | None]] = lambda _: {}
    explains: Cause | None = None


def examine(settings: Settings, database: Database, files: Review | None = None) -> Health:
    """Without ``files``, the check ``configuration`` is left out."""
    facts = gather(settings, database, files)
    possible = [check for check in _CHECKS if check.needs in facts.known]
    judged = [(check, result) for check in possible if (result := check.judge(facts))]
    results = {check.name: result for check, result in judged}

    causes = [
        (check.name, check.explains)
        for check, result in judged
        if check.explains and check.explains.is_present(facts, result)
    ]
    # Of several causes of one symptom, the first has the last word.
    for name, cause in sorted(causes, key=lambda each: each[1].yields)[::-1]:
        cure = f"see the check '{name}' first; until that is mended, {cause.why}"
        for symptom in results.keys() & cause.symptoms:
            if results[symptom].level is not Level.OK:
                results[symptom] = results[symptom]._replace(cure=cure)

    figures = {name: value for check in possible for name, value in check.figures(facts).items()}
    return Health(
        results,
        {name: value for name in FIGURES if (value := figures.get(name)) is not None},
        {url: not fault and url not in facts.strays for url, fault in facts.member_faults.items()},
    )


_CHECKS = (
    Check(
        "database",
        Source.NONE,
        driver.database,
        explains=Cause(("leader", "pending", "drift"), "the workers can't record anything"),
    ),
    Check("etcd", Source.NONE, driver.members),
    Check("etcd access", Source.MEMBERS, lambda f: driver.etcd_access(f.open_urls)),
    Check(
        "watch",
        Source.MEMBERS,
        lambda f: etcd.check_watch(f.watch_faults),
        explains=Cause(("leader", "drift"), "the leader hears of no change in etcd", yields=True),
    ),
    Check(
        "etcd size",
        Source.MEMBERS,
        # Once etcd has raised an alarm, that check speaks for it.
        lambda f: None if f.alarms else etcd.check_size(f.size),
        lambda f: {
            "etcd_size_bytes": f.size.used or None,
            "etcd_quota_bytes": f.size.quota or None,
        },
    ),
    Check("reading", Source.MEMBERS, driver.reading),
    Check(
        "alarms",
        Source.BOTH,
        lambda f: etcd.check_alarms(f.alarms, is_being_written=f.comparison.state.has_live_worker),
        explains=Cause(
            ("leader", "pending", "silent felix", "dhcp", "drift", "settings"),
            "etcd takes no write",
        ),
    ),
    Check(
        "leader",
        Source.BOTH,
        driver.leader,
        explains=Cause(("agents",), "Felix's heartbeats don't reach Neutron", yields=True),
    ),
    Check(
        "silent felix",
        Source.BOTH,
        driver.silent_felix,
        lambda f: {"silent_hosts": len(f.ports_by_host.keys() - f.heartbeats)},
    ),
    Check("agents", Source.BOTH, driver.agents),
    Check(
        "dhcp",
        Source.BOTH,
        driver.dhcp_agents,
        lambda f: {"hosts_without_dhcp": len(f.hosts_without_dhcp) if f.hosts_with_dhcp else None},
    ),
    Check(
        "pair",
        _PAIRED,
        driver.pair,
        explains=Cause(("leader",), "our workers don't lead on this etcd"),
    ),
    Check(
        "deaf felix",
        _PAIRED,
        driver.deaf_felix,
        lambda f: {"deaf_hosts": None if f.deaf_hosts is None else len(f.deaf_hosts)},
    ),
    Check(
        "reset",
        _PAIRED,
        driver.reset,
        lambda f: {"unrepaired_reset": f.resets.unrepaired is not Side.NEITHER},
        Cause(("settings",), "the settings are not repaired"),
    ),
    Check(
        "pending",
        Source.TABLES,
        driver.pending,
        lambda f: {"pending_changes": f.work.rows, "pending_oldest_seconds": f.work.oldest_age},
    ),
    Check(
        "drift",
        Source.DRIFT,
        driver.drift,
        lambda f: {"wrong_keys": f.wrong_keys.unrepaired},
    ),
    Check(
        "history",
        Source.DRIFT,
        driver.history,
    ),
    Check(
        "settings",
        Source.BOTH,
        lambda f: None if f.is_wrong_etcd else calico.check_settings(f.bad_settings),
        explains=Cause(
            ("silent felix", "deaf felix"),
            "Felix sends no heartbeat",
            lambda f, _: any(each.stops_felix for each in f.bad_settings),
        ),
    ),
    Check(
        "policies",
        Source.BOTH,
        lambda f: calico.check_policies(f.own_policies, f.settings.keyspace.namespace),
    ),
    Check(
        "ports",
        Source.DATABASE,
        driver.vm_ports,
        lambda f: {
            "vm_ports": sum(f.ports_by_host.values()),
            "failed_ports": sum(each.ports for each in f.failed_ports),
        },
    ),
    Check("features", Source.DATABASE, driver.features, lambda f: f.without_effect),
    Check(
        "pending",
        Source.DATABASE,
        driver.no_tables,
    ),
    Check(
        "resync",
        Source.TABLES,
        driver.last_resync,
        lambda f: {"last_resync_timestamp_seconds": f.last_resync and f.last_resync.finished_at},
    ),
    Check("configuration", Source.FILES, lambda f: config.check_files(f.files, f.login_fault)),
)
