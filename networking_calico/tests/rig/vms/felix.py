"""Runs Felix on a compute host: the stand-in, or the program that the caller names."""

import os
import sys

from networking_calico.tests.rig.felix import Felix
from networking_calico.tests.rig.process import Daemon

# Calico's Felix exits when its configuration changes, and expects to be started again.
_SUPERVISOR = 'while :; do "$0" -c /dev/null; sleep 1; done'
_SETTINGS = {
    "DATASTORE_TYPE": "etcdv3",
    "FELIX_ENDPOINTSTATUSPATHPREFIX": "none",
    "FELIX_FLOATINGIPS": "Enabled",
    "FELIX_IPTABLESBACKEND": "nft",
    "FELIX_LOGFILEPATH": "none",
    "FELIX_LOGSEVERITYSYS": "none",
    "FELIX_METADATAADDR": "none",
    "FELIX_NFTABLESMODE": "Disabled",
    "FELIX_USAGEREPORTINGENABLED": "false",
    "FELIX_XDPENABLED": "false",
}


class HostsFelix(Daemon):
    """`start` returns after its first heartbeat. `program` is None for the stand-in."""

    def __init__(self, host, etcd, program):
        self._etcd = etcd
        self._keys = Felix(etcd, host.name)
        self._old_heartbeat = None
        environment = {
            **_SETTINGS,
            "ETCD_ENDPOINTS": etcd.urls[0],
            "FELIX_FELIXHOSTNAME": host.name,
            "PATH": os.environ["PATH"],
        }
        if program:
            felix = ["sh", "-c", _SUPERVISOR, program]
        else:
            felix = [sys.executable, "-m", f"{__package__}.felix_stand_in"]
        variables = (f"{name}={value}" for name, value in environment.items())
        super().__init__(
            host.command("env", "--ignore-environment", *variables, *felix),
            host.folder / "felix.log",
            lambda: self._heartbeat() not in (None, self._old_heartbeat),
        )

    def launch(self):
        if not self.running:
            self._old_heartbeat = self._heartbeat()
        super().launch()

    def report_on(self, port):
        """What etcd holds as this host's word on the port: "up", "down", "error" or None."""
        report = self._etcd.get(self._keys.status_key(port))
        return report and report["status"]

    def _heartbeat(self):
        return self._etcd.get(self._keys.heartbeat_key)
