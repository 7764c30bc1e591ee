"""An endpoint's labels. Operators' policies select on these."""

import re
from collections.abc import Container

from networking_calico.model.records import Port, Project
from networking_calico.model.resources import Json

PROJECT_ID = "projectcalico.org/openstack-project-id"
PROJECT_NAME = "projectcalico.org/openstack-project-name"
PROJECT_PARENT = "projectcalico.org/openstack-project-parent-id"
FROM_KEYSTONE = (PROJECT_NAME, PROJECT_PARENT)

_GROUP = "sg.projectcalico.org/openstack-"
_GROUP_NAME = "sg-name.projectcalico.org/openstack-"
_MAX_LENGTH = 63
_MAX_GROUP_NAME_LENGTH = 27
_FORBIDDEN = re.compile(r"[^-_.A-Za-z0-9]")


def clean(text: str, length: int = _MAX_LENGTH) -> str:
    """Make any text a valid label value, possibly the empty one."""
    return _FORBIDDEN.sub("_", text[:length]).strip("-_.")


def group_selector(group_id: str) -> str:
    return f"has({_GROUP}{group_id})"


def address_group_label(address_group_id: str) -> str:
    return f"ag.projectcalico.org/openstack-{address_group_id}"


def endpoint_labels(
    port: Port, namespace: str, project: Project | None, problems: list[str]
) -> dict[str, str]:
    labels = {
        "projectcalico.org/namespace": namespace,
        "projectcalico.org/orchestrator": "openstack",
        "projectcalico.org/openstack-network-name": clean(port.network_name),
    }
    # The groups are sorted, so of two with one name the greater ID wins.
    for group_id, group_name in port.groups:
        name = clean(group_name, _MAX_GROUP_NAME_LENGTH)
        labels[_GROUP + group_id] = name
        if name:
            labels[_GROUP_NAME + name] = group_id
    return labels | project_labels(port.project_id, project, problems)


def project_labels(project_id: str, project: Project | None, problems: list[str]) -> dict[str, str]:
    labels, identifiers = {}, {PROJECT_ID: project_id}
    if project:
        labels[PROJECT_NAME] = clean(project.name)
        if project.parent_id is not None:
            identifiers[PROJECT_PARENT] = project.parent_id
    for label, identifier in identifiers.items():
        # Cleaning an ID could turn it into another project's.
        if clean(identifier) == identifier:
            labels[label] = identifier
        else:
            problems.append(f"{identifier!r} is no valid label value; {label} is left out")
    return labels


def groups_in(labels: Json) -> list[str]:
    """The IDs of the security groups that an endpoint's labels name."""
    return [label.removeprefix(_GROUP) for label in labels if label.startswith(_GROUP)]


def with_only_groups(labels: Json, group_ids: Container[str]) -> Json:
    def is_kept(label: str, value: object) -> bool:
        if label.startswith(_GROUP):
            return label.removeprefix(_GROUP) in group_ids
        return not label.startswith(_GROUP_NAME) or str(value) in group_ids

    return {label: value for label, value in labels.items() if is_kept(label, value)}
