"""Requests that arrive together."""

import concurrent.futures
import threading

from networking_calico.tests.rig.api import ApiError
from networking_calico.tests.rig.waiting import eventually


def make_overlapping_subnets_at_once(api, first_address, other_api=None):
    """Return the ten statuses, sorted. With `other_api`, half of the requests go there."""
    networks = [api.create("network") for _ in range(10)]
    together = threading.Barrier(len(networks))

    def make(number, network):
        own = other_api if other_api and number % 2 else api
        # Another Galera writer may not have the network yet.
        eventually(lambda: own.list("network", id=network["id"]))
        together.wait()
        try:
            cidr = f"{first_address}/{16 + number}"
            own.create("subnet", network_id=network["id"], ip_version=4, cidr=cidr)
        except ApiError as error:
            return error.status
        return 201

    with concurrent.futures.ThreadPoolExecutor(len(networks)) as pool:
        return sorted(pool.map(make, range(len(networks)), networks))
