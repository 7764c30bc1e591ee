"""Estimate the size of etcd's history, and compact it.

The two keys that time the compaction are shared by all regions, and by Calico's own driver.
"""

import bisect
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from oslo_log import log

from networking_calico.etcd import wire
from networking_calico.etcd.election import grant_lease, granted_seconds
from networking_calico.etcd.errors import DeniedError, RevisionGoneError
from networking_calico.etcd.store import Event, Store, Write
from networking_calico.util.threads import Throttle

_BYTES_PER_SPAN = 1_000_000
_OVERHEAD_PER_EVENT = 64


LOG = log.getLogger(__name__)

# Holds the last compacted revision. Its mod_revision is etcd's revision at the last check.
LAST_KEY = "/calico/compaction/v1/last"
# A timer: this key is on a lease of one period, and the next check is due when it expires.
TRIGGER_KEY = "/calico/compaction/v1/trigger"
# A history above this size is compacted early. On disk it takes up to half as much again.
LARGE_HISTORY_BYTES = 250_000_000

_KEEP_SECONDS = 300
_KEEP_BYTES = 100_000_000


class _Span(NamedTuple):
    """The writes up to a revision, since the span before."""

    revision: int
    ended_at: float
    bytes: int


class History:
    """Starts with ``size`` bytes, written up to ``revision``. Safe to share between threads."""

    def __init__(
        self, revision: int, size: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._spans = [_Span(revision, -math.inf, size)] if size else []

    @property
    def size(self) -> int:
        with self._lock:
            return sum(span.bytes for span in self._spans)

    def add(self, events: Iterable[Event]) -> None:
        with self._lock:
            spans, now = self._spans, self._clock()
            for key, revision, value in events:
                size = len(key) + len(value or b"") + _OVERHEAD_PER_EVENT
                if spans and spans[-1].bytes < _BYTES_PER_SPAN:
                    size += spans.pop().bytes
                spans.append(_Span(revision, now, size))

    def revision_to_keep_from(self, seconds: float, most_bytes: int) -> int:
        """Compacting there leaves the last ``seconds``, or as much of them as fits the size."""
        with self._lock:
            since, kept = self._clock() - seconds, 0
            for span in reversed(self._spans):
                kept += span.bytes
                if kept > most_bytes or span.ended_at < since:
                    return span.revision
        return 0

    def forget_compacted(self, is_compacted: Callable[[int], bool]) -> None:
        with self._lock:
            revisions = [span.revision for span in self._spans]
        count = bisect.bisect_left(revisions, True, key=lambda each: not is_compacted(each))
        if count:
            self.forget_up_to(revisions[count - 1])

    def forget_up_to(self, revision: int) -> None:
        with self._lock:
            self._spans = [span for span in self._spans if span.revision > revision]


class Compactor:
    """Keeps one period of history and ``min_revisions``, unless that is too large.

    With a period of 0 it never compacts.
    """

    def __init__(self, store: Store, period: int, min_revisions: int) -> None:
        self._client = store.client
        self._store = store
        self._period = period
        self._min_revisions = min_revisions
        self._reminders = Throttle()

    def compact_if_large(self, history: History) -> None:
        if history.size > LARGE_HISTORY_BYTES:
            history.forget_compacted(self._is_compacted)
        if history.size > LARGE_HISTORY_BYTES and self._period:
            revision = history.revision_to_keep_from(_KEEP_SECONDS, _KEEP_BYTES)
            if self._compact(revision):
                history.forget_up_to(revision)

    def check_if_due(self) -> None:
        reply = self._client.call("kv/range", {"key": wire.pack(TRIGGER_KEY)})
        revision, trigger = wire.revision_of(reply), next(iter(reply.get("kvs", ())), None)
        if trigger and self._ends_within_a_period(int(trigger.get("lease", 0))):
            return

        last = self._store.get([LAST_KEY]).get(LAST_KEY)
        compacted = 0
        if trigger or (last and not _is_past_revision(last.value, revision)):
            LOG.warning("The compaction keys don't fit this etcd or period; starting again from 0")
        elif last:
            compacted = int(last.value)
            target = min(last.revision, revision - self._min_revisions)
            if target > compacted and self._compact(target):
                compacted = target

        trigger_revision = wire.stored_of(trigger).revision if trigger else 0
        lease = grant_lease(self._client, self._period)
        # Losing this race to another region's leader is fine: its keys serve just as well.
        self._store.commit(
            [
                Write(LAST_KEY, b"%d" % compacted, last.revision if last else 0),
                Write(TRIGGER_KEY, b"%d" % os.getpid(), trigger_revision, lease),
            ]
        )

    def _ends_within_a_period(self, lease: int) -> bool:
        return bool(lease) and granted_seconds(self._client, lease) <= self._period

    def _is_compacted(self, revision: int) -> bool:
        try:
            self._store.get([LAST_KEY], revision)
        except RevisionGoneError:
            return True
        return False

    def _compact(self, revision: int) -> bool:
        """Returns whether etcd is now compacted at least that far."""
        try:
            self._client.call("kv/compaction", {"revision": revision})
        except RevisionGoneError:
            LOG.info("etcd was already compacted past revision %d by someone else", revision)
        except DeniedError:
            if self._reminders.is_due():
                LOG.warning(
                    "etcd refused to be compacted: that needs the root role. Grant it, or compact "
                    "by other means and set [calico] etcd_compaction_period_mins = 0"
                )
            return False
        else:
            LOG.info("Compacted etcd up to revision %d", revision)
        return True


def _is_past_revision(text: bytes, current: int) -> bool:
    return text.isdigit() and len(text) < 20 and int(text) <= current
