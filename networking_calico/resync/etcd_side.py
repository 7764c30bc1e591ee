"""etcd's side of a scan: for each key, a hash of it and a digest of its value's meaning."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from networking_calico import mirror
from networking_calico.etcd.store import Store
from networking_calico.model import digests
from networking_calico.model.keys import Keyspace, Kind


class Page(NamedTuple):
    kind: Kind
    digests: dict[int, int]  # by the hash of the key
    span: tuple[float, float]  # when it was read, by the monotonic clock


def read_pages(store: Store, keyspace: Keyspace, revision: int) -> Iterator[Page]:
    """Nothing is fetched until the first page is asked for."""
    end = time.monotonic()
    for kind, prefix, _ in keyspace.own_areas(mirror.KINDS):
        for page in store.scan(prefix, revision, mirror.TYPE_OF_KIND[kind].values_per_page):
            found = {hash(key): digests.of_stored(kind, each.value) for key, each in page.items()}
            start, end = end, time.monotonic()
            yield Page(kind, found, (start, end))
