"""A VM's port is mirrored as a WorkloadEndpoint; while it migrates, as two and a LiveMigration."""

import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Iterable, Iterator

from networking_calico.etcd.store import Store
from networking_calico.mirror.groups import GROUP
from networking_calico.mirror.object_type import Backends, ForScan, ObjectType, Records, following
from networking_calico.model import bindings, labels, resources
from networking_calico.model.endpoints import (
    ALLOW_ALL_PROFILE,
    Carryover,
    EndpointTranslator,
    StoredEndpoint,
)
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import (
    Code,
    Notice,
    Outcome,
    Sides,
    Target,
    plan_objects,
    scope_of,
)
from networking_calico.model.records import Port
from networking_calico.model.resources import Resource
from networking_calico.sources import objects, relations, rivals
from networking_calico.sources import schema as s
from networking_calico.sources.keystone import Lookup

PORT = "port"
OF_NETWORK = "ports of network"
OF_SUBNET = "ports of subnet"
OF_GROUP = "ports of group"
OF_QOS_POLICY = "ports of qos policy"
OF_PROJECT = "ports of project"
# The ports that have a floating IP through a router, or from an external network.
OF_ROUTER = "ports of router"
OF_FLOATING_NETWORK = "ports of floating network"
# Rivals are ports with the same address. A change to one can change which of them gets it.
OF_ADDRESS = "ports of address"
RIVALS_OF_PORT = "rivals of port"
RIVALS_IN_NETWORK = "rivals in network"
RIVALS_OF_ROUTER = "rivals of router"

NO_KEYSTONE = "Keystone did not answer, so project labels may be missing"

_KEYSTONE_FIELDS = {f"metadata.labels.{label}" for label in labels.FROM_KEYSTONE}


def scan_endpoints(
    store: Store,
    prefix: str,
    revision: int = 0,
    is_of_interest: Callable[[str, bytes], bool] = lambda _key, _value: True,
) -> Iterator[StoredEndpoint]:
    """The endpoints under a prefix. Decoding is slow, so ``is_of_interest`` may rule most out."""
    for page in store.scan(prefix, revision, PORTS.values_per_page):
        for key, (value, _) in page.items():
            if is_of_interest(key, value):
                yield StoredEndpoint(key, resources.decode(value))
        time.sleep(0)  # Under eventlet this lets the process's other threads run.


def _keys_of(keyspace: Keyspace, _port_id: str, port: Port | None) -> Collection[str]:
    return keyspace.port_keys(port.id, port.device_id, *port.hosts) if port else ()


def _plan(backends: Backends, sides: Sides) -> Outcome:
    project_ids = _projects_of(sides.records)
    lookup = backends.projects.lookup(project_ids)
    plan = _plan_with(lookup, backends, sides)
    # Ask Keystone again before overwriting a project label. The cached name may be older than a
    # rename that another process has already written.
    differences = (each for change in plan.changes for each in change.differences)
    if lookup.used_cache and any(
        each.field in _KEYSTONE_FIELDS and each.old is not None for each in differences
    ):
        plan = _plan_with(backends.projects.lookup(project_ids, fresh=True), backends, sides)
    return plan


def _plan_with(lookup: Lookup, backends: Backends, sides: Sides) -> Outcome:
    translator = _translator(backends, lookup)
    # A command may not have been given the config file that turns the dns driver on.
    keep_fqdns = backends.settings.dns_domain is None and not backends.inside_neutron
    carryover = Carryover(backends.keyspace, sides.stored, lookup.unanswered, keep_fqdns=keep_fqdns)

    def with_carryover(port: Port, problems: list[str]) -> list[Resource]:
        return [carryover.fill(port, resource) for resource in translator(port, problems)]

    translate = with_carryover if carryover.needed else translator
    plan = plan_objects(PORTS.name, sides, translate, backends.keyspace)
    notices = (
        *_newly_open(plan),
        *_one_warning_for(
            carryover.ports_without_keystone,
            f"project labels stay as they are in etcd, because {lookup.reason}",
        ),
        *_one_warning_for(
            carryover.ports_with_kept_fqdn,
            "fqdn annotations stay as they are in etcd, because these config files name no dns "
            "driver in [ml2] extension_drivers; pass the file that does with --config-file",
        ),
    )
    retry = dict.fromkeys(scope_of(OF_PROJECT, lookup.waiting), NO_KEYSTONE)
    return dataclasses.replace(plan, notices=plan.notices + notices, retry=retry)


def _newly_open(plan: Outcome) -> list[Notice]:
    reason = "its port security is off, so its endpoint now allows all traffic"
    return [
        Notice(PORTS.name, change.etcd_key.owner, reason)
        for change in plan.changes
        for difference in change.differences
        if difference.field == "spec.profiles" and difference.new == [ALLOW_ALL_PROFILE]
    ]


def _one_warning_for(port_ids: Collection[str], reason: str) -> list[Notice]:
    """A warning for each port would bury the other warnings."""
    if not port_ids:
        return []
    return [Notice(PORTS.name, min(port_ids), reason, Code.SHARED_CAUSE, len(port_ids) - 1)]


def _for_scan(backends: Backends, ports: Records) -> ForScan:
    lookup = backends.projects.lookup(_projects_of(ports))
    unnamed = {port.id for port in ports.values() if port.project_id in lookup.unanswered}
    return ForScan(_translator(backends, lookup), undecided=unnamed)


def _translator(backends: Backends, lookup: Lookup) -> EndpointTranslator:
    settings = backends.settings
    return EndpointTranslator(settings.keyspace, settings.qos, settings.dns_domain, lookup.found)


def _projects_of(ports: Records) -> set[str]:
    return {port.project_id for port in ports.values() if bindings.wants_endpoint(port)} - {""}


def _groups(backends: Backends, ports: Records) -> Iterable[Target]:
    """The ports' security groups, whose policies must be in etcd before the endpoints.

    A server that runs Calico's own driver may have made a group without writing its policy. The
    command adds a port's groups only with ``--include-sgs-for-ports``.
    """
    if not backends.inside_neutron:
        return ()
    with_endpoint = filter(bindings.wants_endpoint, ports.values())
    return scope_of(GROUP, {group_id for port in with_endpoint for group_id, _ in port.groups})


PORTS: ObjectType = ObjectType(
    name="port",
    phase="endpoints",
    target_kind=PORT,
    kinds=(Kind.MIGRATION, Kind.ENDPOINT),
    table=s.ports,
    read=objects.read_ports,
    keys_of=_keys_of,
    plan=_plan,
    for_scan=_for_scan,
    parts={
        s.ports: (PORT, "id"),
        s.bindings: (PORT, "port_id"),
        s.allocations: (PORT, "port_id"),
        s.address_pairs: (PORT, "port_id"),
        s.port_security: (PORT, "port_id"),
        s.port_groups: (PORT, "port_id"),
        s.port_dns: (PORT, "port_id"),
        s.dhcp_options: (PORT, "port_id"),
        s.port_qos: (PORT, "port_id"),
        s.floating_ips: (PORT, "fixed_port_id"),
        s.networks: (OF_NETWORK, "id"),
        s.routers: (OF_ROUTER, "id"),
        s.network_qos: (OF_NETWORK, "network_id"),
        s.bandwidth_limits: (OF_QOS_POLICY, "qos_policy_id"),
        s.packet_rate_limits: (OF_QOS_POLICY, "qos_policy_id"),
    },
    fan_outs={
        OF_NETWORK: following(relations.PORTS_OF_NETWORK),
        OF_SUBNET: following(relations.PORTS_OF_SUBNET),
        OF_GROUP: following(relations.PORTS_OF_GROUP),
        OF_QOS_POLICY: following(relations.PORTS_OF_QOS_POLICY),
        OF_PROJECT: following(relations.PORTS_OF_PROJECT),
        OF_ROUTER: following(relations.PORTS_OF_ROUTER),
        OF_FLOATING_NETWORK: following(relations.PORTS_OF_FLOATING_NETWORK),
        OF_ADDRESS: rivals.ports_of_addresses,
        RIVALS_OF_PORT: rivals.rivals_of_ports,
        RIVALS_IN_NETWORK: functools.partial(rivals.rivals_behind, s.networks),
        RIVALS_OF_ROUTER: functools.partial(rivals.rivals_behind, s.routers),
    },
    neighbours=relations.projects_around_ports,
    needs=_groups,
)
