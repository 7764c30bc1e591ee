"""What a selector can pick: endpoints and network sets. Whether it does may be unsure."""

import dataclasses
import ipaddress
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from networking_calico.model import addresses, keys
from networking_calico.model.endpoints import StoredEndpoint
from networking_calico.model.resources import Json, section, strings
from networking_calico.policy.selectors import NAMESPACE_LABEL, Labels

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Unsure(NamedTuple):
    """It depends on something that is not evaluated."""

    reason: str


Truth = bool | Unsure


def all_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = True
    for truth in truths:
        if truth is False:
            return False
        if result is True:
            result = truth
    return result


def any_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = False
    for truth in truths:
        if truth is True:
            return True
        if result is False:
            result = truth
    return result


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, Unsure) else not truth


def reason_of(truth: Truth) -> str:
    return truth.reason if isinstance(truth, Unsure) else ""


@dataclasses.dataclass(frozen=True, eq=False)
class Holder:
    name: str
    labels: Labels
    nets: tuple[addresses.Network, ...]
    inherited: Labels  # from its profiles
    is_valid: Truth

    def holds(self, address: Address) -> bool:
        return any(address in net for net in self.nets)

    def satisfies(self, test: Callable[[Labels], bool]) -> Truth:
        result = test(self.labels)
        if self.inherited and result != test({**self.inherited, **self.labels}):
            return Unsure(f"the labels that a profile gives to {self.name} are not evaluated")
        return result and self.is_valid


@dataclasses.dataclass(frozen=True, eq=False)
class Endpoint(Holder):
    namespace: str
    host: str
    port_id: str
    profiles: tuple[str, ...]
    floating_ips: Mapping[str, str]  # the fixed IP of each
    own_addresses: tuple[str, ...]  # the fixed IPs, without the address pairs


def endpoint_of(stored: StoredEndpoint, profiles: Mapping[str, Labels]) -> Endpoint | None:
    """None for one that Felix can't read. ``profiles`` has the labels that each profile gives."""
    spec, nets = stored.spec, list(map(addresses.parse_prefix, stored.nets))
    if not (spec and all(nets) and stored.has_readable_labels):
        return None
    pairs = set(map(addresses.parse_prefix, strings(spec.get("allowedIps"))))
    own_profiles = tuple(strings(spec.get("profiles")))
    # Felix goes by the name. Other orchestrators' endpoints have names of other forms.
    host, _, port_id = stored.ids or (str(spec.get("node")), "", stored.name)
    return Endpoint(
        name=f"the endpoint of port {port_id}",
        labels=stored.labels,
        nets=tuple(filter(None, nets)),
        inherited={k: v for each in own_profiles for k, v in profiles.get(each, {}).items()},
        is_valid=True,
        namespace=stored.namespace,
        host=host,
        port_id=port_id,
        profiles=own_profiles,
        floating_ips=stored.floating_ips,
        own_addresses=tuple(str(net.network_address) for net in nets if net and net not in pairs),
    )


def network_set_of(key: str, document: Json | None, profiles: Mapping[str, Labels]) -> Holder:
    stored = section(document, "metadata", "labels")
    labels = {label: value for label, value in stored.items() if isinstance(value, str)}
    nets = [addresses.parse_prefix(each) for each in strings(section(document, "spec").get("nets"))]
    is_readable = all(nets) and len(labels) == len(stored)
    inherited: Labels = {}
    if key.startswith(keys.GLOBAL_NETWORK_SETS):
        name = f"GlobalNetworkSet {key.removeprefix(keys.GLOBAL_NETWORK_SETS)}"
    else:
        path = key.removeprefix(keys.ALL_NETWORK_SETS)
        name, namespace = f"NetworkSet {path}", path.partition("/")[0]
        labels[NAMESPACE_LABEL] = namespace
        inherited = profiles.get(f"kns.{namespace}", {})
    is_valid = is_readable or Unsure(f"{name} has a bad net or label, so Felix may ignore it")
    return Holder(name, labels, tuple(filter(None, nets)), inherited, is_valid)
