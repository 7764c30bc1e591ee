"""A few ports and groups that are edited at random, and what Neutron and etcd each admit."""

import itertools
import uuid

from networking_calico.mirror.groups import GROUP, OF_CHANGED_ADDRESSES
from networking_calico.mirror.ports import PORT
from networking_calico.model.plan import KEY, Target
from networking_calico.pending.table import new_row
from networking_calico.tests.functional.resync.deployment import UNKNOWN_ID

OFFICE = UNKNOWN_ID  # the one address group
OUTSIDERS = [f"192.0.2.{number}/32" for number in range(3)]


class Firewalls:
    """A flow is (receiving port, sender, TCP port). A sender is a port or an outside address.

    Each edit returns the rows that the recorder would add for it.
    """

    def __init__(self, site):
        self._site, self._database = site, site.database
        cloud = site.seed(4, groups=3, projects=3, rules_per_group=0, groups_per_port=1)
        site.add_address_group(None, OFFICE, [])
        projects = list(cloud.projects)
        self._project = {
            **dict(zip(cloud.ports, itertools.cycle(projects))),
            **dict(zip(cloud.groups, itertools.cycle(projects))),
            OFFICE: "-",
        }
        self._ports, self._groups = cloud.ports, cloud.groups
        self._members = set(zip(cloud.ports, itertools.cycle(cloud.groups)))
        self._rules = {}  # by TCP port: the group, and the group or address group that it admits
        self._office, self._disabled = set(), set()
        self._numbers = itertools.count(1000)

    def edit(self, random):
        port, group = random.choice(self._ports), random.choice(self._groups)
        edits = [
            *[lambda: self._toggle_member(port, group)] * 3,
            *[lambda: self._add_rule(group, random.choice([*self._groups, OFFICE]))] * 2,
            *[lambda: self._delete_rule(random.choice(sorted(self._rules)))]
            * (len(self._rules) // 2),
            lambda: self._toggle_address(random.choice(OUTSIDERS)),
            lambda: self._toggle_enabled(port),
        ]
        return random.choice(edits)()

    def allowed(self):
        members = {(port, group) for port, group in self._members if port not in self._disabled}
        senders = members | {(address, OFFICE) for address in self._office}
        return {
            (receiver, sender, number)
            for number, (group, remote) in self._rules.items()
            for receiver, receivers_group in members
            for sender, senders_group in senders
            if (receivers_group, senders_group) == (group, remote)
        }

    def _toggle_member(self, port, group):
        where = {"port_id": port, "security_group_id": group}
        if (port, group) in self._members:
            rows = self._closing(Target(PORT, port), port, *self._groups_of(port))
            self._delete("securitygroupportbindings", where)
        else:
            rows = [new_row(Target(PORT, port))]
            self._database.insert("securitygroupportbindings", [where])
        self._members ^= {(port, group)}
        return rows

    def _toggle_enabled(self, port):
        self._disabled ^= {port}
        number = self._ports.index(port)
        self._site.update_port(number, admin_state_up=port not in self._disabled)
        if port not in self._disabled:
            return [new_row(Target(PORT, port))]
        targets = (Target(PORT, port), Target(KEY, self._site.key_of(number)))
        return [
            row for each in targets for row in self._closing(each, port, *self._groups_of(port))
        ]

    def _add_rule(self, group, remote):
        number = next(self._numbers)
        self._rules[number] = group, remote
        rule = {"id": str(uuid.uuid4()), "security_group_id": group, "standard_attr_id": number}
        rule |= {"direction": "ingress", "ethertype": "IPv4", "protocol": "tcp"}
        rule |= {"port_range_min": number, "port_range_max": number}
        rule["remote_address_group_id" if remote == OFFICE else "remote_group_id"] = remote
        self._database.load({"securitygrouprules": [rule]})
        return [new_row(Target(GROUP, group))]

    def _delete_rule(self, number):
        group, remote = self._rules.pop(number)
        self._delete("securitygrouprules", {"port_range_min": number})
        rows = self._closing(Target(GROUP, group), group, remote)
        return [*rows, new_row(Target("address group", OFFICE))] if remote == OFFICE else rows

    def _toggle_address(self, address):
        where = {"address_group_id": OFFICE, "address": address}
        self._office ^= {address}
        if address in self._office:
            self._database.insert("address_associations", [where])
            return [new_row(Target(OF_CHANGED_ADDRESSES, OFFICE))]
        self._delete("address_associations", where)
        return self._closing(Target(OF_CHANGED_ADDRESSES, OFFICE), OFFICE)

    def _groups_of(self, port):
        return [group for member, group in self._members if member == port]

    def _closing(self, target, *concerned):
        projects = sorted({self._project[each] for each in concerned})
        return [new_row(target)._replace(closes_for=each) for each in projects]

    def _delete(self, table, where):
        conditions = " AND ".join(f"{name} = :{name}" for name in where)
        self._database.execute(f"DELETE FROM {table} WHERE {conditions}", **where)


def admitted(values):
    """The flows that Felix lets in, if etcd holds these values."""
    kinds = {kind: [] for kind in ("WorkloadEndpoint", "NetworkPolicy", "NetworkSet")}
    for value in values:
        kinds.get(value["kind"], []).append(value)

    def selected(selector):
        label = selector.removeprefix("has(").removesuffix(")")
        for each in (*kinds["WorkloadEndpoint"], *kinds["NetworkSet"]):
            if label in each["metadata"]["labels"]:
                yield from each["spec"].get("nets") or filter(None, [each["spec"].get("endpoint")])

    return {
        (receiver, sender, rule["destination"]["ports"][0])
        for policy in kinds["NetworkPolicy"]
        for receiver in selected(policy["spec"]["selector"])
        for rule in policy["spec"]["ingress"]
        for sender in rule["source"].get("nets") or selected(rule["source"]["selector"])
    }
