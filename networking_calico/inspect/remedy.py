"""What would admit a packet that is dropped, and nothing more than it has to."""

import shlex
from typing import NamedTuple

from networking_calico.db.database import Snapshot
from networking_calico.inspect.describe import GroupRules, protocol_name
from networking_calico.mirror.object_type import Backends
from networking_calico.model import addresses, labels
from networking_calico.model.records import Port
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import PacketVerdict, Stage, Walk, walk
from networking_calico.policy.hosts import IP_IN_IP, switch_for
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import INGRESS, PINGS, WITH_PORTS, Packet
from networking_calico.sources import objects, relations

_OUT_OF_REACH = "No security group rule can admit it: a policy of yours decides first."
_GROUP = ("openstack", "security", "group")


class Remedy(NamedTuple):
    advice: str
    command: str = ""


class _Remote(NamedTuple):
    """How a new rule names the far end."""

    flags: tuple[str, str]
    who: str
    caution: str = ""


def remedy_for(
    dropped: Walk, port: Port | None, datastore: Datastore, rules: GroupRules, backends: Backends
) -> Remedy:
    """``port`` is None if the endpoint is not of a port in this Neutron."""
    if dropped.steps[-1].stage is Stage.TUNNEL:
        return _for_tunnel(dropped.packet)
    if port is None:
        return Remedy("This Neutron has no such port, so none of its rules can admit it.")
    if not port.port_security:
        if dropped.steps[-1].stage is Stage.PROFILE:
            return _resync("Its port security is off, and etcd doesn't say so:", port)
        return Remedy("Its port security is off, so only a policy of yours can admit it.")
    keyspace = backends.keyspace

    def would_help(group_id: str) -> bool:
        allowing = {"spec": {dropped.direction: [{"action": "Allow"}]}}
        changed = datastore.with_policy(keyspace.policy(group_id).key, allowing)
        again = walk(changed, dropped.endpoint, dropped.direction, dropped.packet)
        return again.verdict is PacketVerdict.PASSES

    # A new group's ID could sort anywhere, so try the last place.
    candidates = [group_id for group_id, _ in port.groups] or ["f" * 8]
    if not (group_ids := list(filter(would_help, candidates))):
        return Remedy(_OUT_OF_REACH)
    parser = PolicyParser()
    for group_id in group_ids:
        for rule, wanted in rules.translations(group_id, dropped.direction):
            if datastore.matches(parser.rule(wanted, keyspace.namespace), dropped.packet) is True:
                title = rules.title(group_id)
                return _resync(f"Rule {rule.id} of {title} admits it, but not yet in etcd:", port)
    with backends.database.snapshot() as snapshot:
        return _new_rule(snapshot, dropped, port, group_ids if port.groups else [], datastore)


def _for_tunnel(packet: Packet) -> Remedy:
    safe_way = (
        "use another kind of tunnel"
        if packet.protocol == IP_IN_IP
        else "move VXLAN to another UDP port"
    )
    return Remedy(
        f"No rule can admit it. The safe way is for the tenant to {safe_way}. "
        f"{switch_for(packet)} in FelixConfiguration would let every VM send it, and so forge "
        "packets if any host unwraps them. Felix's own felix.cfg may already allow it, which "
        "can't be seen from here."
    )


def _resync(advice: str, port: Port) -> Remedy:
    command = ["calico-resync", "--port", port.id, "--include-sgs-for-ports"]
    return Remedy(advice, shlex.join(command))


def _new_rule(
    snapshot: Snapshot, dropped: Walk, port: Port, group_ids: list[str], datastore: Datastore
) -> Remedy:
    is_wide = dropped.packet.protocol in WITH_PORTS and dropped.packet.port is None
    what = "it on every port (give --port for one)" if is_wide else "it"
    if group_ids:
        group_id, members = _smallest(snapshot, group_ids)
        project_id = min(
            relations.follow(snapshot, relations.PROJECT_OF_GROUP, {group_id}), default=""
        )
        remote = _remote(snapshot, dropped, project_id, datastore)
        advice = f"This rule would admit {what}, {remote.who}, for {members}{remote.caution}:"
        return Remedy(advice, f"{_rule_command(dropped, remote)} {shlex.quote(group_id)}")

    remote = _remote(snapshot, dropped, port.project_id, datastore)
    # By its ID, because a group of this name may exist already.
    create = [*_GROUP, "create", "--format=value", "--column=id", f"--project={port.project_id}"]
    commands = (
        f"group=$({shlex.join([*create, f'port-{port.id}'])})",
        # Neutron gives a new group rules that allow all egress.
        (
            'openstack security group rule list --format=value --column=ID "$group" | '
            "xargs --no-run-if-empty openstack security group rule delete"
        ),
        f'{_rule_command(dropped, remote)} "$group"',
        f'openstack port set --security-group "$group" {shlex.quote(port.id)}',
    )
    advice = f"The port is in no security group. A new one would admit {what}, {remote.who}"
    return Remedy(f"{advice}{remote.caution}:", " && ".join(commands))


def _smallest(snapshot: Snapshot, group_ids: list[str]) -> tuple[str, str]:
    """The group with the fewest members, and those in words."""
    members = relations.members(snapshot, relations.PORTS_OF_GROUP, group_ids)
    count, group_id = min((len(members.get(each, ())), each) for each in group_ids)
    name = objects.read_group_names(snapshot, {group_id}).get(group_id) or group_id
    return group_id, f"the {'only member' if count == 1 else f'{count} members'} of group {name}"


def _remote(snapshot: Snapshot, dropped: Walk, project_id: str, datastore: Datastore) -> _Remote:
    """A VM is named by its group if it can be, because its address may later be another's."""
    packet, is_ingress = dropped.packet, dropped.direction == INGRESS
    address, towards = (packet.source, "from") if is_ingress else (packet.destination, "to")
    # Not a floating IP, which no group selects.
    peers = [
        e for e in datastore.endpoints_at(address) if e.namespace == dropped.endpoint.namespace
    ]
    of_peers = {each for peer in peers for each in labels.groups_in({**peer.labels})}
    # Another project's group would admit whomever that project puts in it.
    projects = snapshot.rows(relations.PROJECT_OF_GROUP, of_peers)
    if usable := [group_id for group_id, own in projects if own == project_id]:
        group_id, members = _smallest(snapshot, usable)
        return _Remote(("--remote-group", group_id), f"{towards} {members}")
    by_address = _Remote(("--remote-ip", addresses.host_prefix(address)), f"{towards} {address}")
    if not datastore.receivers_of(address):
        return by_address
    caution = ". Delete the rule when that VM gives up the address, because another may get it"
    return by_address._replace(caution=caution)


def _rule_command(dropped: Walk, remote: _Remote) -> str:
    """All of it but the last word, which is the group."""
    packet = dropped.packet
    command = [*_GROUP, "rule", "create", f"--{dropped.direction}"]
    command += ["--ethertype", f"IPv{packet.version}", "--protocol", protocol_name(packet.protocol)]
    if packet.protocol in PINGS:
        command += ["--icmp-type", str(packet.icmp_type)]
    if packet.port:
        command += ["--dst-port", str(packet.port)]
    return shlex.join([*command, *remote.flags])
