"""Read etcd's side of the marker, from one member or from each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from networking_calico import background
from networking_calico.errors import Error
from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.model.keys import Keyspace
from networking_calico.model.pairs import Pair, Point, Relation, relate
from networking_calico.model.resources import Stored
from networking_calico.recovery.marker_row import MarkerRow, State

_MARKER = re.compile(rb"(\d{1,18}) (\d{1,18})")
_TRIES = 3


class Sighting(NamedTuple):
    """What one etcd holds."""

    client: Client
    cluster_id: str
    etcd_revision: int
    point: Point
    advanced_at: int  # by the clock of the database that advanced the marker
    pair: Stored | None
    election: Stored | None

    @property
    def leader(self) -> str:
        return self.election.value.decode(errors="replace") if self.election else ""


def sight(client: Client, keyspace: Keyspace) -> Sighting:
    keys = (keyspace.pair_key, keyspace.marker_key, keyspace.election_key)
    reply = client.call("kv/txn", {"success": [wire.get(key, 0, False) for key in keys]})
    pair, marker, election = map(wire.only_value, reply["responses"])
    serial, advanced_at = parse_marker(marker)
    point = Point(
        Pair.decode(pair.value) if pair else Pair(), serial, marker.revision if marker else 0
    )
    cluster_id = reply["header"].get("cluster_id", "")
    return Sighting(client, cluster_id, wire.revision_of(reply), point, advanced_at, pair, election)


def parse_marker(stored: Stored | None) -> tuple[int, int]:
    """The marker's count, and the database's time when that was written. Junk counts as absent."""
    match = _MARKER.fullmatch(stored.value) if stored else None
    return (int(match[1]), int(match[2])) if match else (0, 0)


def read_both_sides(
    row: MarkerRow, clients: Sequence[Client], keyspace: Keyspace
) -> tuple[State, list[Sighting]]:
    """Leaves out the clients that fail, and raises if all do."""
    state = row.read()
    for _ in range(_TRIES):
        before, found = state, _sight_each(clients, keyspace)
        if _all_in_step(before, found):
            break
        # Others may have advanced both sides between our two reads.
        state = row.read()
        found = [_wound_back(each, before, state) for each in found]
        if state.point == before.point or _all_in_step(before, found):
            break
    return before, found


def _all_in_step(state: State, found: Sequence[Sighting]) -> bool:
    return all(relate(state.point, each.point) is Relation.IN_STEP for each in found)


def _wound_back(etcd: Sighting, before: State, after: State) -> Sighting:
    """If the row has since reached etcd's count, then etcd stood where the row did before."""
    has_same_id = etcd.point.pair.id == before.pair_id == after.pair_id
    has_followed = before.serial + 1 < etcd.point.serial <= after.serial + 1
    return etcd._replace(point=before.point) if has_same_id and has_followed else etcd


def _sight_each(clients: Sequence[Client], keyspace: Keyspace) -> list[Sighting]:
    if len(clients) == 1:
        return [sight(clients[0], keyspace)]
    found, errors = [], []
    for future in [background.start(sight, client, keyspace) for client in clients]:
        try:
            found.append(future.result())
        except Error as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found
