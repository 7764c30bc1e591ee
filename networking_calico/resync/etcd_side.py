"""etcd's side of a scan: for each key, a hash of it and a digest of its value's meaning."""

import contextlib
import time
from collections.abc import Iterator
from typing import NamedTuple

from networking_calico.etcd.errors import DeniedError
from networking_calico.etcd.store import Store
from networking_calico.model import digests
from networking_calico.model.keys import Area, Keyspace, Kind
from networking_calico.resync import timing
from networking_calico.resync.scope import PHASE_OF

# A page takes about ten times its size in memory, and a policy or a set may be a thousand times the
# size of an endpoint.
_VALUES_PER_PAGE = {Kind.ENDPOINT: 2000, Kind.POLICY: 250, Kind.NETWORK_SET: 250}


class Page(NamedTuple):
    digests: dict[int, int]  # by the hash of the key
    span: timing.Span  # its phase, and when it was read


class Reading(NamedTuple):
    """``pages`` are as of ``revision``, and are fetched as they are asked for."""

    revision: int
    pages: Iterator[Page]


def begin(store: Store, keyspace: Keyspace) -> Reading:
    revision = store.revision()
    return Reading(revision, _pages(store, keyspace, revision))


def own_areas(keyspace: Keyspace) -> list[Area]:
    return [area for area in keyspace.areas if not area.shared]


def unless_denied(area: Area) -> contextlib.suppress:
    """A role that predates sets may not see them. If any is needed, writing it will say so."""
    return contextlib.suppress(*[DeniedError] * (area.kind is Kind.NETWORK_SET))


def _pages(store: Store, keyspace: Keyspace, revision: int) -> Iterator[Page]:
    end = time.monotonic()
    for area in own_areas(keyspace):
        kind = area.kind
        with unless_denied(area):
            for page in store.scan(area.prefix, revision, _VALUES_PER_PAGE.get(kind, 0)):
                found = {
                    hash(key): digests.of_stored(kind, each.value) for key, each in page.items()
                }
                start, end = end, time.monotonic()
                yield Page(found, timing.Span(start, end, PHASE_OF[kind], timing.ETCD_READ))
