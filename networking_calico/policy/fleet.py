"""A whole cloud's endpoints, kept small, and sorted into kinds that need judging only once."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import strings
from networking_calico.policy import spans
from networking_calico.policy.datastore import Datastore
from networking_calico.policy.evaluate import cut_off_by
from networking_calico.policy.rules import DIRECTIONS, Endpoint, Peers, endpoint_of


class Vm(NamedTuple):
    """One endpoint. Making an ``Endpoint`` is slow, so that is left until one is needed."""

    alike: Endpoint  # the first that had the same labels and profiles
    host: str
    server_id: str
    port_id: str
    nets: Sequence[str]
    addresses: Mapping[str, range]  # its fixed IPs and its pairs, each with its span
    floating_ips: Mapping[str, str]  # the fixed IP of each

    def endpoint(self) -> Endpoint:
        return dataclasses.replace(
            self.alike,
            name=f"the endpoint of port {self.port_id}",
            stored_nets=self.nets,
            host=self.host,
            port_id=self.port_id,
            floating_ips=self.floating_ips,
            own_addresses=tuple(self.addresses),
        )


def vms_of(stored: Iterable[StoredEndpoint], datastore: Datastore) -> Iterator[Vm]:
    """Leaves out those that Felix can't read, which get no traffic."""
    known: dict[Hashable, Endpoint] = {}
    for each in stored:
        spec, nets = each.spec, each.nets
        try:
            key = (each.namespace, *each.labels.items(), *strings(spec.get("profiles")))
            alike = known.get(key) or endpoint_of(each, datastore.profiles)
            addresses = dict(map(_address_and_span, nets))
        except (TypeError, ValueError, OSError):  # A label is a list, say, or a net is none.
            continue
        if alike:
            known[key] = alike
            ids = each.ids or (str(spec.get("node")), "", each.name)
            yield Vm(alike, *ids, nets, addresses, each.floating_ips if "ipNATs" in spec else {})


def _address_and_span(net: str) -> tuple[str, range]:
    address, _, length = net.partition("/")
    bits = 128 if ":" in address else 32
    size = 1 << (bits - int(length or bits))
    first = spans.number_of(address)
    return address, range(first, first + size)


class Kinds:
    """Two VMs' addresses are of one kind if the policies of a direction can't tell them apart."""

    def __init__(self, datastores: Sequence[Datastore], direction: str) -> None:
        self._datastores = datastores
        self._direction = direction
        self._numbers: dict[Hashable, int] = {}
        self._of_labels = functools.cache(self._find_for_labels)
        self._of_host = functools.cache(self._find_for_host)

    def of(self, vm: Vm, address: str) -> Hashable:
        policies, peers = self._of_labels(vm.alike)
        kind = (policies, self._of_host(vm.host), ":" in address)
        if not peers:
            return kind
        endpoint = vm.endpoint()
        alone = {each: each.with_endpoints(endpoint) for each in self._datastores}
        return kind, *(alone[datastore].includes(own, address) for datastore, own in peers)

    def _find_for_labels(self, alike: Endpoint) -> tuple[int, list[tuple[Datastore, Peers]]]:
        """A number for its policies, and their few criteria for the VM's own address."""
        tiers = (each.tiers_of(alike, self._direction) for each in self._datastores)
        peers = [
            (datastore, own)
            for datastore in self._datastores
            for rule in datastore.rules_of(alike, self._direction)
            if (own := rule.peers(self._direction)[0])
        ]
        return self._number((alike.profiles, *tiers)), peers

    def _find_for_host(self, host: str) -> int:
        return self._number(tuple(each.hosts.character(host) for each in self._datastores))

    def _number(self, description: Hashable) -> int:
        """A number is quicker to look up than the description."""
        return self._numbers.setdefault(description, len(self._numbers))


def cut_off(
    datastore: Datastore,
    vms: Iterable[Vm],
    judge: Callable[[Datastore, Endpoint, str], str] = cut_off_by,
) -> dict[tuple[str, str], set[str]]:
    """The ports that lose all new connections, by direction and the operator's policy or tier."""
    found, culprits = defaultdict(set), dict[Hashable, str]()
    kinds = {direction: Kinds([datastore], direction) for direction in DIRECTIONS}
    for vm in vms:
        for direction, own in kinds.items():
            key = (direction, *(own.of(vm, address) for address in vm.addresses))
            if key not in culprits:
                endpoint = vm.endpoint()
                culprits[key] = judge(datastore.with_endpoints(endpoint), endpoint, direction)
            if culprits[key]:
                found[direction, culprits[key]].add(vm.port_id)
    return dict(found)
