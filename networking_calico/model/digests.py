"""A number that stands for a resource's meaning, so that a scan need not keep the resource.

A resource and a stored value with one digest mean the same. The reverse need not hold: the order of
fields plays no part, but that of a list's members does. Digests are Python's keyed hashes, so they
mean nothing outside the process and its forks, and a tenant can't choose text that collides.
"""

import json
from collections.abc import Mapping
from typing import Any

from networking_calico.model import resources
from networking_calico.model.keys import Kind
from networking_calico.model.resources import Resource

_DECODER = json.JSONDecoder(parse_float=resources.refuse, parse_constant=resources.refuse)
# Python's hash() never returns this.
_EQUAL_TO_NOTHING = -1


def of_resource(resource: Resource) -> int:
    etcd_key, spec, namespace, labels, annotations = resource
    if etcd_key.kind is Kind.SUBNET:
        return hash(_fields(spec))
    envelope = (etcd_key.kind.value, resources.API_VERSION, etcd_key.name, namespace)
    return _digest(envelope, labels, annotations, spec)


def of_stored(kind: Kind, value: bytes) -> int:
    try:
        document = _DECODER.decode(value.decode())
        if kind is Kind.SUBNET:
            return hash(_fields(document))
        meta = document["metadata"]
        if not (isinstance(meta["uid"], str) and resources.is_timestamp(meta["creationTimestamp"])):
            return _EQUAL_TO_NOTHING
        envelope = (document["kind"], document["apiVersion"], meta["name"], meta["namespace"])
        labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
        return _digest(envelope, labels, annotations, document["spec"])
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        return _EQUAL_TO_NOTHING


def _digest(
    envelope: tuple[str, ...],
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    spec: Mapping[str, Any],
) -> int:
    maps = frozenset(labels.items()), frozenset(annotations.items())
    return hash((envelope, maps, _fields(spec)))


def _fields(fields: Mapping[str, Any]) -> frozenset[tuple[object, ...]]:
    # To Python 1 and True are equal, but not to Felix, so all but plain text goes by its repr.
    return frozenset(
        [
            (name, value) if type(value) is str else (name, repr(value), None)
            for name, value in fields.items()
        ]
    )
