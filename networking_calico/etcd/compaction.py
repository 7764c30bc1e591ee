"""Compact etcd's history. The two keys are shared by all regions, and by Calico's own driver."""

import os

from oslo_log import log

from networking_calico.etcd import leases, refusals, wire
from networking_calico.etcd.history import History
from networking_calico.etcd.store import Store, Write
from networking_calico.reminders import Reminders

LOG = log.getLogger(__name__)

# Holds the last compacted revision. Its mod_revision is etcd's revision at the last check.
LAST_KEY = "/calico/compaction/v1/last"
# A timer: this key is on a lease of one period, and the next check is due when it expires.
TRIGGER_KEY = "/calico/compaction/v1/trigger"
# A history above this size is compacted early. On disk it takes up to half as much again.
LARGE_HISTORY_BYTES = 250_000_000

_KEEP_SECONDS = 300
_KEEP_BYTES = 100_000_000


class Compactor:
    """Keeps one period of history and ``min_revisions``, unless that is too large.

    With a period of 0 it never compacts.
    """

    def __init__(self, store: Store, period: int, min_revisions: int) -> None:
        self._client = store.client
        self._store = store
        self._period = period
        self._min_revisions = min_revisions
        self._reminders = Reminders()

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
        lease = leases.grant(self._client, self._period)
        # Losing this race to another region's leader is fine: its keys serve just as well.
        self._store.commit(
            [
                Write(LAST_KEY, b"%d" % compacted, last.revision if last else 0),
                Write(TRIGGER_KEY, b"%d" % os.getpid(), trigger_revision, lease),
            ]
        )

    def _ends_within_a_period(self, lease: int) -> bool:
        return bool(lease) and leases.granted_seconds(self._client, lease) <= self._period

    def _is_compacted(self, revision: int) -> bool:
        try:
            self._store.get([LAST_KEY], revision)
        except refusals.RevisionGoneError:
            return True
        return False

    def _compact(self, revision: int) -> bool:
        """Returns whether etcd is now compacted at least that far."""
        try:
            self._client.call("kv/compaction", {"revision": revision})
        except refusals.RevisionGoneError:
            LOG.info("etcd was already compacted past revision %d by someone else", revision)
        except refusals.DeniedError:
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
