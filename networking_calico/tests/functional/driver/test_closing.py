"""A change that may close traffic is recorded once for each project that it concerns."""

import contextlib
import uuid

import pytest

from networking_calico.tests.rig.api import PROJECT_ID

LENDER = "b" * 32
BOTH = [PROJECT_ID, LENDER]
PLAIN = [""]
PAIR, OTHER_PAIR = {"ip_address": "192.0.2.71"}, {"ip_address": "192.0.2.72"}


class Recorded(list):
    def closes_for(self, kind, target=None):
        rows = (row for row in self if row["kind"] == kind)
        return sorted(
            row["closes_for"] for row in rows if not target or row["target"] == target["id"]
        )

    def projects(self):
        return {row["closes_for"] for row in self} - {""}


@pytest.fixture(scope="module")
def recording(shared_cloud):
    """Hooks soon delete the rows, so a trigger copies those that come in a transaction."""
    execute = shared_cloud.database.execute
    execute("CREATE TABLE recorded LIKE calico_pending")
    columns = [row["Field"] for row in execute("DESCRIBE recorded")]
    execute(
        "CREATE TRIGGER copy AFTER INSERT ON calico_pending FOR EACH ROW IF NOT @@autocommit THEN "
        f"INSERT INTO recorded VALUES ({', '.join(f'NEW.{name}' for name in columns)}); END IF"
    )

    @contextlib.contextmanager
    def record():
        execute("DELETE FROM recorded")
        yield (rows := Recorded())
        rows += execute("SELECT * FROM recorded")

    yield record
    execute("DROP TRIGGER copy")
    execute("DROP TABLE recorded")


@pytest.fixture(scope="module")
def lent(shared_cloud):
    """Another project's group, shared by RBAC."""
    group = shared_cloud.api.create("security_group", name="lent", project_id=LENDER)
    share(shared_cloud, "security_group", group)
    return group


@pytest.fixture
def port(cloud, network, lent):
    port = cloud.vm_port(network, security_groups=[lent["id"]], allowed_address_pairs=[PAIR])
    yield port
    if cloud.api.list("port", id=port["id"]):
        cloud.api.delete("port", port["id"])


def share(cloud, kind, shared):
    cloud.api.create(
        "rbac_policy",
        project_id=shared["project_id"],
        object_type=kind,
        object_id=shared["id"],
        action="access_as_shared",
        target_tenant=PROJECT_ID,
    )


def test_a_boot_closes_nothing(cloud, network, recording):
    with recording() as rows:
        cloud.vm_port(network)
        port = cloud.api.create("port", network_id=network["id"], device_id=str(uuid.uuid4()))
        cloud.update_port(port, device_owner="compute:nova", binding__host_id="host-a")
        cloud.update_port(port, dns_name="vm", name="renamed")

    assert rows.closes_for("port", port)
    assert rows.projects() == set()


def test_a_port_that_only_gains_closes_nothing(cloud, recording, port, lent):
    group = cloud.api.create("security_group", name="more")

    with recording() as rows:
        groups, pairs = [lent["id"], group["id"]], [PAIR, OTHER_PAIR]
        cloud.update_port(port, security_groups=groups, allowed_address_pairs=pairs)

    assert rows.closes_for("port", port) == PLAIN


def test_a_port_closes_for_the_groups_that_it_had_and_not_for_new_ones(cloud, recording, port):
    group = cloud.api.create("security_group", name="new", project_id="c" * 32)
    share(cloud, "security_group", group)

    with recording() as rows:
        cloud.update_port(port, security_groups=[group["id"]])

    assert rows.closes_for("port", port) == BOTH


def test_a_port_closes_when_it_loses_an_address_or_is_disabled(cloud, recording, port):
    for change in ({"allowed_address_pairs": []}, {"admin_state_up": False}, {"fixed_ips": []}):
        with recording() as rows:
            cloud.update_port(port, **change)
        assert rows.closes_for("port", port) == BOTH, change

    with recording() as rows:
        cloud.update_port(port, admin_state_up=True)
    assert rows.closes_for("port", port) == PLAIN


def test_a_port_and_its_keys_close_when_it_is_moved_or_detached(cloud, recording, port):
    for change in ({"binding__host_id": "host-b"}, {"device_id": "other"}, {"device_owner": ""}):
        with recording() as rows:
            cloud.update_port(port, **change)
        assert rows.closes_for("port", port) == BOTH, change
        assert set(rows.closes_for("key")) == set(BOTH), change
        assert rows.closes_for("rivals of port", port) == PLAIN, change
        assert set(rows.closes_for("status of port", port)) == set(PLAIN), change


def test_a_port_and_its_keys_close_when_it_is_deleted(cloud, recording, port):
    with recording() as rows:
        cloud.api.delete("port", port["id"])

    assert rows.closes_for("port", port) == BOTH
    assert set(rows.closes_for("key")) == set(BOTH)
    assert set(rows.closes_for("ports of address")) == set(PLAIN)


def test_a_port_closes_when_another_binding_is_activated(cloud, recording, port):
    with recording() as rows:
        cloud.api.create("binding", port["id"], host="host-b")
    assert rows.projects() == set()

    with recording() as rows:
        cloud.api.request("PUT", f"ports/{port['id']}/bindings/host-b/activate")
    assert set(rows.closes_for("port", port)) >= set(BOTH)


def test_a_change_of_port_security_closes(cloud, network, recording):
    port = cloud.vm_port(network, security_groups=[], port_security_enabled=False)

    with recording() as rows:
        cloud.update_port(port, port_security_enabled=True)

    assert rows.closes_for("port", port) == [PROJECT_ID]


def test_a_floating_ip_closes_for_the_port_that_it_leaves(cloud, recording, lent):
    api, inside, outside = cloud.api, cloud.network(), cloud.network(router__external=True)
    router = api.create("router", external_gateway_info={"network_id": outside["id"]})
    interface = {"subnet_id": inside["subnet"]["id"]}
    api.request("PUT", f"routers/{router['id']}/add_router_interface", interface)
    first, second = (cloud.vm_port(inside, security_groups=[lent["id"]]) for _ in range(2))
    floating = api.create("floatingip", floating_network_id=outside["id"], port_id=first["id"])

    with recording() as rows:
        api.update("floatingip", floating["id"], port_id=second["id"])
    assert rows.closes_for("port", first) == BOTH
    assert rows.closes_for("port", second) == PLAIN

    with recording() as rows:
        api.delete("floatingip", floating["id"])
    assert rows.closes_for("port", second) == BOTH


def test_a_disabled_network_or_router_closes_for_each_port_behind_it(cloud, recording, lent):
    inside, outside = cloud.network(), cloud.network(router__external=True)
    router, port = (
        cloud.router(inside, outside),
        cloud.vm_port(inside, security_groups=[lent["id"]]),
    )
    cloud.api.create("floatingip", floating_network_id=outside["id"], port_id=port["id"])

    for kind, switched in (("network", inside), ("network", outside), ("router", router)):
        with recording() as rows:
            cloud.api.update(kind, switched["id"], admin_state_up=False)
        assert rows.closes_for("port") == rows.closes_for("port", port) == BOTH
        with recording() as rows:
            cloud.api.update(kind, switched["id"], admin_state_up=True)
        assert rows.projects() == set()


def test_a_rule_closes_for_its_group_and_its_remote_group(cloud, recording, lent):
    with recording() as rows:
        group = cloud.api.create("security_group", name="db")
        rule = cloud.api.create(
            "security_group_rule",
            security_group_id=group["id"],
            direction="ingress",
            remote_group_id=lent["id"],
        )
        cloud.api.update("security_group", group["id"], name="renamed")
    assert rows.projects() == set()

    with recording() as rows:
        cloud.api.delete("security_group_rule", rule["id"])
    assert rows.closes_for("group", group) == BOTH

    with recording() as rows:
        cloud.api.delete("security_group", group["id"])
    assert rows.closes_for("group", group) == [PROJECT_ID]


def test_an_address_closes_for_its_address_group(cloud, recording):
    addresses = cloud.api.create("address_group", project_id=LENDER)
    path, body = f"address-groups/{addresses['id']}", {"addresses": ["192.0.2.0/24"]}

    with recording() as rows:
        cloud.api.request("PUT", f"{path}/add_addresses", body)
    assert rows.closes_for("groups of address group", addresses) == PLAIN

    with recording() as rows:
        cloud.api.request("PUT", f"{path}/remove_addresses", body)
    assert rows.closes_for("groups of address group", addresses) == [LENDER]
