"""The changes that ML2 has no hook for."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources

from networking_calico.plugins.ml2 import scopes
from networking_calico.plugins.ml2.dispatcher import Dispatcher, never_fails
from networking_calico.resync.scope import Scope
from networking_calico.sources import schema


def _of_group(payload: Any) -> Scope:
    return scopes.of_groups(payload.resource_id)


def _of_new_rule(payload: Any) -> Scope:
    return scopes.of_groups(payload.latest_state["security_group_id"])


def _of_deleted_rule(payload: Any) -> Scope:
    return scopes.of_groups(payload.metadata["security_group_id"])


def _of_group_update(payload: Any) -> Scope:
    return scopes.of_group_update(payload.states[0], payload.latest_state)


def _of_address_group(payload: Any) -> Scope:
    return scopes.of_address_group(payload.resource_id)


def _of_floating_ip(payload: Any) -> Scope:
    return scopes.of_floating_ip(*payload.states)


_SCOPE_OF: dict[tuple[str, str], Callable[[Any], Scope]] = {
    (resources.SECURITY_GROUP, events.AFTER_CREATE): _of_group,
    (resources.SECURITY_GROUP, events.AFTER_UPDATE): _of_group_update,
    (resources.SECURITY_GROUP, events.AFTER_DELETE): _of_group,
    (resources.SECURITY_GROUP_RULE, events.AFTER_CREATE): _of_new_rule,
    (resources.SECURITY_GROUP_RULE, events.AFTER_DELETE): _of_deleted_rule,
    (resources.ADDRESS_GROUP, events.AFTER_UPDATE): _of_address_group,
    (resources.FLOATING_IP, events.AFTER_CREATE): _of_floating_ip,
    (resources.FLOATING_IP, events.AFTER_UPDATE): _of_floating_ip,
    (resources.FLOATING_IP, events.AFTER_DELETE): _of_floating_ip,
}


class Listeners:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def subscribe(self) -> None:
        for resource, event in _SCOPE_OF:
            registry.subscribe(self._changed, resource, event)
        registry.subscribe(self._deleting_group, resources.SECURITY_GROUP, events.PRECOMMIT_DELETE)

    @never_fails
    def _changed(self, resource: str, event: str, _trigger: Any, payload: Any) -> None:
        self._dispatcher.submit(payload.context, _SCOPE_OF[resource, event](payload))

    def _deleting_group(self, _resource: str, _event: str, _trigger: Any, payload: Any) -> None:
        """Rules that name the group are about to cascade away, with no event for their groups."""
        rules = schema.rules.c
        # The cascade takes this lock anyway, and with it we see rules newer than our snapshot.
        referrers = sa.select(rules.security_group_id).where(
            rules.remote_group_id == payload.resource_id
        )
        session = payload.context.session
        found = session.execute(referrers.with_for_update()).scalars()
        self._dispatcher.submit_after(session, scopes.of_groups(*found))
