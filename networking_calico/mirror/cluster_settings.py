"""Calico's two cluster settings. Other orchestrators share them, so we only add to them.

No Neutron object stands behind them, so a scan doesn't find them. A resync names their keys as
targets instead, and the reconciler then treats them like any other type.
"""

import datetime
import json
import uuid

import sqlalchemy as sa

from networking_calico.mirror.object_type import ForScan, ObjectType
from networking_calico.model import compare, resources
from networking_calico.model.keys import Keyspace, Kind
from networking_calico.model.plan import Action, Change, Counts, Outcome, Sides
from networking_calico.model.resources import Creation, Json, Resource


def plan_settings(sides: Sides, keyspace: Keyspace) -> Outcome:
    """Merge what we need into the settings in ``sides.keys``, keeping all their other fields."""
    creation = Creation(datetime.datetime.now(datetime.timezone.utc))
    changes = []
    for etcd_key in map(keyspace.parse, sides.keys):
        old = sides.stored.get(etcd_key.key)
        document = resources.decode(old.value) if old else None
        spec = _merged_spec(etcd_key.kind, resources.section(document, "spec"))
        merged = json.loads(resources.encode(Resource(etcd_key, spec), creation, document))
        if metadata := resources.section(document, "metadata"):
            merged["metadata"] = {**metadata, "name": etcd_key.name}
        merged = {**(document or {}), **merged}

        differences = tuple(compare.field_differences("", document or {}, merged))
        new = json.dumps(merged).encode()
        if old is None:
            changes.append(Change(Action.CREATE, etcd_key, None, new))
        elif differences:
            changes.append(Change(Action.UPDATE, etcd_key, old, new, differences))
    counts = Counts(neutron_items=len(changes))
    return Outcome({CLUSTER_SETTINGS.name: counts}, changes=tuple(changes))


def _merged_spec(kind: Kind, spec: Json) -> Json:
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
        # An operator sets this to false to lock the datastore, so never undo that.
        "datastoreReady": spec.get("datastoreReady") is not False,
    }


def _including(member: str, members: object) -> str:
    if not members or not isinstance(members, str):
        return member
    return members if member in members.split(",") else f"{members},{member}"


CLUSTER_SETTINGS = ObjectType(
    name="setting",
    phase="settings",
    target_kind="",
    kinds=(Kind.FELIX_CONFIGURATION, Kind.CLUSTER_INFORMATION),
    table=sa.table(""),
    read=lambda _snapshot, _ids: {},
    keys_of=lambda _keyspace, _id, _record: (),
    plan=lambda backends, sides: plan_settings(sides, backends.keyspace),
    for_scan=lambda _backends, _records: ForScan(lambda _record, _problems: []),
    parts={},
)
