"""A stand-in for Calico's DHCP agent: dnsmasq, with the addresses of a host's endpoints."""

from networking_calico.tests.rig.keys import ENDPOINTS
from networking_calico.tests.rig.vms.host import ip
from networking_calico.tests.rig.vms.repeating import Repeating

# The tests' one subnet is the /24 around this address.
GATEWAY = "10.65.0.1"


class DhcpAgent(Repeating):
    def __init__(self, host, etcd):
        super().__init__(seconds=0.5)
        self._host = host
        self._etcd = etcd
        self._served = set()
        self._addresses_path = host.folder / "dhcp-addresses"
        command = [
            "dnsmasq",
            "--no-daemon",
            "--conf-file=/dev/null",
            "--port=0",
            "--leasefile-ro",
            "--no-ping",
            # A tap has no address, so its requests are answered as if they came in on dhcp0.
            "--interface=dhcp0",
            "--bridge-interface=dhcp0,tap*",
            f"--dhcp-range={GATEWAY},static,255.255.255.0",
            f"--dhcp-option=option:router,{GATEWAY}",
            f"--dhcp-hostsfile={self._addresses_path}",
        ]
        self._dnsmasq = host.daemon("dnsmasq", command)

    def start(self):
        ip(
            "link add dhcp0 up type veth peer name dhcp1",
            "link set dhcp1 up",
            f"address add {GATEWAY}/24 dev dhcp0 noprefixroute",
            run=self._host.run,
        )
        super().start()

    def close(self):
        super().close()
        self._dnsmasq.close()

    def step(self):
        specs = (endpoint["spec"] for endpoint in self._etcd.dump(ENDPOINTS).values())
        wanted = {
            f"{spec['mac']},{spec['ipNetworks'][0].removesuffix('/32')}\n"
            for spec in specs
            if spec["node"] == self._host.name
        }
        if wanted != self._served:
            # A restart drops the leases too, so a deleted port's address can go to a new one.
            self._dnsmasq.kill()
            self._addresses_path.write_text("".join(wanted))
            self._dnsmasq.start()
            self._served = wanted
