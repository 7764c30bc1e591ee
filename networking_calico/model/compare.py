"""Compare a stored value with a resource by meaning, not by text: field by field, or by digest.

A digest is a number that stands for the meaning, so that a scan need not keep the resource. Equal
digests mean equal meaning. The reverse need not hold: a digest ignores the order of fields, but not
that of a list's members. Digests use Python's randomly seeded hash(), so they are valid only in one
process and its forks, and a tenant can't choose text that collides.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from networking_calico.model import addresses, protocols, resources
from networking_calico.model.keys import Kind
from networking_calico.model.resources import Json, Resource

_UNORDERED = {"ingress", "egress", "ipNetworks", "allowedIps", "ipNATs", "host_routes", "nets"}
_PROTOCOL_NAMES = {"TCP": protocols.TCP, "UDP": protocols.UDP, "SCTP": protocols.SCTP}


_INTEGER_DECODER = json.JSONDecoder(parse_float=resources.refuse, parse_constant=resources.refuse)
# Python's hash() never returns this.
_EQUAL_TO_NOTHING = -1


class Difference(NamedTuple):
    """None is an absent field. For an unordered list, only the members that differ are given."""

    field: str
    old: object
    new: object


def differences(resource: Resource, value: bytes) -> list[Difference]:
    """Empty when the stored value means the same as the resource."""
    stored = resources.decode(value)
    if stored is None:
        return [Difference("value", value.decode(errors="replace"), "a JSON object")]
    if resource.etcd_key.kind is Kind.SUBNET:
        return list(field_differences("", stored, resource.spec))

    metadata = resources.section(stored, "metadata")
    found = _envelope_differences(resource, stored, metadata)
    for name, wanted in (("labels", resource.labels), ("annotations", resource.annotations)):
        if (have := metadata.get(name, {})) != wanted:
            found += _map_differences(f"metadata.{name}", have, dict(wanted))
    return [*found, *_map_differences("spec", stored.get("spec"), resource.spec)]


def field_differences(prefix: str, stored: Json, wanted: Json) -> Iterator[Difference]:
    # Only a spec or a subnet (no prefix) has unordered lists. A label may have the same name.
    unordered = _UNORDERED if prefix in ("", "spec.") else ()
    for field in dict.fromkeys([*wanted, *stored]):
        old, new = stored.get(field), wanted.get(field)
        # Fast path for equal values. Compare reprs too: 1, 1.0 and True are equal to Python, but
        # not to Felix.
        if old is not None and old == new and (type(old) is str or repr(old) == repr(new)):
            continue
        if field in unordered and isinstance(stored.get(field, []), list):
            old, new = _differing_members(field, old or [], new or [])
            # Felix reads an absent list as empty; the DHCP agent needs host_routes.
            if old or new or (field == "host_routes" and field not in stored):
                yield Difference(prefix + field, old, new)
        elif isinstance(old, dict) and isinstance(new, dict):
            yield from field_differences(f"{prefix}{field}.", old, new)
        elif (field in stored) != (field in wanted) or meaning(field, old) != meaning(field, new):
            yield Difference(prefix + field, old, new)


def _envelope_differences(resource: Resource, stored: Json, metadata: Json) -> list[Difference]:
    have = (
        stored.get("kind"),
        stored.get("apiVersion"),
        metadata.get("name"),
        metadata.get("namespace"),
    )
    wanted = (
        resource.etcd_key.kind,
        resources.API_VERSION,
        resource.etcd_key.name,
        resource.namespace,
    )
    fields = ("kind", "apiVersion", "metadata.name", "metadata.namespace")
    compared = zip(fields, have, wanted, strict=True)
    found = [Difference(field, old, new) for field, old, new in compared if old != new]
    if not isinstance(uid := metadata.get("uid", ""), str):
        found.append(Difference("metadata.uid", uid, "a new UID"))
    created = metadata.get("creationTimestamp")
    if created is not None and not resources.is_timestamp(created):
        found.append(Difference("metadata.creationTimestamp", created, "the time of writing"))
    return found


def _map_differences(path: str, stored: object, wanted: Json) -> Iterator[Difference]:
    if isinstance(stored, dict):
        yield from field_differences(f"{path}.", stored, wanted)
    elif stored is not None or wanted:
        yield Difference(path, stored, wanted)


def _differing_members(field: str, old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    had = {meaning(field, member): member for member in old}
    wanted = {meaning(field, member): member for member in new}
    return (
        [member for form, member in had.items() if form not in wanted],
        [member for form, member in wanted.items() if form not in had],
    )


def meaning(field: str, value: object) -> str:
    """A canonical form of a field's value, or of a list member, for comparing by meaning."""
    if field in ("ingress", "egress") and isinstance(value, dict):
        value = _plain_rule(value)
    elif field in ("ipNetworks", "allowedIps", "nets"):
        value = _plain_prefix(value)
    elif field == "mac" and isinstance(value, str):
        value = value.lower()
    return _text(value)


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _plain_rule(rule: Json) -> Json:
    plain = dict(rule)
    if isinstance(protocol := rule.get("protocol"), str):
        plain["protocol"] = _PROTOCOL_NAMES.get(protocol) or _plain_number(protocol)
    for side in ("source", "destination"):
        if isinstance(criteria := rule.get(side), dict):
            plain[side] = {
                **criteria,
                **_plain_set(criteria, "nets", _plain_prefix),
                **_plain_set(criteria, "ports", _plain_port),
            }
            if not criteria:
                del plain[side]
    return plain


def _plain_set(criteria: Json, field: str, plain: Callable[[object], object]) -> Json:
    members = criteria.get(field)
    if not isinstance(members, list):
        return {}
    return {field: sorted({_text(plain(member)) for member in members})}


def _plain_prefix(value: object) -> object:
    # Python also takes a netmask in place of the length, and Felix doesn't.
    if not (isinstance(value, str) and value.partition("/")[2].isdigit()):
        return value
    prefix = addresses.parse_prefix(value)
    return str(prefix) if prefix else value


def _plain_port(value: object) -> object:
    if not isinstance(value, str):
        return value
    low, colon, high = value.partition(":")
    return _plain_number(low) if not colon or low == high else value


def _plain_number(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() and len(text) <= 5 else text


def digest_of_resource(resource: Resource) -> int:
    etcd_key, spec, namespace, labels, annotations = resource
    if etcd_key.kind is Kind.SUBNET:
        return hash(_fields(spec))
    envelope = (etcd_key.kind.value, resources.API_VERSION, etcd_key.name, namespace)
    return _digest(envelope, labels, annotations, spec)


def digest_of_stored(kind: Kind, value: bytes) -> int:
    try:
        document = _INTEGER_DECODER.decode(value.decode())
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
