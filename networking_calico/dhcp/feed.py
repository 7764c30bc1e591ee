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


class PrefixFeed:
    """The endpoints of one host, or the subnets of the region. ``other_prefix`` is the other's.

    A key that is gone is forgotten only if etcd looks whole. Otherwise it is *doubted*: it still
    counts, until a later read finds it, finds etcd whole without it, or it is no longer in use.
    """

    def __init__(
        self,
        store: Store,
        prefix: str,
        other_prefix: str,
        remembered: Mapping[str, Json],
        is_in_use: Callable[[str], bool],
        on_change: Callable[[], None],
    ) -> None:
        self.has_been_read = False
        self._is_in_use = is_in_use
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
        self._last_watch_began_at = 0
        self._replace(live, self._in_doubt(gone, live, revision))
        return revision

    def _absorb(self, events: list[Event]) -> None:
        live, gone = dict(self._live), {}
        for key, _, value in events:
            if value is not None:
                live[key] = decode(value) or {}
            elif key in live:
                gone[key] = live.pop(key)
        doubted = self._doubted | self._in_doubt(gone, live, events[-1].revision)
        self._replace(live, {key: each for key, each in doubted.items() if key not in live})

    def _in_doubt(
        self, gone: Mapping[str, Json], live: Mapping[str, Json], revision: int
    ) -> dict[str, Json]:
        if not (in_use := {key: each for key, each in gone.items() if self._is_in_use(key)}):
            return {}
        has_keys = live or self._store.count(self._other_prefix, revision)
        return {} if has_keys and self._is_filled(revision) else in_use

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
            self._live, self._doubted, self.has_been_read = live, doubted, True
        self._on_change()
