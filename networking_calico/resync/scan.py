"""Compare the whole cloud in bulk, and keep only counts and what differs.

Each side is read a page at a time, and each resource is reduced to two numbers: a hash of its key,
and a digest of its meaning. A scan only says where to look. What it takes for different is read
again by the reconciler, so a false alarm costs time and nothing else.
"""

import array
import concurrent.futures
import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from networking_calico import background
from networking_calico.errors import Error, StoppedError
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store
from networking_calico.model import digests
from networking_calico.model.keys import EtcdKey, Keyspace
from networking_calico.resync import etcd_side, timing
from networking_calico.resync.etcd_side import Page, Reading
from networking_calico.resync.guard import Totals
from networking_calico.resync.outcome import Outcome
from networking_calico.resync.pages import Work
from networking_calico.resync.plan import Counts, Notice
from networking_calico.resync.reader import READERS
from networking_calico.resync.reconciler import again_if_compacted
from networking_calico.resync.scope import OBJECT_TYPE_OF, PHASE_OF, Phase
from networking_calico.resync.translation import Translation
from networking_calico.sources import relations
from networking_calico.sources.database import Database, IdRange, Snapshot

_T = TypeVar("_T")
Progress = Callable[[str, int, int | None], None]  # an activity, how much is done, and of how much

_OBJECTS_PER_PAGE = {
    Phase.SUBNETS: 2500,
    Phase.NETWORK_SETS: 50,
    Phase.POLICY: 500,
    Phase.ENDPOINTS: 2500,
}


@dataclasses.dataclass(frozen=True)
class Drift:
    """What a scan found."""

    revision: int
    work: Work  # the objects that may differ, and the keys that no object calls for
    in_sync: Outcome  # the counts and the warnings of all other objects
    totals: Totals
    keyless: set[str]  # ports that have none of the keys that they call for
    has_unread_ports: bool  # if so, ``totals`` leaves out the keys that ports call for


class _Stored(NamedTuple):
    digests: Mapping[Phase, dict[int, int]]  # by the hash of the key
    spans: tuple[timing.Span, ...]


class _Wanted:
    """The resources that Neutron calls for in one phase, in three parallel columns."""

    def __init__(self) -> None:
        self.owners: list[str] = []
        self.key_hashes = array.array("q")
        self.digests = array.array("q")
        self.warnings: list[Notice] = []
        self.undecided: set[str] = set()  # objects that only the reconciler can judge
        self.unread: list[str] = []  # objects with no key in etcd to be compared with

    def add(self, owner: str, key: str, digest: int) -> None:
        self.owners.append(owner)
        self.key_hashes.append(hash(key))
        self.digests.append(digest)


class Scanner:
    """``stop`` ends a scan between two pages."""

    def __init__(
        self,
        keyspace: Keyspace,
        database: Database,
        store: Store,
        translation: Translation,
        stop: threading.Event,
        progress: Progress,
    ) -> None:
        self._keyspace = keyspace
        self._database = database
        self._store = store
        self._translation = translation
        self._stop = stop
        self._progress = progress

    def scan(self, begun: Reading | None = None) -> Drift:
        """Note etcd's revision, then read Neutron and, meanwhile, etcd as of that revision."""
        if begun:
            with contextlib.suppress(RevisionGoneError):
                return self._scan(begun)
        return self._scan_afresh()

    @again_if_compacted
    def _scan_afresh(self) -> Drift:
        return self._scan(etcd_side.begin(self._store, self._keyspace))

    def _scan(self, reading: Reading) -> Drift:
        abandoned, timed = threading.Event(), timing.Stopwatch()
        etcd_read = background.start(self._read_etcd, reading.pages, abandoned)
        try:
            wanted = {
                phase: self._list_ports(timed)
                if phase is Phase.ENDPOINTS and self._ports_have_no_key(reading.revision)
                else self._read_neutron(phase, etcd_read, timed)
                for phase in READERS
            }
            stored = etcd_read.result()
        except Error:
            abandoned.set()
            concurrent.futures.wait([etcd_read])
            raise
        finally:
            abandoned.set()
        return self._compare(reading.revision, wanted, stored, timed)

    def keys_in_sync(self, drift: Drift) -> Iterator[str]:
        """The keys that the scan found correct. It kept none, so this lists them again."""
        stale = set(drift.work.keys)
        for area in etcd_side.own_areas(self._keyspace):
            suspects = drift.work.ids[PHASE_OF[area.kind]]
            with etcd_side.unless_denied(area):
                for key in self._store.list_keys(area.prefix, drift.revision):
                    if key not in stale and self._keyspace.parse(key).owner not in suspects:
                        yield key

    def count_keys_of_ports(self) -> int:
        """How many keys the ports call for, which a scan that has left them unread can't say."""
        count = 0
        for ports in self._pages(Phase.ENDPOINTS, READERS[Phase.ENDPOINTS], timing.Stopwatch()):
            self._digest(Phase.ENDPOINTS, ports, wanted := _Wanted())
            count += len(wanted.owners)
        return count

    def _between_pages(self, abandoned: threading.Event | None = None) -> None:
        if self._stop.is_set() or (abandoned and abandoned.is_set()):
            raise StoppedError
        # Under eventlet this lets the process's other threads run, the leader's among them.
        time.sleep(0)

    def _read_etcd(self, pages: Iterator[Page], abandoned: threading.Event) -> _Stored:
        found: dict[Phase, dict[int, int]] = {phase: {} for phase in READERS}
        spans = []
        for page in pages:
            found[page.span.phase] |= page.digests
            spans.append(page.span)
            self._progress("Reading etcd", sum(map(len, found.values())), None)
            self._between_pages(abandoned)
        return _Stored(found, tuple(spans))

    def _read_neutron(
        self, phase: Phase, etcd_read: concurrent.futures.Future[_Stored], timed: timing.Stopwatch
    ) -> _Wanted:
        wanted = _Wanted()
        for records in self._pages(phase, READERS[phase], timed):
            with timed(phase, timing.COMPARE):
                self._digest(phase, records, wanted)
            if etcd_read.done():
                etcd_read.result()
        return wanted

    def _ports_have_no_key(self, revision: int) -> bool:
        areas = (self._keyspace.endpoints, self._keyspace.migrations)
        return not any(self._store.count(area.prefix, revision) for area in areas)

    def _list_ports(self, timed: timing.Stopwatch) -> _Wanted:
        """With nothing to compare them with, every port goes to the reconciler, which reads it."""
        wanted = _Wanted()
        for ids in self._pages(Phase.ENDPOINTS, _existing_ports, timed):
            wanted.unread += ids
        return wanted

    def _pages(
        self, phase: Phase, read: Callable[[Snapshot, IdRange], _T], timed: timing.Stopwatch
    ) -> Iterator[_T]:
        """Each page is read in a transaction of its own."""
        object_type, after = OBJECT_TYPE_OF[phase], None
        while True:
            with timed(phase, timing.NEUTRON_READ), self._database.snapshot() as snapshot:
                ids = relations.next_page(snapshot, object_type, after, _OBJECTS_PER_PAGE[phase])
                page = read(snapshot, ids)
            yield page
            if (after := ids.last) is None:
                return
            self._between_pages()

    def _digest(self, phase: Phase, records: Mapping[str, Any], wanted: _Wanted) -> None:
        translate, undecided = self._translation.for_scan(phase, records)
        wanted.undecided |= undecided
        for object_id, record in records.items():
            problems: list[str] = []
            try:
                for resource in translate(record, problems):
                    digest = 0 if object_id in undecided else digests.of_resource(resource)
                    wanted.add(object_id, resource.etcd_key.key, digest)
            except Exception:  # noqa: BLE001 - the reconciler will meet the bug too, and report it
                wanted.undecided.add(object_id)
            if problems:
                object_type = OBJECT_TYPE_OF[phase]
                wanted.warnings += (Notice(object_type, object_id, each) for each in problems)

    def _compare(
        self,
        revision: int,
        wanted: Mapping[Phase, _Wanted],
        stored: _Stored,
        timed: timing.Stopwatch,
    ) -> Drift:
        owned = sum(map(len, stored.digests.values()))
        suspects, counts, missing, keyless = {}, {}, {}, {}
        stale: list[str] = []
        warnings: list[Notice] = []
        for phase, own in wanted.items():
            unclaimed = stored.digests[phase]
            with timed(phase, timing.COMPARE):
                suspects[phase], missing[phase], keyless[phase] = _claim(own, unclaimed)
            with timed(phase, timing.ETCD_READ):
                own_stale = list(self._stale_keys(phase, unclaimed, revision))
                leftovers = list(self._leftovers(phase, revision))
            owned += len(leftovers)
            stale += (each.key for each in (*own_stale, *leftovers))
            # An object with a stale key is counted, and warned of, when it is reconciled.
            if with_stale_key := {each.owner for each in (*own_stale, *leftovers)}:
                warned = (each.id for each in own.warnings)
                suspects[phase] |= with_stale_key.intersection(itertools.chain(own.owners, warned))
            correct = sum(owner not in suspects[phase] for owner in own.owners)
            counts[phase] = Counts(correct, correct, correct)
            warnings += (each for each in own.warnings if each.id not in suspects[phase])
            self._between_pages()

        totals = Totals(
            owned=owned,
            stale=len(stale),
            missing=sum(missing.values()),
            groups=len(wanted[Phase.POLICY].owners),
            groups_without_policy=frozenset(keyless[Phase.POLICY]),
        )
        in_sync = Outcome(counts, warnings=tuple(warnings), spans=stored.spans + timed.spans)
        work, has_unread_ports = Work(suspects, stale), bool(wanted[Phase.ENDPOINTS].unread)
        return Drift(revision, work, in_sync, totals, keyless[Phase.ENDPOINTS], has_unread_ports)

    def _stale_keys(
        self, phase: Phase, unclaimed: Mapping[int, int], revision: int
    ) -> Iterator[EtcdKey]:
        for area in etcd_side.own_areas(self._keyspace):
            if unclaimed and PHASE_OF[area.kind] is phase:
                keys = self._store.list_keys(area.prefix, revision)
                yield from (self._keyspace.parse(key) for key in keys if hash(key) in unclaimed)

    def _leftovers(self, phase: Phase, revision: int) -> Iterator[EtcdKey]:
        """This cloud's keys from before regions. Those of unknown objects may be another's."""
        for area in self._keyspace.areas:
            if area.shared and PHASE_OF[area.kind] is phase:
                for keys in self._store.pages_of_keys(area.prefix, revision):
                    parsed = [self._keyspace.parse(key) for key in keys]
                    with self._database.snapshot() as snapshot:
                        owners = {each.owner for each in parsed}
                        ours = relations.existing(snapshot, OBJECT_TYPE_OF[phase], owners)
                    yield from (each for each in parsed if each.owner in ours)


def _existing_ports(snapshot: Snapshot, ids: IdRange) -> set[str]:
    return relations.existing(snapshot, "port", ids)


def _claim(wanted: _Wanted, unclaimed: dict[int, int]) -> tuple[set[str], int, set[str]]:
    """Take each wanted key out of ``unclaimed``.

    Returns the objects that may differ, how many keys are missing, and the objects that have none.
    """
    suspects, keyless = wanted.undecided.union(wanted.unread), set(wanted.unread)
    missing, last_with_key = 0, None
    # An object's resources are next to each other.
    for owner, key_hash, digest in zip(
        wanted.owners, wanted.key_hashes, wanted.digests, strict=True
    ):
        found = unclaimed.pop(key_hash, None)
        if found != digest:
            suspects.add(owner)
        if found is None:
            missing += 1
            if owner != last_with_key:
                keyless.add(owner)
        else:
            keyless.discard(last_with_key := owner)
    return suspects, missing, keyless
