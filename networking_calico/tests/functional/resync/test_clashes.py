"""Who gets an address that several ports have, in rows as an earlier release left them.

In the seeded cloud, ports 0 and 2 are of one project, on the older subnet. All networks are shared.
"""

import pytest

from networking_calico.tests.functional.resync.deployment import Deployment, before, warned_of

OF_PORT_0, OF_PORT_1, OUTSIDE = "10.0.0.2", "10.0.4.2", "192.0.2.9"


def holders(site, address):
    """The numbers of the ports whose endpoints have the address, in any field."""
    specs = (site.etcd.get(site.key_of(number)) for number in range(len(site.cloud.ports)))
    return [
        number
        for number, value in enumerate(specs)
        if value and any(f"'{address}{end}" in str(value["spec"]) for end in "/'")
    ]


@pytest.mark.parametrize(
    ("give", "text"),
    [
        (Deployment.give_fixed_ip, OF_PORT_0),
        (Deployment.give_pair, OF_PORT_0),
        (Deployment.give_pair, f"{OF_PORT_0}/32"),
        (Deployment.give_pair, f"{OF_PORT_0}/255.255.255.255"),
        (Deployment.give_floating_ip, OF_PORT_0),
    ],
)
def test_any_resync_of_either_port_gives_the_address_to_its_owner(any_site, give, text):
    ports = any_site.seed().ports
    any_site.heal()
    give(any_site, 1, text)
    stolen = any_site.etcd.get(any_site.key_of(1))
    stolen["spec"]["ipNetworks"].append(f"{OF_PORT_0}/32")

    for scope in ([], ["--port", ports[0]], ["--port", ports[1]], ["--network", "network-1"]):
        any_site.etcd.put(any_site.key_of(1), stolen)

        [warning] = any_site.heal(*scope)["warnings"]

        assert holders(any_site, OF_PORT_0) == [0]
        assert warning["id"] == ports[1]
        assert all(each in warning["reason"] for each in (OF_PORT_0, *ports[:2]))
    assert any_site.resync("--port", ports[2])["warnings"] == []


def test_the_preview_shows_who_will_lose_an_address(synced):
    synced.give_pair(1, OUTSIDE)
    synced.heal()
    synced.give_fixed_ip(0, OUTSIDE)

    text = synced.command("--dry-run", "--format", "text").stdout

    assert f'- spec.allowedIps: "{OUTSIDE}/32"' in text
    assert f"{OUTSIDE}, an address pair of port {synced.cloud.ports[1]}, is left out" in text
    assert holders(synced, OUTSIDE) == [1]


def test_a_port_keeps_its_other_addresses(synced):
    synced.give_pair(1, OF_PORT_0)
    synced.give_pair(1, OUTSIDE)

    synced.heal()

    spec = synced.etcd.get(synced.key_of(1))["spec"]
    assert spec["ipNetworks"] == [f"{OF_PORT_1}/32", f"{OUTSIDE}/32"]


@pytest.mark.parametrize(
    "spelling",
    ["2001:DB8:0::A/128", "2001:0db8:0:0:0:0:0000:000a", "2001:db8::a/0128", "2001:db8::0.0.0.10"],
)
def test_ipv6_pairs_clash_however_they_are_spelt(synced, spelling):
    synced.give_pair(0, spelling)
    synced.give_pair(1, "2001:db8::a")
    synced.give_pair(2, "2001:db8::a0")

    [warning] = synced.heal()["warnings"]

    assert "that port is older" in warning["reason"]
    assert holders(synced, "2001:db8::a") == [0]
    assert holders(synced, "2001:db8::a0") == [2]


def test_a_pair_in_its_own_subnet_comes_before_an_older_ports(synced):
    for port in (0, 1, 3):
        synced.give_pair(port, "10.0.4.99")
    synced.update_port(3, status="DOWN")  # Two running holders have a warning of their own.

    assert list(warned_of(synced.heal())) == [synced.cloud.ports[0]]
    assert holders(synced, "10.0.4.99") == [1, 3]


def test_a_shared_network_comes_before_an_older_subnet(synced):
    synced.give_fixed_ip(1, OF_PORT_0)
    synced.database.execute(
        "UPDATE networkrbacs SET target_project = 'a-friend' WHERE object_id = :id",
        id=synced.cloud.networks[0],
    )

    synced.heal()

    assert holders(synced, OF_PORT_0) == [1]


def test_one_projects_second_fixed_ip_is_lost_too(site):
    site.seed(projects=1)
    site.give_fixed_ip(1, OF_PORT_0)

    assert list(warned_of(site.heal())) == [site.cloud.ports[1]]
    assert holders(site, OF_PORT_0) == [0]


def test_one_projects_virtual_address_is_no_clash(synced):
    for port in (0, 2):
        synced.give_pair(port, OUTSIDE)
    synced.give_pair(2, OF_PORT_0)

    [warning] = synced.heal()["warnings"]

    assert f"{OUTSIDE} is also on the running port" in warning["reason"]
    assert holders(synced, OUTSIDE) == holders(synced, OF_PORT_0) == [0, 2]


def test_an_idle_port_takes_nothing_from_a_running_vm(synced):
    synced.give_fixed_ip(1, OF_PORT_0)
    synced.update_port(0, admin_state_up=False)

    assert synced.heal()["warnings"] == []
    assert holders(synced, OF_PORT_0) == [1]


def test_a_winner_that_comes_during_the_write_is_seen_by_the_check(synced):
    synced.give_pair(1, OF_PORT_0)
    synced.update_port(0, admin_state_up=False)
    run = synced.prepare("--port", synced.cloud.ports[1])
    before(run.store, "commit", lambda: synced.update_port(0, admin_state_up=True))

    assert run.run()["ok"]

    assert 1 not in holders(synced, OF_PORT_0)
