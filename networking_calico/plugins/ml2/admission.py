"""Refuse API requests for addresses that aren't the caller's, or for stateless security groups.

Each check runs inside the request's transaction, and judges only what the request adds, as it is
about to be stored. No message names an object of another project; only the log does.
"""

import ipaddress
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron.db import models_v2
from neutron_lib import exceptions
from neutron_lib.api.definitions import allowedaddresspairs
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_db import exception as db_exception
from oslo_log import log

from networking_calico.config import Settings
from networking_calico.db.database import Snapshot
from networking_calico.db.tables import turns
from networking_calico.model import addresses, grants
from networking_calico.model.grants import Grants, Range, Refusal
from networking_calico.sources import ranges

LOG = log.getLogger(__name__)

_TURN_NAME = "addresses"


class _RefusalError(exceptions.NeutronException):
    message = "%(problem)s. %(cure)s."

    def __init__(self, problem: str, cure: str) -> None:
        super().__init__(problem=problem, cure=cure)  # type: ignore[no-untyped-call]


class AddressNotGrantedError(_RefusalError, exceptions.NotAuthorized):
    """HTTP 403."""


class AddressInUseError(_RefusalError, exceptions.Conflict):
    """HTTP 409."""


class StatelessGroupError(exceptions.BadRequest):
    message = "Calico enforces every security group as stateful. Leave stateful true."


class Admission:
    """The methods take ML2's contexts. A tenant has neither the admin nor the service role."""

    def __init__(self, settings: Settings) -> None:
        self._tenant_ranges = settings.tenant_ranges
        self._refuses_overlaps = settings.refuses_overlaps

    def subscribe(self) -> None:
        for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
            registry.subscribe(_check_group, resources.SECURITY_GROUP, event)
        # Neutron has no event for a pool's prefixes.
        db_api.sqla_listen(models_v2.SubnetPoolPrefix, "before_insert", _check_pool_prefix)

    def check_subnet(self, context: Any) -> None:
        """For a subnet that is created or updated."""
        new, old = context.current, context.original or {}
        has_new_range = new["cidr"] != old.get("cidr")
        has_new_gateway = new["gateway_ip"] != old.get("gateway_ip")
        # A subnet that waits for prefix delegation never reaches etcd, nor do its addresses.
        if new["cidr"] == addresses.UNDELEGATED_PREFIX or not (has_new_range or has_new_gateway):
            return
        request = _Request(context)
        if not request.is_on_bindable_network():
            return
        subnet = _as_range(new)
        if request.is_tenants and has_new_range:
            granted = Grants(self._tenant_ranges, ranges.shared_pools(request.snapshot))
            _refuse(granted.why_ungranted(subnet))
            if self._refuses_overlaps:
                _refuse(granted.why_pool_is_needed(subnet), AddressInUseError)
        if request.is_tenants:
            _refuse(grants.why_bad_gateway(subnet))
        # Neutron gives every project's L3 HA routers one and the same range, with no owner.
        is_neutrons_own = not (request.is_tenants or subnet.project_id)
        if self._refuses_overlaps and has_new_range and not is_neutrons_own:
            turn = request.read_turn()
            _check_overlap(request.snapshot, subnet)
            request.take_turn(turn)

    def check_subnet_deletion(self, context: Any) -> None:
        """Refuse while an address pair lies in the range, which another project may get next."""
        if not _is_tenant(context.plugin_context):
            return
        request, subnet = _Request(context), _as_range(context.current)
        if not request.is_on_bindable_network():
            return
        turn = request.read_turn()
        for pair in ranges.read_pairs(request.snapshot, {subnet.network_id}):
            if subnet.holds(pair.address):
                problem = f"A port on this network has {pair.address} as an address pair"
                raise AddressInUseError(problem, "Remove that pair first")
        request.take_turn(turn)

    def check_port(self, context: Any) -> None:
        """For a port that is created or updated."""
        if not _is_tenant(context.plugin_context):
            return
        port = context.current
        if not (added := _single_pairs(port) - _single_pairs(context.original or {})):
            return
        request = _Request(context)
        if not request.is_on_bindable_network():
            return
        turn = request.read_turn()
        subnets = ranges.read_ranges(request.snapshot, {port["network_id"]})
        for address, owners in sorted(ranges.owners_of(request.snapshot, added).items()):
            _refuse(grants.why_bad_pair(address, port["project_id"], subnets, owners))
        request.take_turn(turn)


class _Request:
    """The transaction of a request for a subnet or a port.

    Concurrent requests could invalidate each other's checks, so they use optimistic locking. Each
    reads a counter (the turn), checks, and increments it by compare-and-swap. If that fails,
    Neutron retries the request. Unlike a row lock, this works between Galera's writers.
    """

    def __init__(self, context: Any) -> None:
        session = context.plugin_context.session
        session.flush()
        self._connection = session.connection()
        self._network_id = context.current["network_id"]
        self.snapshot = Snapshot(self._connection)
        self.is_tenants = _is_tenant(context.plugin_context)

    def is_on_bindable_network(self) -> bool:
        return bool(ranges.bindable_networks(self.snapshot, {self._network_id}))

    def read_turn(self) -> int | None:
        statement = sa.select(turns.c.turn).where(turns.c.name == _TURN_NAME)
        turn: int | None = self._connection.execute(statement).scalar()
        return turn

    def take_turn(self, as_read: int | None) -> None:
        if as_read is None:
            # If two requests insert at once, Neutron retries the one that gets a duplicate key.
            self._connection.execute(turns.insert().values(name=_TURN_NAME, turn=1))
            return
        unchanged = turns.update().where(turns.c.name == _TURN_NAME, turns.c.turn == as_read)
        if not self._connection.execute(unchanged.values(turn=as_read + 1)).rowcount:
            busy = AddressInUseError("Too many requests for addresses came at once", "Try again")
            raise db_exception.RetryRequest(busy)


def _check_overlap(snapshot: Snapshot, subnet: Range) -> None:
    others = [
        other
        for other in ranges.read_ranges(snapshot, None)
        if other.network_id != subnet.network_id and other.prefix.overlaps(subnet.prefix)
    ]
    bindable = ranges.bindable_networks(snapshot, {other.network_id for other in others})
    for other in others:
        if other.network_id in bindable:
            LOG.info(
                "Refusing %s: it overlaps subnet %s, %s", subnet.prefix, other.id, other.prefix
            )
            raise AddressInUseError(
                f"{subnet.prefix} overlaps a subnet of another network",
                "This cloud routes all networks in one address space, so choose another range",
            )


def _check_group(_resource: str, event: str, _trigger: Any, payload: Any) -> None:
    was_stateful = event == events.PRECOMMIT_CREATE or payload.states[0]["stateful"]
    if was_stateful and not payload.latest_state["stateful"]:
        raise StatelessGroupError


def _check_pool_prefix(_mapper: Any, connection: "sa.Connection", prefix: Any) -> None:
    """Stop a tenant from adding a prefix to a shared pool, which would grant it that range."""
    caller = sa.inspect(prefix).session.info.get("using_context")
    is_tenants = caller is not None and _is_tenant(caller)
    if is_tenants and ranges.is_shared_pool(Snapshot(connection), prefix.subnetpool_id):
        raise AddressNotGrantedError(
            "This subnet pool is shared with everyone", "Ask an administrator to change it"
        )


def _is_tenant(caller: Any) -> bool:
    return not (caller.is_admin or caller.is_service_role)


def _refuse(refusal: Refusal | None, error: type[_RefusalError] = AddressNotGrantedError) -> None:
    if refusal:
        raise error(*refusal)


def _as_range(subnet: Mapping[str, Any]) -> Range:
    return Range(
        subnet["id"],
        subnet["network_id"],
        subnet["project_id"] or "",
        ipaddress.ip_network(subnet["cidr"], strict=False),
        subnet["gateway_ip"],
        subnet["subnetpool_id"],
    )


def _single_pairs(port: Mapping[str, Any]) -> set[str]:
    """The address pairs that are single addresses. Wider ones never reach etcd."""
    pairs = port.get(allowedaddresspairs.ADDRESS_PAIRS) or ()
    return {address for pair in pairs if (address := addresses.single(str(pair["ip_address"])))}
