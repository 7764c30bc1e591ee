"""A Calico resource, and its stored form."""

import datetime
import json
import math
import random
import re
import uuid
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from networking_calico.model.keys import EtcdKey, Kind

API_VERSION = "projectcalico.org/v3"
# Room for the key and the metadata of a policy or a set: everything but its rules or addresses.
ENVELOPE_BYTES = 1024
_TIMESTAMP = re.compile(
    r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)", re.ASCII
)
# Far deeper than any resource, and shallow enough to be compared and printed by recursion.
_MAX_DEPTH = 50

Json = dict[str, Any]
# By key. None stands for a value that is no JSON object.
Documents = dict[str, Json | None]


class Resource(NamedTuple):
    """What a key should hold. Resources may share their maps, so never change one."""

    etcd_key: EtcdKey
    spec: Json
    namespace: str = ""
    labels: Mapping[str, str] = MappingProxyType({})
    annotations: Mapping[str, str] = MappingProxyType({})


class Stored(NamedTuple):
    """What a key does hold."""

    value: bytes
    revision: int


class Creation:
    """The time and the UIDs for resources that are made together. Don't keep one across a fork."""

    def __init__(self, now: datetime.datetime) -> None:
        self.timestamp = now.isoformat()[:19] + "Z"
        # uuid4() makes a system call for each UID, and each call hands the GIL to another thread.
        self._random = random.Random()

    def new_uid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))


def refuse(text: str) -> NoReturn:
    """For a decoder that takes no floats."""
    raise ValueError(f"{text} is no integer")


def _finite(text: str) -> float:
    """Python reads NaN and Infinity as JSON, and Felix doesn't."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is no JSON number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def decode(value: bytes) -> Json | None:
    """None unless the value is a JSON object of a sane depth."""
    try:
        document = _DECODER.decode(value.decode())
    except (ValueError, RecursionError):
        return None
    # Few brackets mean little depth, so most values need no walk.
    if value.count(b"{") + value.count(b"[") > _MAX_DEPTH and _is_too_deep(document):
        return None
    return document if isinstance(document, dict) else None


def _is_too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(_MAX_DEPTH):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return False
        level = []
        for each in containers:
            level += each.values() if isinstance(each, dict) else each
    return True


def section(document: Json | None, *path: str) -> Json:
    """The object at this path in a stored document; empty if there is none."""
    found: object = document
    for name in path:
        found = found.get(name) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def strings(value: Any) -> list[str]:
    """The members of a JSON list, as text. Any other value has none."""
    return list(map(str, value)) if isinstance(value, list) else []


def is_timestamp(value: object) -> bool:
    """Whether Felix can parse the value as a time."""
    if not (isinstance(value, str) and (match := _TIMESTAMP.fullmatch(value))):
        return False
    try:
        datetime.datetime.fromisoformat(match[1])
    except ValueError:
        return False
    return True


def document_of(resource: Resource, uid: object, created: object) -> Json:
    """The resource in its envelope, which has no empty field."""
    metadata: Json = {"name": resource.etcd_key.name, "uid": uid, "creationTimestamp": created}
    if resource.namespace:
        metadata["namespace"] = resource.namespace
    if resource.labels:
        metadata["labels"] = resource.labels
    if resource.annotations:
        metadata["annotations"] = resource.annotations
    kind = resource.etcd_key.kind
    return {"kind": kind, "apiVersion": API_VERSION, "metadata": metadata, "spec": resource.spec}


def encode(resource: Resource, creation: Creation, previous: Json | None = None) -> bytes:
    """The value to store. It keeps the UID and the creation time of ``previous``."""
    if resource.etcd_key.kind is Kind.SUBNET:
        # Calico's own driver compares this text, so the spacing is part of the format.
        return json.dumps(resource.spec).encode()

    identity = section(previous, "metadata")
    uid, created = identity.get("uid"), identity.get("creationTimestamp")
    document = document_of(
        resource,
        uid if uid and isinstance(uid, str) else creation.new_uid(),
        created if is_timestamp(created) else creation.timestamp,
    )
    return as_bytes(document)


def as_bytes(document: Json) -> bytes:
    return _ENCODER.encode(document).encode()
