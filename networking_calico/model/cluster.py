"""The two cluster settings. They are shared with other orchestrators, so we only add to them."""

import uuid

from networking_calico.model.keys import Kind
from networking_calico.model.resources import Json


def merged_spec(kind: Kind, spec: Json) -> Json:
    """The stored spec with what an OpenStack cloud needs."""
    if kind is Kind.FELIX_CONFIGURATION:
        return {
            **spec,
            "endpointReportingEnabled": True,
            "interfacePrefix": _including("tap", spec.get("interfacePrefix")),
        }
    guid = spec.get("clusterGUID")
    return {
        **spec,
        "clusterGUID": guid if guid and isinstance(guid, str) else uuid.uuid4().hex,
        "clusterType": _including("openstack", spec.get("clusterType")),
        # False is an operator's lock on the datastore, and is theirs to lift.
        "datastoreReady": spec.get("datastoreReady") is not False,
    }


def _including(member: str, members: object) -> str:
    if not members or not isinstance(members, str):
        return member
    return members if member in members.split(",") else f"{members},{member}"
