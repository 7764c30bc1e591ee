"""A seeded walk over Neutron's API. After every step, the hooks alone have left etcd in sync."""

import random
import uuid

import pytest

from networking_calico.tests.functional.driver.cloud import HOSTS
from networking_calico.tests.functional.resync.deployment import Run
from networking_calico.tests.rig.api import ApiError

STEPS = 200
NAMED_KINDS = ("network", "security_group", "address_group", "policy")
# Each kind comes before those that it uses.
DELETED_KINDS = ("floatingip", "port", "subnet", "security_group_rule", *NAMED_KINDS)


class Walk:
    """Picks calls blindly, so Neutron refuses some. It works in a project of its own."""

    def __init__(self, cloud, seed):
        self._cloud, self._api = cloud, cloud.api
        self._dice = random.Random(seed)
        self._project = uuid.uuid4().hex
        self._outside = cloud.network(router__external=True)["id"]
        self._subnets = iter(range(1, 250))
        # In the order of making, since Neutron's IDs differ from run to run.
        self._made = {kind: [] for kind in (*DELETED_KINDS, "router")}
        self._actions = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        self._make("router", external_gateway_info={"network_id": self._outside})

    def steps(self, count):
        """Makes calls that Neutron accepts, and yields each one's name.

        The seed doesn't fix the path: the addresses that Neutron picks, and what other tests left
        in the cloud, decide some refusals. So the calls that must not be missed come first.
        """
        yield from self._make_and_delete_one_of_each()
        for _ in range(count):
            yield self._step()

    def _make_and_delete_one_of_each(self):
        for kind in NAMED_KINDS:
            self._make(kind)
            yield f"make {kind}"
        self._make("subnet", network_id=self._pick("network"), ip_version=4, cidr="100.65.0.0/24")
        yield "make subnet"
        self._api.request(
            "PUT",
            f"address-groups/{self._pick('address_group')}/add_addresses",
            {"addresses": ["198.51.100.0/24"]},
        )
        yield "add addresses"
        for action in (
            *(self.do_route_subnet, self.do_make_port, self.do_make_floating_ip),
            *(self.do_make_rule, self.do_edit_qos),
        ):
            action()
            yield action.__name__
        path = f"routers/{self._pick('router')}/remove_router_interface"
        for kind in DELETED_KINDS:
            if kind == "subnet":
                self._api.request("PUT", path, {"subnet_id": self._pick("subnet")})
            yield self._delete(kind)

    def _step(self):
        while True:
            action = self._dice.choice(self._actions)
            try:
                return action() or action.__name__
            except IndexError:
                pass  # There is no object of the kind that it needs.
            except ApiError as error:
                if error.status not in (400, 404, 409):
                    raise

    def _pick(self, kind):
        return self._dice.choice(self._made[kind])

    def _maybe(self, kind):
        return self._dice.choice([None, *self._made[kind]])

    def _make(self, kind, **fields):
        self._made[kind].append(self._api.create(kind, project_id=self._project, **fields)["id"])

    def _update(self, kind, *options):
        self._api.update(kind, self._pick(kind), **self._dice.choice(options))

    def _delete(self, kind):
        self._api.delete(kind, doomed := self._pick(kind))
        self._made[kind].remove(doomed)
        return f"delete {kind}"

    def _name(self):
        return self._dice.choice(["", "web", "db", "сеть"])

    def do_make_something(self):
        self._make(self._dice.choice(NAMED_KINDS), name=self._name())

    def do_make_subnet(self):
        number, slaac = (
            next(self._subnets),
            dict.fromkeys(("ipv6_ra_mode", "ipv6_address_mode"), "slaac"),
        )
        ipv4, ipv6 = (
            {"ip_version": 4, "cidr": f"100.65.{number}.0/24"},
            {"ip_version": 6, "cidr": f"fd65:{number}::/64"},
        )
        self._make(
            "subnet",
            network_id=self._pick("network"),
            **self._dice.choice([ipv4, ipv4, ipv6 | slaac]),
        )

    def do_route_subnet(self):
        path = f"routers/{self._pick('router')}/add_router_interface"
        self._api.request("PUT", path, {"subnet_id": self._pick("subnet")})

    def do_make_port(self):
        network = self._api.show("subnet", self._pick("subnet"))["network_id"]
        vm = {"device_owner": "compute:nova", "device_id": "vm", "binding__host_id": HOSTS[0]}
        self._make("port", network_id=network, **vm)

    def do_make_rule(self):
        remote = self._dice.choice(
            [
                {"remote_ip_prefix": "192.0.2.0/24"},
                {"remote_group_id": self._maybe("security_group")},
                {"remote_address_group_id": self._maybe("address_group")},
            ]
        )
        rule = {"direction": "ingress", "protocol": self._dice.randrange(60, 99), **remote}
        self._make("security_group_rule", security_group_id=self._pick("security_group"), **rule)

    def do_make_floating_ip(self):
        self._make("floatingip", floating_network_id=self._outside, port_id=self._pick("port"))

    def do_move_floating_ip(self):
        self._update("floatingip", {"port_id": self._maybe("port")})

    def do_edit_network(self):
        self._update("network", {"name": self._name()}, {"qos_policy_id": self._maybe("policy")})

    def do_edit_subnet(self):
        self._update(
            "subnet",
            {"gateway_ip": None},
            {"enable_dhcp": self._dice.random() < 0.5},
            {"dns_nameservers": self._dice.sample(["192.0.2.1", "192.0.2.2"], 2)},
            {"host_routes": [{"destination": "192.0.2.0/24", "nexthop": "100.65.0.9"}]},
        )

    def do_edit_group(self):
        self._update("security_group", {"name": self._name()}, {"description": self._name()})

    def do_edit_port(self):
        self._update(
            "port",
            {"admin_state_up": self._dice.random() < 0.7},
            {"security_groups": list(filter(None, [self._maybe("security_group")]))},
            {"security_groups": [], "allowed_address_pairs": [], "port_security_enabled": False},
            {"allowed_address_pairs": [{"ip_address": "192.0.2.9"}], "port_security_enabled": True},
            {"qos_policy_id": self._maybe("policy")},
            {"dns_name": self._dice.choice(["", "www"])},
            {"fixed_ips": [{"subnet_id": self._pick("subnet")}]},
        )

    def do_move_port(self):
        host = self._dice.choice(HOSTS)
        self._update(
            "port",
            {"binding__host_id": host, "binding__profile": {}},
            {"binding__profile": {"migrating_to": host}},
            {"device_owner": "", "device_id": "", "binding__host_id": ""},
            {"device_owner": "compute:nova", "device_id": "other", "binding__host_id": host},
        )

    def do_edit_addresses(self):
        path = (
            f"address-groups/{self._pick('address_group')}/{self._dice.choice(['add', 'remove'])}"
        )
        address = self._dice.choice(["198.51.100.0/24", "2001:db8::/64"])
        self._api.request("PUT", f"{path}_addresses", {"addresses": [address]})

    def do_edit_qos(self):
        kind, field = self._dice.choice(
            [("bandwidth_limit_rule", "max_kbps"), ("packet_rate_limit_rule", "max_kpps")]
        )
        policy, limit = self._pick("policy"), {field: self._dice.randrange(1, 9)}
        rules = self._api.list(kind, policy)
        if not rules:
            self._api.create(kind, policy, **limit)
        elif self._dice.random() < 0.5:
            self._api.update(kind, rules[0]["id"], policy, **limit)
        else:
            self._api.delete(kind, rules[0]["id"], policy)

    def do_delete(self):
        return self._delete(self._dice.choice(DELETED_KINDS))

    do_delete_too = do_delete_again = do_delete


@pytest.mark.timeout(900)
def test_etcd_is_in_sync_after_every_step(cloud):
    walk = Walk(cloud, seed=1)
    check = Run(["--config-file", str(cloud.neutron.conf_path), "--check"])

    for number, name in enumerate(walk.steps(STEPS)):
        # A busy machine may make a hook miss its call; rows that are left say so.
        result = check.run(pause=lambda _: cloud.await_no_pending_work())
        assert (result["error"], result["changes"]) == (None, []), f"step {number}: {name}"
