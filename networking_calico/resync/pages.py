"""Cut any amount of work into scopes that the reconciler can hold."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from networking_calico.model.keys import Keyspace
from networking_calico.resync.scope import (
    PHASE_OF,
    TARGET_KIND_OF,
    Phase,
    Scope,
    Target,
    TargetKind,
)

# Few enough for one indexed query, and for a thread to yield often under eventlet.
PAGE_SIZE = 896
# A policy counts as one more object for each so many bytes, so a page holds about 7 MB.
_BYTES_PER_OBJECT = 8192


@dataclasses.dataclass(frozen=True)
class Work:
    """Objects and keys to reconcile. It holds IDs alone, so it may name the whole cloud."""

    ids: Mapping[Phase, Collection[str]]
    keys: Collection[str]

    def __len__(self) -> int:
        return sum(map(len, self.ids.values())) + len(self.keys)

    def pages(self, keyspace: Keyspace, policy_bytes: Mapping[str, int]) -> Iterator[Scope]:
        """An object and its keys always share a page.

        Subnets come first, then groups, then ports, and last the keys of objects that are gone, in
        the reverse order. So an endpoint never lacks what it depends on.
        """
        page: list[Target] = []
        room = PAGE_SIZE
        for targets in self._objects(keyspace):
            weight = 1 + policy_bytes.get(targets[0].id, 0) // _BYTES_PER_OBJECT
            if page and weight > room:
                yield frozenset(page)
                page, room = [], PAGE_SIZE
            page += targets
            room -= weight
        if page:
            yield frozenset(page)

    def _objects(self, keyspace: Keyspace) -> Iterator[list[Target]]:
        keys: dict[Phase, dict[str, list[str]]] = {phase: defaultdict(list) for phase in Phase}
        for each in map(keyspace.parse, self.keys):
            keys[PHASE_OF[each.kind]][each.owner or each.key].append(each.key)
        for phase, kind in TARGET_KIND_OF.items():
            for object_id in sorted(self.ids[phase]):
                yield [Target(kind, object_id), *_key_targets(keys[phase].pop(object_id, ()))]
        for phase in reversed(TARGET_KIND_OF):
            yield from map(_key_targets, keys[phase].values())
        yield from map(_key_targets, keys[Phase.SETTINGS].values())


def _key_targets(keys: Iterable[str]) -> list[Target]:
    return [Target(TargetKind.KEY, key) for key in keys]
