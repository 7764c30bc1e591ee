"""Follow a prefix without losing a change or a deletion."""

from collections.abc import Iterator
from typing import NamedTuple

from oslo_log import log

from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.etcd.store import Store
from networking_calico.model.resources import Json, Stored

LOG = log.getLogger(__name__)

Changes = dict[str, Stored | None]  # None: the key was deleted


class Event(NamedTuple):
    key: str
    revision: int
    value: bytes | None  # None: the key was deleted


def events(client: Client, prefix: str, after: int) -> Iterator[list[Event]]:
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


class Watch:
    """Keeps the values, so it can find what changed even where etcd has lost the events."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._client = store.client
        self._store = store
        self._prefix = prefix
        self._known: dict[str, Stored] = {}
        self._revision = 0

    def snapshot(self) -> dict[str, Stored]:
        """Read every key. ``changes`` then continues from the revision of this read."""
        revision = self._store.revision()
        found: dict[str, Stored] = {}
        for page in self._store.scan(self._prefix, revision):
            found.update(page)
        self._known, self._revision = dict(found), revision
        return found

    def changes(self) -> Iterator[Changes]:
        """Like ``events``. After any error, this can simply be called again."""
        try:
            for found in events(self._client, self._prefix, self._revision):
                yield self._apply(found)
        except RevisionGoneError as gone:
            LOG.info("%s; reading it afresh", gone)
            yield self._changes_by_comparison()

    def _apply(self, found: list[Event]) -> Changes:
        changes: Changes = {}
        for key, revision, value in found:
            self._revision = revision
            if value is None:
                changes[key] = None
                self._known.pop(key, None)
            else:
                changes[key] = self._known[key] = Stored(value, revision)
        return changes

    def _changes_by_comparison(self) -> Changes:
        before = self._known
        now = self.snapshot()
        changed: Changes = {key: new for key, new in now.items() if before.get(key) != new}
        return changed | dict.fromkeys(before.keys() - now.keys())
