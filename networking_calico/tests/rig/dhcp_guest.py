"""A guest that is a network namespace with real DHCP clients. Its host is this process's."""

import ipaddress
import json
import subprocess
import uuid
from pathlib import Path

from networking_calico.tests.rig.keys import ENDPOINTS, endpoint_name
from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import Daemon, run, system_program
from networking_calico.tests.rig.server import Server
from networking_calico.tests.rig.waiting import eventually

HOST_NAME = "compute-1"
ANNOTATION = "openstack.projectcalico.org/"
_ASKED_FOR = ("mtu", "staticroutes", "bootfile", "tftp", "ntpsrv", "58", "59")
_DHCLIENT_CONF = "initial-interval 1; also request interface-mtu;"
# Prints what the client has been told.
_SCRIPT = """#!/bin/sh
case $1$reason in bound | BOUND* | RENEW*) env; echo "event=$1$reason" ;; esac
"""


def endpoint_document(network_id, *addresses, host=HOST_NAME, pairs=(), **annotations):
    """As a driver writes it. Each keyword is an annotation's last part, such as `fqdn`."""
    port_id, device_id = str(uuid.uuid4()), str(uuid.uuid4())
    nets = [str(ipaddress.ip_network(each)) for each in (*addresses, *pairs)]
    spec = {
        "orchestrator": "openstack",
        "node": host,
        "workload": device_id,
        "endpoint": port_id,
        "interfaceName": f"tap{port_id[:11]}",
        "mac": f"fa:16:3e:{port_id[:2]}:{port_id[2:4]}:{port_id[4:6]}",
        "ipNetworks": nets,
        "allowedIps": nets[len(addresses) :],
    }
    document = {"metadata": {"annotations": {}}, "spec": spec}
    annotate(document, network_id=network_id, **annotations)
    return document


def annotate(document, **annotations):
    for name, value in annotations.items():
        text = value if isinstance(value, str) else json.dumps(value)
        document["metadata"]["annotations"][ANNOTATION + name.replace("_", "-")] = text


def key_of(document, prefix=ENDPOINTS):
    return prefix + endpoint_name(*map(document["spec"].get, ("node", "workload", "endpoint")))


class Guest(Server):
    """The VM of an endpoint. A veth pair stands in for its tap, which `plug` makes."""

    def __init__(self, folder, document):
        self.document, spec = document, document["spec"]
        self.tap, self.mac, self.port_id = spec["interfaceName"], spec["mac"], spec["endpoint"]
        self.addresses = [each.partition("/")[0] for each in spec["ipNetworks"]]
        self._folder = folder / self.tap
        self._folder.mkdir()
        self._script = self._folder / "script"
        self._script.write_text(_SCRIPT)
        self._script.chmod(0o755)
        self._holder = Daemon(
            ["unshare", "--net", "sleep", "infinity"],
            self._folder / "namespace.log",
            lambda: Path(f"/proc/{self._holder.pid}/comm").read_text() == "sleep\n",
        )

    def start(self):
        self._holder.start()
        # So that a client needn't wait for its link-local address.
        self.run("sysctl", "net.ipv6.conf.default.accept_dad=0")

    def close(self):
        subprocess.run(["ip", "link", "delete", self.tap], capture_output=True, check=False)
        self._holder.close()

    def command(self, *words):
        return ["nsenter", f"--target={self._holder.pid}", "--net", *map(str, words)]

    def run(self, *words, **options):
        return run(*self.command(*words), **options)

    def plug(self, mtu=1500):
        """Make the tap as Nova does, and route to it as Felix does."""
        peer = f"peer name eth0 address {self.mac} mtu {mtu} netns {self._holder.pid}"
        routes = (f"route replace {each} dev {self.tap}" for each in self.addresses)
        ip(f"link add {self.tap} mtu {mtu} up type veth {peer}", *routes)
        ip("link set eth0 up", run=self.run)

    def unplug(self):
        ip(f"link delete {self.tap}")

    def udhcpc_command(self, *flags):
        asked = (word for each in _ASKED_FOR for word in ("-O", each))
        udhcpc = ("env", "-i", system_program("busybox"), "udhcpc", "-f", "-T1")
        return self.command(*udhcpc, "-s", self._script, *asked, *flags)

    def try_lease(self, *flags, tries=1):
        """What udhcpc is told within that many seconds, or nothing."""
        command = self.udhcpc_command("-q", "-n", f"-t{tries}", *flags)
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        return _variables(ended.stdout)

    def lease(self, timeout=30, **expected):
        """Ask until a lease has these of udhcpc's variables. None means that one is absent."""

        def attempt():
            told = self.try_lease()
            assert {name: told.get(name) for name in expected} == expected
            return told

        return eventually(attempt, timeout)

    def take_lease(self):
        """Put the leased address on eth0."""
        told = self.lease()
        address = f"address replace {told['ip']}/{told['mask']} dev eth0"
        ip(address, f"route replace {told['serverid']} dev eth0", run=self.run)
        return told

    def dhclient(self, *flags):
        """What ISC's client is told. It asks until it has an answer."""
        with self._dhclient("", *flags) as client:
            return eventually(lambda: _variables(client.log_of_this_run()))

    def renewing_client(self):
        """A dhclient that renews by unicast every few seconds. Call `take_lease` first."""
        return self._dhclient("supersede dhcp-renewal-time 2; backoff-cutoff 2;")

    def _dhclient(self, settings, *flags):
        (conf := self._folder / "dhclient.conf").write_text(f"{_DHCLIENT_CONF} {settings}")
        files = ("-cf", conf, "-sf", self._script, "-lf", self._folder / f"{uuid.uuid4()}.leases")
        words = (system_program("dhclient"), "-d", "--no-pid", *flags, *files, "eth0")
        return Daemon(self.command(*words), self._folder / "dhclient.log")

    def advertisement(self):
        """rdisc6's report of the first one, with single spaces."""

        def solicit():
            command = self.command("rdisc6", "-1", "-n", "-r1", "-w1000", "eth0")
            ended = subprocess.run(command, capture_output=True, text=True, check=False)
            return not ended.returncode and " ".join(ended.stdout.split())

        return eventually(solicit)

    def resolve(self, name, server, kind="A", *flags):
        """The addresses, or None if the server says nothing."""
        words = ("dig", "+short", "+time=1", "+tries=1", *flags, f"@{server}", "-q", name, kind)
        ended = subprocess.run(self.command(*words), capture_output=True, text=True, check=False)
        return None if ended.returncode else ended.stdout.split()


def _variables(output):
    """The script's last word on each, once it has finished."""
    found = dict(line.partition("=")[::2] for line in output.splitlines())
    return found if "event" in found else {}
