"""One project's objects, and an API call for each kind of change that the driver mirrors."""

import threading
import uuid

from networking_calico.tests.functional.driver.cloud import HOSTS, vm_port_fields

_FEWEST, _MOST = 2, 12


class Pool:
    """The IDs of one kind of object that is created and deleted. Safe to share between threads.

    An ID may be out of date, because calls collide and faults hide their outcomes.
    """

    def __init__(self):
        self._ids = []
        self._lock = threading.Lock()

    def add(self, *objects):
        with self._lock:
            self._ids += [each["id"] for each in objects]

    def pick(self, dice):
        with self._lock:
            return dice.choice(self._ids)

    def take_one_to_delete(self, dice):
        """Return None when it is time to create one instead. The fuller, the rarer that is."""
        with self._lock:
            if len(self._ids) <= dice.randint(_FEWEST, _MOST):
                return None
            return self._ids.pop(dice.randrange(len(self._ids)))


class Tenant:
    """Shares no mirrored object with another tenant. Each call takes an `Api` and a `Random`."""

    def __init__(self, api, dice, keystone, number, external_network):
        self._owner = {"project_id": f"{number:032x}"}
        keystone.projects[f"{number:032x}"] = {"name": f"tenant-{number}", "parent_id": "default"}
        self._prefix = f"10.{number}"
        self._external_network = external_network
        self._network = self._create(api, "network")
        self._subnet = self._new_subnet(api, self._network, cidr=f"{self._prefix}.0.0/17")
        router = self._create(api, "router", external_gateway_info={"network_id": external_network})
        api.request("PUT", f"routers/{router}/add_router_interface", {"subnet_id": self._subnet})
        self._groups = [self._create(api, "security_group", name=name) for name in ("a", "b")]
        self._address_group = self._create(api, "address_group", addresses=["192.0.2.0/30"])
        self._new_rule(api, dice, remote_address_group_id=self._address_group)
        self._policy = self._create(api, "policy", name="limits")
        self._limit = api.create("bandwidth_limit_rule", self._policy, max_kbps=1000)["id"]
        self._ports, self._rules, self._floating_ips = Pool(), Pool(), Pool()
        self._spare_groups, self._spare_networks = Pool(), Pool()
        self._ports.add(*api.create_many("port", [self._port_fields(dice) for _ in range(6)]))
        # Kept apart: asked to move a port onto an inactive binding, Neutron retries for minutes.
        self._port_with_bindings = api.create("port", **self._port_fields(dice))["id"]

    def create_or_delete_port(self, api, dice):
        if doomed := self._ports.take_one_to_delete(dice):
            api.delete("port", doomed)
        elif dice.random() < 0.7:
            self._ports.add(api.create("port", **self._port_fields(dice)))
        else:
            self._ports.add(*api.create_many("port", [self._port_fields(dice) for _ in range(2)]))

    def move_port(self, api, dice):
        moves = [
            {"binding__host_id": dice.choice(HOSTS), "binding__profile": {}},
            {"binding__profile": {"migrating_to": dice.choice(HOSTS)}},
            {"device_id": _new_id(dice)},
        ]
        api.update("port", self._ports.pick(dice), **dice.choice(moves))

    def move_port_by_its_bindings(self, api, dice):
        port = self._port_with_bindings
        bindings = api.list("binding", port)
        if spare := [each["host"] for each in bindings if each["status"] == "INACTIVE"]:
            if dice.random() < 0.5:
                api.request("PUT", f"ports/{port}/bindings/{spare[0]}/activate")
            else:
                api.delete("binding", spare[0], port)
        else:
            host = dice.choice(HOSTS)
            api.create("binding", port, host=host)
            api.request("PUT", f"ports/{port}/bindings/{host}/activate")

    def edit_port(self, api, dice):
        edits = [
            {"admin_state_up": dice.random() < 0.7},
            {"security_groups": dice.sample(self._groups, dice.randint(0, 2))},
            {"allowed_address_pairs": [{"ip_address": _address(dice)}]},
            {"fixed_ips": [{"subnet_id": self._subnet}] * dice.randint(1, 2)},
            {"dns_name": _name(dice)},
            {"qos_policy_id": dice.choice([self._policy, None])},
        ]
        api.update("port", self._ports.pick(dice), **dice.choice(edits))

    def change_floating_ip(self, api, dice):
        port = self._ports.pick(dice)
        if doomed := self._floating_ips.take_one_to_delete(dice):
            if dice.random() < 0.5:
                self._floating_ips.add({"id": doomed})
                api.update("floatingip", doomed, port_id=dice.choice([port, None]))
            else:
                api.delete("floatingip", doomed)
        else:
            fields = {"floating_network_id": self._external_network, "port_id": port}
            self._floating_ips.add({"id": self._create(api, "floatingip", **fields)})

    def create_or_delete_rule(self, api, dice):
        remotes = [
            {"remote_ip_prefix": _address(dice)},
            {"remote_group_id": dice.choice(self._groups)},
            {"remote_address_group_id": self._address_group},
        ]
        if doomed := self._rules.take_one_to_delete(dice):
            api.delete("security_group_rule", doomed)
        else:
            self._rules.add({"id": self._new_rule(api, dice, **dice.choice(remotes))})

    def create_or_delete_group(self, api, dice):
        """A rule names each new group, and goes with it."""
        if doomed := self._spare_groups.take_one_to_delete(dice):
            api.delete("security_group", doomed)
        else:
            group = self._create(api, "security_group", name=_name(dice))
            self._spare_groups.add({"id": group})
            self._new_rule(api, dice, remote_group_id=group)

    def rename_group(self, api, dice):
        api.update("security_group", dice.choice(self._groups), name=_name(dice))

    def change_address_group(self, api, dice):
        path = f"address-groups/{self._address_group}"
        present = api.show("address_group", self._address_group)["addresses"]
        if len(present) > dice.randint(0, _MOST):
            api.request("PUT", f"{path}/remove_addresses", {"addresses": present[:2]})
        else:
            new = [_address(dice), _address(dice)]
            api.request("PUT", f"{path}/add_addresses", {"addresses": new})

    def change_qos_rule(self, api, dice):
        rate = dice.randint(1, 10)
        if dice.random() < 0.5:
            api.update("bandwidth_limit_rule", self._limit, self._policy, max_kbps=1000 * rate)
        elif rules := api.list("packet_rate_limit_rule", self._policy):
            api.delete("packet_rate_limit_rule", rules[0]["id"], self._policy)
        else:
            api.create("packet_rate_limit_rule", self._policy, max_kpps=rate)

    def edit_network(self, api, dice):
        edits = [{"name": _name(dice)}, {"qos_policy_id": dice.choice([self._policy, None])}]
        api.update("network", self._network, **dice.choice(edits))

    def create_or_delete_network(self, api, dice):
        if doomed := self._spare_networks.take_one_to_delete(dice):
            api.delete("network", doomed)
        else:
            network = self._create(api, "network")
            self._spare_networks.add({"id": network})
            self._new_subnet(api, network, cidr=f"{self._prefix}.{dice.randint(128, 255)}.0/24")

    def edit_subnet(self, api, dice):
        route = {"destination": _address(dice), "nexthop": f"{self._prefix}.0.1"}
        edits = [
            {"dns_nameservers": [_address(dice).removesuffix("/32")]},
            {"host_routes": [route]},
            {"enable_dhcp": dice.random() < 0.7},
        ]
        api.update("subnet", self._subnet, **dice.choice(edits))

    def create_or_delete_slaac_subnet(self, api, _dice):
        """Every port of the network gains or loses an address."""
        if subnets := api.list("subnet", network_id=self._network, ip_version=6):
            api.delete("subnet", subnets[0]["id"])
        else:
            modes = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
            self._new_subnet(api, self._network, ip_version=6, cidr="fd00::/64", **modes)

    def _create(self, api, kind, **fields):
        return api.create(kind, **self._owner, **fields)["id"]

    def _new_subnet(self, api, network, ip_version=4, **fields):
        return self._create(api, "subnet", network_id=network, ip_version=ip_version, **fields)

    def _new_rule(self, api, dice, **remote):
        port = dice.randint(1, 65535)
        return self._create(
            api,
            "security_group_rule",
            security_group_id=dice.choice(self._groups),
            direction=dice.choice(["ingress", "egress"]),
            protocol="tcp",
            port_range_min=port,
            port_range_max=port,
            **remote,
        )

    def _port_fields(self, dice):
        fields = vm_port_fields({"id": self._network}, dice.choice(HOSTS))
        return {**fields, **self._owner, "security_groups": [dice.choice(self._groups)]}


# A change to one object is likelier than one that rewrites all of the tenant's endpoints, because
# the second kind can repair an earlier loss before the check has seen it.
CALL_WEIGHTS = {
    Tenant.create_or_delete_port: 5,
    Tenant.move_port: 5,
    Tenant.move_port_by_its_bindings: 2,
    Tenant.edit_port: 5,
    Tenant.change_floating_ip: 2,
    Tenant.create_or_delete_rule: 5,
    Tenant.create_or_delete_group: 2,
    Tenant.rename_group: 1,
    Tenant.change_address_group: 2,
    Tenant.change_qos_rule: 1,
    Tenant.edit_network: 1,
    Tenant.create_or_delete_network: 2,
    Tenant.edit_subnet: 1,
    Tenant.create_or_delete_slaac_subnet: 1,
}


def _name(dice):
    return f"name-{dice.randrange(10**6)}"


def _address(dice):
    return f"198.18.{dice.randrange(256)}.{dice.randrange(1, 255)}/32"


def _new_id(dice):
    return str(uuid.UUID(int=dice.getrandbits(128), version=4))
