"""Make a survey into a plan, first asking what Neutron doesn't know: projects and etcd's limit."""

import functools
from collections.abc import Collection

from networking_calico.config import Settings
from networking_calico.etcd.store import Store
from networking_calico.model import bindings, labels
from networking_calico.model.carryover import Carryover
from networking_calico.model.endpoints import EndpointTranslator
from networking_calico.model.policies import PolicyTranslator
from networking_calico.model.records import Port, SecurityGroup
from networking_calico.model.resources import Resource
from networking_calico.model.subnets import translate_subnet
from networking_calico.resync import plan
from networking_calico.resync.plan import Notice, PhasePlan, Translate
from networking_calico.resync.reader import Survey
from networking_calico.resync.result import Result, utc_now
from networking_calico.resync.scope import OBJECT_TYPE_OF, Phase
from networking_calico.sources.projects import Lookup, ProjectDirectory

Plan = dict[Phase, PhasePlan]

_KEYSTONE_FIELDS = {f"metadata.labels.{label}" for label in labels.FROM_KEYSTONE}


class Planner:
    """``sees_all_config`` is false outside Neutron, where a config file may have been left out."""

    def __init__(
        self, settings: Settings, store: Store, projects: ProjectDirectory, *, sees_all_config: bool
    ) -> None:
        self._settings = settings
        self._keyspace = settings.keyspace
        self._store = store
        self._projects = projects
        self._keep_fqdns = settings.dns_domain is None and not sees_all_config

    def plan(self, survey: Survey, result: Result) -> Plan:
        subnets = functools.partial(translate_subnet, self._keyspace)
        settings = [self._keyspace.place_of(key) for key in survey.settings_keys]
        return {
            Phase.SUBNETS: self._compare(Phase.SUBNETS, subnets, survey, result),
            Phase.POLICY: self._policies(survey, result),
            Phase.ENDPOINTS: self._endpoints(survey, result),
            Phase.SETTINGS: plan.plan_settings(settings, survey.stored[Phase.SETTINGS], utc_now()),
        }

    def _compare(
        self, phase: Phase, translate: Translate, survey: Survey, result: Result
    ) -> PhasePlan:
        with result.phases[phase].timing("compare_ms"):
            return plan.plan_objects(
                OBJECT_TYPE_OF[phase],
                survey.records[phase],
                survey.stored[phase],
                translate,
                self._keyspace,
                utc_now(),
            )

    def _policies(self, survey: Survey, result: Result) -> PhasePlan:
        whole = PolicyTranslator(self._keyspace)
        planned = self._compare(Phase.POLICY, whole, survey, result)
        sizes = {change.place: len(change.new) for change in planned.changes if change.new}
        if not sizes:
            return planned
        largest = max(sizes, key=sizes.__getitem__)
        limit = self._store.size_limit_below(largest.key, sizes[largest])
        if limit is None:
            return planned

        # Only what can't be written is cut, so a policy doesn't depend on what else is in scope.
        too_large = {place.owner for place, size in sizes.items() if size > limit}
        cut = PolicyTranslator(self._keyspace, limit)

        def translate(group: SecurityGroup, problems: list[str]) -> list[Resource]:
            return (cut if group.id in too_large else whole)(group, problems)

        return self._compare(Phase.POLICY, translate, survey, result)

    def _endpoints(self, survey: Survey, result: Result) -> PhasePlan:
        ports = filter(bindings.wants_endpoint, survey.records[Phase.ENDPOINTS].values())
        project_ids = {port.project_id for port in ports} - {""}
        lookup = self._projects.lookup(project_ids)
        planned = self._endpoints_with(lookup, survey, result)
        # A cached name must not undo a rename that another process has already written.
        differences = (each for change in planned.changes for each in change.differences)
        if lookup.used_cache and any(
            each.field in _KEYSTONE_FIELDS and each.old is not None for each in differences
        ):
            lookup = self._projects.lookup(project_ids, fresh=True)
            planned = self._endpoints_with(lookup, survey, result)
        return planned

    def _endpoints_with(self, lookup: Lookup, survey: Survey, result: Result) -> PhasePlan:
        settings = self._settings
        endpoints = EndpointTranslator(
            self._keyspace, settings.qos, settings.dns_domain, lookup.found
        )
        stored = survey.stored[Phase.ENDPOINTS]
        carryover = Carryover(
            self._keyspace, stored, lookup.unanswered, keep_fqdns=self._keep_fqdns
        )

        def with_carryover(port: Port, problems: list[str]) -> list[Resource]:
            return [carryover.fill(port, resource) for resource in endpoints(port, problems)]

        translate = with_carryover if carryover.needed else endpoints
        planned = self._compare(Phase.ENDPOINTS, translate, survey, result)
        planned.warnings += _one_warning(
            carryover.ports_without_keystone,
            f"project labels stay as they are in etcd, because {lookup.reason}",
        )
        planned.warnings += _one_warning(
            carryover.ports_with_kept_fqdn,
            "fqdn annotations stay as they are in etcd, because these config files name no dns "
            "driver in [ml2] extension_drivers; pass the file that does with --config-file",
        )
        if lookup.is_temporary:
            result.awaiting_keystone |= carryover.ports_without_keystone
        return planned


def _one_warning(port_ids: Collection[str], reason: str) -> list[Notice]:
    """These causes touch every port, and a warning for each would bury the rest."""
    if not port_ids:
        return []
    others = f" (and {len(port_ids) - 1} more ports)" if len(port_ids) > 1 else ""
    return [Notice("port", min(port_ids), reason + others)]
