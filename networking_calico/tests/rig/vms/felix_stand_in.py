"""A stand-in for Felix that routes to real taps, and reports on them. It filters no packets.

It runs on a compute host, and takes the host's name and etcd's URL from Felix's own variables.
"""

import contextlib
import os
import select
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

from networking_calico.tests.rig.etcd_client import EtcdClient
from networking_calico.tests.rig.keys import ENDPOINTS, MIGRATIONS
from networking_calico.tests.rig.openstack.felix import RunningFelix
from networking_calico.tests.rig.vms.host import read_taps

_POLL_SECONDS = 0.2
_ETHERTYPE_RARP = 0x8035
_USUAL_METRIC = 1024
_MIGRATION_TARGETS_METRIC = 512


class EtcdAt(EtcdClient):
    def __init__(self, url):
        self._url = url

    def _connection(self):
        return self._url, {}


class LocalTaps:
    def attached(self):
        """By name."""
        return {name: tap for name, tap in read_taps(Path("/sys")).items() if tap.is_attached}


class TapRoute(NamedTuple):
    tap_name: str
    tap_index: int  # a tap that is made again has lost its routes
    tap_mac: str  # one whose MAC is changed has lost its neighbours
    guest_mac: str


class Routes:
    """A migration's target routes to a guest only once QEMU has announced it there with a RARP."""

    def __init__(self, etcd, host, taps):
        self._etcd = etcd
        self._host = host
        self._taps = taps
        self._rarps = socket.socket(
            socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETHERTYPE_RARP)
        )
        self._announced = set()
        self._programmed = {}

    def follow(self):
        while True:
            if select.select([self._rarps], [], [], _POLL_SECONDS)[0]:
                _frame, (tap_name, *_) = self._rarps.recvfrom(1500)
                self._announced.add(tap_name)
            attached = self._taps.attached()
            self._announced &= attached.keys()
            self._program(self._wanted(attached))

    def _wanted(self, attached):
        """By address and metric."""
        # In this order, a target's endpoint is never seen without its LiveMigration.
        endpoints = self._etcd.dump(ENDPOINTS).values()
        migrations = self._etcd.dump(MIGRATIONS).values()
        targets = (each["spec"]["target"]["workloadEndpoint"] for each in migrations)
        arriving = {each["endpointID"] for each in targets if each["hostname"] == self._host}
        wanted = {}
        for spec in (endpoint["spec"] for endpoint in endpoints):
            name, is_arriving = spec["interfaceName"], spec["endpoint"] in arriving
            if spec["node"] != self._host or name not in attached:
                continue
            if is_arriving and name not in self._announced:
                continue
            metric = _MIGRATION_TARGETS_METRIC if is_arriving else _USUAL_METRIC
            tap = attached[name]
            for network in spec["ipNetworks"]:
                address = network.removesuffix("/32")
                wanted[address, metric] = TapRoute(name, tap.index, tap.mac, spec["mac"])
        return wanted

    def _program(self, wanted):
        commands = []
        for (address, metric), route in wanted.items() - self._programmed.items():
            tap = route.tap_name
            _answer_arp_for_all(tap)
            commands += [
                f"neighbour replace {address} lladdr {route.guest_mac} dev {tap} nud permanent",
                f"route replace {address} dev {tap} metric {metric}",
            ]
        for address, metric in self._programmed.keys() - wanted.keys():
            commands.append(f"route delete {address} metric {metric}")
        if commands:
            # A tap can go, or go down, at any moment. As Felix does, try again what has failed.
            batch = "\n".join(commands)
            ended = subprocess.run(
                ["ip", "-force", "-batch", "-"], input=batch, text=True, check=False
            )
            if ended.returncode:
                wanted = {key: self._programmed[key] for key in wanted if key in self._programmed}
        self._programmed = wanted


def _answer_arp_for_all(tap_name):
    with contextlib.suppress(FileNotFoundError):
        Path(f"/proc/sys/net/ipv4/conf/{tap_name}/proxy_arp").write_text("1")
        Path(f"/proc/sys/net/ipv4/neigh/{tap_name}/proxy_delay").write_text("0")


def main():
    etcd, host = EtcdAt(os.environ["ETCD_ENDPOINTS"]), os.environ["FELIX_FELIXHOSTNAME"]
    taps = LocalTaps()
    with RunningFelix(etcd, host, taps):
        Routes(etcd, host, taps).follow()


if __name__ == "__main__":
    main()
