"""Pings and connections from the router to a guest."""

import itertools
import re
import socket
import subprocess
import time

from networking_calico.tests.rig.process import Daemon
from networking_calico.tests.rig.vms.image import ECHO_PORT
from networking_calico.tests.rig.vms.router import CLIENT
from networking_calico.tests.rig.waiting import eventually

# Under emulation on a loaded machine, a guest takes a long time to boot.
_TIMEOUT = 180
_PING_SECONDS = 0.05
_PING = ("ping", "-n", "-I", CLIENT)


def await_ping(address):
    def answers():
        command = [*_PING, "-c1", "-W1", address]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            # With no route, ping fails at once, and the guest needs the CPU.
            time.sleep(0.25)
            raise AssertionError(f"{address} does not answer a ping")
        return True

    eventually(answers, _TIMEOUT)


class Connection:
    """To the guest's echo service, which first tells its boot's ID and its gateways' MACs."""

    def __init__(self, address):
        await_ping(address)
        self._socket = socket.create_connection((address, ECHO_PORT), _TIMEOUT, (CLIENT, 0))
        self._lines = self._socket.makefile()
        self.boot_id = self._lines.readline().strip()
        self.gateway_macs = self._lines.readline().split()
        assert self.boot_id, "the guest hung up"

    def echoes(self):
        self._socket.sendall(b"still there?\n")
        return self._lines.readline() == "still there?\n"

    def close(self):
        self._lines.close()
        self._socket.close()


class Pings(Daemon):
    """A steady stream, which has had its first reply when `start` returns."""

    def __init__(self, address, log_path):
        super().__init__([*_PING, "-D", f"-i{_PING_SECONDS}", address], log_path, self._replies)

    def summary(self):
        """Wait for one more reply, so that a silence up to now is counted in full."""
        now = time.time()
        eventually(lambda: max(self._replies().values()) > now, _TIMEOUT)
        replies = self._replies()
        sent = max(replies) - min(replies) + 1
        times = sorted(replies.values())
        silence = max(later - earlier for earlier, later in itertools.pairwise(times))
        return (
            f"lost {sent - len(replies)} of {sent} pings; the longest silence was {silence:.2f} s"
        )

    def _replies(self):
        """The time of each, by its sequence number."""
        found = re.findall(r"\[(.*)\] \d+ bytes from .* icmp_seq=(\d+) ", self.log_of_this_run())
        return {int(number): float(stamp) for stamp, number in found}
