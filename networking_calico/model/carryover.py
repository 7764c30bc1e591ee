"""Keep an endpoint's stored project labels and fqdn when their current values are unknown."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from networking_calico.model import labels, resources
from networking_calico.model.endpoints import FQDN_ANNOTATION
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.records import Port
from networking_calico.model.resources import Json, Resource, Stored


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
        known = [resources.decode(self._stored[key].value) for key in keys]

        if port.project_id in self._unanswered_projects:
            self.ports_without_keystone.add(port.id)
            kept = _first_having(known, "labels", labels.FROM_KEYSTONE)
            valid = {label: value for label, value in kept.items() if labels.clean(value) == value}
            resource = resource._replace(labels={**resource.labels, **valid})
        if self._keep_fqdns and (kept := _first_having(known, "annotations", [FQDN_ANNOTATION])):
            self.ports_with_kept_fqdn.add(port.id)
            resource = resource._replace(annotations={**resource.annotations, **kept})
        return resource


def _first_having(
    documents: list[Json | None], part: str, names: Collection[str]
) -> dict[str, str]:
    for document in documents:
        stored = resources.section(document, "metadata", part)
        if found := {name: stored[name] for name in names if isinstance(stored.get(name), str)}:
            return found
    return {}
