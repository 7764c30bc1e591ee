"""The DHCP agent with many guests. It runs in namespaces of its own."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from networking_calico.tests import CHECKOUT
from networking_calico.tests.benchmark.figures import Figure
from networking_calico.tests.rig.dhcp_agent import Agent
from networking_calico.tests.rig.dhcp_guest import HOST_NAME, Guest, endpoint_document, key_of
from networking_calico.tests.rig.etcd import Etcd
from networking_calico.tests.rig.folder import temporary_folder
from networking_calico.tests.rig.keys import SUBNETS
from networking_calico.tests.rig.namespaces import refuse_the_machines_network
from networking_calico.tests.rig.process import run

GUESTS, NETWORKS = 200, 50
_IN_NAMESPACES = (
    'source "$0/tools/lib.sh"; need_packages busybox dnsmasq-base iproute2 procps; '
    'in_namespaces "$@"'
)


def dhcp(bench):
    """200 guests on 50 networks start together, and then one more. It needs root."""
    module = [sys.executable, "-m", __name__, str(bench.runs)]
    together, one_more, megabytes = json.loads(run("bash", "-c", _IN_NAMESPACES, CHECKOUT, *module))
    yield Figure("DHCP, all have leases", GUESTS, together, target=20_000, of="guests")
    yield Figure("DHCP, one more from its tap", GUESTS, one_more, target=1000, of="guests")
    yield Figure("DHCP, agent and dnsmasqs", GUESTS, megabytes, target=250, unit="MB", of="guests")


def _measure(runs):
    refuse_the_machines_network("tools/benchmark")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())
        etcd = stack.enter_context(Etcd(folder / "etcd"))
        agent = stack.enter_context(Agent(folder, HOST_NAME, etcd))
        for n in range(NETWORKS):
            subnet = {
                "network_id": f"net-{n}",
                "cidr": f"10.{n}.0.0/16",
                "gateway_ip": f"10.{n}.0.1",
            }
            etcd.put(f"{SUBNETS}{n}", subnet)
        documents = (
            endpoint_document(f"net-{n % NETWORKS}", f"10.{n % NETWORKS}.1.{n // NETWORKS}")
            for n in range(GUESTS + runs)
        )
        guests = [stack.enter_context(Guest(folder, each)) for each in documents]

        together = _boot_ms(etcd, guests[:GUESTS], _udhcpc)
        megabytes = sum(map(_megabytes, (agent.pid, *agent.dnsmasqs().values())))
        one_more = [_boot_ms(etcd, [each], _eager_udhcpc) for each in guests[GUESTS:]]
    return together, statistics.median(one_more), megabytes


def _boot_ms(etcd, guests, ask):
    """From the first tap to the last lease."""
    etcd.put_many({key_of(each.document): each.document for each in guests})
    started, waits = time.perf_counter(), []
    for guest in guests:
        guest.plug()
        waits.append(ask(guest))
    if not all(wait() for wait in waits):
        raise RuntimeError("A guest got no lease")
    return (time.perf_counter() - started) * 1000


def _udhcpc(guest):
    client = _start(guest.udhcpc_command("-q", "-n", "-t120"))
    return lambda: client.wait() == 0


def _eager_udhcpc(guest):
    """The client repeats a request only after a second, which would hide the agent's time."""

    def attempt():
        client = _start(guest.udhcpc_command("-q", "-n", "-t1"))
        try:
            return client.wait(0.25) == 0
        except subprocess.TimeoutExpired:
            client.kill()
            return client.wait() == 0

    return lambda: any(attempt() for _ in range(100))


def _start(command):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _megabytes(pid):
    """Its proportional share: the processes have dnsmasq's code and libraries in common."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(each.split()[1]) for each in lines if each.startswith("Pss:")) * 1024 / 1e6


if __name__ == "__main__":
    print(json.dumps(_measure(int(sys.argv[1]))))
