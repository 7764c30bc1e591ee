"""A stand-in for BGP and the data centre's routers."""

from networking_calico.tests.rig.namespaces import ip
from networking_calico.tests.rig.process import run
from networking_calico.tests.rig.vms.repeating import Repeating

# The tests reach the guests from this address, which is on the router.
CLIENT = "192.0.2.1"
_CONVERGENCE_SECONDS = 0.02


class Router(Repeating):
    """Routes each guest's address to the host whose own route to it has the lowest metric."""

    def __init__(self, hosts):
        super().__init__(_CONVERGENCE_SECONDS)
        self._hosts = hosts
        self._next_hops = {}

    def start(self):
        run("sysctl", "net.ipv4.ip_forward=1")
        ip(f"address add {CLIENT} dev lo")
        super().start()

    def step(self):
        best = self._best_next_hops()
        for address in self._next_hops.keys() - best.keys():
            ip(f"route delete {address}")
        for address, next_hop in best.items() - self._next_hops.items():
            ip(f"route replace {address} via {next_hop}")
        self._next_hops = best

    def _best_next_hops(self):
        offers = {}
        for host in self._hosts:
            for route in host.routes_to_guests():
                # Between equal metrics, the route in use stays.
                is_a_change = self._next_hops.get(route.address) != host.address
                offer = (route.metric, is_a_change, host.address)
                offers.setdefault(route.address, []).append(offer)
        return {address: min(each)[-1] for address, each in offers.items()}
