"""A port's WorkloadEndpoints, and its LiveMigration while it moves."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from networking_calico.model import addresses, bindings, keys, labels, qos, resources
from networking_calico.model.keys import ALL_ENDPOINTS, Keyspace, Kind, parse_endpoint_name
from networking_calico.model.records import Port, Project, QosLimit
from networking_calico.model.resources import Json, Resource, Stored

NETWORK_ANNOTATION = "openstack.projectcalico.org/network-id"
FQDN_ANNOTATION = "openstack.projectcalico.org/fqdn"
DHCP_OPTIONS_ANNOTATION = "openstack.projectcalico.org/dhcp-options"
ALLOW_ALL_PROFILE = "projectcalico-default-allow"

# Neutron sets no limit, and the agent may have to try each one on dnsmasq.
_MOST_DHCP_OPTIONS = 50
_NEUTRONS_DEFAULT_DOMAIN = "openstacklocal."
# Neutron's own check lets a line break through, and a domain may hold a project's name.
_DNS_TEXT = re.compile(r"[-_.A-Za-z0-9]*")


class EndpointTranslator:
    """Translates ports. What many ports have in common is worked out once.

    ``dns_domain`` is None when no dns extension driver is on.
    """

    def __init__(
        self,
        keyspace: keys.Keyspace,
        qos_options: qos.QosOptions,
        dns_domain: str | None,
        projects: Mapping[str, Project],
    ) -> None:
        self._keyspace = keyspace
        self._qos_options = qos_options
        self._dns_domain = dns_domain and dns_domain.removesuffix(".") + "."
        self._projects = projects
        self._labels: dict[object, tuple[dict[str, str], list[str]]] = {}
        self._controls: dict[tuple[QosLimit, ...], tuple[dict[str, int], list[str]]] = {}

    def __call__(self, port: Port, problems: list[str]) -> list[Resource]:
        """The port's resources. What can't be expressed is added to ``problems``."""
        if not bindings.wants_endpoint(port):
            if not bindings.is_workload(port.device_owner):
                problems += (
                    f"floating IP {external} has no effect: Calico translates only to a VM's own "
                    "port, not to one that holds a virtual address"
                    for _, external in port.floating_ips
                )
            elif bindings.is_off_with_its_network(port):
                problems.append(f"it has no endpoint: {bindings.why_no_endpoint(port)}")
            return []
        if port.other_bindings:
            return self._on_every_host(port, problems)
        name = keys.endpoint_name(port.host, port.device_id, port.id)
        if name is None:
            problems.append(f"it has no endpoint: {_unnameable(port.host, port.device_id)}")
            return []

        annotations = {NETWORK_ANNOTATION: port.network_id}
        if self._dns_domain is not None:
            annotations[FQDN_ANNOTATION] = _fqdn(port, self._dns_domain, problems)
        if port.dhcp_options:
            annotations[DHCP_OPTIONS_ANNOTATION] = _dhcp_options(port, problems)
        spec = self._spec(_without_losses(port, problems) if port.losses else port, problems)
        if not spec["ipNetworks"]:
            return []
        endpoint = Resource(
            self._keyspace.endpoint(name, port.id),
            spec,
            self._keyspace.namespace,
            self._shared_labels(port, problems),
            annotations,
        )
        if port.migrating_to:
            return [endpoint, *self._migration(port, endpoint, problems)]
        return [endpoint]

    def _on_every_host(self, port: Port, problems: list[str]) -> list[Resource]:
        """Put an endpoint on each bound host. Felix routes only where the VM's interface is."""
        every = [(port.host, port.migrating_to), *port.other_bindings]
        hosts = " and ".join(repr(host) for host, _ in every)
        found = [
            f"it has an ACTIVE binding, and so an endpoint, on each of {hosts}; delete all but one"
        ]
        by_key: dict[keys.EtcdKey, Resource] = {}
        for host, target in every:
            alone = port._replace(host=host, migrating_to=target, other_bindings=())
            by_key |= {resource.etcd_key: resource for resource in self(alone, found)}
        problems += dict.fromkeys(found)
        return list(by_key.values())

    def _spec(self, port: Port, problems: list[str]) -> Json:
        spec: Json = {
            "orchestrator": "openstack",
            "node": port.host,
            "workload": port.device_id,
            "endpoint": port.id,
            "interfaceName": "tap" + port.id[:11],
            "mac": addresses.with_colons(port.mac),
        }
        fixed = []
        for address, gateway in port.fixed_ips:
            fixed.append(addresses.host_prefix(address))
            if gateway:
                spec["ipv6Gateway" if ":" in address else "ipv4Gateway"] = gateway
        pairs = _single_address_pairs(port, problems) if port.address_pairs else []
        spec["ipNetworks"] = fixed + pairs
        spec["allowedIps"] = pairs
        if port.floating_ips and (nats := _nats(port, spec["ipNetworks"], problems)):
            spec["ipNATs"] = nats
        if port.idle_floating_ips:
            problems += (each.in_words() for each in port.idle_floating_ips)
        if controls := self._shared_controls(port, problems):
            spec["qosControls"] = controls
        if not port.port_security:
            spec["profiles"] = [ALLOW_ALL_PROFILE]
        return spec

    def _shared_labels(self, port: Port, problems: list[str]) -> dict[str, str]:
        inputs = (port.project_id, port.network_name, port.groups)
        if (known := self._labels.get(inputs)) is None:
            found: list[str] = []
            project = self._projects.get(port.project_id)
            made = labels.endpoint_labels(port, self._keyspace.namespace, project, found)
            known = self._labels[inputs] = made, found
        problems += known[1]
        return known[0]

    def _shared_controls(self, port: Port, problems: list[str]) -> dict[str, int]:
        if (known := self._controls.get(port.qos)) is None:
            found: list[str] = []
            made = qos.qos_controls(port.qos, self._qos_options, found)
            known = self._controls[port.qos] = made, found
        problems += known[1]
        return known[0]

    def _migration(self, port: Port, source: Resource, problems: list[str]) -> list[Resource]:
        target = port.migrating_to
        name = keys.endpoint_name(target, port.device_id, port.id)
        if name is None:
            reason = _unnameable(target, port.device_id)
            problems.append(f"it has no endpoint on its migration's target: {reason}")
            return []
        if "_" in name or name != name.lower():
            problems.append(
                f"Felix ignores the LiveMigration to host {target!r}, because the host or the "
                "device ID holds upper case or '_'"
            )

        namespace = self._keyspace.namespace
        workload = {
            "orchestratorID": "openstack",
            "workloadID": f"{namespace}/{port.device_id}",
            "endpointID": port.id,
        }
        spec = {
            "source": {"workloadEndpoint": {"hostname": port.host, **workload}},
            "target": {"workloadEndpoint": {"hostname": target, **workload}},
        }
        return [
            source._replace(
                etcd_key=self._keyspace.endpoint(name, port.id),
                spec={**source.spec, "node": target},
            ),
            Resource(self._keyspace.migration(name, port.id), spec, namespace),
        ]


def _unnameable(host: str, device_id: str) -> str:
    return (
        f"host {host!r} and device_id {device_id!r} make no Calico name, in which no part may "
        "hold '/' or '#', or begin or end with '-'"
    )


def _without_losses(port: Port, problems: list[str]) -> Port:
    problems += (loss.in_words(port.id) for loss in port.losses)
    lost = {loss.address for loss in port.losses}
    return port._replace(
        fixed_ips=tuple(each for each in port.fixed_ips if each[0] not in lost),
        address_pairs=tuple(
            each for each in port.address_pairs if addresses.single(each) not in lost
        ),
        floating_ips=tuple(each for each in port.floating_ips if each[1] not in lost),
    )


def _single_address_pairs(port: Port, problems: list[str]) -> list[str]:
    # The DHCP agent skips whatever is in allowedIps, so a fixed IP must never be listed there.
    fixed = {addresses.single(address) for address, _ in port.fixed_ips}
    pairs = set()
    for text in port.address_pairs:
        if (address := addresses.single(text)) is None:
            problems.append(
                f"allowed address pair {text!r} is left out: Calico takes only single addresses"
            )
        elif address not in fixed:
            pairs.add(addresses.host_prefix(address))
    return sorted(pairs)


def _nats(port: Port, networks: list[str], problems: list[str]) -> list[Json]:
    nats = []
    for internal, external in port.floating_ips:
        # Felix drops an endpoint that translates to an address which it doesn't have.
        if addresses.host_prefix(internal) in networks:
            nats.append({"internalIP": internal, "externalIP": external})
        else:
            problems.append(
                f"floating IP {external} is left out: the port no longer has {internal}"
            )
    return nats


def _dhcp_options(port: Port, problems: list[str]) -> str:
    if (extra := len(port.dhcp_options) - _MOST_DHCP_OPTIONS) > 0:
        problems.append(
            f"its last {extra} DHCP options are left out: a port may have {_MOST_DHCP_OPTIONS}"
        )
    return json.dumps(port.dhcp_options[:_MOST_DHCP_OPTIONS], separators=(",", ":"))


def _fqdn(port: Port, domain: str, problems: list[str]) -> str:
    """The fqdn of the port's first ``dns_assignment``, by Neutron's own rule."""
    name = ""
    if domain and domain != _NEUTRONS_DEFAULT_DOMAIN:
        if _DNS_TEXT.fullmatch(port.dns_name + port.dns_domain):
            name, domain = port.dns_name, port.dns_domain or domain
        else:
            given = ".".join(filter(None, (port.dns_name, port.dns_domain)))
            problems.append(f"its DNS name {given!r} is left out: it is not a valid host name")
    if name:
        return name if name.endswith(".") else f"{name}.{domain}"
    host = "host-" + port.fixed_ips[0][0].replace(".", "-").replace(":", "-")
    return f"{host}.{domain}" if domain else host


class StoredEndpoint(NamedTuple):
    """A WorkloadEndpoint as etcd holds it. Anyone may have written it, so any part may be junk."""

    key: str
    document: Json | None

    @property
    def namespace(self) -> str:
        return self.key.removeprefix(ALL_ENDPOINTS).partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.removeprefix(ALL_ENDPOINTS).partition("/")[2]

    @property
    def ids(self) -> tuple[str, str, str] | None:
        """The host, server and port that its name gives. None for another orchestrator's."""
        return parse_endpoint_name(self.name)

    @property
    def port_id(self) -> str:
        return ids[2] if (ids := self.ids) else ""

    @property
    def spec(self) -> Json:
        return resources.section(self.document, "spec")

    @property
    def labels(self) -> Json:
        return resources.section(self.document, "metadata", "labels")

    @property
    def annotations(self) -> Json:
        return resources.section(self.document, "metadata", "annotations")

    @property
    def has_readable_labels(self) -> bool:
        """If not, Felix ignores the endpoint."""
        return all(isinstance(each, str) for each in self.labels.values())

    @property
    def nets(self) -> list[str]:
        """Its fixed IPs and its address pairs, as prefixes."""
        return resources.strings(self.spec.get("ipNetworks"))

    @property
    def floating_ips(self) -> dict[str, str]:
        """The fixed IP of each."""
        nats, found = self.spec.get("ipNATs"), {}
        for nat in map(resources.section, nats if isinstance(nats, list) else ()):
            external = addresses.single(str(nat.get("externalIP")))
            if external and (internal := addresses.single(str(nat.get("internalIP")))):
                found[external] = internal
        return found


class Carryover:
    """Fills an endpoint's gaps from its stored value, or else from its port's other endpoint."""

    def __init__(
        self,
        keyspace: Keyspace,
        stored: Mapping[str, Stored],
        unanswered_projects: Collection[str],
        *,
        keep_fqdns: bool,
    ) -> None:
        self._stored = stored
        self._unanswered_projects = unanswered_projects
        marker = FQDN_ANNOTATION.encode()
        self._keep_fqdns = keep_fqdns and any(marker in each.value for each in stored.values())
        self._keys_by_port: dict[str, list[str]] = defaultdict(list)
        if self.needed:
            for each in map(keyspace.parse, sorted(stored)):
                if each.kind is Kind.ENDPOINT:
                    self._keys_by_port[each.owner].append(each.key)
        self.ports_with_kept_fqdn: set[str] = set()
        self.ports_without_keystone: set[str] = set()

    @property
    def needed(self) -> bool:
        return bool(self._unanswered_projects) or self._keep_fqdns

    def fill(self, port: Port, resource: Resource) -> Resource:
        if resource.etcd_key.kind is not Kind.ENDPOINT:
            return resource
        keys = sorted(self._keys_by_port[port.id], key=lambda key: key != resource.etcd_key.key)
        known = [StoredEndpoint(key, resources.decode(self._stored[key].value)) for key in keys]

        if port.project_id in self._unanswered_projects:
            self.ports_without_keystone.add(port.id)
            kept = _first_having([each.labels for each in known], labels.FROM_KEYSTONE)
            valid = {label: value for label, value in kept.items() if labels.clean(value) == value}
            resource = resource._replace(labels={**resource.labels, **valid})
        annotations = [each.annotations for each in known]
        if self._keep_fqdns and (kept := _first_having(annotations, [FQDN_ANNOTATION])):
            self.ports_with_kept_fqdn.add(port.id)
            resource = resource._replace(annotations={**resource.annotations, **kept})
        return resource


def _first_having(maps: list[Json], names: Collection[str]) -> dict[str, str]:
    for stored in maps:
        if found := {name: stored[name] for name in names if isinstance(stored.get(name), str)}:
            return found
    return {}
