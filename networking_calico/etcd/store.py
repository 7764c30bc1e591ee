"""Paged reads, conditional writes, and watches that lose no change."""

import bisect
import contextlib
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from networking_calico.etcd import wire
from networking_calico.etcd.client import PERMIT_CONDITIONS, Client
from networking_calico.etcd.errors import (
    DeniedError,
    EtcdError,
    RevisionGoneError,
    TooLargeError,
    TooManyOperationsError,
)
from networking_calico.etcd.wire import Cursor
from networking_calico.model.keys import CLUSTER_INFORMATION_KEY
from networking_calico.model.resources import Json, Stored
from networking_calico.util import threads

_PAGE_OF_VALUES = 5000
_PAGE_OF_KEYS = 20000
_DEFAULT_MAX_OPERATIONS = 128
_BATCH_BYTES = 1_000_000
_SIZE_STEP = 1024
_ALWAYS_FITS = 16 * _SIZE_STEP


class Write(NamedTuple):
    key: str
    value: bytes | None  # None deletes the key
    revision: int  # the key's revision as read; 0 when it was absent
    lease: int = 0
    read_at: int = 0  # the revision of etcd as of which the key was read


class Entry(NamedTuple):
    """Like ``Stored``, with the revision at which the key was created."""

    value: bytes
    revision: int
    created: int


class Store:
    """Learns the cluster's limits from its refusals. Safe to share between threads.

    A create requires only that its key is absent, so a delayed one could bring back a deleted key.
    With a ``fence_key``, it also fails if the fence was raised after its read.
    """

    def __init__(self, client: Client, fence_key: str = "") -> None:
        self.client = client
        self._fence_key = fence_key
        self._max_operations = _DEFAULT_MAX_OPERATIONS
        self.known_to_fit = _ALWAYS_FITS  # bytes in a value
        self._last_limit = 0

    @property
    def unanswered(self) -> int:
        """Counts the requests whose outcome is unknown: sent, but not answered."""
        return self.client.unanswered

    def revision(self) -> int:
        # Unlike the status call, this needs no more than a role on /calico/.
        request = {"key": wire.pack(CLUSTER_INFORMATION_KEY), "count_only": True}
        return wire.revision_of(self.client.call("kv/range", request))

    def raise_fence(self) -> None:
        """Stop every create that is based on an earlier read, by any store with this fence."""
        self.client.call("kv/txn", {"success": [wire.put(self._fence_key, b"")]})

    def scan(self, prefix: str, revision: int, page_size: int = 0) -> Iterator[dict[str, Stored]]:
        """Yield what is under a prefix as of a revision, a page at a time; 0 means now."""
        request = {"revision": revision, "limit": page_size or _PAGE_OF_VALUES}
        return map(_pairs, self._pages(prefix, request))

    def count(self, prefix: str, revision: int) -> int:
        request = {**wire.prefix_range(prefix), "revision": revision, "count_only": True}
        return int(self.client.call("kv/range", request).get("count", 0))

    def list_keys(self, prefix: str, revision: int = 0) -> Iterator[str]:
        for page in self.pages_of_keys(prefix, revision):
            yield from page

    def pages_of_keys(self, prefix: str, revision: int) -> Iterator[list[str]]:
        request = {"revision": revision, "keys_only": True, "limit": _PAGE_OF_KEYS}
        for page in self._pages(prefix, request):
            if pairs := page.get("kvs"):
                yield list(map(wire.key_of, pairs))

    def _pages(self, prefix: str, request: Json) -> Iterator[Json]:
        """The next page is fetched while the caller works on this one. A page may be empty."""

        def fetch(at: Cursor, limit: int) -> Json:
            # With a sort order, etcd would load the whole range for every page.
            bounds = {"key": wire.pack(at.start), "range_end": wire.pack(at.ends[0])}
            try:
                return self._page(request | bounds | {"limit": limit})
            except DeniedError as error:
                raise DeniedError(f"can't read the prefix {prefix}: {error}") from None

        cursor, limit = Cursor.over(wire.bytes_of(prefix)), request["limit"]
        page = fetch(cursor, limit)
        while following := _after(cursor, page):
            cursor = following
            if page.get("more"):
                limit = len(page["kvs"])  # Fewer than before, if so many were too large.
            next_page = threads.start(fetch, cursor, limit)
            yield page
            page = next_page.result()
        yield page

    def _page(self, request: Json) -> Json:
        try:
            return self.client.call("kv/range", request)
        except TooLargeError as error:
            return self._page(request | {"limit": self._half_of(request["limit"], error)})

    def get(
        self, keys: Collection[str], revision: int = 0, *, without_value: Container[str] = ()
    ) -> dict[str, Stored]:
        """Those of the keys that exist as of a revision; 0 means now."""
        pairs = self._read([wire.get(key, revision, key in without_value) for key in keys])
        return {wire.key_of(pair): wire.stored_of(pair) for pair in pairs}

    def get_entries(self, keys: Collection[str], without_value: Container[str]) -> dict[str, Entry]:
        return {
            wire.key_of(pair): Entry(*wire.stored_of(pair), int(pair["create_revision"]))
            for pair in self._read([wire.get(key, 0, key in without_value) for key in keys])
        }

    def get_under(self, prefixes: Collection[str]) -> dict[str, Stored]:
        """What is under many prefixes, each of which has less than a page."""
        pairs = self._read([{"request_range": wire.prefix_range(each)} for each in prefixes])
        return {wire.key_of(pair): wire.stored_of(pair) for pair in pairs}

    def _read(self, remaining: list[Json]) -> Iterator[Json]:
        size = self._max_operations
        while remaining:
            ranges = remaining[-size:]
            try:
                reply = self.client.call("kv/txn", {"success": ranges})
            except (TooManyOperationsError, TooLargeError) as error:
                size = self._half_of(len(ranges), error)
                continue
            for _, response in zip(ranges, reply["responses"], strict=True):
                yield from response["response_range"].get("kvs", ())
            del remaining[-size:]

    def batches(self, writes: Iterable[Write]) -> Iterator[list[Write]]:
        """Cut writes into the batches that etcd is likely to take."""
        batch: list[Write] = []
        others = bool(self._fence_key) + (PERMIT_CONDITIONS if self.client.gate else 0)
        size, most = 0, self._max_operations - others
        for write in writes:
            cost = 2 * len(write.key) + len(write.value or b"")
            if batch and (len(batch) >= most or size + cost > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(write)
            size += cost
        if batch:
            yield batch

    def commit(self, writes: Sequence[Write]) -> bool:
        """Make all the writes if every key is still as read, else none."""
        conditions = [wire.unchanged(write.key, write.revision) for write in writes]
        if self._fence_key and (reads := [each.read_at for each in writes if not each.revision]):
            conditions.append(wire.not_written_after(self._fence_key, min(reads)))
        request = {
            "compare": conditions,
            "success": [
                wire.delete(key) if value is None else wire.put(key, value, lease)
                for key, value, _, lease, _ in writes
            ],
        }
        return bool(self.client.call("kv/txn", request).get("succeeded"))

    def commit_each(self, writes: Sequence[Write]) -> set[str]:
        """Make each write whose key is still as read. Returns the keys that were written."""
        while writes:
            try:
                if self.commit(writes):
                    return {write.key for write in writes}
            except (TooManyOperationsError, TooLargeError) as error:
                half = self._half_of(len(writes), error)
                return self.commit_each(writes[:half]) | self.commit_each(writes[half:])
            keys = {write.key for write in writes}
            now = self.get(keys, without_value=keys)
            revisions = {key: stored.revision for key, stored in now.items()}
            still_valid = [each for each in writes if revisions.get(each.key, 0) == each.revision]
            # If no key has changed, the fence failed the commit, or a key was created and deleted
            # again. Give up, so that the caller reads afresh.
            writes = still_valid if len(still_valid) < len(writes) else []
        return set()

    def size_limit_below(self, key: str, size: int) -> int | None:
        """The largest value that etcd takes, to a KiB, if that is less than ``size``.

        etcd doesn't publish its limit. It does check a request's size before its compares, so a
        write on a condition that can't hold finds the limit and changes nothing. That write is a
        delete, because a put would count against the quota, and could raise the NOSPACE alarm.
        """

        def is_refused(length: int) -> bool:
            never = [wire.unchanged(key, -1), wire.holds(key, bytes(length))]
            try:
                # A preview may run as a user who can only read.
                with contextlib.suppress(DeniedError):
                    self.client.call("kv/txn", {"compare": never, "success": [wire.delete(key)]})
            except TooLargeError:
                return True
            return False

        if size <= self.known_to_fit:
            return None
        lengths = range(_ALWAYS_FITS, size + _SIZE_STEP, _SIZE_STEP)
        last = self._last_limit
        if 0 < last < size and is_refused(last + _SIZE_STEP) and not is_refused(last):
            return last
        if not is_refused(lengths[-1]):
            self.known_to_fit = lengths[-1]
            return None
        self._last_limit = lengths[bisect.bisect_left(lengths, True, lo=1, key=is_refused) - 1]
        return self._last_limit

    def _half_of(self, count: int, error: EtcdError) -> int:
        if count == 1:
            raise error
        if isinstance(error, TooManyOperationsError):
            self._max_operations = min(self._max_operations, count // 2)
        return count // 2


def _after(cursor: Cursor, page: Json) -> Cursor | None:
    if not page.get("more"):
        return cursor.after_range()
    pairs = page["kvs"]
    first, last = wire.raw_key_of(pairs[0]), wire.raw_key_of(pairs[-1])
    return cursor.after_page(first, last, int(page["count"]) / len(pairs))


def _pairs(reply: Json) -> dict[str, Stored]:
    return {wire.key_of(pair): wire.stored_of(pair) for pair in reply.get("kvs", ())}


class Event(NamedTuple):
    key: str
    revision: int
    value: bytes | None  # None: the key was deleted


def watch(client: Client, prefix: str, after: int) -> Iterator[list[Event]]:
    """Yield whole revisions, until the connection has been silent for the client's timeout.

    A dead connection can't be told from a quiet one, so the caller reconnects in either case.
    Raises ``RevisionGoneError`` if etcd has been compacted past ``after``, or restored to before.
    """
    # Start at the last revision seen, not the next, so that etcd reports a compaction at the next
    # one. Older releases would otherwise silently drop a deletion made at that revision.
    request = {**wire.prefix_range(prefix), "start_revision": after, "fragment": True}
    found: list[Event] = []
    for reply in client.stream("watch", {"create_request": request}):
        was_restored = reply.get("created") and wire.revision_of(reply) < after
        if reply.get("canceled") or was_restored:
            raise RevisionGoneError(f"etcd no longer has revision {after}")
        found += (each for each in map(_event, reply.get("events", ())) if each.revision > after)
        # A revision's events may span fragments, so it counts as seen only after the last.
        if found and not reply.get("fragment"):
            yield found
            found = []


def _event(event: Json) -> Event:
    value, revision = wire.stored_of(event["kv"])
    return Event(
        wire.key_of(event["kv"]), revision, None if event.get("type") == "DELETE" else value
    )
