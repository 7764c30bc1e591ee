"""`calico-neutron status` as a check of the config files before a restart."""

from networking_calico.commands import neutron
from networking_calico.tests.rig.conf import write_conf

OK, WARNING, CRITICAL, BAD_USAGE = range(4)


def test_unknown_options_and_a_failing_login_are_each_named_without_a_secret(healthy):
    healthy.site.configure(
        calico={"etcd_hots": "x", "etcd_pasword": "hunter2"},
        calcio={"etcd_host": "x"},
        keystone_authtoken={"password": "hunter2"},
    )

    code, found = healthy.problems()

    assert (code, list(found)) == (WARNING, ["configuration"])
    assert "etcd_hots" in found["configuration"]
    assert "did you mean etcd_host?" in found["configuration"]
    assert "did you mean etcd_password?" in found["configuration"]
    assert "did you mean [calico]?" in found["configuration"]
    assert "[keystone_authtoken] fails" in found["configuration"]
    assert "hunter2" not in found["configuration"]


def test_a_service_plugin_that_stops_neutron_is_critical(healthy):
    healthy.site.configure(DEFAULT={"core_plugin": "calico", "service_plugins": "qos,trunk,routr"})

    code, found = healthy.problems()

    assert (code, list(found)) == (CRITICAL, ["configuration"])
    assert "trunk, which stops Neutron" in found["configuration"]
    assert "did you mean router?" in found["configuration"]

    healthy.site.configure(
        DEFAULT={"core_plugin": "ml2", "service_plugins": "router,trunk"},
        ml2={"mechanism_drivers": "calico,ovn"},
    )
    assert healthy.problems() == (OK, {})


def test_a_silent_keystone_hides_no_other_check(healthy):
    healthy.site.configure(keystone_authtoken={"http_connect_timeout": 1})
    healthy.site.keystone.hang()

    code, found = healthy.problems()

    assert (code, list(found)) == (WARNING, ["configuration"])


def test_every_bad_option_is_listed_at_once(folder, capsys):
    bad = {"etcd_port": "x", "startup_resync": "alway", "openstack_region": "A_B"}
    bad |= {"tenant_ranges": "10.1.0.0/8", "etcd_username": "lone"}
    main = write_conf(folder / "neutron.conf", {"calico": bad})
    write_conf(folder / "more" / "calico.conf", {"calico": {"etcd_hots": "x"}})

    code = neutron.main(["status", f"--config-file={main}", f"--config-dir={folder / 'more'}"])

    error = capsys.readouterr().err
    assert code == BAD_USAGE
    assert [name for name in (*bad, "etcd_hots") if error.count(f"[calico] {name}") != 1] == []
