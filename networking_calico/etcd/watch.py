"""Follow a prefix without losing a change or a deletion."""

from collections.abc import Iterator
from typing import NamedTuple

from networking_calico.etcd import wire
from networking_calico.etcd.client import Client
from networking_calico.etcd.errors import RevisionGoneError
from networking_calico.model.resources import Json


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
