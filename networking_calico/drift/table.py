"""The table of wrong keys. The leader fills it, and any server that may repair takes from it."""

import enum
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_log import log

from networking_calico.db.database import Database, in_lists
from networking_calico.db.tables import Now, decoded, drift, encoded, is_due
from networking_calico.model import keys
from networking_calico.util.text import abridged, printable

# A key that has needed this many repairs, each within an hour of the last, is being fought over.
FIGHT_REPAIRS = 4
_KEYS_NAMED = 20

_LEASE_SECONDS = 10
_LONGEST_BACK_OFF_SECONDS = 60
_REMEMBER_SECONDS = 3600
_FIGHT_ENDS_AFTER_SECONDS = 600
# A repair takes a few seconds. A key that is wrong for longer than this needs an operator.
_OVERDUE_SECONDS = 10
_LOOK_AGAIN_SECONDS = 5

_IS_DUE = is_due(drift.c.due_at, _LONGEST_BACK_OFF_SECONDS)
_AGE = sa.func.abs(Now() - drift.c.since)  # The clock may step back.


_LONGEST_KEY = 500  # in a message
_LONGEST_STORED_KEY = 60_000  # A TEXT column takes 64 KB.
_IS_CUT_SHORT = sa.func.length(drift.c.etcd_key) >= _LONGEST_STORED_KEY

LOG = log.getLogger(__name__)

_PREVIEW = "preview with 'calico-resync --dry-run --format text', and run calico-resync"
_RUN_A_RESYNC = (
    "run calico-resync. Keys are repaired unasked only while a server with [calico] "
    "recovery_resync = always is up, and can write to etcd"
)
_STOP_THE_WRITER = (
    "stop that writer, or make it agree with Neutron. It may be a deployment tool, another driver, "
    "or a Neutron server with other options"
)


class KeyState(str, enum.Enum):
    WRONG = "wrong"
    PENDING = "pending"  # Neutron has just changed its object, so this may be no drift
    IN_USE = "in use"  # an orphan that stays for as long as Felix reports its VM up
    KEPT = "kept"  # one of too many orphans; it stays until an operator deletes it
    SET_ASIDE = "set aside"  # it can't be checked, or is too long for this table
    RIGHT = "right"


class WrongKey(NamedTuple):
    key: str
    is_orphan: bool  # it exists, but Neutron lacks its object
    repairs: int
    read_at: int  # by the database's clock


class KeySample(NamedTuple):
    """How many keys there are of some sort, and the first few."""

    total: int = 0
    keys: tuple[str, ...] = ()


class Problems(NamedTuple):
    overdue: KeySample = KeySample()
    in_use: KeySample = KeySample()
    kept: KeySample = KeySample()
    set_aside: KeySample = KeySample()
    fought_over: KeySample = KeySample()

    @property
    def unrepaired(self) -> int:
        return self.overdue.total + self.in_use.total + self.kept.total + self.set_aside.total


class DriftTable:
    """One region's rows. Each statement commits by itself."""

    def __init__(self, database: Database, keyspace: keys.Keyspace) -> None:
        self._database = database
        self._keyspace = keyspace
        self._is_ours = drift.c.namespace == keyspace.namespace

    def note(self, found: Mapping[str, KeyState], orphans: Collection[str]) -> None:
        """Record what the leader has seen of some keys: that each is wrong, pending or right."""
        too_long = [key for key in found if len(encoded(key)) >= _LONGEST_STORED_KEY]
        if too_long := [key for key in too_long if found[key] is not KeyState.RIGHT]:
            LOG.warning(
                "Calico driver can't repair so long a key: %s", name_keys(sample_of(too_long))
            )
            found = {**found, **dict.fromkeys(too_long, KeyState.SET_ASIDE)}
        known: dict[str, str] = {}
        for ids in in_lists(map(self._id, found)):
            select = sa.select(drift.c.id, drift.c.state).where(drift.c.id.in_(ids))
            known |= dict(self._fetch(select))
        self._insert(
            key for key in found if found[key] is not KeyState.RIGHT and self._id(key) not in known
        )

        changed: dict[tuple[KeyState, bool], list[str]] = defaultdict(list)
        still_wrong = []
        for key, state in found.items():
            before = known.get(self._id(key), KeyState.RIGHT)
            is_spared = before in (KeyState.IN_USE, KeyState.KEPT) and key in orphans
            if before != state and not is_spared:
                changed[state, key in orphans].append(key)
            elif state is not KeyState.RIGHT:
                still_wrong.append(key)
        for (state, is_orphan), own in changed.items():
            self._update(own, state=state.value, is_orphan=is_orphan, since=Now(), seen_at=Now())
        for is_orphan in (True, False):
            own = [key for key in still_wrong if (key in orphans) == is_orphan]
            self._update(own, is_orphan=is_orphan, seen_at=Now())

    def to_look_at_again(self, limit: int) -> list[str]:
        """Wrong keys to inspect again: Neutron may have come to match one, with no event."""
        is_stale = sa.func.abs(Now() - drift.c.seen_at) >= _LOOK_AGAIN_SECONDS
        is_open = (drift.c.state != KeyState.RIGHT.value) & ~_IS_CUT_SHORT
        select = sa.select(drift.c.etcd_key).where(is_open, is_stale)
        rows = self._fetch(select.order_by(drift.c.seen_at).limit(limit))
        return [decoded(key) for (key,) in rows]

    def take_due(self, limit: int) -> list[WrongKey]:
        """Lease keys to repair: policies and the like, then endpoints, and the settings last."""
        key = drift.c.etcd_key
        is_setting = key.in_(list(map(encoded, keys.SETTINGS)))
        order = (is_setting, key.startswith(self._keyspace.endpoints.prefix), drift.c.due_at)
        is_open = drift.c.state.in_([KeyState.WRONG.value, KeyState.IN_USE.value])
        select = sa.select(key, drift.c.is_orphan, drift.c.repairs, Now()).where(is_open, _IS_DUE)
        taken = [
            WrongKey(decoded(text), bool(is_orphan), *rest)
            for text, is_orphan, *rest in self._fetch(select.order_by(*order).limit(limit))
        ]
        leased = self._update((each.key for each in taken), _IS_DUE, due_at=Now() + _LEASE_SECONDS)
        return taken if leased else []

    def spare(self, spared: Iterable[str], state: KeyState) -> None:
        self._update(spared, drift.c.is_orphan, state=state.value)

    def note_right(self, taken: Iterable[WrongKey], repaired: Collection[str]) -> None:
        """Mark keys as right, unless the leader has seen them wrong again since they were taken.

        A key that keeps needing repair waits longer each time.
        """
        alike = defaultdict(list)
        for key, is_orphan, repairs, read_at in taken:
            is_repaired = key in repaired
            alike[repairs + is_repaired, is_orphan and is_repaired, read_at].append(key)
        for (repairs, was_deleted, read_at), own in alike.items():
            self._update(own, repairs=repairs, due_at=Now() + _back_off(repairs))
            right = {"state": KeyState.RIGHT.value, "is_orphan": was_deleted, "since": Now()}
            self._update(own, drift.c.seen_at <= read_at, **right)

    def count_orphans(self) -> int:
        """Count the orphans that exist, and those that were deleted unasked in the last hour."""
        count: int = self._fetch(sa.select(sa.func.count()).where(drift.c.is_orphan))[0][0]
        return count

    def forget_old(self) -> None:
        """A key that was cut short can't be looked at again, so its row goes after a while too."""
        is_done = (drift.c.state == KeyState.RIGHT.value) | _IS_CUT_SHORT
        is_old = is_done & (_AGE > _REMEMBER_SECONDS)
        with self._database.autocommit() as connection:
            connection.execute(drift.delete().where(self._is_ours, is_old))

    def problems(self) -> Problems:
        state = drift.c.state
        return Problems(
            overdue=self._some(state == KeyState.WRONG.value, _AGE >= _OVERDUE_SECONDS),
            in_use=self._some(state == KeyState.IN_USE.value),
            kept=self._some(state == KeyState.KEPT.value),
            set_aside=self._some(state == KeyState.SET_ASIDE.value),
            fought_over=self._some(
                drift.c.repairs >= FIGHT_REPAIRS, _AGE < _FIGHT_ENDS_AFTER_SECONDS
            ),
        )

    def _some(self, *conditions: Any) -> KeySample:
        [(total,)] = self._fetch(sa.select(sa.func.count()).where(*conditions))
        first = sa.select(drift.c.etcd_key).where(*conditions).order_by(drift.c.etcd_key)
        rows = self._fetch(first.limit(_KEYS_NAMED)) if total else ()
        return KeySample(total, tuple(decoded(key) for (key,) in rows))

    def _insert(self, new_keys: Iterable[str]) -> None:
        common = {"namespace": self._keyspace.namespace, "state": KeyState.RIGHT.value}
        stored = {self._id(key): encoded(key)[:_LONGEST_STORED_KEY] for key in new_keys}
        if rows := [{"id": each, "etcd_key": stored[each], **common} for each in stored]:
            with self._database.autocommit() as connection:
                connection.execute(drift.insert(), rows)

    def _update(self, some_keys: Iterable[str], *conditions: Any, **values: Any) -> int:
        count = 0
        for ids in in_lists(map(self._id, some_keys)):
            update = drift.update().where(drift.c.id.in_(ids), *conditions).values(**values)
            with self._database.autocommit() as connection:
                count += connection.execute(update).rowcount
        return count

    def _fetch(self, select: Any) -> Any:
        with self._database.snapshot() as snapshot:
            return snapshot.fetch(select.where(self._is_ours))

    def _id(self, key: str) -> str:
        return hashlib.sha256(f"{self._keyspace.namespace} {encoded(key)}".encode()).hexdigest()


def _back_off(repairs: int) -> int:
    """The seconds until the key may be repaired again."""
    if repairs < FIGHT_REPAIRS:
        return 0
    return min(_LEASE_SECONDS * (repairs - FIGHT_REPAIRS + 2), _LONGEST_BACK_OFF_SECONDS)


def sample_of(some_keys: Collection[str]) -> KeySample:
    return KeySample(len(some_keys), tuple(sorted(some_keys)[:_KEYS_NAMED]))


def name_keys(some: KeySample) -> str:
    return abridged([printable(key[:_LONGEST_KEY]) for key in some.keys], total=some.total)


def describe_wrong_keys(problems: Problems) -> list[tuple[str, str]]:
    """Each sort of key that stays wrong, with its cure."""
    sorts = (
        (problems.overdue, "keys that differ from Neutron", _RUN_A_RESYNC),
        (
            problems.in_use,
            "endpoints of no Neutron port, kept because Felix reports their VMs up",
            f"find out whose VMs those are. To cut them off, {_PREVIEW}",
        ),
        (
            problems.kept,
            "keys of no Neutron object, kept because there have been so many",
            f"check that no other cloud uses this region. Then {_PREVIEW}",
        ),
        (problems.set_aside, "keys that can't be checked or repaired unasked", _PREVIEW),
    )
    return [(f"{what}: {name_keys(some)}", cure) for some, what, cure in sorts if some.total]


def describe_fight(some: KeySample) -> tuple[str, str]:
    return f"a fight with another writer, which keeps changing {name_keys(some)}", _STOP_THE_WRITER
