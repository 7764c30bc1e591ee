"""`status` is not green while the cloud is broken, and names the cause that it has seen."""

import contextlib
import re
import time
import uuid

import pytest

from networking_calico.tests.functional.diagnosis.conftest import Healthy
from networking_calico.tests.rig.buffering_proxy import BufferingProxy
from networking_calico.tests.rig.etcd_client import EtcdError
from networking_calico.tests.rig.keys import (
    CLUSTER_INFORMATION,
    ELECTION_KEY,
    FELIX_CONFIGURATION,
    V3,
)
from networking_calico.tests.rig.loopback import http_session

OK, WARNING, CRITICAL = range(3)


def edit(healthy, key, **fields):
    document = healthy.etcd.get(key)
    healthy.etcd.put(key, document | {"spec": document["spec"] | fields})


def let_the_workers_writes_lapse(healthy):
    healthy.database.execute("UPDATE calico_markers SET advanced_at = advanced_at - 90")


def size_of(etcd):
    with http_session() as session:
        metrics = session.get(f"{etcd.urls[0]}/metrics", timeout=60).text
    return float(re.search(r"(?m)^etcd_mvcc_db_total_size_in_bytes (.+)", metrics)[1])


def explained(healthy):
    [port] = healthy.ask_json("explain", healthy.cloud.ports[0])[1]["ports"]
    return port


def test_failed_ports_are_a_warning_until_they_are_most(healthy):
    healthy.site.update_port(0, status="ERROR")
    healthy.site.update_binding(1, vif_type="binding_failed")

    code, found = healthy.problems()
    assert (code, list(found)) == (WARNING, ["ports"])
    assert "1 of 4 VM ports are in ERROR, on compute-0" in found["ports"]
    assert "binding has failed, on compute-1" in found["ports"]

    healthy.site.update_binding(2, vif_type="unbound")
    assert healthy.problems()[0] == CRITICAL


@pytest.mark.parametrize(
    ("vif_type", "seconds_ago", "level"),
    [
        ("unbound", 0, OK),
        ("unbound", 120, WARNING),
        ("unbound", -3600, WARNING),  # The clock has stepped back.
        ("unbound", None, WARNING),
        ("binding_failed", 0, WARNING),
    ],
)
def test_a_port_that_neutron_is_just_binding_is_no_fault(healthy, vif_type, seconds_ago, level):
    changed_at = None
    if seconds_ago is not None:
        changed_at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - seconds_ago))
    healthy.database.execute("UPDATE standardattributes SET updated_at = :at", at=changed_at)
    healthy.site.update_binding(0, vif_type=vif_type)

    assert healthy.problems()[0] == level


def test_a_shelved_vms_port_is_no_fault(healthy):
    healthy.site.update_binding(0, vif_type="unbound", host="")

    assert healthy.problems() == (OK, {})


def test_a_locked_datastore_is_named_and_nobody_is_told_to_start_felix(healthy):
    edit(healthy, CLUSTER_INFORMATION, datastoreReady=False)
    healthy.etcd.delete(healthy.felix[0].heartbeat_key)

    code, found = healthy.problems()
    port = explained(healthy)

    assert code == CRITICAL
    assert "datastoreReady is false" in found["settings"]
    assert "see the check 'settings'" in found["silent felix"]
    assert port["first_broken"] == "settings"
    assert "unlock" in port["cure"]
    assert "start Felix" not in str([found, port])


def test_each_field_that_felix_needs_is_named(healthy):
    edit(healthy, FELIX_CONFIGURATION, interfacePrefix="cali", endpointReportingEnabled=False)

    code, found = healthy.problems()

    assert (code, list(found)) == (CRITICAL, ["settings"])
    assert "interfacePrefix lacks tap" in found["settings"]
    assert "endpointReportingEnabled" in found["settings"]
    assert "calico-resync" in explained(healthy)["cure"]

    healthy.site.heal()
    own = {"spec": {"interfacePrefix": "cali"}}
    healthy.etcd.put(f"{V3}/felixconfigurations/node.compute-1", own)
    assert "tap in FelixConfiguration node.compute-1" in healthy.problems()[1]["settings"]
    assert explained(healthy)["ok"]


def test_etcd_is_named_as_it_fills_although_our_user_is_not_root(site_with_own_etcd, capsys):
    healthy = Healthy(site_with_own_etcd(flags=["--quota-backend-bytes=4000000"]), capsys)
    healthy.etcd.delete(ELECTION_KEY)
    healthy.etcd.delete(healthy.felix[0].heartbeat_key)
    let_the_workers_writes_lapse(healthy)
    # etcd measures its size as it commits, which a compaction forces.
    while size_of(healthy.etcd) < 3_200_000:
        healthy.etcd.put_many({f"/filler/{uuid.uuid4()}": bytes(20_000) for _ in range(8)})
        healthy.etcd.compact()

    assert "of its quota of 4 MB" in healthy.problems()[1]["etcd size"]

    healthy.etcd.enable_auth("neutron", "secret")
    healthy.site.configure(calico={"etcd_username": "neutron", "etcd_password": "secret"})
    with contextlib.suppress(EtcdError):
        while True:
            healthy.etcd.put("/filler", bytes(200_000))
    code, found = healthy.problems()

    assert code == CRITICAL
    assert "NOSPACE" in found.pop("alarms")
    assert set(found) == {"leader", "pending", "silent felix"}
    assert all("see the check 'alarms'" in each for each in found.values())
    assert "start" not in str(found)


def test_a_read_only_database_is_no_reason_to_restart(healthy):
    let_the_workers_writes_lapse(healthy)
    healthy.database.execute("SET GLOBAL read_only = 1")
    try:
        code, found = healthy.problems()
    finally:
        healthy.database.execute("SET GLOBAL read_only = 0")

    assert code == CRITICAL
    assert "read-only" in found["database"]
    assert "see the check 'database'" in found["pending"]
    assert "restart" not in str(found)


def test_a_user_who_may_only_read_is_named_once_the_workers_writes_stop(healthy):
    database, user = healthy.database, f"reader@'{healthy.database.server.host}'"
    database.execute(f"CREATE USER IF NOT EXISTS {user} IDENTIFIED BY 'hush'")
    database.execute(f"GRANT SELECT ON {database.name}.* TO {user}")
    url = database.engine.url.set(username="reader", password="hush")
    healthy.site.configure(database={"connection": url.render_as_string(hide_password=False)})
    assert healthy.problems() == (OK, {})

    let_the_workers_writes_lapse(healthy)

    found = healthy.problems()[1]
    assert "UPDATE command denied" in found["database"]
    assert "restart" not in str(found)


def test_a_proxy_that_buffers_the_watch_is_named(healthy):
    with BufferingProxy(healthy.etcd.urls[0]) as proxy:
        healthy.site.configure(calico={"etcd_endpoints": proxy.url})

        code, found = healthy.problems()

    assert (code, list(found)) == (CRITICAL, ["watch"])
    assert "answers requests, but a watch gets no reply" in found["watch"]
    assert "buffering" in found["watch"]


def test_a_felix_with_nearly_the_hosts_name_is_named(healthy):
    for port in (0, 2):
        healthy.site.update_binding(port, host="compute-0.example.test")

    found = healthy.problems()[1]["silent felix"]

    assert "one from compute-0 (for compute-0.example.test)" in found
    assert "start Felix" not in found


def test_only_a_deny_that_sorts_after_the_groups_is_named(healthy):
    deny = {"egress": [{"action": "Deny", "protocol": "TCP"}], "types": ["Egress"]}
    healthy.etcd.put(f"{V3}/tiers/security", {"spec": {"order": 1, "defaultAction": "Pass"}})
    specs = {
        "globalnetworkpolicies/smtp-block": deny,
        "networkpolicies/openstack/quarantine": deny,
        "globalnetworkpolicies/block-early": deny,
        "globalnetworkpolicies/with-order": deny | {"order": 10},
        "globalnetworkpolicies/with-tier": deny | {"tier": "security"},
        "globalnetworkpolicies/without-deny": {"egress": [{"action": "Allow"}]},
    }
    healthy.etcd.put_many({f"{V3}/{name}": {"spec": spec} for name, spec in specs.items()})

    code, found = healthy.problems()

    assert (code, list(found)) == (WARNING, ["policies"])
    named = (
        ": GlobalNetworkPolicy smtp-block (it has no order), "
        "NetworkPolicy openstack/quarantine (it has no order) give each"
    )
    assert named in found["policies"]


@pytest.mark.parametrize("scoped", [False, True])
def test_a_resync_warns_of_a_pair_on_two_vms(healthy, scoped):
    site, cloud = healthy.site, healthy.cloud
    site.give_pair(0, "10.0.0.200")
    site.give_pair(2, "10.0.0.200/32")
    flags = ["--port", cloud.ports[0]] if scoped else []

    [port] = site.resync(*flags)["warnings"]

    assert all(cloud.ports[each] in str(port) for each in (0, 2))
    assert "move it at a failover" in port["reason"]

    site.update_port(2, status="DOWN")
    assert site.resync(*flags)["warnings"] == []


def test_hosts_without_a_dhcp_agent_are_named_once_any_host_runs_ours(healthy):
    def dhcp_link(number):
        code, document = healthy.ask_json("explain", healthy.cloud.ports[number])
        [port] = document["ports"]
        [link] = (each for each in port["links"] if each["name"] == "dhcp")
        assert code == 0
        return link["summary"], port["caveats"]

    assert healthy.problems() == (0, {})
    assert dhcp_link(1)[1] == []

    healthy.etcd.put("/calico/felix/v2/no-region/host/compute-0/dhcp_agent", {})
    code, problems = healthy.problems()
    assert code == 1
    assert problems["dhcp"].startswith("no heartbeat from the DHCP agent on compute-1 start")
    assert "hosts_without_dhcp 1.0" in healthy.ask("status", "--format", "prometheus")[1]
    assert dhcp_link(0) == ("the agent is alive on compute-0", [])
    assert "start calico-dhcp-agent" in dhcp_link(1)[1][0]

    healthy.etcd.put("/calico/felix/v2/no-region/host/compute-1/dhcp_agent", {})
    assert healthy.problems() == (0, {})
