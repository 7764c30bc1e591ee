"""``calico-neutron exposed``: which VMs can be reached, by whom, and what a file would change."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.inspect import lookup
from networking_calico.inspect.lookup import NoSingleEndError
from networking_calico.mirror.object_type import Backends
from networking_calico.mirror.ports import scan_endpoints
from networking_calico.model import keys, labels
from networking_calico.model.addresses import Network
from networking_calico.policy import fleet
from networking_calico.policy.applying import Applied
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import mostly_cut_off_by
from networking_calico.policy.fleet import Vm
from networking_calico.policy.reach import Finding, Reach
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.sources import objects, ranges, relations
from networking_calico.sources.policies import read_all_policies, read_sets_and_hosts

# With more, it is quicker to read the names of all ports.
_MOST_NAMES_BY_ID = 5000


class Survey(NamedTuple):
    """What is asked. Each field that is set narrows the answer."""

    what: str | None = None  # one VM, for which other VMs count as sources too
    sources: Network | None = None
    protocol: int | None = None
    port: int | None = None
    project: str | None = None
    applied: Applied | None = None  # with the file of --with, only changes are listed


class Exposure(NamedTuple):
    """One address of a VM that can be reached, or may be."""

    vm: Vm
    address: str
    findings: tuple[Finding, ...]  # VMs of one kind have the same tuple


class Exposures(NamedTuple):
    survey: Survey
    found: Sequence[Exposure]
    ports_judged: int
    port_names: Mapping[str, str]
    group_names: Mapping[str, str]
    # With a file: the ports that would lose all of a direction, as from ``fleet.cut_off``.
    cut_off: Mapping[tuple[str, str], set[str]]
    notes: Sequence[str]


@again_if_etcd_moved_on
def find_exposures(backends: Backends, survey: Survey, pair_warning: str) -> Exposures:
    """Raises ``NoSingleEndError`` if no VM is chosen. etcd is read as of one revision."""
    store, revision = backends.store, backends.store.revision()
    documents = read_all_policies(store, revision) | read_sets_and_hosts(store, revision)
    datastores = [Datastore(documents)]
    if survey.applied:
        datastores.append(Datastore(survey.applied.onto(documents)))
    vms = list(fleet.vms_of(scan_endpoints(store, keys.ALL_ENDPOINTS, revision), datastores[0]))
    chosen = _chosen(backends, survey, vms)
    with backends.database.snapshot() as snapshot:
        subnets = [each.prefix for each in ranges.routed_ranges(snapshot)]

    reach = Reach(datastores, subnets, vms, survey.sources, survey.protocol, survey.port)
    found = list(_exposures(reach, chosen, from_vms=bool(survey.what)))
    findings = itertools.chain(*{id(each.findings): each.findings for each in found}.values())
    port_ids = {each.vm.port_id for each in found}
    with backends.database.snapshot() as snapshot:
        names = relations.names_of_ports(
            snapshot, port_ids if len(port_ids) < _MOST_NAMES_BY_ID else None
        )
        group_names = objects.read_group_names(snapshot, set().union(*map(_groups_in, findings)))
    ignored = (each for each in datastores[-1].policies if each.ignored_because)
    notes = [
        *([f"{pair_warning}."] if pair_warning else []),
        *(f"Felix ignores {each.title}: {each.ignored_because}." for each in ignored),
        *(survey.applied.notes if survey.applied else ()),
    ]
    cut_off = _newly_cut_off(datastores, chosen) if survey.applied else {}
    ports = len({vm.port_id for vm in chosen})
    return Exposures(survey, found, ports, names, group_names, cut_off, notes)


def _chosen(backends: Backends, survey: Survey, vms: Sequence[Vm]) -> list[Vm]:
    chosen = [vm for vm in vms if vm.alike.namespace == backends.keyspace.namespace]
    if what := survey.what:
        port_ids = lookup.find_ports(what, backends.database, backends.store, backends.keyspace)
        if not port_ids:
            raise NoSingleEndError(f"nothing matches {what!r}, in Neutron or in etcd")
        if not (chosen := [vm for vm in chosen if vm.port_id in set(port_ids)]):
            raise NoSingleEndError(f"{what!r} has no endpoint; 'calico-neutron explain' says why")
        if len({vm.server_id for vm in chosen}) > 1:
            raise NoSingleEndError(f"several VMs match {what!r}; give one port", port_ids)
    if project := survey.project:
        # A project can be named after another's ID, so an ID comes first.
        wanted = project.lower().replace("-", "")
        by_id = [
            vm
            for vm in chosen
            if vm.alike.labels.get(labels.PROJECT_ID, "").lower().replace("-", "") == wanted
        ]
        name = labels.clean(project)
        chosen = by_id or [vm for vm in chosen if vm.alike.labels.get(labels.PROJECT_NAME) == name]
        if not chosen:
            raise NoSingleEndError(f"no VM is of a project with the ID or the name {project!r}")
    return chosen


def _exposures(reach: Reach, vms: Sequence[Vm], *, from_vms: bool) -> Iterator[Exposure]:
    listed: dict[tuple[str, str], tuple[Finding, ...]] = {}
    for vm in vms:
        for address in (*vm.addresses, *vm.floating_ips):
            findings = reach.from_outside(vm, address)
            if from_vms:
                findings += tuple(reach.from_vms(vm, address))
            # A port that migrates has two endpoints, which matters only if they differ.
            if findings and listed.get((vm.port_id, address)) != findings:
                listed[vm.port_id, address] = findings
                yield Exposure(vm, address, findings)


def _groups_in(finding: Finding) -> set[str]:
    by = finding.judged.by
    return {*dict(finding.groups), by.name if by and by.is_group else ""} - {""}


def _newly_cut_off(
    datastores: Sequence[Datastore], vms: Sequence[Vm]
) -> dict[tuple[str, str], set[str]]:
    now, then = (fleet.cut_off(each, vms, mostly_cut_off_by) for each in datastores)
    new = {key: ports - now.get(key, set()) for key, ports in then.items()}
    return {key: ports for key, ports in sorted(new.items()) if ports}
