"""What ``calicoctl apply -f`` would store for a file.

A file is refused if its meaning is in doubt, or if Felix would ignore a part of it. calicoctl is
stricter still, but an answer for a file whose meaning is plain misleads nobody.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from networking_calico.model import addresses, keys
from networking_calico.model.resources import API_VERSION, Documents, Json, section, strings
from networking_calico.policy import parsing
from networking_calico.policy.datastore import DEFAULT_TIERS_ORDER
from networking_calico.policy.rules import DEFAULT_TIER, DIRECTIONS, Policy, RuleAction
from networking_calico.util.errors import InputError

MOST_BYTES = 10_000_000

_MOST_VALUES, _MOST_DEPTH = 2_000_000, 30

# Each field has the fields of its value, or of its list's members; or None if any will do.
Fields = Mapping[str, Any]


def _fields(names: str, **nested: Fields) -> Fields:
    return dict.fromkeys(names.split()) | nested


_PEERS = _fields(
    "nets notNets selector notSelector namespaceSelector ports notPorts serviceAccounts services"
)
_RULE = _fields(
    "action ipVersion protocol notProtocol http metadata",
    icmp=_fields("type code"),
    notICMP=_fields("type code"),
    source=_PEERS,
    destination=_PEERS,
)
_POLICY = _fields(
    "tier order selector types serviceAccountSelector performanceHints", ingress=_RULE, egress=_RULE
)
_GLOBAL_POLICY = {**_POLICY, **_fields("doNotTrack preDNAT applyOnForward namespaceSelector")}
_METADATA = _fields(
    "name namespace labels annotations uid resourceVersion creationTimestamp generation "
    "generateName selfLink finalizers ownerReferences managedFields"
)
_LIST = _fields("apiVersion kind metadata items")
_POOL = _fields(
    "cidr natOutgoing allowedUses ipipMode vxlanMode disabled disableBGPExport blockSize "
    "nodeSelector namespaceSelector assignmentMode"
)


class _Kind(NamedTuple):
    prefix: str  # "" if it has no bearing on a packet
    spec: Fields | None = None
    has_namespace: bool = False


_KINDS = {
    "Tier": _Kind(keys.TIERS, _fields("order defaultAction")),
    "GlobalNetworkPolicy": _Kind(keys.GLOBAL_POLICIES, _GLOBAL_POLICY),
    "NetworkPolicy": _Kind(keys.ALL_POLICIES, _POLICY, has_namespace=True),
    "GlobalNetworkSet": _Kind(keys.GLOBAL_NETWORK_SETS, _fields("nets")),
    "NetworkSet": _Kind(keys.ALL_NETWORK_SETS, _fields("nets"), has_namespace=True),
    "HostEndpoint": _Kind(
        keys.HOST_ENDPOINTS, _fields("node interfaceName expectedIPs profiles ports")
    ),
    "IPPool": _Kind(keys.IP_POOLS, _POOL),
    "FelixConfiguration": _Kind(keys.FELIX_CONFIGURATIONS),
    "Node": _Kind(keys.NODES),
    "Profile": _Kind(keys.PROFILES, _fields("labelsToApply", ingress=_RULE, egress=_RULE)),
    "StagedGlobalNetworkPolicy": _Kind("", {**_GLOBAL_POLICY, "stagedAction": None}),
    "StagedNetworkPolicy": _Kind("", {**_POLICY, "stagedAction": None}, has_namespace=True),
    **dict.fromkeys(("BGPConfiguration", "BGPFilter", "BGPPeer", "IPReservation"), _Kind("")),
}
# calicoctl makes these when it is first used.
_FIRST_TIERS = {
    DEFAULT_TIER: {"order": DEFAULT_TIERS_ORDER, "defaultAction": "Deny"},
    "kube-admin": {"order": 1000, "defaultAction": "Pass"},
    "kube-baseline": {"order": 10_000_000, "defaultAction": "Pass"},
}


class Applied(NamedTuple):
    """A file's resources."""

    documents: Documents  # by key
    notes: list[str]

    def add(self, key: str, document: Json | None) -> None:
        """A resource that is given again moves to the end, because its tier may be new."""
        if not key.startswith(keys.TIERS):
            self.documents.pop(key, None)
        self.documents[key] = document

    def onto(self, stored: Documents) -> Documents:
        """All that etcd would then hold."""
        first = {keys.TIERS + name: {"spec": spec} for name, spec in _FIRST_TIERS.items()}
        after = {**first, **stored}
        for key, document in self.documents.items():
            tier = section(document, "spec").get("tier")
            if tier and keys.TIERS + tier not in after:
                title = _title(document or {})
                raise InputError(
                    f"{title}: spec.tier: there is no tier {tier}, in etcd or before it"
                )
            after[key] = document
        return after


def parse_file(content: bytes) -> Applied:
    """Raises ``InputError``, which names the resource and the field."""
    if len(content) > MOST_BYTES:
        raise InputError(f"it is larger than {MOST_BYTES // 1_000_000} MB")
    try:
        _check_size(content)
        loaded = [each for each in yaml.load_all(content, _Loader) if each is not None]
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"it is neither YAML nor JSON: {' '.join(str(error).split())}") from None
    if not (resources := list(_resources(loaded))):
        raise InputError("it has no resource")
    applied = Applied({}, [])
    for number, resource in enumerate(resources, 1):
        try:
            _add(applied, resource)
        except InputError as error:
            raise InputError(f"{_title(resource) or f'resource {number}'}: {error}") from None
    return applied


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen and name != "<<":
                raise InputError(f"line {key.start_mark.line + 1}: the field {name} is given twice")
            seen.add(name)
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        """To YAML 1.1, the ports 20:25 are a number in base 60. Times stay text too."""
        tag = super().resolve(kind, value, implicit)
        is_text = tag.endswith(":timestamp") or (kind is yaml.ScalarNode and ":" in value)
        return self.DEFAULT_SCALAR_TAG if is_text else tag


def _check_size(content: bytes) -> None:
    """Without loading it: a few aliases can stand for millions of values."""
    values, sizes, open_at = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_at.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_at.pop()
            sizes[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor in dict(open_at):
                raise InputError(f"the alias {event.anchor} is inside its own anchor")
            values += sizes.get(event.anchor, 0)
        values += 1
        if values > _MOST_VALUES or len(open_at) > _MOST_DEPTH:
            raise InputError(f"it has over {_MOST_VALUES} values, or is over {_MOST_DEPTH} deep")


def _resources(loaded: list[Any]) -> Iterator[Any]:
    for each in loaded:
        if isinstance(each, list):
            yield from _resources(each)
        elif isinstance(each, dict) and str(each.get("kind")).endswith("List"):
            # Its members may leave out what the list has said.
            told = {"apiVersion": each.get("apiVersion"), "kind": each["kind"].removesuffix("List")}
            items = _checked(each, _LIST, f"{each['kind']}: ").get("items") or []
            if not isinstance(items, list):
                raise InputError(f"{each['kind']}: items must be a list")
            yield from (told | section(item) for item in items)
        else:
            yield each


def _title(resource: Any) -> str:
    named = (section(resource).get("kind"), section(resource, "metadata").get("name"))
    return " ".join(map(str, named)) if all(named) else ""


def _add(applied: Applied, resource: Any) -> None:
    document = _checked(resource, _fields("apiVersion kind spec status", metadata=_METADATA), "")
    if not isinstance(document, dict) or document.get("apiVersion") != API_VERSION:
        raise InputError(f"apiVersion must be {API_VERSION}")
    if not (kind := _KINDS.get(name := str(document.get("kind")))):
        raise InputError(f"kind: {name} can't be tried{_near_match(name, _KINDS)}")
    spec = document["spec"] = _checked(document.get("spec") or {}, kind.spec, "spec.")
    if not isinstance(spec, dict):
        raise InputError("spec must be a mapping")
    key = kind.prefix + _path(document, kind)
    if kind.prefix in (keys.GLOBAL_POLICIES, keys.ALL_POLICIES):
        _complete_policy(spec)
        _check_policy(parsing.PolicyParser()(key, document))
    elif kind.prefix == keys.TIERS:
        _complete_tier(key, document)
    elif not isinstance(spec.get("nets") or [], list):
        raise InputError("spec.nets must be a list")
    elif bad := [each for each in strings(spec.get("nets")) if not addresses.parse_prefix(each)]:
        raise InputError(f"spec.nets: {bad[0]!r} is no net")
    if kind.prefix:
        applied.add(key, document)
    else:
        applied.notes.append(f"{_title(document)} has no bearing on a packet.")
    if kind.prefix == keys.ALL_POLICIES and not key.startswith(f"{kind.prefix}openstack"):
        applied.notes.append(f"{_title(document)} selects no VM: it is in no OpenStack namespace.")


def _checked(value: Any, fields: Fields | None, path: str) -> Any:
    """The value, with each field's name as Calico spells it. calicoctl takes any letter case."""
    if fields is not None and isinstance(value, list):
        return [_checked(each, fields, f"{path[:-1]}[{n}].") for n, each in enumerate(value)]
    if fields is None or not isinstance(value, dict):
        return value
    spellings, found = {name.lower(): name for name in fields}, {}
    for given, inner in value.items():
        if not (name := spellings.get(str(given).lower())):
            raise InputError(f"{path}{given} is no field{_near_match(str(given), fields)}")
        if name in found:
            raise InputError(f"{path}{name} is given twice")
        found[name] = _checked(inner, fields[name], f"{path}{name}.")
    return found


def _near_match(name: str, known: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name.lower(), by_lower, 1)
    return f"; did you mean {by_lower[matches[0]]}?" if matches else ""


def _path(document: Json, kind: _Kind) -> str:
    """The end of its key. This also turns the values of its labels into text."""
    metadata = section(document, "metadata")
    name, namespace = metadata.get("name"), metadata.get("namespace")
    if not (isinstance(name, str) and name and "/" not in name):
        raise InputError("metadata.name must be a name")
    if namespace and not kind.has_namespace:
        raise InputError("metadata.namespace: this kind has none")
    metadata["labels"] = {
        str(label): str(value).lower() if isinstance(value, bool) else str(value)
        for label, value in section(metadata, "labels").items()
    }
    return f"{namespace or 'default'}/{name}" if kind.has_namespace else name


def _complete_policy(spec: Json) -> None:
    spec["tier"] = spec.get("tier") or DEFAULT_TIER
    with_rules = [each.title() for each in DIRECTIONS if spec.get(each)]
    spec["types"] = spec.get("types") or with_rules or ["Ingress"]


def _check_policy(policy: Policy) -> None:
    if policy.ignored_because:
        raise InputError(f"Felix would ignore it: {policy.ignored_because}")
    if policy.unreadable:
        raise InputError(policy.unreadable)
    for direction, rules in policy.rules.items():
        for number, rule in enumerate(rules, 1):
            where, sides = f"in {direction} rule {number}", (rule.source, rule.destination)
            if any(not net.prefixlen for each in sides if each for net in each.not_nets):
                raise InputError(f"{where}, notNets has a /0, so Felix would ignore the rule")
            for name in (n for each in (rule.ports, rule.not_ports) if each for n in each.names):
                if not re.search("[A-Za-z]", name):
                    raise InputError(f"{where}, ports: {name!r} is no port; write a range as 20:25")


def _complete_tier(key: str, document: Json) -> None:
    spec = document["spec"]
    if spec.get("order") is None:
        spec["order"] = DEFAULT_TIERS_ORDER
    spec["defaultAction"] = spec.get("defaultAction") or RuleAction.DENY.value
    tier = parsing.tier_of(key, document)
    if tier.doubt:
        raise InputError(tier.doubt)
    if spec != _FIRST_TIERS.get(tier.name, spec):
        raise InputError("spec: calicoctl lets nobody change this tier's order or defaultAction")
