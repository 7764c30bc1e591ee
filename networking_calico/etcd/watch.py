"""Follow a prefix without losing a change or a deletion."""

from collections.abc import Iterator

from oslo_log import log

from networking_calico.etcd import wire
from networking_calico.etcd.store import Store
from networking_calico.model.resources import Json, Stored

LOG = log.getLogger(__name__)

Changes = dict[str, Stored | None]  # None: the key was deleted


class Watch:
    """Remembers the last revision seen, so after any error just call ``changes`` again."""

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
        """Yield what has changed, until the connection has been silent for the client's timeout.

        A dead connection can't be told from a quiet one, so the caller reconnects in either case.
        """
        # Start at the last revision seen, not the next, so that etcd reports a compaction at the
        # next one. Older releases would otherwise silently drop a deletion made at that revision.
        request = {**wire.prefix_range(self._prefix), "start_revision": self._revision}
        events = []
        for reply in self._client.stream(
            "watch", {"create_request": {**request, "fragment": True}}
        ):
            was_restored = reply.get("created") and wire.revision_of(reply) < self._revision
            if reply.get("canceled") or was_restored:
                LOG.info("etcd no longer has revision %d; reading it afresh", self._revision)
                yield self._changes_by_comparison()
                return
            events += reply.get("events", ())
            # A revision's events may span fragments, so it counts as seen only after the last.
            if events and not reply.get("fragment"):
                yield self._apply(events)
                events = []

    def _apply(self, events: list[Json]) -> Changes:
        changes: Changes = {}
        seen = self._revision
        for event in events:
            key, stored = wire.key_of(event["kv"]), wire.stored_of(event["kv"])
            if stored.revision <= seen:
                continue
            self._revision = stored.revision
            if event.get("type") == "DELETE":
                changes[key] = None
                self._known.pop(key, None)
            else:
                changes[key] = self._known[key] = stored
        return changes

    def _changes_by_comparison(self) -> Changes:
        before = self._known
        now = self.snapshot()
        changed: Changes = {key: new for key, new in now.items() if before.get(key) != new}
        return changed | dict.fromkeys(before.keys() - now.keys())
