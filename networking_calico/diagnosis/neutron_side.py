"""What ``status`` reads from the database alone."""

import datetime
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from networking_calico.db import tables
from networking_calico.db.database import Database
from networking_calico.errors import UnavailableError
from networking_calico.model.keys import Keyspace
from networking_calico.pending.table import Overview, PendingTable
from networking_calico.recovery import last_resync
from networking_calico.recovery.marker_row import MarkerRow
from networking_calico.sources import statuses

# The server checks the user's rights for this, and runs nothing.
_PLAN_OF_A_WRITE = sa.text(f"EXPLAIN UPDATE {tables.markers.name} SET resets = resets")


class InNeutron(NamedTuple):
    ports_by_host: Mapping[str, int]
    failed_ports: list[statuses.FailedPorts]
    heartbeats: Mapping[str, datetime.datetime]
    is_read_only: bool
    missing_tables: list[str]
    # These are not read unless all our tables exist.
    work: Overview | None = None
    last_resync: "last_resync.LastResync | None" = None
    denial: str = ""  # how the server refuses our user's writes


def read(database: Database, keyspace: Keyspace) -> InNeutron:
    with database.snapshot() as snapshot:
        ports = statuses.count_vm_ports(snapshot), statuses.count_failed_vm_ports(snapshot)
        heartbeats = statuses.read_heartbeats(snapshot)
    state = MarkerRow(database, keyspace).read()
    needed = list(tables.OF_FORMAT_2)
    if state.now and not state.is_format_2:
        needed += [tables.drift.name, tables.turns.name]
    missing = [name for name in needed if not database.has_tables([name])]
    found = InNeutron(*ports, heartbeats, database.is_read_only(), missing)
    if missing:
        return found
    return found._replace(
        work=PendingTable(database).overview(),
        last_resync=last_resync.read(database, keyspace),
        # A monitor may run as a user who can only read, so ask only if the workers' writes stop.
        denial="" if state.has_live_worker else _denial_of_writes(database),
    )


def figures_of(in_neutron: InNeutron) -> dict[str, float]:
    figures: dict[str, float] = {
        "vm_ports": sum(in_neutron.ports_by_host.values()),
        "failed_ports": sum(each.ports for each in in_neutron.failed_ports),
    }
    if work := in_neutron.work:
        figures |= {"pending_changes": work.rows, "pending_oldest_seconds": work.oldest_age}
    if last := in_neutron.last_resync:
        figures["last_resync_timestamp_seconds"] = last.finished_at
    return figures


def _denial_of_writes(database: Database) -> str:
    try:
        with database.snapshot() as snapshot:
            snapshot.fetch(_PLAN_OF_A_WRITE)
    except UnavailableError as error:
        if "denied" in str(error):
            return str(error).partition(": ")[2]
    return ""
