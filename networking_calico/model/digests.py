"""A number that stands for a resource's meaning, so that a scan need not keep the resource.

Equal digests mean equal meaning. The reverse need not hold: a digest ignores the order of fields,
but not that of a list's members. Digests use Python's randomly seeded hash(), so they are valid
only in one process and its forks, and a tenant can't choose text that collides.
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
    # Hash non-strings by their repr: 1 and True are equal to Python, but not to Felix.
    return frozenset(
        [
            (name, value) if type(value) is str else (name, repr(value), None)
            for name, value in fields.items()
        ]
    )
