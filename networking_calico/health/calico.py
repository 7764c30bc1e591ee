"""Checks of Calico's own resources: its settings, and the operator's policies."""

import contextlib
import itertools
import re
import time
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.health.output import Level, Result
from networking_calico.mirror.ports import scan_endpoints
from networking_calico.model import keys, labels, resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Json
from networking_calico.policy import fleet
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.rules import (
    DEFAULT_TIER,
    DIRECTIONS,
    EGRESS,
    Policy,
    RuleAction,
    Tier,
)
from networking_calico.policy.settings import FelixSettings, HostSettings, Setting
from networking_calico.sources.policies import (
    read_felix_settings,
    read_operators_policies,
    read_sets,
    stranded_policies,
)
from networking_calico.util.errors import Error
from networking_calico.util.text import abridged, some_of

_RESYNC = (
    "run calico-resync. The driver also repairs it within 30 s, unless every server has "
    "[calico] recovery_resync = never"
)
_UNLOCK = (
    "once the upgrade or migration that locked the datastore is over, run 'calicoctl datastore "
    "migrate unlock'. The driver never unlocks it"
)
# A duration as Go writes it, or in an annotation a number of seconds.
_NO_TIME = re.compile(r"(0+(\.0*)?[a-zµ]*)+")
_SECONDS_FOR_ENDPOINTS = 2


class Fault(NamedTuple):
    summary: str
    cure: str
    stops_felix: bool = False  # from sending heartbeats


def read_faults(store: Store, hosts: Collection[str]) -> list[Fault]:
    """Those of the whole cluster, and of the settings for these hosts."""
    documents = {
        key: resources.decode(each.value) for key, each in store.get(keys.SETTINGS).items()
    }
    # The driver itself reads only the default configuration, so its role may leave others out.
    with contextlib.suppress(DeniedError):
        documents |= read_felix_settings(store, 0, hosts)
    settings = FelixSettings(documents)
    faults = list(
        _readiness(resources.section(documents.get(keys.CLUSTER_INFORMATION_KEY), "spec"))
    )
    faults += (
        fault for host in sorted(hosts) or [""] for fault in _felix_faults(settings.of(host))
    )
    return list(dict.fromkeys(faults))


def check_settings(faults: Sequence[Fault]) -> Result:
    if not faults:
        return Result(Level.OK, "the datastore is ready; Felix has taps, and reports")
    summary = abridged([each.summary for each in faults], between="\n", before_rest="\nand ")
    return Result(Level.CRITICAL, summary, cure_for(faults))


def cure_for(faults: Sequence[Fault]) -> str:
    return "; also ".join(dict.fromkeys(each.cure for each in faults))


def _readiness(spec: Json) -> Iterator[Fault]:
    if (ready := spec.get("datastoreReady")) is not True:
        state, cure = ("false", _UNLOCK) if ready is False else ("not set", _RESYNC)
        summary = (
            f"datastoreReady is {state} in ClusterInformation default, so every Felix that starts "
            "waits for it"
        )
        yield Fault(summary, cure, stops_felix=True)


def _felix_faults(settings: HostSettings) -> Iterator[Fault]:
    def fault(name: str, is_wrong: str, so: str) -> Fault:
        setting = settings.get(name) or Setting("", "default")
        is_ours = setting.configuration == "default" and not setting.annotation
        cure = _RESYNC if is_ours else f"take {name} out of {setting.place}"
        return Fault(f"{name} {is_wrong} in {setting.place}, so {so}", cure)

    if "tap" not in settings.text("interfacePrefix").split(","):
        yield fault("interfacePrefix", "lacks tap", "Felix ignores VMs' interfaces")
    if not ((reporting := settings.get("endpointReportingEnabled")) and reporting.is_true):
        yield fault("endpointReportingEnabled", "is not true", "no port goes ACTIVE")
    if (interval := settings.get("reportingInterval")) and _NO_TIME.fullmatch(interval.text):
        summary = (
            f"reportingInterval is {interval.text} in {interval.place}, so Felix sends no "
            "heartbeat, and no port binds"
        )
        yield Fault(summary, f"take reportingInterval out of {interval.place}", stops_felix=True)


class OwnPolicies(NamedTuple):
    """What is amiss with the operator's policies."""

    late_denials: Sequence[str]  # each with the reason
    stranded: Sequence[str]
    cut_off: dict[tuple[str, str], set[str]]  # as from ``fleet.cut_off``
    ports_seen: int
    has_seen_all: bool


def review_policies(store: Store, keyspace: Keyspace) -> OwnPolicies | None:
    """None if etcd's user may not read them. Endpoints are read only if one could be cut off."""
    try:
        documents = read_operators_policies(store, keyspace)
        datastore = Datastore(documents)
        could_cut_off = any(_could_cut_off(datastore, each) for each in datastore.policies)
        documents |= read_sets(store, 0) if could_cut_off else {}
    except DeniedError:
        return None
    late = [
        f"{policy.title} ({reason})"
        for policy in datastore.policies
        if policy.denies(*policy.rules) and (reason := datastore.why_too_late(policy))
    ]
    review = OwnPolicies(late, stranded_policies(store, keyspace), {}, 0, has_seen_all=True)
    if not could_cut_off:
        return review

    until = time.monotonic() + _SECONDS_FOR_ENDPOINTS
    endpoints = scan_endpoints(store, keyspace.endpoints.prefix)
    in_time = itertools.takewhile(lambda _: time.monotonic() < until, endpoints)
    vms = list(fleet.vms_of(in_time, datastore))
    # The security groups have not been read. Each is taken to allow everything.
    all_labels = {label: "" for alike in {vm.alike for vm in vms} for label in alike.labels}
    for group_id in labels.groups_in(all_labels):
        rules = {direction: [{"action": "Allow"}] for direction in DIRECTIONS}
        spec = {"selector": labels.group_selector(group_id), **rules}
        documents[keyspace.policy(group_id).key] = {"spec": spec}
    return review._replace(
        cut_off=fleet.cut_off(Datastore(documents), vms),
        ports_seen=len({vm.port_id for vm in vms}),
        has_seen_all=next(endpoints, None) is None,
    )


def _could_cut_off(datastore: Datastore, policy: Policy) -> bool:
    tier = datastore.tiers.get(policy.tier or "", Tier(policy.tier or ""))
    if tier.name != DEFAULT_TIER and tier.default_action is RuleAction.DENY:
        return True
    rules = (rule for own in policy.rules.values() for rule in own)
    # In the groups' own tier, a Pass skips them.
    fatal = {RuleAction.DENY, *([RuleAction.PASS] if tier.name == DEFAULT_TIER else [])}
    return any(rule.action in fatal and rule.is_for_all_traffic for rule in rules)


def check_policies(review: OwnPolicies | Error | None, namespace: str) -> Result:
    if isinstance(review, Error):
        return Result(Level.WARNING, f"not known: {review}", "run this again")
    if review is None:
        return Result(Level.OK, "not known: etcd's user may not list them")
    found = [
        (
            f"{culprit} drops all {direction} of {len(ports)} VM ports, such as {min(ports)}",
            "if a cut is not meant, mend it, and try the file with 'calico-neutron exposed --with'",
        )
        for (direction, culprit), ports in sorted(review.cut_off.items())
    ]
    if review.late_denials:
        summary = "a Deny comes after the security groups, and doesn't stop what they allow: "
        cure = "give each of those policies an order, in a tier whose order is below 1000000"
        found.append((summary + some_of(review.late_denials), cure))
    if review.stranded:
        summary = "these NetworkPolicies are in the namespace of a region that has no Neutron: "
        cure = f"apply each NetworkPolicy again with the namespace {namespace}, or delete it"
        found.append((summary + some_of(review.stranded), cure))
    partly = (
        "" if review.has_seen_all else f"\nonly the first {review.ports_seen} ports were judged"
    )
    if not found:
        return Result(Level.OK, f"none of yours cuts a VM off, or denies too late{partly}")
    summaries, cures = zip(*found, strict=True)
    losing_egress = set().union(*(own for key, own in review.cut_off.items() if key[0] == EGRESS))
    level = Level.CRITICAL if 2 * len(losing_egress) > review.ports_seen else Level.WARNING
    return Result(level, "\n".join(summaries) + partly, "; also ".join(dict.fromkeys(cures)))
