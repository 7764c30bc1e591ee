"""Refuse requests for addresses that aren't the caller's, and for stateless security groups.

The checks judge the rows that a transaction is about to commit, whichever API call wrote them. They
look only at what it adds, so older objects can still be edited. A *tenant* is a caller with neither
the admin nor the service role. No message to a tenant names an object of another project.
"""

import contextlib
import ipaddress
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib import exceptions
from oslo_log import log
from sqlalchemy.sql.expression import TableClause

from networking_calico.config.settings import Settings
from networking_calico.db.database import Database, Snapshot
from networking_calico.db.tables import turns
from networking_calico.model import bindings, ownership
from networking_calico.model.ownership import Grants, Range, Refusal
from networking_calico.recording.targets import AFFECTS_RIVALS, RowChange
from networking_calico.sources import ranges, relations, rivals
from networking_calico.sources import schema as s
from networking_calico.util.text import printable

LOG = log.getLogger(__name__)

_ONE_SPACE = "This cloud routes all networks in one address space"
_SUBNETS_TURN = "addresses"


class _RefusalError(exceptions.NeutronException):
    """Logs itself, because Neutron's own line for a 4xx reply gives no reason."""

    message = "%(problem)s. %(cure)s."

    def __init__(self, problem: str, cure: str, *, only_for_the_log: str = "") -> None:
        super().__init__(problem=problem, cure=cure)  # type: ignore[no-untyped-call]
        LOG.info("Calico driver refuses a request: %s", printable(problem + only_for_the_log))


class AddressNotGrantedError(_RefusalError, exceptions.NotAuthorized):
    """HTTP 403."""


class AddressInUseError(_RefusalError, exceptions.Conflict):
    """HTTP 409."""


class StatelessGroupError(_RefusalError, exceptions.Conflict):
    """HTTP 409."""


def in_use_elsewhere(address: str) -> AddressInUseError:
    problem = f"{address} is in use on another network"
    return AddressInUseError(problem, f"{_ONE_SPACE}, so choose another address")


def admit(
    settings: Settings,
    database: Callable[[], Database],
    connection: "sa.Connection",
    contexts: Collection[Any],
    changes: Sequence[RowChange],
) -> None:
    """Raise unless the transaction on ``connection`` may commit. An unknown caller is a tenant."""
    is_tenant = not (contexts and all(each.is_admin or each.is_service_role for each in contexts))
    request = _Admission(settings, database, connection, changes, is_tenant=is_tenant)
    request.check_groups()
    request.check_reserved_addresses()
    request.check_running_vms()
    if is_tenant:
        request.check_shares_and_pools()
        request.check_address_pairs()
    request.check_subnets()


class _Admission:
    """One transaction's changes, and two views of the database: its own, and what is committed."""

    def __init__(
        self,
        settings: Settings,
        database: Callable[[], Database],
        connection: "sa.Connection",
        changes: Sequence[RowChange],
        *,
        is_tenant: bool,
    ) -> None:
        self._settings = settings
        self._database = database
        self._connection = connection
        self._changes = changes
        self._is_tenant = is_tenant
        self._own = Snapshot(connection)

    def check_groups(self) -> None:
        if False in self._written(s.groups, "stateful"):
            raise StatelessGroupError(
                "Calico enforces every security group as stateful", "Leave stateful true"
            )

    def check_reserved_addresses(self) -> None:
        """Refuse the gateway of another project's subnet, and all else outside its pools."""
        # A router's port may have such an address, so it must not become a VM's port.
        whole_ports = {
            each.values["id"]
            for each in self._writes(s.ports, "device_owner")
            if bindings.is_network_device(each.old_values["device_owner"])
        }
        added = set()
        if self._is_tenant:
            # Neutron makes a floating IP's port as an administrator, so judge the floating IP.
            whole_ports |= self._written(s.floating_ips, "floating_port_id")
            added = {
                (each.values["port_id"], str(each.values["ip_address"]))
                for each in self._writes(s.allocations, "ip_address")
            }
        port_ids = whole_ports.union(port_id for port_id, _ in added if port_id)
        new = [
            each
            for each in ranges.read_allocations(self._own, ranges.BY_PORT, port_ids)
            if each.port_id in whole_ports or (each.port_id, each.address) in added
        ]
        for _, refusal in ranges.reserved_among(self._own, new):
            raise AddressNotGrantedError(*refusal)

    def check_running_vms(self) -> None:
        """Refuse to let a port win an address that another port's endpoint has now."""
        port_ids = self._ports_that_may_gain()
        if not (contested := rivals.contested_addresses(self._own, port_ids)):
            return
        after = rivals.claims_to(self._own, contested)
        with self._committed() as committed:
            before = rivals.claims_to(committed, contested)
        for loss in ownership.taken_away(before, after):
            if loss.winner in port_ids:
                raise AddressInUseError(
                    f"{loss.address} is in use by another VM, which this request would cut off",
                    f"{_ONE_SPACE}, so first replace that address with another",
                    only_for_the_log=f"; port {loss.winner} would take it",
                )

    def check_shares_and_pools(self) -> None:
        """A pool that is shared with everyone grants its range, so no tenant may change one."""
        for table in (s.network_shares, s.pool_shares):
            written = {
                (each.values["object_id"], each.values["target_project"])
                for each in self._writes(table, "target_project")
            }
            if written & ranges.false_wildcards(self._own, table, {each for each, _ in written}):
                raise AddressNotGrantedError(
                    "This target would share the object with everyone",
                    "Give one project's ID, or ask an administrator",
                )
        if not (pool_ids := self._pools_changed()):
            return
        with self._committed() as committed:
            views = (self._own, committed)
            if any(ranges.shared_with_everyone(each, s.pool_shares, pool_ids) for each in views):
                raise AddressNotGrantedError(
                    "A project may not change a subnet pool that is shared with everyone, or move "
                    "a subnet out of one",
                    "Ask an administrator to change it",
                )

    def check_address_pairs(self) -> None:
        """Keep each pair inside a subnet of its network: another project may get a freed range."""
        port_ids = self._written(s.address_pairs, "port_id")
        pairs = ranges.read_pairs(self._own, ranges.PAIRS_BY_PORT, port_ids)
        deleted = [each.values for each in self._of(s.subnets) if each.is_delete]
        network_ids = {each.network_id for each in pairs} | {each["network_id"] for each in deleted}
        if not network_ids:
            return
        # An ID's first two digits spread the networks over 256 rows, so none needs cleaning up.
        with self._committed({f"pairs {each[:2]}" for each in network_ids}) as committed:
            # Neutron deletes and inserts all of a port's pairs to change one.
            added = pairs - ranges.read_pairs(committed, ranges.PAIRS_BY_PORT, port_ids)
            for _, refusal in ranges.bad_pairs_among(committed, added):
                raise AddressNotGrantedError(*refusal)
            for subnet in deleted:
                _refuse_if_pair_within(committed, subnet["network_id"], str(subnet["cidr"]))

    def check_subnets(self) -> None:
        new_ranges = self._written(s.subnets, "id", if_touched="cidr")
        changed = new_ranges | self._written(s.subnets, "id", if_touched="gateway_ip")
        network_ids = {
            each.values["network_id"]
            for each in self._of(s.subnets)
            if each.values["id"] in changed
        }
        # The subnets of a network that Calico can't bind were not judged when they were made.
        shares = self._writes(s.network_shares, "action") if self._is_tenant else []
        made_external = {
            e.values["object_id"] for e in shares if e.values["action"] == ranges.EXTERNAL
        }
        entering = ranges.unbindable_networks(self._own, made_external)

        routed = ranges.routed_networks(self._own, network_ids | entering)
        subnets = ranges.read_ranges(self._own, routed)
        new = [each for each in subnets if each.id in new_ranges or each.network_id in entering]
        if self._is_tenant:
            self._check_grants(new)
            self._check_gateways({*new, *(each for each in subnets if each.id in changed)})
        else:
            # Neutron gives every project's L3 HA routers one and the same range, with no owner.
            new = [each for each in new if each.project_id]
        if new and self._settings.refuses_overlaps:
            self._check_overlaps(new)

    def _check_grants(self, subnets: Sequence[Range]) -> None:
        if not subnets:
            return
        granted = Grants(self._settings.tenant_ranges, ranges.shared_pools(self._own))
        for subnet in subnets:
            _refuse(granted.why_ungranted(subnet))
            if self._settings.refuses_overlaps:
                _refuse(granted.why_pool_is_needed(subnet), AddressInUseError)

    def _check_gateways(self, subnets: Collection[Range]) -> None:
        for subnet in subnets:
            _refuse(ownership.why_bad_gateway(subnet))
            gateway = subnet.gateway_ip
            if gateway and ranges.is_held_elsewhere(self._own, gateway, subnet.id):
                raise in_use_elsewhere(gateway)

    def _check_overlaps(self, new: Sequence[Range]) -> None:
        with self._committed({_SUBNETS_TURN}) as committed:
            every = {each.id: each for each in (*ranges.read_ranges(committed, None), *new)}
            suspects = [every[each] for each in ownership.overlaps_among(every.values())]
            routed = ranges.routed_networks(committed, {each.network_id for each in suspects})
        routed.update(each.network_id for each in new)
        overlaps = ownership.overlaps_among(each for each in suspects if each.network_id in routed)
        for subnet in new:
            if other := overlaps.get(subnet.id):
                raise self._overlap_error(subnet, other)

    def _overlap_error(self, subnet: Range, other: Range) -> AddressInUseError:
        problem = f"{subnet.prefix} overlaps a subnet of another network"
        which, cure = f": {other.id}, {other.prefix}", f"{_ONE_SPACE}, so choose another range"
        if self._is_tenant:
            return AddressInUseError(problem, cure, only_for_the_log=which)
        return AddressInUseError(
            problem + which,
            f"{cure}. To split one range between networks by their allocation pools, set [calico] "
            "refuse_overlapping_subnets = false",
        )

    def _ports_that_may_gain(self) -> set[str]:
        port_ids = self._written(s.floating_ips, "fixed_port_id")
        for table, (_, id_column, columns) in AFFECTS_RIVALS.items():
            if table in (s.ports, s.bindings, s.allocations, s.address_pairs):
                port_ids.update(each.values[id_column] for each in self._writes(table, *columns))
        for table in (s.networks, s.routers):
            enabled = {
                e.values["id"] for e in self._of(table) if e.turns("admin_state_up", on=True)
            }
            port_ids |= relations.ports_behind(self._own, table, enabled)
        return port_ids - {None}

    def _pools_changed(self) -> set[str]:
        # Neutron also updates a pool's row, in a column of its own, whenever it takes a subnet.
        pools = (each for each in self._of(s.pools) if each.touches("name", "is_default"))
        pool_ids = {each.values["id"] for each in pools}
        pool_ids.update(each.values["subnetpool_id"] for each in self._of(s.pool_prefixes))
        pool_ids.update(each.values["object_id"] for each in self._of(s.pool_shares))
        for moved in (each for each in self._of(s.subnets) if each.updates("subnetpool_id")):
            pool_ids |= {moved.old_values["subnetpool_id"], moved.values["subnetpool_id"]}
        return pool_ids - {None}

    def _of(self, table: TableClause) -> list[RowChange]:
        return [each for each in self._changes if each.table == table.name]

    def _writes(self, table: TableClause, *columns: str) -> list[RowChange]:
        """The inserts, and the updates of any of these columns."""
        return [each for each in self._of(table) if not each.is_delete and each.touches(*columns)]

    def _written(self, table: TableClause, column: str, if_touched: str = "") -> set[Any]:
        """The column's values in the rows where it, or else ``if_touched``, was written."""
        return {each.values[column] for each in self._writes(table, if_touched or column)} - {None}

    @contextlib.contextmanager
    def _committed(self, turn_names: Collection[str] = ()) -> Iterator[Snapshot]:
        """Take these turns, and then read what has been committed, on another connection.

        Two requests that could undo each other's check update the same row, so the second waits
        for the first to commit, and then sees its rows. A mere lock would not do: only a write
        conflicts between Galera's nodes. There, and if both insert the row, Neutron retries one.
        """
        for name in sorted(turn_names):
            step = turns.update().where(turns.c.name == name).values(turn=turns.c.turn + 1)
            if not self._connection.execute(step).rowcount:
                self._connection.execute(turns.insert().values(name=name, turn=1))
        with self._database().snapshot() as snapshot:
            yield snapshot


def _refuse_if_pair_within(snapshot: Snapshot, network_id: str, cidr: str) -> None:
    prefix = ipaddress.ip_network(cidr, strict=False)
    routed = ranges.routed_networks(snapshot, {network_id})
    for pair in sorted(ranges.read_pairs(snapshot, ranges.PAIRS_BY_NETWORK, routed)):
        if ipaddress.ip_address(pair.address) in prefix:
            problem = f"A port on this network has {pair.address} as an address pair"
            raise AddressInUseError(problem, "Remove that pair first")


def _refuse(refusal: Refusal | None, error: type[_RefusalError] = AddressNotGrantedError) -> None:
    if refusal:
        raise error(*refusal)
