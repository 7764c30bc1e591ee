"""Checks of Calico's own resources: its two settings, and the order of the operator's policies."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.health.output import Level, Result
from networking_calico.model import keys, resources
from networking_calico.model.keys import Keyspace
from networking_calico.model.resources import Json
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import Policy
from networking_calico.util.errors import Error
from networking_calico.util.text import abridged, some_of

_DEFAULT_FELIX_KEY = f"{keys.FELIX_CONFIGURATIONS}default"
_RESYNC = (
    "run calico-resync. The driver also repairs it within 30 s, unless every server has "
    "[calico] recovery_resync = never"
)
_UNLOCK = (
    "once the upgrade or migration that locked the datastore is over, run 'calicoctl datastore "
    "migrate unlock'. The driver never unlocks it"
)


class Fault(NamedTuple):
    summary: str
    cure: str
    stops_felix: bool = False  # from starting, so it sends no heartbeat


def read_faults(store: Store, hosts: Collection[str]) -> list[Fault]:
    """Those of the whole cluster, and of these hosts' own FelixConfigurations."""
    stored = store.get(keys.SETTINGS)
    host_keys = [f"{keys.FELIX_CONFIGURATIONS}node.{host}" for host in sorted(hosts)]
    # The driver itself never reads these, so its role may leave them out.
    with contextlib.suppress(DeniedError):
        stored |= store.get(host_keys)

    def spec(key: str) -> Json:
        document = resources.decode(stored[key].value) if key in stored else None
        return resources.section(document, "spec")

    faults = list(_readiness(spec(keys.CLUSTER_INFORMATION_KEY)))
    faults += _felix_faults("default", spec(_DEFAULT_FELIX_KEY), _RESYNC)
    for key in host_keys:
        name = key.removeprefix(keys.FELIX_CONFIGURATIONS)
        # What a host's own resource doesn't set is inherited, and has been judged above.
        own = {field: value for field, value in spec(key).items() if value not in (None, "")}
        overridden = {"interfacePrefix": "tap", "endpointReportingEnabled": True} | own
        faults += _felix_faults(name, overridden, "take that field out of the host's own resource")
    return faults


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


def _felix_faults(name: str, spec: Json, cure: str) -> Iterator[Fault]:
    where, prefixes = f"in FelixConfiguration {name}", spec.get("interfacePrefix")
    if not (isinstance(prefixes, str) and "tap" in prefixes.split(",")):
        yield Fault(f"interfacePrefix lacks tap {where}, so Felix ignores VMs' interfaces", cure)
    if spec.get("endpointReportingEnabled") is not True:
        yield Fault(f"endpointReportingEnabled is not true {where}, so no port goes ACTIVE", cure)


def read_late_denials(store: Store, keyspace: Keyspace) -> list[Policy] | None:
    """None if etcd's user may not list the policies. The groups' own values are not read."""
    prefixes = (keys.GLOBAL_POLICIES, f"{keys.ALL_POLICIES}{keyspace.namespace}/")
    try:
        listed = (key for prefix in prefixes for key in store.list_keys(prefix))
        stored = store.get(
            [key for key in listed if keys.sorts_after_groups(key.rpartition("/")[2])]
        )
    except DeniedError:
        return None
    parse = PolicyParser()
    policies = (parse(key, resources.decode(each.value)) for key, each in stored.items())
    return [each for each in policies if each.denies_too_late(*each.rules)]


def check_late_denials(late: Collection[Policy] | Error | None) -> Result:
    if isinstance(late, Error):
        return Result(Level.WARNING, f"not known: {late}", "run this again")
    if late is None:
        return Result(Level.OK, "not known: etcd's user may not list them")
    if not late:
        return Result(Level.OK, "no Deny of yours sorts after the security groups")
    summary = (
        "a Deny with no order comes after the security groups, and doesn't stop what they allow: "
        + some_of([each.title for each in late])
    )
    return Result(Level.WARNING, summary, "give each of those policies an order")
