"""What would admit a packet that an endpoint drops. A rule is tried before it is suggested."""

import shlex
from typing import NamedTuple

from networking_calico.diagnosis.group_rules import GroupRules
from networking_calico.model import addresses
from networking_calico.model.keys import Keyspace
from networking_calico.model.records import Port
from networking_calico.policy import hosts, packets, words
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.parsing import PolicyParser
from networking_calico.policy.rules import INGRESS
from networking_calico.policy.walk import Stage, Verdict, Walk, walk

_OUT_OF_REACH = "No security group rule can admit it: a policy of yours decides first."


class Remedy(NamedTuple):
    advice: str
    command: str = ""


def remedy_for(
    dropped: Walk, port: Port | None, datastore: Datastore, rules: GroupRules, keyspace: Keyspace
) -> Remedy:
    """``port`` is None if the endpoint is not of a port in this Neutron."""
    if dropped.steps[-1].stage is Stage.TUNNEL:
        switch = hosts.switch_for(dropped.packet)
        return Remedy(f"No rule can admit it. Set {switch} in FelixConfiguration, for every VM.")
    if port is None:
        return Remedy("This Neutron has no such port, so none of its rules can admit it.")
    if not port.port_security:
        if dropped.steps[-1].stage is Stage.PROFILE:
            return _resync("Its port security is off, and etcd doesn't say so:", port)
        return Remedy("Its port security is off, so only a policy of yours can admit it.")

    def would_help(group_id: str) -> bool:
        allowing = {"spec": {dropped.direction: [{"action": "Allow"}]}}
        changed = datastore.with_policy(keyspace.policy(group_id).key, allowing)
        again = walk(changed, dropped.endpoint, dropped.direction, dropped.packet)
        return again.verdict is Verdict.PASSES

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
    return _new_rule(dropped, port, group_ids[0] if port.groups else "", rules)


def _resync(advice: str, port: Port) -> Remedy:
    return Remedy(
        advice, shlex.join(["calico-resync", "--port", port.id, "--include-sgs-for-ports"])
    )


def _new_rule(dropped: Walk, port: Port, group_id: str, rules: GroupRules) -> Remedy:
    is_wide = dropped.packet.protocol in packets.WITH_PORTS and dropped.packet.port is None
    what = "it on every port (give --port for one)" if is_wide else "it"
    if group_id:
        advice = f"This rule would admit {what}, for every member of {rules.title(group_id)}:"
        return Remedy(advice, shlex.join(_rule_command(dropped, group_id)))
    name = f"port-{port.id}"
    commands = (
        ["openstack", "security", "group", "create", f"--project={port.project_id}", name],
        _rule_command(dropped, name),
        ["openstack", "port", "set", "--security-group", name, port.id],
    )
    advice = (
        f"The port is in no security group. A new one, which allows all egress, would admit {what}:"
    )
    # A second rule for egress would be of no use.
    needed = commands if dropped.direction == INGRESS else commands[::2]
    return Remedy(advice, " && ".join(map(shlex.join, needed)))


def _rule_command(dropped: Walk, group: str) -> list[str]:
    packet = dropped.packet
    remote = packet.source if dropped.direction == INGRESS else packet.destination
    command = ["openstack", "security", "group", "rule", "create", f"--{dropped.direction}"]
    command += ["--ethertype", f"IPv{packet.version}"]
    command += ["--protocol", words.protocol_name(packet.protocol)]
    if packet.protocol in packets.PINGS:
        command += ["--icmp-type", str(packet.icmp_type)]
    if packet.port:
        command += ["--dst-port", str(packet.port)]
    return [*command, "--remote-ip", addresses.host_prefix(remote), group]
