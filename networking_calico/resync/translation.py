"""Translate and compare records, first asking for what Neutron doesn't know.

Endpoints need their projects' names from Keystone, and policies need etcd's limit on a value.
"""

import dataclasses
import datetime
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from networking_calico.config import Settings
from networking_calico.etcd.store import Store
from networking_calico.model import bindings, compare, labels, network_sets
from networking_calico.model.carryover import Carryover
from networking_calico.model.endpoints import EndpointTranslator
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import AddressGroup, Port, SecurityGroup
from networking_calico.model.resources import Resource, Stored
from networking_calico.model.subnets import translate_subnet
from networking_calico.resync.plan import (
    Plan,
    SharedWarning,
    Translate,
    plan_objects,
    plan_settings,
)
from networking_calico.resync.reader import BothSides
from networking_calico.resync.scope import OBJECT_TYPE_OF, Phase
from networking_calico.sources.projects import Lookup, ProjectDirectory

_KEYSTONE_FIELDS = {f"metadata.labels.{label}" for label in labels.FROM_KEYSTONE}
# A scan doesn't build a larger policy, which etcd's limit may cut in any case.
_LARGEST_POLICY_TO_SCAN = 1_000_000


class Translation:
    """``sees_all_config`` is false outside Neutron, where a config file may have been left out."""

    def __init__(
        self, settings: Settings, store: Store, projects: ProjectDirectory, *, sees_all_config: bool
    ) -> None:
        self._settings = settings
        self._keyspace = settings.keyspace
        self._store = store
        self._projects = projects
        self._keep_fqdns = settings.dns_domain is None and not sees_all_config
        self._subnets = functools.partial(translate_subnet, settings.keyspace)

    def plan(self, phase: Phase, sides: BothSides) -> Plan:
        stored = sides.stored[phase]
        if phase is Phase.SETTINGS:
            return plan_settings(map(self._keyspace.parse, sides.settings_keys), stored, _now())
        records = sides.records[phase]
        if phase is Phase.ENDPOINTS and records:
            return self._plan_endpoints(records, stored)
        translate: Translate = self._subnets
        if phase is Phase.POLICY:
            translate = self._policies(records, stored)
        elif phase is Phase.NETWORK_SETS:
            translate = self._network_sets(records)
        return self._compare(phase, records, stored, translate)

    def for_scan(self, phase: Phase, records: Mapping[str, Any]) -> tuple[Translate, set[str]]:
        """How to translate with no look at etcd, and the objects for which that is not enough."""
        if phase is Phase.SUBNETS:
            return self._subnets, set()
        if phase is Phase.NETWORK_SETS:
            return self._network_sets(records), set()
        if phase is Phase.POLICY:
            whole = self._policy_translator()
            large = (each for each in records.values() if each.may_exceed(_LARGEST_POLICY_TO_SCAN))
            return whole, {group.id for group in large}
        lookup = self._projects.lookup(_projects_of(records.values()))
        unnamed = (port for port in records.values() if port.project_id in lookup.unanswered)
        return self._endpoints(lookup), {port.id for port in unnamed}

    def awaited(self, project_ids: Collection[str]) -> frozenset[str]:
        """Those of these projects for which Keystone has yet to answer."""
        return self._projects.lookup(project_ids).waiting if project_ids else frozenset()

    def _compare(
        self,
        phase: Phase,
        records: Mapping[str, object],
        stored: Mapping[str, Stored],
        translate: Translate,
    ) -> Plan:
        object_type = OBJECT_TYPE_OF[phase]
        return plan_objects(object_type, records, stored, translate, self._keyspace, _now())

    def _policies(
        self, groups: Mapping[str, SecurityGroup], stored: Mapping[str, Stored]
    ) -> Translate:
        """A policy that is too large for etcd is cut to size before it is ever encoded."""
        whole = self._policy_translator()
        large = (each for each in groups.values() if each.may_exceed(self._store.known_to_fit))
        sizes = {group.id: whole.size_of(group) for group in large}
        if not sizes:
            return whole
        largest = max(sizes, key=sizes.__getitem__)
        limit = self._store.size_limit_below(self._keyspace.policy(largest).key, sizes[largest])
        if limit is None:
            return whole
        cut = self._policy_translator(limit)

        def translate(group: SecurityGroup, problems: list[str]) -> list[Resource]:
            # A policy that is right stays whole, although etcd's limit has since been lowered.
            old = stored.get(self._keyspace.policy(group.id).key)
            is_whole_and_right = (
                old is not None
                and len(old.value) > limit
                and not compare.differences(whole(group, [])[0], old.value)
            )
            fits = sizes.get(group.id, 0) <= limit
            return (whole if fits or is_whole_and_right else cut)(group, problems)

        return translate

    def _policy_translator(self, max_bytes: int | None = None) -> PolicyTranslator:
        uses_sets = self._settings.uses_network_sets
        return PolicyTranslator(self._keyspace, max_bytes, uses_network_sets=uses_sets)

    def _network_sets(self, groups: Mapping[str, AddressGroup]) -> Translate:
        if not (self._settings.uses_network_sets and groups):
            return lambda _group, _problems: []
        largest = max(groups.values(), key=network_sets.size_of)
        key = self._keyspace.network_set(largest.id).key
        limit = self._store.size_limit_below(key, network_sets.size_of(largest))
        return functools.partial(network_sets.translate_address_group, self._keyspace, limit)

    def _plan_endpoints(self, ports: Mapping[str, Port], stored: Mapping[str, Stored]) -> Plan:
        project_ids = _projects_of(ports.values())
        lookup = self._projects.lookup(project_ids)
        plan = self._plan_endpoints_with(lookup, ports, stored)
        # A cached name must not undo a rename that another process has already written.
        differences = (each for change in plan.changes for each in change.differences)
        if lookup.used_cache and any(
            each.field in _KEYSTONE_FIELDS and each.old is not None for each in differences
        ):
            lookup = self._projects.lookup(project_ids, fresh=True)
            plan = self._plan_endpoints_with(lookup, ports, stored)
        return plan

    def _plan_endpoints_with(
        self, lookup: Lookup, ports: Mapping[str, Port], stored: Mapping[str, Stored]
    ) -> Plan:
        endpoints = self._endpoints(lookup)
        carryover = Carryover(
            self._keyspace, stored, lookup.unanswered, keep_fqdns=self._keep_fqdns
        )

        def with_carryover(port: Port, problems: list[str]) -> list[Resource]:
            return [carryover.fill(port, resource) for resource in endpoints(port, problems)]

        translate = with_carryover if carryover.needed else endpoints
        plan = self._compare(Phase.ENDPOINTS, ports, stored, translate)
        warnings = _shared_warning(
            carryover.ports_without_keystone,
            f"project labels stay as they are in etcd, because {lookup.reason}",
        ) + _shared_warning(
            carryover.ports_with_kept_fqdn,
            "fqdn annotations stay as they are in etcd, because these config files name no dns "
            "driver in [ml2] extension_drivers; pass the file that does with --config-file",
        )
        return dataclasses.replace(plan, shared_warnings=warnings, awaited_projects=lookup.waiting)

    def _endpoints(self, lookup: Lookup) -> EndpointTranslator:
        settings = self._settings
        return EndpointTranslator(self._keyspace, settings.qos, settings.dns_domain, lookup.found)


def _projects_of(ports: Iterable[Port]) -> set[str]:
    return {port.project_id for port in ports if bindings.wants_endpoint(port)} - {""}


def _shared_warning(port_ids: Collection[str], reason: str) -> tuple[SharedWarning, ...]:
    return (SharedWarning(reason, min(port_ids), len(port_ids)),) if port_ids else ()


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc)
