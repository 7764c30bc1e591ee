"""Neutron's own IPAM driver, extended so that it allocates no address that another network uses.

That can happen only where subnets overlap, as they may after Calico's own driver. Choosing again
here is quicker than retrying the request, and a retried bulk request would keep its addresses.
"""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import netaddr
from neutron.ipam import driver, exceptions, requests
from neutron.ipam.drivers.neutrondb_ipam.driver import NeutronDbPool
from neutron_lib.db import api as db_api
from oslo_config import cfg

from networking_calico.db.database import Snapshot
from networking_calico.plugins.ml2.admission import in_use_elsewhere
from networking_calico.sources import ranges

# Like Neutron, choose among the first so many free addresses, so that two requests seldom collide.
_WINDOW = 1000


def replace_internal_driver(conf: cfg.ConfigOpts) -> None:
    """An operator's own IPAM driver stays."""
    if conf.ipam_driver == "internal":
        conf.set_override("ipam_driver", "calico")


class CalicoIpam(NeutronDbPool):
    def get_allocator(self, subnet_ids: list[str]) -> "_Allocator":
        return _Allocator(self, self._context, subnet_ids)


class _Allocator(driver.SubnetGroup):
    def __init__(self, pool: CalicoIpam, context: Any, subnet_ids: list[str]) -> None:
        self._pool, self._context, self._subnet_ids = pool, context, subnet_ids

    def allocate(self, address_request: Any) -> tuple[str, str]:
        """Returns the address and its subnet's ID."""
        with db_api.CONTEXT_WRITER.using(self._context) as session:
            neutrons = NeutronDbPool.get_allocator(self._pool, self._subnet_ids)
            address, subnet_id = neutrons.allocate(address_request)
            snapshot = Snapshot(session.connection())
            if not ranges.is_held_elsewhere(snapshot, address, subnet_id):
                return address, subnet_id
            if isinstance(address_request, requests.SpecificAddressRequest):
                raise in_use_elsewhere(address)
            self._pool.get_subnet(subnet_id).deallocate(address)
            return self._allocate_unused(snapshot)

    def _allocate_unused(self, snapshot: Snapshot) -> tuple[str, str]:
        for subnet_id in self._subnet_ids:
            subnet = self._pool.get_subnet(subnet_id)
            for address in _unused_addresses(snapshot, subnet_id, subnet.get_details()):
                # A bulk request allocates all its addresses before any port has one.
                with contextlib.suppress(exceptions.IpAddressAlreadyAllocated):
                    return subnet.allocate(requests.SpecificAddressRequest(address)), subnet_id
        raise exceptions.IpAddressGenerationFailureAllSubnets


def _unused_addresses(snapshot: Snapshot, subnet_id: str, details: Any) -> Iterator[Any]:
    """Those in the subnet's allocation pools that no port has, on any network."""
    every = {each.id: each for each in ranges.read_ranges(snapshot, None)}
    overlapping = {
        each.id for each in every.values() if each.prefix.overlaps(every[subnet_id].prefix)
    }
    allocations = ranges.read_allocations(snapshot, ranges.BY_SUBNET, overlapping)
    used = netaddr.IPSet(each.address for each in allocations if each.is_routable)
    unused = iter(netaddr.IPSet(details.allocation_pools) - used)
    while window := list(itertools.islice(unused, _WINDOW)):
        yield from random.sample(window, len(window))
