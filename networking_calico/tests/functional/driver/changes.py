"""Every kind of change that is mirrored, as steps that can be repeated for ever.

A cycle makes its objects, and returns steps that end where they began. Each step changes etcd.
"""

import itertools
import uuid

from networking_calico.tests.functional.driver.cloud import vm_port_fields


class EveryChange:
    """`make_all` makes each step of each cycle once. No two steps share an object."""

    def __init__(self, cloud):
        self._cloud, self._api = cloud, cloud.api
        self._network = cloud.network()
        self._outside = cloud.network(router__external=True)
        cloud.router(self._network, self._outside)
        self._cycles = []
        for name in sorted(name for name in dir(self) if name.startswith("cycle_")):
            # One copy of the cycle for each of its steps, each starting at a different one.
            for start in itertools.count():
                steps = getattr(self, name)()
                for step in steps[:start]:
                    step()
                self._cycles.append(itertools.cycle(steps[start:] + steps[:start]))
                if start == len(steps) - 1:
                    break

    def __len__(self):
        return len(self._cycles)

    def next_steps(self):
        return list(map(next, self._cycles))

    def make_all(self):
        for step in self.next_steps():
            step()

    def _port(self, **fields):
        return self._cloud.vm_port(self._network, **fields)

    def _group(self):
        return self._api.create("security_group", name="group")

    def _flip(self, kind, object_id, first, second, parent=None):
        """One step, which sets two sets of fields in turn."""
        turns = itertools.cycle([first, second])
        return [lambda: self._api.update(kind, object_id, parent, **next(turns))]

    def _make_and_delete(self, kind, parent=None, **fields):
        made = []
        return [
            lambda: made.append(self._api.create(kind, parent, **fields)["id"]),
            lambda: self._api.delete(kind, made.pop(), parent),
        ]

    def cycle_port(self):
        return self._make_and_delete("port", **vm_port_fields(self._network))

    def cycle_port_host(self):
        hosts = ({"binding__host_id": host} for host in ("host-b", "host-a"))
        return self._flip("port", self._port()["id"], *hosts)

    def cycle_port_device(self):
        return self._flip("port", self._port()["id"], {"device_id": "one"}, {"device_id": "two"})

    def cycle_port_state(self):
        states = ({"admin_state_up": state} for state in (False, True))
        return self._flip("port", self._port()["id"], *states)

    def cycle_migration(self):
        profiles = ({"binding__profile": each} for each in ({"migrating_to": "host-b"}, {}))
        return self._flip("port", self._port()["id"], *profiles)

    def cycle_address_pairs(self):
        pairs = ({"allowed_address_pairs": each} for each in ([{"ip_address": "192.0.2.1"}], []))
        return self._flip("port", self._port()["id"], *pairs)

    def cycle_port_groups(self):
        groups = ({"security_groups": each} for each in ([self._group()["id"]], []))
        return self._flip("port", self._port()["id"], *groups)

    def cycle_port_security(self):
        states = ({"port_security_enabled": state} for state in (False, True))
        return self._flip("port", self._port(security_groups=[])["id"], *states)

    def cycle_dns_name(self):
        return self._flip("port", self._port()["id"], {"dns_name": "one"}, {"dns_name": "two"})

    def cycle_dhcp_options(self):
        port_id, option = self._port()["id"], {"opt_name": "bootfile-name"}
        updates = ([{**option, "opt_value": each}] for each in ("one", "two", None))
        return [
            lambda own=own: self._api.update("port", port_id, extra_dhcp_opts=own)
            for own in updates
        ]

    def cycle_floating_ip(self):
        fields = {"floating_network_id": self._outside["id"], "port_id": self._port()["id"]}
        return self._make_and_delete("floatingip", **fields)

    def cycle_floating_ip_moves(self):
        floating = self._api.create("floatingip", floating_network_id=self._outside["id"])
        ports = ({"port_id": self._port()["id"]} for _ in range(2))
        return self._flip("floatingip", floating["id"], *ports)

    def cycle_network_name(self):
        self._cloud.vm_port(network := self._cloud.network())
        return self._flip("network", network["id"], {"name": "one"}, {"name": "two"})

    def cycle_network_state(self):
        self._cloud.vm_port(network := self._cloud.network())
        states = ({"admin_state_up": state} for state in (False, True))
        return self._flip("network", network["id"], *states)

    def cycle_router_state(self):
        port = self._cloud.vm_port(network := self._cloud.network())
        router = self._cloud.router(network, self._outside)
        self._api.create("floatingip", floating_network_id=self._outside["id"], port_id=port["id"])
        states = ({"admin_state_up": state} for state in (False, True))
        return self._flip("router", router["id"], *states)

    def cycle_gateway(self):
        self._cloud.vm_port(network := self._cloud.network())
        subnet = network["subnet"]
        gateways = ({"gateway_ip": each} for each in (None, subnet["gateway_ip"]))
        return self._flip("subnet", subnet["id"], *gateways)

    def cycle_name_servers(self):
        servers = ({"dns_nameservers": each} for each in (["192.0.2.53"], []))
        return self._flip("subnet", self._cloud.network()["subnet"]["id"], *servers)

    def cycle_slaac_subnet(self):
        self._cloud.vm_port(network := self._cloud.network())
        modes = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
        cidr = f"fd00:{uuid.uuid4().hex[:4]}::/64"
        return self._make_and_delete(
            "subnet", network_id=network["id"], ip_version=6, cidr=cidr, **modes
        )

    def cycle_group(self):
        return self._make_and_delete("security_group", name="group")

    def cycle_group_name(self):
        self._port(security_groups=[group_id := self._group()["id"]])
        return self._flip("security_group", group_id, {"name": "one"}, {"name": "two"})

    def cycle_rule(self):
        fields = {"security_group_id": self._group()["id"], "direction": "ingress"}
        return self._make_and_delete("security_group_rule", **fields)

    def cycle_remote_group(self):
        fields, remotes = {"security_group_id": self._group()["id"], "direction": "ingress"}, []

        def name_a_new_group():
            remotes.append(self._group()["id"])
            self._api.create("security_group_rule", remote_group_id=remotes[-1], **fields)

        return [name_a_new_group, lambda: self._api.delete("security_group", remotes.pop())]

    def cycle_addresses(self):
        group_id = self._api.create("address_group")["id"]
        fields = {"security_group_id": self._group()["id"], "direction": "ingress"}
        self._api.create("security_group_rule", remote_address_group_id=group_id, **fields)
        body = {"addresses": ["192.0.2.0/24", "198.51.100.0/24"]}
        paths = (f"address-groups/{group_id}/{action}_addresses" for action in ("add", "remove"))
        return [lambda path=path: self._api.request("PUT", path, body) for path in paths]

    def cycle_qos_rule(self):
        self._port(qos_policy_id=(policy_id := self._api.create("policy", name="qos")["id"]))
        return self._make_and_delete("bandwidth_limit_rule", policy_id, max_kbps=1000)

    def cycle_network_qos(self):
        self._cloud.vm_port(network := self._cloud.network())
        policy_id = self._api.create("policy", name="qos")["id"]
        self._api.create("packet_rate_limit_rule", policy_id, max_kpps=1)
        policies = ({"qos_policy_id": each} for each in (policy_id, None))
        return self._flip("network", network["id"], *policies)
