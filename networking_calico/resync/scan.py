"""Compare the whole cloud in bulk, and keep only counts and what differs.

Each side is read a page at a time, and each resource is reduced to two numbers: a hash of its key,
and a digest of its meaning. A scan only says where to look. The reconciler rereads whatever seems
to differ, so a false alarm costs time and nothing else.
"""

import array
import concurrent.futures
import contextlib
import dataclasses
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from networking_calico import mirror
from networking_calico.db.database import IdRange, Snapshot
from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.mirror.object_type import Backends, ObjectType, Records
from networking_calico.model import compare, keys
from networking_calico.model.keys import EtcdKey, Keyspace, Kind
from networking_calico.model.plan import Counts, Notice, Outcome
from networking_calico.reconciler.outcome import COMPARE, ETCD_READ, NEUTRON_READ, Stopwatch
from networking_calico.reconciler.reconciler import again_if_etcd_moved_on
from networking_calico.reconciler.scope import Work
from networking_calico.resync import guard
from networking_calico.resync.guard import Totals
from networking_calico.sources import relations
from networking_calico.util import threads
from networking_calico.util.errors import Error, StoppedError

T = TypeVar("T")
Progress = Callable[[str, int, int | None], None]  # an activity, how much is done, and of how much
Digests = Mapping[ObjectType, dict[int, int]]  # of stored values, by the hashes of their keys


class DigestPage(NamedTuple):
    kind: Kind
    digests: dict[int, int]  # by the hash of the key
    span: tuple[float, float]  # when it was read, by the monotonic clock


# Gives etcd's side as of a revision. The scan takes its pages on a thread.
EtcdReader = Callable[
    [Store, Keyspace, int], contextlib.AbstractContextManager[Iterator[DigestPage]]
]


@contextlib.contextmanager
def read_in_process(
    store: Store, keyspace: Keyspace, revision: int
) -> Iterator[Iterator[DigestPage]]:
    yield read_digests(store, keyspace, revision)


def read_digests(store: Store, keyspace: Keyspace, revision: int) -> Iterator[DigestPage]:
    """Digest etcd's side. Nothing is fetched until the first page is asked for."""
    end = time.monotonic()
    for kind, prefix, _ in keyspace.own_areas(mirror.KINDS):
        for page in store.scan(prefix, revision, mirror.TYPE_OF_KIND[kind].values_per_page):
            found = {
                hash(key): compare.digest_of_stored(kind, each.value) for key, each in page.items()
            }
            start, end = end, time.monotonic()
            yield DigestPage(kind, found, (start, end))


@dataclasses.dataclass(frozen=True)
class Drift:
    """What a scan found."""

    revision: int
    work: Work  # the objects that may differ, and the keys that no object calls for
    in_sync: Outcome  # the counts and the warnings of all other objects
    totals: Totals


class _Wanted:
    """The resources of one type that Neutron calls for. Three parallel lists keep memory low."""

    def __init__(self) -> None:
        self.owners: list[str] = []
        self.key_hashes = array.array("q")
        self.digests = array.array("q")
        self.warnings: list[Notice] = []
        self.suspects: set[str] = set()  # objects that the reconciler has to look at
        self.keyless: set[str] = set()  # those of them that have no key at all
        self.broken: set[str] = set()  # objects with no resources, because of a bad row or a bug

    def add(self, owner: str, key: str, digest: int) -> None:
        self.owners.append(owner)
        self.key_hashes.append(hash(key))
        self.digests.append(digest)

    def match(self, unmatched: dict[int, int]) -> list[str]:
        """Take each wanted key out of ``unmatched``. Returns the owner of each that is missing."""
        missing = []
        for owner, key_hash, digest in zip(self.owners, self.key_hashes, self.digests, strict=True):
            found = unmatched.pop(key_hash, None)
            if found != digest:
                self.suspects.add(owner)
            if found is None:
                missing.append(owner)
        lacking = Counter(missing)
        wanted = Counter(owner for owner in self.owners if owner in lacking)
        self.keyless.update(owner for owner in lacking if lacking[owner] == wanted[owner])
        return missing


class Scanner:
    """Finds what differs. Setting ``stop`` ends a scan between two pages."""

    def __init__(
        self,
        backends: Backends,
        timed: Stopwatch,
        stop: threading.Event,
        progress: Progress = lambda *_: None,
        reader: EtcdReader = read_in_process,
    ) -> None:
        self._backends = backends
        self._keyspace, self._store = backends.keyspace, backends.store
        self._timed = timed
        self._stop = stop
        self._progress = progress
        self._reader = reader

    @again_if_etcd_moved_on
    def scan(self, *, with_leftovers: bool) -> Drift:
        """Note etcd's revision. Then read Neutron and, meanwhile, etcd as of that revision.

        Leftovers are the keys that this cloud wrote before it had a region.
        """
        revision = self._store.revision()
        with self._reader(self._store, self._keyspace, revision) as pages:
            self._progress("Reading", 0, None)
            wanted, stored = self._read_both(revision, pages)
        return self._compare(revision, wanted, stored, with_leftovers)

    def keys_in_sync(self, drift: Drift) -> Iterator[str]:
        """The keys that the scan found correct. It kept none, so this lists them again."""
        stale = set(drift.work.keys)
        for object_type, suspects in drift.work.ids.items():
            for key in self._own_keys(object_type, drift.revision):
                if key not in stale and self._keyspace.parse(key).owner not in suspects:
                    yield key

    def _read_both(
        self, revision: int, pages: Iterator[DigestPage]
    ) -> tuple[dict[ObjectType, _Wanted], Digests]:
        abandoned = threading.Event()
        etcd_read = threads.start(self._read_etcd, pages, abandoned)
        wanted = {object_type: _Wanted() for object_type in mirror.TYPES}
        try:
            for object_type, own in wanted.items():
                if object_type is mirror.PORTS and self._is_rebuild(revision):
                    own.suspects = own.keyless = set().union(*self._pages(object_type, _port_ids))
                    continue
                for records, faults in self._pages(object_type, object_type.read_each):
                    own.broken.update(faults)
                    self._digest(object_type, records, own)
                    if etcd_read.done():
                        etcd_read.result()  # Raises etcd's fault without reading the rest.
            return wanted, etcd_read.result()
        except Error:
            abandoned.set()
            concurrent.futures.wait([etcd_read])
            raise
        finally:
            abandoned.set()

    def _is_rebuild(self, revision: int) -> bool:
        """Whether no port has a key. Then every port differs, and the scan needs only their IDs.

        False if another region has policies: the guard then needs the count of missing keys.
        """
        areas = self._keyspace.own_areas(mirror.PORTS.kinds)
        if any(self._store.count(area.prefix, revision) for area in areas):
            return False
        return next(self._policies_of_other_regions(), None) is None

    def _read_etcd(self, pages: Iterator[DigestPage], abandoned: threading.Event) -> Digests:
        found: dict[ObjectType, dict[int, int]] = {each: {} for each in mirror.TYPES}
        for page in pages:
            object_type = mirror.TYPE_OF_KIND[page.kind]
            found[object_type] |= page.digests
            self._timed.add(object_type, ETCD_READ, *page.span)
            self._progress("Reading etcd", sum(map(len, found.values())), None)
            if abandoned.is_set():
                break
            self._between_pages()
        return found

    def _pages(
        self, object_type: ObjectType, read: Callable[[Snapshot, IdRange], T]
    ) -> Iterator[T]:
        """Read a type's whole table, each page in a transaction of its own."""
        table, size, after = object_type.table, object_type.objects_per_page, None
        while True:
            with self._timed(object_type, NEUTRON_READ), self._backends.database.snapshot() as view:
                ids = relations.next_page(view, table, after, size)
                page = read(view, ids)
            yield page
            if (after := ids.last) is None:
                return
            self._between_pages()

    def _between_pages(self) -> None:
        if self._stop.is_set():
            raise StoppedError
        # Under eventlet this lets the process's other threads run, the leader's among them.
        time.sleep(0)

    def _digest(self, object_type: ObjectType, records: Records, wanted: _Wanted) -> None:
        with self._timed(object_type, COMPARE):
            translate, undecided = object_type.for_scan(self._backends, records)
            wanted.suspects.update(undecided)
            for object_id, record in records.items():
                problems: list[str] = []
                try:
                    for resource in translate(record, problems):
                        digest = (
                            0 if object_id in undecided else compare.digest_of_resource(resource)
                        )
                        wanted.add(object_id, resource.etcd_key.key, digest)
                except Exception:  # noqa: BLE001 - the reconciler meets the bug too, and reports it
                    wanted.broken.add(object_id)
                if problems:
                    wanted.warnings += (Notice(object_type.name, object_id, p) for p in problems)

    def _compare(
        self,
        revision: int,
        wanted: Mapping[ObjectType, _Wanted],
        stored: Digests,
        with_leftovers: bool,
    ) -> Drift:
        owned = sum(map(len, stored.values()))
        counts, missing = {}, {}
        stale: list[str] = []
        warnings: list[Notice] = []
        for object_type, own in wanted.items():
            unmatched = stored[object_type]
            with self._timed(object_type, COMPARE):
                missing[object_type] = own.match(unmatched)
            with self._timed(object_type, ETCD_READ):
                leftovers = list(self._leftovers(object_type, revision)) if with_leftovers else []
                if leftovers and (reason := guard.objection_to_leftovers(self._backends)):
                    warnings.append(Notice("region", "openstack", f"its keys stay: {reason}"))
                    leftovers = []
                found = (*self._stale_keys(object_type, unmatched, revision), *leftovers)
            # A broken object keeps its keys, so the guard must not count them as deletions.
            own_stale = [each for each in found if each.owner not in own.broken]
            own.suspects |= own.broken
            owned += len(leftovers)
            stale += (each.key for each in own_stale)
            own.keyless -= {each.owner for each in own_stale if self._keyspace.owns(each.key)}
            # An object with a stale key is counted, and warned of, when it is reconciled.
            if with_stale_key := {each.owner for each in own_stale}:
                warned = (each.id for each in own.warnings)
                own.suspects |= with_stale_key.intersection(itertools.chain(own.owners, warned))
            correct = sum(owner not in own.suspects for owner in own.owners)
            counts[object_type.name] = Counts(correct, correct, correct)
            warnings += (each for each in own.warnings if each.id not in own.suspects)
            self._between_pages()

        groups = len(wanted[mirror.SECURITY_GROUPS].owners)
        elsewhere = self._count_elsewhere(set(missing[mirror.SECURITY_GROUPS]), groups)
        totals = Totals(owned, len(stale), sum(map(len, missing.values())), groups, elsewhere)
        suspects = {object_type: own.suspects for object_type, own in wanted.items()}
        work = Work(suspects, stale, wanted[mirror.PORTS].keyless)
        return Drift(revision, work, Outcome(counts, notices=tuple(warnings)), totals)

    def _own_keys(self, object_type: ObjectType, revision: int) -> Iterator[str]:
        for area in self._keyspace.own_areas(object_type.kinds):
            yield from self._store.list_keys(area.prefix, revision)

    def _stale_keys(
        self, object_type: ObjectType, unmatched: Mapping[int, int], revision: int
    ) -> list[EtcdKey]:
        if not unmatched:
            return []
        listed = self._own_keys(object_type, revision)
        return [self._keyspace.parse(key) for key in listed if hash(key) in unmatched]

    def _leftovers(self, object_type: ObjectType, revision: int) -> Iterator[EtcdKey]:
        """Keys with no region whose objects our Neutron has. The rest may be another cloud's."""
        for area in self._keyspace.areas:
            if area.shared and area.kind in object_type.kinds:
                for page in self._store.pages_of_keys(area.prefix, revision):
                    parsed = [self._keyspace.parse(key) for key in page]
                    with self._backends.database.snapshot() as snapshot:
                        owners = {each.owner for each in parsed}
                        ours = relations.existing(snapshot, object_type.table, owners)
                    yield from (each for each in parsed if each.owner in ours)

    def _count_elsewhere(self, without_policy: set[str], groups: int) -> Counter[str]:
        """Count our missing policies that each other region has, if most of ours are missing."""
        if len(without_policy) * 2 <= groups:
            return Counter()
        found = self._policies_of_other_regions()
        return Counter(region for region, group_id in found if group_id in without_policy)

    def _policies_of_other_regions(self) -> Iterator[tuple[str, str]]:
        """The region and the group of each. etcd's user need not be allowed to see them."""
        with contextlib.suppress(DeniedError):
            for key in self._store.list_keys(keys.POLICIES_OF_ALL_REGIONS):
                if not key.startswith(self._keyspace.policies.prefix):
                    yield keys.parse_regional_policy(key)


def _port_ids(snapshot: Snapshot, ids: IdRange) -> set[str]:
    return relations.existing(snapshot, mirror.PORTS.table, ids)
