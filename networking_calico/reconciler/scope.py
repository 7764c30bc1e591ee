"""Resolve targets to objects and keys, and cut any amount of work into pages."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends, ObjectType
from networking_calico.model.keys import Keyspace
from networking_calico.model.plan import KEY, Scope, Target, ids_in, scope_of

# The most objects in a scope: one SQL IN list, and 7 etcd transactions of 125. Under eventlet, this
# also bounds the work that a thread does before it yields.
PAGE_SIZE = 875

# A key ends with its port's ID, so comparing the last characters avoids parsing most keys.
_TAIL = 12


# A large resource counts as one more object for each so many bytes, so a page holds about 7 MB.
_BYTES_PER_OBJECT = 8192


def object_of(target: Target, keyspace: Keyspace) -> tuple[ObjectType, str]:
    """The type and the ID of the object that a target names. The target is no fan-out."""
    if target.kind == KEY:
        parsed = keyspace.parse(target.id)
        return mirror.TYPE_OF_KIND[parsed.kind], parsed.owner
    return mirror.TYPE_OF_TARGET[target.kind], target.id


def types_in(scope: Iterable[Target], keyspace: Keyspace) -> frozenset[ObjectType]:
    return frozenset(object_of(target, keyspace)[0] for target in scope)


def expand(backends: Backends, fan_outs: Collection[Target]) -> dict[Target, Scope]:
    """The objects that each fan-out stands for."""
    scopes = dict.fromkeys(fan_outs, Scope())
    if not fan_outs:
        return scopes
    types = [each for each in mirror.TYPES if each.is_in_use(backends.settings)]
    with backends.database.snapshot() as snapshot:
        for object_type in types:
            for kind, find in object_type.fan_outs.items():
                if ids := ids_in(fan_outs, kind):
                    for own_id, found in find(snapshot, ids).items():
                        scopes[Target(kind, own_id)] |= scope_of(object_type.target_kind, found)
    return scopes


def estimate_sizes(backends: Backends, targets: Collection[Target]) -> dict[Target, int]:
    """Estimate the bytes of the policies and sets among the targets. Other types are left out."""
    sizes: dict[Target, int] = {}
    for object_type in mirror.TYPES:
        if object_type.estimate_sizes and (ids := ids_in(targets, object_type.target_kind)):
            with backends.database.snapshot() as snapshot:
                found = object_type.estimate_sizes(snapshot, ids)
            sizes |= {object_type.target(each): size for each, size in found.items()}
    return sizes


def neighbours(backends: Backends, targets: Collection[Target]) -> dict[Target, set[str]]:
    """For each object, the projects whose pending revocations bear on it."""
    with backends.database.snapshot() as snapshot:
        return {
            object_type.target(object_id): project_ids
            for object_type in mirror.TYPES
            if (ids := ids_in(targets, object_type.target_kind))
            for object_id, project_ids in object_type.neighbours(snapshot, ids).items()
        }


def find_keys_of_ports(backends: Backends, port_ids: Collection[str]) -> set[str]:
    """Every key that these ports have, on any host. This lists all of the cloud's endpoints."""
    if not port_ids:
        return set()
    keyspace = backends.keyspace
    tails = {port_id.replace("-", "--")[-_TAIL:] for port_id in port_ids}
    has_short_ids = any(len(tail) < _TAIL for tail in tails)
    return {
        key
        for area in keyspace.own_areas(mirror.PORTS.kinds)
        for key in backends.store.list_keys(area.prefix)
        if (has_short_ids or key[-_TAIL:] in tails) and keyspace.parse(key).owner in port_ids
    }


@dataclasses.dataclass(frozen=True)
class Work:
    """Objects and keys to reconcile. It holds IDs alone, so it may name the whole cloud."""

    ids: Mapping[ObjectType, Collection[str]]
    keys: Collection[str]
    # The IDs of the ports that a scan found to have no key at all. They have nothing to lose.
    keyless: Collection[str] = ()

    @classmethod
    def of(cls, targets: Iterable[Target], keyspace: Keyspace) -> "Work":
        ids, keys = defaultdict(set), set()
        for target in targets:
            object_type, object_id = object_of(target, keyspace)
            if object_id:
                ids[object_type].add(object_id)
            if target.kind == KEY:
                keys.add(target.id)
        return cls(dict(ids), keys)

    def __len__(self) -> int:
        return sum(map(len, self.ids.values())) + len(self.keys)

    def in_passes(self, keyspace: Keyspace) -> tuple["Work", "Work", "Work"]:
        """Split into three passes: removals from ports and sets, then policies, then additions."""

        def pass_of(object_type: ObjectType, object_id: str) -> int:
            if object_type is mirror.PORTS:
                return 2 if object_id in self.keyless else 0
            # A subnet that is gone makes room before another can reuse its range.
            if object_type is mirror.SUBNETS:
                return int(object_id in self.ids.get(object_type, ()))
            if object_id not in self.ids.get(object_type, ()):
                return 2
            return 1 if object_type is mirror.SECURITY_GROUPS else 0

        ids: list[dict[ObjectType, list[str]]] = [defaultdict(list) for _ in range(3)]
        keys: list[list[str]] = [[], [], []]
        for object_type, own in self.ids.items():
            for object_id in own:
                ids[pass_of(object_type, object_id)][object_type].append(object_id)
        for each in map(keyspace.parse, self.keys):
            keys[pass_of(mirror.TYPE_OF_KIND[each.kind], each.owner)].append(each.key)
        first, second, third = map(Work, ids, keys)
        return first, second, third

    def sized_pages(self, backends: Backends) -> Iterator[Scope]:
        unbounded = (each for each in self.ids if each.estimate_sizes)
        targets = [each.target(object_id) for each in unbounded for object_id in self.ids[each]]
        return self.pages(backends.keyspace, estimate_sizes(backends, targets))

    def pages(self, keyspace: Keyspace, sizes: Mapping[Target, int]) -> Iterator[Scope]:
        """An object and its keys always share a page.

        Objects come in the order of writing, and then the keys of objects that are gone, in the
        reverse order. So an endpoint never lacks what it depends on.
        """
        page: list[Target] = []
        room = PAGE_SIZE
        for targets in self._objects(keyspace):
            weight = 1 + sizes.get(targets[0], 0) // _BYTES_PER_OBJECT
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
        for object_type in (*reversed(mirror.TYPES), mirror.CLUSTER_SETTINGS):
            yield from (list(scope_of(KEY, own)) for own in keys[object_type].values())
