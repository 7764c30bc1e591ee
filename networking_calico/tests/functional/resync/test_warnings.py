"""Nothing is wrong in silence. In the seeded cloud, ports 0 and 2 are of one project."""

import pytest

from networking_calico.tests.functional.resync.deployment import warned_of

OF_PORT_0 = "10.0.0.2"


@pytest.mark.parametrize("other", ["a-host", "z-host", ""])
def test_a_second_active_binding_deletes_no_endpoint(synced, other):
    port, start = synced.cloud.ports[0], synced.etcd.revision()
    binding = {"port_id": port, "host": other, "status": "ACTIVE", "vif_type": "tap"}
    synced.database.insert("ml2_port_bindings", [binding])

    for scope in (["--port", port], []):
        warnings = warned_of(synced.resync(*scope))
        assert not other or all(repr(host) in warnings[port] for host in (other, "compute-0"))

    assert synced.etcd.history(synced.key_of(0), start) == []
    synced.assert_in_sync()


@pytest.mark.parametrize("owner", ["", "Octavia"])
def test_a_floating_ip_on_a_virtual_address_is_named(synced, owner):
    synced.update_port(0, device_owner=owner, device_id="")
    synced.give_pair(2, OF_PORT_0)
    synced.give_floating_ip(0, "203.0.113.5")

    assert (
        "floating IP 203.0.113.5 has no effect" in warned_of(synced.heal())[synced.cloud.ports[0]]
    )


def lose_address(site):
    site.database.execute("DELETE FROM ipallocations WHERE port_id = :id", id=site.cloud.ports[0])


@pytest.mark.parametrize(
    ("change", "reason", "is_ordinary"),
    [
        (lambda site: site.update_port(0, admin_state_up=False), "it is disabled", True),
        (lose_address, "it has no address", True),
        (lambda site: site.update_port(0, device_owner="Octavia:health-mgr"), "'Octavia:", True),
        (lambda site: site.update_binding(0, host=""), "not bound to a host", True),
        (
            lambda site: site.update_binding(0, vif_type="binding_failed"),
            "'compute-0' failed",
            False,
        ),
    ],
)
def test_a_named_port_that_is_not_on_the_network_says_why(synced, change, reason, is_ordinary):
    port = synced.cloud.ports[0]
    change(synced)

    assert reason in warned_of(synced.resync("--port", port))[port]
    assert (synced.resync()["warnings"] == []) is is_ordinary


def test_security_groups_that_are_switched_off_are_one_warning_and_open_nothing(synced):
    synced.configure(securitygroup={"enable_security_group": False})
    synced.database.execute("DELETE FROM securitygroupportbindings")

    [warning] = synced.heal()["warnings"]

    assert "enable_security_group" in warning["id"]
    assert "profiles" not in synced.etcd.get(synced.key_of(0))["spec"]


def test_the_log_flags_work_under_a_logging_config_that_drops_everything(synced):
    silent = synced.folder / "logging.conf"
    silent.write_text(
        "[loggers]\nkeys = root\n[handlers]\nkeys = null\n[formatters]\nkeys =\n"
        "[logger_root]\nlevel = WARNING\nhandlers = null\n"
        "[handler_null]\nclass = logging.NullHandler\nargs = ()\n"
    )
    synced.configure(DEFAULT={"log_config_append": silent})
    log_file = synced.folder / "resync.log"

    assert synced.command().stderr == ""
    assert "correct in etcd" in synced.command("--debug").stderr
    synced.command("--log-file", log_file)
    assert "Resync phase endpoints done" in log_file.read_text()


def test_allowing_all_traffic_warns_only_on_an_endpoint_that_existed(synced):
    for port in (0, 1):
        synced.update_port(port, "portsecuritybindings", port_security_enabled=False)
    synced.etcd.delete(synced.key_of(1))

    [warning] = synced.heal()["warnings"]

    assert warning["id"] == synced.cloud.ports[0]
    assert "allows all traffic" in warning["reason"]
