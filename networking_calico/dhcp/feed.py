"""Follow the keys under one prefix of etcd, and remember those that etcd may merely have lost."""

import contextlib
import threading
from collections.abc import Callable, Mapping

from oslo_log import log

from networking_calico.etcd import wire
from networking_calico.etcd.errors import DeniedError, RevisionGoneError
from networking_calico.etcd.store import Event, Store, watch
from networking_calico.model.keys import CLUSTER_INFORMATION_KEY
from networking_calico.model.resources import Json, decode

LOG = log.getLogger(__name__)


class Feed:
    """The endpoints of one host, or the subnets of the region. ``other_prefix`` is the other's.

    A key that is gone is forgotten only if etcd looks whole. Otherwise it is *doubted*: it still
    counts, until a later read finds it, or finds etcd whole without it.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        other_prefix: str,
        remembered: Mapping[str, Json],
        on_change: Callable[[], None],
    ) -> None:
        self._store = store
        self._prefix, self._other_prefix = prefix, other_prefix
        self._on_change = on_change
        self._lock = threading.Lock()
        self._live: dict[str, Json] = {}
        self._doubted = {key: each for key, each in remembered.items() if key.startswith(prefix)}
        self._revision = 0  # up to which all has been seen; 0 calls for a fresh read
        self._last_watch_began_at = 0

    def now(self) -> dict[str, Json]:
        """The doubted keys come first."""
        with self._lock:
            return self._doubted | self._live

    def follow(self) -> None:
        """Watch until the connection ends. After an error, this can simply be called again."""
        # Any error calls for a fresh read: etcd may come back restored, with another history.
        after, self._revision = self._revision, 0
        if not after or self._doubted:
            after = self._read()
        began_at = wire.revision_of(self._store.client.call("kv/txn", {"success": []}))
        try:
            for events in watch(self._store.client, self._prefix, after):
                self._absorb(events)
                after = events[-1].revision
        except RevisionGoneError:
            return
        # A watch from an old revision makes etcd search all its history since. Two watches have now
        # ended in silence since the last one began, so nothing from before that is still to come.
        self._revision = max(after, self._last_watch_began_at)
        self._last_watch_began_at = began_at

    def _read(self) -> int:
        revision = wire.revision_of(self._store.client.call("kv/txn", {"success": []}))
        pages = self._store.scan(self._prefix, revision)
        live = {key: decode(each.value) or {} for page in pages for key, each in page.items()}
        gone = {key: each for key, each in self.now().items() if key not in live}
        if gone and not self._is_empty(live, revision) and self._is_filled(revision):
            gone = {}
        self._last_watch_began_at = 0
        self._replace(live, gone)
        return revision

    def _absorb(self, events: list[Event]) -> None:
        live, gone = dict(self._live), {}
        for key, _, value in events:
            if value is not None:
                live[key] = decode(value) or {}
            elif key in live:
                gone[key] = live.pop(key)
        doubted = (
            self._doubted | gone if self._is_empty(live, events[-1].revision) else self._doubted
        )
        self._replace(live, {key: each for key, each in doubted.items() if key not in live})

    def _is_empty(self, live: Mapping[str, Json], revision: int) -> bool:
        return not live and not self._store.count(self._other_prefix, revision)

    def _is_filled(self, revision: int) -> bool:
        """False while the driver is refilling etcd, because it writes this key last."""
        with contextlib.suppress(DeniedError):
            return bool(self._store.count(CLUSTER_INFORMATION_KEY, revision))
        return True

    def _replace(self, live: dict[str, Json], doubted: dict[str, Json]) -> None:
        if doubted and not self._doubted:
            LOG.warning(
                "etcd seems to have lost its data, so %d keys that are gone from %s still count",
                len(doubted),
                self._prefix,
            )
        with self._lock:
            self._live, self._doubted = live, doubted
        self._on_change()
