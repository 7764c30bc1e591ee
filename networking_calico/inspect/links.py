"""Judge each link between a port and its traffic. These are plain functions of facts."""

import dataclasses
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.health import calico
from networking_calico.health.driver import REVIVE_AGENT
from networking_calico.inspect.describe import Coverage, GroupRules, rule_in_words
from networking_calico.model import addresses, bindings, felix
from networking_calico.model.felix import BoundPort
from networking_calico.model.keys import Kind
from networking_calico.model.plan import Action, Change, Code, Outcome
from networking_calico.model.records import Port, Subnet
from networking_calico.pairing.verdicts import TYPHA_FIRST
from networking_calico.pending.table import Row
from networking_calico.policy.rules import DIRECTIONS, EGRESS
from networking_calico.resync.warnings import routes_pair
from networking_calico.sources.statuses import Binding, FelixReport
from networking_calico.util.text import as_uuid, some_of

_SAYS = {felix.ACTIVE: "up", felix.DOWN: "down", felix.ERROR: "error"}
_SILENT = "has an old report, but has not been heard from since this endpoint was made"
_SETTINGS_FIRST = "mend the settings first"
_ASK_STATUS = "run 'calico-neutron status' to see why the driver's workers have not passed it on"


class Link(NamedTuple):
    """A link is broken if it has a cure."""

    name: str
    summary: str
    details: tuple[str, ...] = ()
    cure: str = ""
    caveats: tuple[str, ...] = ()  # what won't work as asked, although the port is online


@dataclasses.dataclass(frozen=True)
class PortFacts:
    """All that was read about one port."""

    port_id: str
    name: str
    port: Port | None
    binding: Binding
    bound: BoundPort | None  # None unless this driver has bound it
    plan: Outcome  # the reconciler's preview of the port, its rivals, subnets and groups
    has_correct_endpoint: bool
    subnets: Mapping[str, Subnet]
    rules: GroupRules  # of its groups
    other_warnings: Sequence[str]
    running_rivals: Sequence[Port]  # the other ACTIVE ports that have one of its addresses
    live_hosts: Collection[str]  # those of the port's that have a heartbeat
    hosts_dead_to_neutron: Collection[str]  # those of the port's on which it binds nothing
    agent_down_time: int
    dhcp_hosts: Collection[str]  # its own if our DHCP agent is alive there, or else all such hosts
    near_hosts: Sequence[str]  # if its own has none: live hosts with almost that name
    bad_settings: Sequence[calico.Fault]  # of the cluster, or of its host
    may_be_deaf: bool
    reports: Mapping[felix.ReportKey, FelixReport]
    pending: Sequence[Row]
    own_policies: int | None  # the operator's; None if etcd won't say
    coverage: Coverage | None  # None without an endpoint, or if the policies can't be read

    def changes(self, *kinds: Kind, owner: str | None = None) -> list[Change]:
        own = (each for each in self.plan.changes if each.etcd_key.kind in kinds)
        return [each for each in own if owner in (None, each.etcd_key.owner)]

    def warnings(self, object_id: str) -> tuple[str, ...]:
        own = (each for each in self.plan.notices if each.id == object_id)
        return tuple(f"warning: {each.reason}" for each in own)


def chain_of(facts: PortFacts) -> Iterator[Link]:
    port = facts.port
    if bug := next(
        (n for n in facts.plan.notices if (n.id, n.code) == (facts.port_id, Code.BUG)), None
    ):
        summary = f"its keys stay as they are, because of {bug.reason.splitlines()[-1]}"
        yield Link("port", summary, cure="mend or delete its rows in Neutron's database")
        return
    if port is None:
        yield Link("port", "Neutron has no such port")
        yield _endpoint(facts)
        return
    # Before the port, because a setting that stops Felix also makes bindings fail.
    if bindings.wants_endpoint(port):
        yield from _settings(facts)
    yield _port(facts, port)
    for idle in port.idle_floating_ips:
        cure = f"openstack {idle.disabled_type} set --enable {idle.disabled_id}"
        yield Link("floating IP", idle.in_words(), cure=cure)
    if port.host:
        yield _felix(facts, port)
    yield _endpoint(facts)
    yield from (_subnet(facts, subnet) for subnet in facts.subnets.values())
    if port.host and any(each.enable_dhcp for each in facts.subnets.values()):
        yield _dhcp(facts, port)
    yield from _groups(facts, port)
    yield _pending(facts)
    if port.migrating_to or facts.changes(Kind.MIGRATION, owner=port.id):
        yield _migration(facts, port)
    if facts.bound:
        yield _report(facts, facts.bound)
    if facts.coverage:
        yield from _coverage(facts, facts.coverage)
    yield _own_policies(facts)


def unpaired(warning: str) -> Link:
    cure = "run 'calico-neutron status' first: a resync from this database may cut off running VMs"
    return Link("database", warning, cure=cure)


def _settings(facts: PortFacts) -> Iterator[Link]:
    if faults := facts.bad_settings:
        summary = "; ".join(each.summary for each in faults)
        yield Link("settings", summary, cure=calico.cure_for(faults))


def _port(facts: PortFacts, port: Port) -> Link:
    addresses = ", ".join(address for address, _ in port.fixed_ips) or "no address"
    details = (
        f"{addresses}; {port.mac}; network {port.network_name or port.network_id}",
        *(f"floating IP {external}" for _, external in port.floating_ips),
        *(f"warning: {each}" for each in facts.other_warnings),
    )
    if reason := bindings.why_no_endpoint(port):
        return Link("port", reason, details, _cure_for_no_endpoint(port))
    if not (facts.bound and facts.bound.is_bound):
        reason, cure = _why_unbound(facts, port)
        return Link("port", f"Calico has not bound it on {port.host}{reason}", details, cure)
    if port.losses:
        cure = "give this port another address in place of that one"
        return Link("port", port.losses[0].in_words(port.id), details, cure)
    summary = f"of server {port.device_id}, bound on {port.host}"
    return Link("port", summary, details, caveats=tuple(_pair_caveats(port, facts.running_rivals)))


def _cure_for_no_endpoint(port: Port) -> str:
    """For the reason that ``bindings.why_no_endpoint`` gives."""
    if not bindings.is_workload(port.device_owner):
        if (
            port.host
            and as_uuid(port.device_id)
            and not bindings.is_network_device(port.device_owner)
        ):
            return (
                f"if server {port.device_id} uses this port, its device_owner has been changed: "
                f"openstack port set --device-owner compute:nova {port.id}"
            )
        return "attach it to a server, on a subnet"
    if not port.device_id:
        return "attach it to a server, on a subnet"
    if not port.host:
        return (
            "Nova has taken it off its host, as it does for a shelved server. If it is shelved: "
            f"openstack server unshelve {shlex.quote(port.device_id)}"
        )
    if not port.admin_state_up:
        return f"openstack port set --enable {port.id}"
    if not port.fixed_ips:
        return f"give it a fixed IP, on a subnet of network {port.network_id}"
    return f"openstack network set --enable {port.network_id}"


def _why_unbound(facts: PortFacts, port: Port) -> tuple[str, str]:
    """The first of ML2's conditions that fails, and its cure."""
    vnic_type, network_types, other_drivers = facts.binding
    # ML2 tries a failed binding again at any update of the port, but the client sends none if
    # nothing changes. Neutron also refuses a new vnic_type while the port has a host.
    rebind = (
        f"openstack port unset --host {port.id} && "
        f"openstack port set --vnic-type normal --host {shlex.quote(port.host)} {port.id}"
    )
    if other_drivers:
        cure = "put calico first in [ml2] mechanism_drivers, and attach a new port"
        return f": the mechanism driver {some_of(other_drivers)} has", cure
    if vnic_type != "normal":
        return f": its vnic_type is {vnic_type}, and Calico binds only normal", rebind
    if not set(network_types).intersection(bindings.NETWORK_TYPES):
        found = (
            f"its network's type is {some_of(network_types)}"
            if network_types
            else "its network has no segment"
        )
        return f": {found}, and Calico binds only local and flat", "use a port on another network"
    if port.host in facts.hosts_dead_to_neutron:
        return (
            ": Neutron knows of no live Felix there",
            f"mend the link 'felix', and then: {rebind}",
        )
    return ", although it could now", rebind


def _pair_caveats(port: Port, rivals: Sequence[Port]) -> Iterator[str]:
    for text in port.address_pairs:
        if (address := addresses.single(text)) is None:
            yield f"the address pair {text} is left out: Calico takes only single addresses"
        elif others := [each.id for each in rivals if routes_pair(each, address)]:
            yield (
                f"the address pair {address} is also on the running port {some_of(others)}. "
                "Traffic won't follow its holder: keep it on one port, and move it at a failover"
            )


def _restart_felix(host: str) -> str:
    return f"restart Felix on {host}. {TYPHA_FIRST}"


def _felix(facts: PortFacts, port: Port) -> Link:
    if port.host not in facts.live_hosts:
        if any(each.stops_felix for each in facts.bad_settings):
            return Link("felix", f"no heartbeat from {port.host}", cure=_SETTINGS_FIRST)
        if near := some_of(facts.near_hosts):
            cure = (
                f"if that is the same host, set its FelixHostname to {port.host}, as Nova names it"
            )
            return Link("felix", f"no heartbeat from {port.host}, but one from {near}", cure=cure)
        cure = f"start Felix on {port.host}, and check its FelixHostname and its region"
        return Link("felix", f"no heartbeat from {port.host}", cure=cure)
    if facts.may_be_deaf:
        summary = "it has not restarted since etcd's history was rewound, so it may be deaf"
        return Link("felix", summary, cure=_restart_felix(port.host))
    if port.host in facts.hosts_dead_to_neutron:
        summary = "its heartbeat is in etcd, but Neutron counts it as dead, so no port binds there"
        return Link("felix", summary, cure=REVIVE_AGENT.format(facts.agent_down_time))
    return Link("felix", f"alive on {port.host}")


def _endpoint(facts: PortFacts) -> Link:
    notices = facts.plan.notices
    own = (each for each in notices if each.id == facts.port_id or each.code is Code.SHARED_CAUSE)
    warnings = tuple(f"warning: {each.reason}" for each in own)
    if changes := facts.changes(Kind.ENDPOINT):
        return _drift("endpoint", changes, warnings, f"calico-resync --port {facts.port_id}")
    if facts.has_correct_endpoint:
        return Link("endpoint", "in etcd, and it matches Neutron", warnings)
    wanted = facts.port and bindings.wants_endpoint(facts.port)
    return Link("endpoint", "none", warnings, "mend what the warning names" if wanted else "")


def _subnet(facts: PortFacts, subnet: Subnet) -> Link:
    name = f"subnet {subnet.cidr}"
    if changes := facts.changes(Kind.SUBNET, owner=subnet.id):
        return _drift(name, changes, (), f"calico-resync --subnet {subnet.id}")
    caveats = tuple(f"{name}: {e.reason}" for e in facts.plan.notices if e.id == subnet.id)
    summary = "in etcd" if subnet.enable_dhcp else "DHCP is off, so it has no key"
    return Link(name, summary, caveats=caveats)


def _dhcp(facts: PortFacts, port: Port) -> Link:
    """Never broken: a stopped agent's dnsmasqs go on serving, and Calico's agent can't be seen."""
    if port.host in facts.dhcp_hosts:
        return Link("dhcp", f"the agent is alive on {port.host}")
    summary = f"no heartbeat from an agent on {port.host}"
    if facts.dhcp_hosts:
        caveat = (
            f"unless {port.host} runs Calico's own DHCP agent, a new VM there gets no address: "
            "start calico-dhcp-agent, and check its [DEFAULT] host and its region"
        )
        return Link("dhcp", summary, caveats=(caveat,))
    caveats = [
        f"subnet {each.cidr} has no gateway, so Calico's own DHCP agent serves nothing there"
        for each in facts.subnets.values()
        if each.enable_dhcp and not each.gateway_ip
    ]
    if port.dhcp_options:
        caveats.append("Calico's own DHCP agent ignores the port's extra DHCP options")
    summary += ", or on any other host. Calico's own agent sends none"
    return Link("dhcp", summary, caveats=tuple(caveats))


def _groups(facts: PortFacts, port: Port) -> Iterator[Link]:
    if not port.port_security:
        yield Link(
            "security groups", f"port security is off, so {_without_security(facts.coverage)}"
        )
    elif not port.groups:
        has_others = facts.coverage.own(*DIRECTIONS) if facts.coverage else facts.own_policies
        cure = "" if has_others else "put it in a security group that allows what it needs"
        yield Link("security groups", "none, so no group allows any traffic", cure=cure)
    for group in facts.rules.groups.values():
        name = f"security group {facts.rules.names.get(group.id) or group.id}"
        warnings, left_out = facts.warnings(group.id), facts.rules.translate.inexpressible(group)
        details = tuple(
            rule_in_words(rule, facts.rules.names) + (" (LEFT OUT)" if rule.id in left_out else "")
            for rule in group.rules
        )
        owners = {group.id, *(rule.remote_address_group_id for rule in group.rules)}
        changes = facts.changes(Kind.POLICY, Kind.NETWORK_SET)
        if own := [each for each in changes if each.etcd_key.owner in owners]:
            yield _drift(
                name, own, details + warnings, f"calico-resync --security-group {group.id}"
            )
        else:
            yield Link(name, "its policy is in etcd", details + warnings)


def _without_security(coverage: Coverage | None) -> str:
    if coverage is None:
        return "no group filters its traffic"
    if directions := [each for each in DIRECTIONS if coverage.policies[each]]:
        return f"no group applies, but the policies below decide its {' and '.join(directions)}"
    return "all traffic is allowed"


def _pending(facts: PortFacts) -> Link:
    details = tuple(
        f"{row.target}, for {row.age} s" + (f": {row.last_error}" if row.last_error else "")
        for row in facts.pending
    )
    is_failing = any(row.last_error for row in facts.pending)
    summary = f"{len(details)} waiting" if details else "none"
    return Link("pending work", summary, details, "calico-neutron status" if is_failing else "")


def _migration(facts: PortFacts, port: Port) -> Link:
    if changes := facts.changes(Kind.MIGRATION, owner=port.id):
        return _drift("migration", changes, (), f"calico-resync --port {port.id}")
    if port.migrating_to not in facts.live_hosts:
        cure = f"start Felix on {port.migrating_to}, or abort the migration"
        return Link("migration", f"to {port.migrating_to}, which has no heartbeat", cure=cure)
    if port.migrating_to in facts.hosts_dead_to_neutron:
        summary = f"to {port.migrating_to}, whose Felix Neutron counts as dead"
        return Link("migration", summary, cure=REVIVE_AGENT.format(facts.agent_down_time))
    report = facts.reports.get(felix.ReportKey(port.migrating_to, port.device_id, port.id))
    if report and not report.counts:
        summary = f"to {port.migrating_to}, whose Felix {_SILENT}"
        return Link("migration", summary, cure=_await_heartbeat(port.migrating_to))
    there = f"says {_SAYS[report.status]}" if report and report.status else "has not reported yet"
    return Link("migration", f"to {port.migrating_to}, whose Felix {there}")


def _await_heartbeat(host: str) -> str:
    return f"ask again in 30 s, when a heartbeat is due; if nothing changes, start Felix on {host}"


def _report(facts: PortFacts, port: BoundPort) -> Link:
    report = facts.reports.get(port.own_key)
    if report and not report.counts and port.wants_endpoint:
        summary = f"Felix {_SILENT}, and the port is {port.status}"
        return Link("report", summary, cure=_await_heartbeat(port.host))
    said = report.status if report else None
    words = f"Felix says {_SAYS[said]}" if said else "Felix has no report of it"
    summary = f"{words}, and the port is {port.status}"
    if said == felix.DOWN:
        return Link(
            "report",
            summary,
            cure="nothing is attached to its tap; if the VM is stopped: openstack server start "
            + shlex.quote(port.device_id),
        )
    if said == felix.ERROR:
        return Link("report", summary, cure=f"read Felix's log on {port.host}")
    if port.status == felix.ACTIVE or not port.wants_endpoint:
        return Link("report", summary)
    if said:
        return Link("report", summary, cure=_ASK_STATUS)
    cure = _SETTINGS_FIRST if facts.bad_settings else _restart_felix(port.host)
    return Link("report", summary, cure=cure)


def _coverage(facts: PortFacts, coverage: Coverage) -> Iterator[Link]:
    labels = tuple(f"{label} = {value!r}" for label, value in sorted(coverage.labels.items()))
    yield Link("labels", f"{len(labels)} in etcd", labels)
    for direction, policies in coverage.policies.items():
        summary = f"{len(policies)}, in this order" if policies else "none"
        lines = tuple(coverage.lines(direction, facts.rules.names))
        yield Link(f"{direction} policies", summary, lines)


def _own_policies(facts: PortFacts) -> Link:
    name, coverage = "your policies", facts.coverage
    if facts.own_policies is None:
        return Link(name, "etcd's user may not list them, and none was evaluated")
    if coverage is None:
        return Link(name, f"{facts.own_policies} in etcd" if facts.own_policies else "none")
    cuts = [f"{culprit} drops all its {each}" for each, culprit in coverage.cut_off.items()]
    # A VM that only takes no connections may be meant to, and is still online.
    if EGRESS in coverage.cut_off:
        cure = (
            "if that is not meant, mend it, and try the file with 'calico-neutron exposed --with'"
        )
        return Link(name, "; ".join(cuts), cure=cure, caveats=tuple(coverage.warnings()))
    own = len(coverage.own(*DIRECTIONS))
    summary = f"{own} of {facts.own_policies} apply to it" if facts.own_policies else "none"
    if own:
        summary += "; 'calico-neutron trace' says what they do to a packet"
    return Link(name, summary, caveats=(*cuts, *coverage.warnings()))


def _drift(name: str, changes: Sequence[Change], details: tuple[str, ...], cure: str) -> Link:
    return Link(name, "; ".join(map(_what_is_wrong, changes)), details, cure)


def _what_is_wrong(change: Change) -> str:
    subject = f"{change.etcd_key.kind.value} {change.etcd_key.name}"
    if change.action is Action.UPDATE:
        return f"{subject} differs in {', '.join(each.field for each in change.differences)}"
    return f"{subject} is {'missing from etcd' if change.new else 'in etcd, and should not be'}"
