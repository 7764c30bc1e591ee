"""A compute host, made of network, mount and UTS namespaces."""

import contextlib
import socket
from pathlib import Path
from typing import NamedTuple

from networking_calico.tests.rig.loopback import HOST
from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import Daemon, run
from networking_calico.tests.rig.server import Server


class Tap(NamedTuple):
    index: int  # differs when a tap is made again under the same name
    mac: str
    is_attached: bool


class Route(NamedTuple):
    address: str
    metric: int


class Host(Server):
    """Has its own /etc, /var, /run and /sys, and one link to the router.

    What it writes to /etc and /var goes to overlays in `folder`, so the machine's files stay as
    they are. `number` chooses the link's subnet.
    """

    def __init__(self, folder, name, number):
        self.folder = folder
        self.name = name
        self.address = f"100.64.{number}.2"
        self._router_address = f"100.64.{number}.1"
        self._link = f"host{number}"
        self._servers = contextlib.ExitStack()
        self._holder = Daemon(
            ["unshare", "--net", "--mount", "--uts", "sleep", "infinity"],
            folder / "namespaces.log",
            lambda: self._proc("comm").read_text() == "sleep\n",
        )

    def start(self):
        self.keep_running(self._holder)
        self.run("hostname", self.name)
        self._mount_own_files()
        self._link_to_router()

    def close(self):
        self._servers.close()

    def keep_running(self, server):
        """Start a server, and close it with this host."""
        return self._servers.enter_context(server)

    def command(self, *words):
        """Return a command line that runs `words` on this host."""
        return ["nsenter", f"--target={self._holder.pid}", "--net", "--mount", "--uts", *words]

    def run(self, *words, **options):
        return run(*self.command(*words), **options)

    def daemon(self, name, words, **options):
        return Daemon(self.command(*words), self.folder / f"{name}.log", **options)

    def write(self, path, lines):
        self.run("tee", path, input="".join(f"{line}\n" for line in lines))

    def mount_empty_folder(self, path):
        empty = self.folder / path.strip("/").replace("/", "-")
        empty.mkdir()
        self.run("mount", "--mkdir", "--bind", empty, path)

    def has_file(self, path):
        return self._proc(f"root{path}").exists()

    def listens_on(self, port):
        return bool(self.run("ss", "--no-header", "--listening", "--tcp", f"sport = :{port}"))

    def forward(self, port):
        """Make a port of the control plane's loopback answer on this host's loopback too."""
        path = self.folder / f"{port}.socket"
        outer = ["socat", f"UNIX-LISTEN:{path},fork,backlog=64", f"TCP:{HOST}:{port},nodelay"]
        inner = ["socat", f"TCP-LISTEN:{port},bind={HOST},fork,backlog=64,nodelay", f"UNIX:{path}"]
        self.keep_running(Daemon(outer, self.folder / "socat.log", path.exists))
        self.keep_running(self.daemon("socat", inner, ready=lambda: self.listens_on(port)))

    @contextlib.contextmanager
    def slow_link(self):
        """Limit what this host receives, so that a migration to it would take minutes."""
        limit = ("tbf", "rate", "2mbit", "burst", "64k", "latency", "200ms")
        run("tc", "qdisc", "add", "dev", self._link, "root", *limit)
        try:
            yield
        finally:
            run("tc", "qdisc", "delete", "dev", self._link, "root")

    def taps(self):
        return read_taps(self._proc("root/sys"))

    def routes_to_guests(self):
        routes = []
        for line in self._proc("net/route").read_text().splitlines():
            device, destination, _gateway, _flags, _references, _uses, metric, *_ = line.split()
            if device.startswith("tap"):
                address = socket.inet_ntoa(bytes.fromhex(destination)[::-1])
                routes.append(Route(address, int(metric)))
        return routes

    def _proc(self, name):
        return Path(f"/proc/{self._holder.pid}/{name}")

    def _mount_own_files(self):
        for name in ("etc", "var"):
            changes, work = self.folder / name, self.folder / f"{name}.work"
            changes.mkdir()
            work.mkdir()
            layers = f"lowerdir=/{name},upperdir={changes},workdir={work}"
            self.run("mount", "--types=overlay", f"--options={layers}", "overlay", f"/{name}")
        self.run("mount", "--types=tmpfs", "tmpfs", "/run")
        self.run("mkdir", "/run/lock")
        # A new /sys lists this host's interfaces, and has none of the machine's cgroups.
        self.run("umount", "--lazy", "/sys")
        self.run("mount", "--types=sysfs", "sysfs", "/sys")

    def _link_to_router(self):
        ip(
            f"link add {self._link} up type veth peer name eth0 netns {self._holder.pid}",
            f"address add {self._router_address}/24 dev {self._link}",
        )
        ip(
            "link set lo up",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            f"route add default via {self._router_address}",
            run=self.run,
        )
        self.run("sysctl", "net.ipv4.ip_forward=1")


def read_taps(sys_folder):
    """By name. A tap that is down, or that goes while it is being read, is left out."""
    taps = {}
    for folder in sys_folder.glob("class/net/tap*"):
        with contextlib.suppress(OSError):
            index, mac, carrier = (
                (folder / name).read_text().strip() for name in ("ifindex", "address", "carrier")
            )
            taps[folder.name] = Tap(int(index), mac, carrier == "1")
    return taps
