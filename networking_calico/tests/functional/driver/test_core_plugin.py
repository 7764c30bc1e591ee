"""``core_plugin = calico`` where Neutron is not given ml2_conf.ini, as on Debian."""

from networking_calico.tests.rig.conf import write_conf


def test_it_keeps_that_files_extension_drivers_and_names_what_is_lost(own_neutron):
    neutron = own_neutron(overrides={"ml2": {"extension_drivers": None}})
    left_out = {"ml2": {"extension_drivers": "port_security,dns"}, "calico": {"etcd_timeout": 9}}
    write_conf(neutron.conf_path.parent / "plugins/ml2/ml2_conf.ini", left_out)

    neutron.api_server.start()

    network = neutron.api.create("network", dns_domain="shop.example.")
    assert network["port_security_enabled"] is True
    assert network["dns_domain"] == "shop.example."
    assert "qos_policy_id" in network
    assert "these have no effect: [calico] etcd_timeout. " in neutron.log()
