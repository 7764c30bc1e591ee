"""Cut any amount of work into scopes that the reconciler can hold."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from networking_calico import mirror
from networking_calico.mirror.object_type import ObjectType
from networking_calico.model.keys import Keyspace
from networking_calico.model.targets import KEY, Scope, Target, scope_of
from networking_calico.reconciler.scope import PAGE_SIZE
from networking_calico.sources.objects import Size

# A large resource counts as one more object for each so many bytes, so a page holds about 7 MB.
_BYTES_PER_OBJECT = 8192


@dataclasses.dataclass(frozen=True)
class Work:
    """Objects and keys to reconcile. It holds IDs alone, so it may name the whole cloud."""

    ids: Mapping[ObjectType, Collection[str]]
    keys: Collection[str]

    def __len__(self) -> int:
        return sum(map(len, self.ids.values())) + len(self.keys)

    def of_unbounded_size(self) -> list[Target]:
        unbounded = (each for each in self.ids if each.estimate_sizes)
        return [each.target(object_id) for each in unbounded for object_id in self.ids[each]]

    def pages(self, keyspace: Keyspace, sizes: Mapping[Target, Size]) -> Iterator[Scope]:
        """An object and its keys always share a page.

        Objects come in the order of writing, and then the keys of objects that are gone, in the
        reverse order. So an endpoint never lacks what it depends on.
        """
        page: list[Target] = []
        room = PAGE_SIZE
        for targets in self._objects(keyspace):
            size = sizes.get(targets[0])
            weight = 1 + (size.bytes // _BYTES_PER_OBJECT if size else 0)
            if page and weight > room:
                yield frozenset(page)
                page, room = [], PAGE_SIZE
            page += targets
            room -= weight
        if page:
            yield frozenset(page)

    def _objects(self, keyspace: Keyspace) -> Iterator[list[Target]]:
        keys: dict[ObjectType, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for each in map(keyspace.parse, self.keys):
            keys[mirror.TYPE_OF_KIND[each.kind]][each.owner or each.key].append(each.key)
        for object_type in mirror.TYPES:
            for object_id in sorted(self.ids.get(object_type, ())):
                own_keys = keys[object_type].pop(object_id, ())
                yield [object_type.target(object_id), *scope_of(KEY, own_keys)]
        for object_type in reversed(mirror.TYPES):
            yield from (list(scope_of(KEY, own)) for own in keys[object_type].values())
