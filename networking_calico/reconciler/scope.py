"""What a target stands for: its object, the objects of a fan-out, their sizes, projects, keys."""

from collections.abc import Collection, Iterable

from networking_calico import mirror
from networking_calico.mirror.object_type import Backends, ObjectType
from networking_calico.model.keys import Keyspace
from networking_calico.model.targets import KEY, Scope, Target, ids_in, scope_of

# The most objects in a scope: one SQL IN list, and 7 etcd transactions of 125. Under eventlet, this
# also bounds the work that a thread does before it yields.
PAGE_SIZE = 875

# A key ends with its port's ID, so comparing the last characters avoids parsing most keys.
_TAIL = 12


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
