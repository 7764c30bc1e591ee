"""A floating IP is ACTIVE while it is associated, and DOWN otherwise.

Normally an L3 agent sets the status. Calico has none, so the status would never change.
"""

from typing import Any

import sqlalchemy as sa
from neutron.db.models import l3
from neutron_lib import constants, context
from neutron_lib.db import api as db_api
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory

from networking_calico.db.database import Database
from networking_calico.sources import schema

_ACTIVE, _DOWN = constants.FLOATINGIP_STATUS_ACTIVE, constants.FLOATINGIP_STATUS_DOWN


def subscribe() -> None:
    db_api.sqla_listen(l3.FloatingIP, "before_insert", _set_status)
    db_api.sqla_listen(l3.FloatingIP, "before_update", _set_status)


def correct_statuses(database: Database) -> None:
    """Fix the statuses left wrong by an earlier driver, which didn't maintain them."""
    fips = schema.floating_ips.c
    wrong = sa.case((fips.fixed_port_id.is_(None), _ACTIVE), else_=_DOWN)
    with database.snapshot() as snapshot:
        rows = snapshot.fetch(sa.select(fips.id, fips.fixed_port_id).where(fips.status == wrong))
    plugin = directory.get_plugin(plugin_constants.L3) or directory.get_plugin()
    if not hasattr(plugin, "update_floatingip_status"):
        return
    for fip_id, port_id in rows:
        plugin.update_floatingip_status(context.get_admin_context(), fip_id, _status_with(port_id))


def _set_status(_mapper: Any, _connection: "sa.Connection", fip: Any) -> None:
    state = sa.inspect(fip)
    if not state.has_identity or state.attrs.fixed_port_id.history.has_changes():
        fip.status = _status_with(fip.fixed_port_id)


def _status_with(port_id: str | None) -> str:
    return str(_ACTIVE if port_id else _DOWN)
