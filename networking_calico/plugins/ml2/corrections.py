"""Corrections to Neutron's own rows: floating IPs' statuses, and the spelling of references."""

from typing import Any

import sqlalchemy as sa
from neutron.db.models import l3
from neutron_lib import constants, context
from neutron_lib.db import api as db_api
from neutron_lib.plugins import constants as plugin_constants
from neutron_lib.plugins import directory
from sqlalchemy import orm

from networking_calico.db.database import Database
from networking_calico.recording.targets import TABLES
from networking_calico.sources import schema

_ACTIVE, _DOWN = constants.FLOATINGIP_STATUS_ACTIVE, constants.FLOATINGIP_STATUS_DOWN


def subscribe() -> None:
    for event in ("before_insert", "before_update"):
        db_api.sqla_listen(l3.FloatingIP, event, _set_status)
        db_api.sqla_listen(orm.Mapper, event, _respell_references)


def correct_old_rows(database: Database) -> None:
    """Mend what was stored without the listeners above."""
    _respell_group_addresses(database)
    _correct_statuses(database)


def _respell_references(mapper: Any, connection: "sa.Connection", instance: Any) -> None:
    """Store each reference as its object's own ID. Neutron overlooks some rows that don't."""
    if (table := TABLES.get(getattr(mapper.local_table, "name", ""))) is None:
        return
    # A copy, because setting a reference removes its relationship from the instance's own dict.
    row = dict(sa.inspect(instance).dict)
    for name, value in schema.resolve_references(connection, table, row).items():
        if value is not row[name]:
            setattr(instance, name, value)


def _respell_group_addresses(database: Database) -> None:
    """Neutron neither shows nor removes an address whose group's ID is in another spelling."""
    group_id = schema.group_addresses.c.address_group_id
    with database.snapshot() as snapshot:
        rows = snapshot.fetch(sa.select(group_id, sa.type_coerce(group_id, sa.String).label("raw")))
    for own_id in {resolved for resolved, stored in rows if resolved != stored}:
        respell = schema.group_addresses.update().where(group_id == own_id)
        with database.autocommit() as connection:
            connection.execute(respell.values({group_id: own_id}))


def _correct_statuses(database: Database) -> None:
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
    """A floating IP is ACTIVE while it is associated. Calico has no L3 agent to say so."""
    state = sa.inspect(fip)
    if not state.has_identity or state.attrs.fixed_port_id.history.has_changes():
        fip.status = _status_with(fip.fixed_port_id)


def _status_with(port_id: str | None) -> str:
    return str(_ACTIVE if port_id else _DOWN)
