"""The identity that a database and an etcd share, and how two sides' histories relate."""

import enum
import json
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from networking_calico.model import resources

# So that they fit in their column. An etcd from further back looks like another pair's.
_MOST_EARLIER_IDS = 40


class Pair(NamedTuple):
    id: str = ""  # "" before format 3, or before the first advance
    earlier: Mapping[str, int] = {}  # each earlier ID, oldest first, and its highest possible count
    host: str = ""  # where the ID was written into etcd

    @property
    def all_ids(self) -> set[str]:
        return {self.id, *self.earlier} - {""}

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def decode(cls, value: bytes) -> "Pair":
        """Junk counts as absent."""
        match resources.decode(value):
            case {"id": str(pair_id), "earlier": dict(earlier), "host": str(host)}:
                counts = {each: n for each, n in earlier.items() if isinstance(n, int)}
                return cls(pair_id, counts, host)
        return cls()


class Point(NamedTuple):
    """Where one side stands."""

    pair: Pair
    serial: int  # the marker's count
    # The revision at which etcd stored that count. The database has 0 while it waits to write one.
    revision: int


class Relation(enum.Enum):
    IN_STEP = enum.auto()
    ETCD_BEHIND = enum.auto()  # it holds nothing, or an earlier point of the database's history
    DATABASE_BEHIND = enum.auto()  # or it has forked
    UNRELATED = enum.auto()


def relate(database: Point, etcd: Point) -> Relation:
    """``etcd`` must have been read after ``database``."""
    ours, theirs = database.pair, etcd.pair
    if ours.id and theirs.id and ours.all_ids.isdisjoint(theirs.all_ids):
        return Relation.UNRELATED
    # A server of format 2 advances the marker, and leaves a missing or an old ID as it is.
    is_level = (etcd.serial, etcd.revision) == (database.serial, database.revision)
    is_in_mid_step = theirs.id in ("", ours.id) and etcd.serial == database.serial + 1
    if is_level or is_in_mid_step:
        return Relation.IN_STEP
    highest = database.serial if theirs.id == ours.id else ours.earlier.get(theirs.id, 0)
    is_empty = not (theirs.id or etcd.serial)
    is_known = theirs.id == ours.id or theirs.id in ours.earlier
    if is_empty or (is_known and etcd.serial <= highest):
        return Relation.ETCD_BEHIND
    return Relation.DATABASE_BEHIND


def mint(*ancestors: Point) -> Pair:
    """A new ID that descends from each of these points."""
    earlier: dict[str, int] = {}
    for point in ancestors:
        for pair_id, count in (*point.pair.earlier.items(), (point.pair.id, point.serial)):
            earlier[pair_id] = max(count, earlier.pop(pair_id, 0))
    return Pair(secrets.token_hex(8), dict(list(earlier.items())[-_MOST_EARLIER_IDS:]))
