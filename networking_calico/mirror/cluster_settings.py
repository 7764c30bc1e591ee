"""Calico's two cluster settings.

No Neutron object stands behind them, so a scan doesn't find them. A resync names their keys as
targets instead, and the reconciler then treats them like any other type.
"""

import sqlalchemy as sa

from networking_calico.mirror.object_type import ForScan, ObjectType
from networking_calico.model import cluster
from networking_calico.model.keys import Kind

CLUSTER_SETTINGS = ObjectType(
    name="setting",
    phase="settings",
    target_kind="",
    kinds=(Kind.FELIX_CONFIGURATION, Kind.CLUSTER_INFORMATION),
    table=sa.table(""),
    read=lambda _snapshot, _ids: {},
    keys_of=lambda _keyspace, _id, _record: (),
    plan=lambda backends, sides: cluster.plan_settings(sides, backends.keyspace),
    for_scan=lambda _backends, _records: ForScan(lambda _record, _problems: []),
    parts={},
)
