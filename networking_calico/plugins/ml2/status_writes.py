"""What we tell Neutron and Nova about agents and ports.

A status is written only if the port's binding is still as we read it. Otherwise Neutron would retry
a write that lost a race with a rebind, and Nova would take its event for the new host's.
"""

import contextlib
from typing import Any

from neutron.db import models_v2, provisioning_blocks
from neutron.plugins.ml2 import db as ml2_db
from neutron_lib import constants, context
from neutron_lib.callbacks import events, exceptions, registry, resources
from neutron_lib.plugins import directory
from oslo_config import cfg

from networking_calico.model.bindings import migration_target
from networking_calico.model.felix import ACTIVE, AGENT_TYPE, BoundPort
from networking_calico.util.errors import Error

_PORT_AS_READ = "calico_port_as_read"


def subscribe() -> None:
    registry.subscribe(_refuse_if_rebound, resources.PORT, events.BEFORE_UPDATE)


class StatusWrites:
    """Implements ``felix.ports.NeutronApi`` with Neutron's core plugin."""

    def __init__(self) -> None:
        self.agent_down_time: int = cfg.CONF.agent_down_time
        self.send_events_interval: int = cfg.CONF.send_events_interval

    def report_agent(self, host: str, has_restarted: bool) -> None:
        report = {
            "agent_type": AGENT_TYPE,
            "binary": "calico-felix",
            "host": host,
            "topic": constants.L2_AGENT_TOPIC,
            "configurations": {},
            "start_flag": has_restarted,
        }
        directory.get_plugin().create_or_update_agent(context.get_admin_context(), report)

    def write_status(self, port: BoundPort, status: str) -> None:
        admin = context.get_admin_context()
        setattr(admin, _PORT_AS_READ, port)
        if status == ACTIVE:
            our_block = (admin, port.id, resources.PORT, provisioning_blocks.L2_AGENT_ENTITY)
            if not port.migrating_to:
                provisioning_blocks.provisioning_complete(*our_block)
                return
            # provisioning_complete would turn Nova's notifier back on during a migration.
            provisioning_blocks.remove_provisioning_component(*our_block)
            if self.is_blocked(port.id):
                return
        # Send no event during a migration: Nova would take it to mean that the target is ready.
        nova = _nova_notifier()
        try:
            with nova.context_enabled(not port.migrating_to) if nova else contextlib.nullcontext():
                directory.get_plugin().update_port_status(admin, port.id, status, port.host)
        except exceptions.CallbackFailure as refusal:
            raise Error(str(refusal)) from None

    def is_blocked(self, port_id: str) -> bool:
        admin = context.get_admin_context()
        return bool(provisioning_blocks.is_object_blocked(admin, port_id, resources.PORT))

    def tell_nova_active(self, port_id: str) -> None:
        if (nova := _nova_notifier()) and (
            port := ml2_db.get_port(context.get_admin_context(), port_id)
        ):
            nova.notify_port_active_direct(port)


def _refuse_if_rebound(_resource: str, _event: str, _trigger: Any, payload: Any) -> None:
    """Abort our status write if the binding has changed since we read it.

    This is race-free: each of Neutron's attempts reloads the row, and commits only at its revision.
    """
    port: BoundPort | None = getattr(payload.context, _PORT_AS_READ, None)
    if port is None or payload.resource_id != port.id:
        return
    if not isinstance(row := payload.states[0], models_v2.Port):
        return
    bound_now = {
        (binding.host, migration_target(binding.profile, binding.host))
        for binding in row.port_bindings
        if binding.status == constants.ACTIVE
    }
    if (port.host, port.migrating_to) not in bound_now:
        raise Error(f"port {port.id} was rebound while its status was being written; no harm done")


def _nova_notifier() -> Any:
    return getattr(directory.get_plugin(), "nova_notifier", None)
