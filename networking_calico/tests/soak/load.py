"""Clients that call Neutron's API as fast as it answers."""

import collections
import concurrent.futures
import contextlib
import random
import threading

import requests

from networking_calico.tests.rig.api import TIMEOUT, ApiError
from networking_calico.tests.rig.waiting import POLL_SECONDS, eventually
from networking_calico.tests.soak.tenant import CALL_WEIGHTS

CLIENTS = 4


class Load:
    """All clients work on one tenant at a time, so their calls collide.

    `outcomes` counts by (call, outcome): "done", "refused" with a 4xx, or "failed" in a fault.
    """

    def __init__(self, nodes, dice):
        self._tenant = None
        self._served = set()
        self.outcomes = collections.Counter()
        self._nodes = nodes
        self._dice = [random.Random(dice.random()) for _ in range(CLIENTS)]

    @contextlib.contextmanager
    def running(self, tenant):
        """When the block ends, every call has returned."""
        self._tenant, stop = tenant, threading.Event()
        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self._run_client, number, stop) for number in range(CLIENTS)]
            try:
                yield
            finally:
                stop.set()
        for client in clients:
            self.outcomes += client.result()

    def turn_to(self, tenant):
        """Return once a call for this tenant is done, so that no fault meets an idle cloud."""
        self._served.discard(tenant)
        self._tenant = tenant
        eventually(lambda: tenant in self._served, TIMEOUT)

    def _run_client(self, number, stop):
        dice, outcomes = self._dice[number], collections.Counter()
        while not stop.is_set():
            serving = [node for node in self._nodes if node.is_serving]
            if not serving:
                stop.wait(POLL_SECONDS)
                continue
            api = serving[number % len(serving)].neutron.api
            [call] = dice.choices(list(CALL_WEIGHTS), list(CALL_WEIGHTS.values()))
            tenant = self._tenant
            outcome = _outcome_of(call, tenant, api, dice)
            outcomes[call.__name__, outcome] += 1
            if outcome == "done":
                self._served.add(tenant)
        return outcomes


def _outcome_of(call, *args):
    try:
        call(*args)
    except ApiError as error:
        return "refused" if error.status < 500 else "failed"
    except requests.RequestException:
        return "failed"
    return "done"
