"""The agent's package, on Debian's own Python, pyroute2 and dnsmasq."""

import re

from networking_calico.tests.rig.conf import write_conf
from networking_calico.tests.rig.dhcp_guest import HOST_NAME, endpoint_document, key_of
from networking_calico.tests.rig.keys import SUBNETS
from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import Daemon, run
from networking_calico.tests.rig.waiting import eventually


def test_the_units_command_serves_a_tap_and_removing_the_package_ends_that(host, etcd, folder):
    host.shell("apt-get install --no-remove ./dist/compute/calico-dhcp-agent_*.deb")
    drop_in = host.path("/etc/neutron/neutron.conf.d/agent.conf")
    own = {"DEFAULT": {"host": HOST_NAME}, "calico": {"etcd_port": etcd.port}}
    # The unit names only neutron.conf, beside which oslo.config looks for this folder.
    write_conf(drop_in, own)
    unit = host.path("/usr/lib/systemd/system/calico-dhcp-agent.service").read_text()
    endpoint = endpoint_document("net", "10.99.0.7", "fd99::7")
    tap = endpoint["spec"]["interfaceName"]
    conf = host.path(f"/var/lib/neutron/calico-dhcp/{tap}.conf")
    etcd.put(key_of(endpoint), endpoint)
    for name, cidr, gateway in (("4", "10.99.0.0/24", "10.99.0.1"), ("6", "fd99::/64", "fd99::1")):
        etcd.put(SUBNETS + name, {"network_id": "net", "cidr": cidr, "gateway_ip": gateway})

    with Daemon(
        host.command("exec " + re.search(r"ExecStart=(.*)", unit)[1]), folder / "agent.out"
    ):
        ip(f"link add {tap} up type veth")
        eventually(lambda: f"%{tap}:67" in run("ss", "--listening", "--udp", "--numeric"), 60)
        assert "10.99.0.1/32" in run("ip", "address", "show", tap)
        assert "fd99::1/64" in run("ip", "address", "show", tap)

    host.shell("apt-get remove calico-dhcp-agent")

    assert not conf.exists()
    assert f"%{tap}:67" not in run("ss", "--listening", "--udp", "--numeric")
    assert "10.99.0.1" not in run("ip", "address", "show", tap)
    drop_in.unlink()
    ip(f"link delete {tap}")
    etcd.wipe()
