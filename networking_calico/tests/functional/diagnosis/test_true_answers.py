"""Faults that look like health from one side: `status` and `explain` must both name the cause."""

import re
import textwrap
import uuid

import pytest
import yaml

from networking_calico.commands import neutron
from networking_calico.health import checks
from networking_calico.tests import CHECKOUT
from networking_calico.tests.functional.diagnosis.conftest import put
from networking_calico.tests.rig.keys import FELIX_CONFIGURATION, V3

OK, WARNING, CRITICAL, UNKNOWN = range(4)
DENY_SMTP = {"action": "Deny", "protocol": "TCP", "destination": {"ports": [25]}}


def explained(cloud, number=0):
    [port] = cloud.ask_json("explain", cloud.cloud.ports[number])[1]["ports"]
    return port


def broken(cloud, number=0):
    """The first broken link, in one line."""
    link = next(each for each in explained(cloud, number)["links"] if not each["ok"])
    return f"{link['name']}: {link['summary']}. {link['cure']}"


@pytest.mark.parametrize("order", [None, 2_000_000])
def test_a_deny_in_a_late_tier(cloud, order):
    put(cloud, "tiers/ops", order=order, defaultAction="Pass")
    put(cloud, "globalnetworkpolicies/ops.smtp", tier="ops", order=1, egress=[DENY_SMTP])

    code, problems = cloud.problems()

    assert code == WARNING
    assert "GlobalNetworkPolicy ops.smtp (its tier ops" in problems["policies"]
    assert "its tier ops" in explained(cloud)["caveats"][0]


def test_a_tier_that_drops_every_vms_egress(cloud):
    put(cloud, "tiers/ops", order=1)
    put(cloud, "globalnetworkpolicies/ops.smtp", tier="ops", types=["Egress"], egress=[DENY_SMTP])

    code, problems = cloud.problems()
    assert code == CRITICAL
    assert "tier ops, whose defaultAction is not Pass drops all egress of 4" in problems["policies"]
    assert broken(cloud).startswith("your policies: tier ops, whose defaultAction is not Pass")

    put(
        cloud,
        "globalnetworkpolicies/ops.z",
        tier="ops",
        egress=[{"action": "Pass"}],
        types=["Egress"],
    )
    assert cloud.problems() == (OK, {})


def test_the_manuals_quarantine_of_one_vm(cloud):
    page = (CHECKOUT / "docs/quarantine.rst").read_text()
    example = textwrap.dedent(re.search(r"(?s)\n +apiVersion.*?\n\n", page)[0])
    example = example.replace("PROJECT_ID", next(iter(cloud.cloud.projects)))
    tier, policy = yaml.safe_load_all(example)
    cloud.etcd.put(f"{V3}/tiers/quarantine", tier)
    cloud.etcd.put(f"{V3}/globalnetworkpolicies/quarantine.vm-1", policy)
    assert cloud.problems() == (OK, {})

    [_, policy] = yaml.safe_load_all(example.replace("10.65.0.7", "10.0.0.2"))
    cloud.etcd.put(f"{V3}/globalnetworkpolicies/quarantine.vm-1", policy)

    code, problems = cloud.problems()
    assert code == WARNING
    assert (
        f"vm-1 drops all egress of 1 VM ports, such as {cloud.cloud.ports[0]}"
        in problems["policies"]
    )
    assert "quarantine.vm-1 drops all its ingress" in broken(cloud)
    assert explained(cloud, 2)["ok"]


def test_one_dead_felix_is_a_warning_and_all_are_critical(cloud):
    cloud.etcd.delete(cloud.felix[0].heartbeat_key)
    assert cloud.problems()[0] == WARNING
    metrics = cloud.ask("status", "--format=prometheus")[1]
    assert 'check_host{check="silent felix",host="compute-0"} 1.0' in metrics

    cloud.etcd.delete(cloud.felix[1].heartbeat_key)
    assert cloud.problems()[0] == CRITICAL


@pytest.mark.parametrize("where", ["spec", "annotation", "selector"])
def test_a_reporting_interval_of_nothing(cloud, where):
    document = cloud.etcd.get(FELIX_CONFIGURATION)
    if where == "spec":
        document["spec"]["reportingInterval"] = "0s"
    elif where == "annotation":
        document["metadata"]["annotations"] = {
            "config.projectcalico.org/ReportingIntervalSecs": "0"
        }
    else:
        put(cloud, "nodes/compute-0", {"rack": "1"})
        put(cloud, "felixconfigurations/racks", nodeSelector="has(rack)", reportingInterval="0s")
    cloud.etcd.put(FELIX_CONFIGURATION, document)
    cloud.etcd.delete(cloud.felix[0].heartbeat_key)

    _, problems = cloud.problems()

    assert problems["settings"].startswith("reportingInterval is 0")
    assert "start Felix" not in problems["silent felix"]
    assert broken(cloud).startswith("settings: reportingInterval is 0")


def test_a_felix_that_neutron_counts_as_dead(cloud):
    cloud.etcd.put(cloud.felix[0].heartbeat_key, {"time": "2020-01-01T00:00:00Z"})
    cloud.database.execute(
        "UPDATE agents SET heartbeat_timestamp = '2020-01-01 00:00:00' WHERE host = 'compute-0'"
    )

    code, problems = cloud.problems()
    assert code == WARNING
    assert "Neutron counts it as dead, so no port binds on compute-0" in problems["agents"]
    assert broken(cloud).startswith(
        "felix: its heartbeat is in etcd, but Neutron counts it as dead"
    )

    cloud.site.configure(DEFAULT={"agent_down_time": 10**9})
    assert cloud.problems() == (OK, {})


UNBIND = "DELETE FROM ml2_port_binding_levels"
OFFLINE = {
    "openstack server unshelve": ["UPDATE ml2_port_bindings SET host = ''"],
    "openstack port set --device-owner compute:nova": ["UPDATE ports SET device_owner = 'mine'"],
    "device_owner has been changed": ["UPDATE ports SET device_owner = ''"],
    "attach it to a server": ["UPDATE ports SET device_owner = '', device_id = ''"],
    "give it a fixed IP": ["DELETE FROM ipallocations"],
    "openstack network set --enable": ["UPDATE networks SET admin_state_up = 0"],
    "its vnic_type is direct": ["UPDATE ml2_port_bindings SET vnic_type = 'direct'"],
    "its network's type is vlan": ["UPDATE networksegments SET network_type = 'vlan'"],
    "its network has no segment": ["DELETE FROM networksegments"],
    "Neutron knows of no live Felix there": ["DELETE FROM agents"],
    "although it could now. openstack port unset --host": [],
    " && openstack port set --vnic-type normal --host compute-0 ": [],
}


@pytest.mark.parametrize("cause", OFFLINE)
def test_each_reason_for_a_port_not_to_be_bound(cloud, cause):
    for statement in (UNBIND, *OFFLINE[cause]):
        cloud.database.execute(statement)

    assert cause in broken(cloud)


def test_a_port_that_another_driver_has_bound(cloud):
    cloud.database.execute("UPDATE ml2_port_binding_levels SET driver = 'ovn'")

    assert "the mechanism driver ovn has" in broken(cloud)


def test_a_subnet_with_only_one_ipv6_mode(cloud):
    cloud.database.execute("UPDATE subnets SET ipv6_address_mode = 'slaac'")

    assert "served as stateful DHCPv6, not as slaac" in cloud.site.resync()["warnings"][0]["reason"]
    assert "served as stateful DHCPv6, not as slaac" in explained(cloud)["caveats"][0]


def test_what_has_no_effect_is_counted_but_is_no_problem(cloud):
    for port, address in ((0, "10.0.0.200"), (2, "10.0.0.200/32"), (1, "10.244.0.0/16")):
        cloud.site.give_pair(port, address)

    code, document = cloud.ask_json("status")

    assert code == OK
    assert document["figures"]["shared_address_pairs"] == 1
    assert document["figures"]["wide_address_pairs"] == 1
    assert "address pairs wider than one address: 1" in cloud.ask("status")[1]


def test_policies_that_are_left_in_a_former_regions_namespace(cloud):
    put(cloud, "networkpolicies/openstack-region-old/block", order=1, egress=[DENY_SMTP])
    put(cloud, "networkpolicies/openstack-region-live/block", order=1, egress=[DENY_SMTP])
    cloud.etcd.put("/calico/openstack/v2/region-live/neutron_election", "other:1")

    assert "has no Neutron: openstack-region-old/block apply" in cloud.problems()[1]["policies"]
    assert [each["id"] for each in cloud.site.resync()["warnings"]] == [
        "openstack-region-old/block"
    ]

    put(cloud, "networkpolicies/openstack/block", order=1, egress=[DENY_SMTP])
    assert cloud.problems() == (OK, {})


def test_problems_leaves_out_what_is_ok(cloud):
    cloud.site.configure(calico={"project_name_cache_max": 100})
    assert cloud.ask("status", "--problems") == (OK, "OK: all is well\n")

    cloud.etcd.delete(cloud.felix[0].heartbeat_key)
    code, document = cloud.ask_json("status", "--problems")
    assert code == WARNING
    assert [each["name"] for each in document["checks"]] == ["silent felix"]


def test_a_bug_in_status_is_unknown_and_one_line(cloud, monkeypatch, capsys):
    monkeypatch.setattr(checks, "gather", lambda *_: 1 / 0)

    code = neutron.main(["status", f"--config-file={cloud.site.write_conf()}"])

    [line] = capsys.readouterr().err.splitlines()
    assert code == UNKNOWN
    assert "a bug in networking-calico: ZeroDivisionError" in line


def test_a_server_or_a_project_is_found_however_its_id_is_stored(cloud):
    server, project = uuid.uuid4(), uuid.uuid4()
    cloud.site.update_port(0, device_id=server.hex)
    cloud.site.update_port(1, project_id=str(project))

    for flag, own in (("--server", server), ("--project", project)):
        for spelling in (own.hex, str(own).upper()):
            result = cloud.site.resync(flag, spelling)
            assert result["phases"]["endpoints"]["neutron_items"] == 1
