"""Warnings that are not drift: etcd matches Neutron, but Calico won't do what was asked."""

from collections.abc import Collection

from networking_calico.mirror.object_type import Backends
from networking_calico.model import bindings
from networking_calico.model.notices import Notice
from networking_calico.sources import no_effect, objects

SECURITY_GROUPS_OFF = Notice(
    "option",
    "[securitygroup] enable_security_group",
    "it is false, so new ports have no security group, and Felix drops all their traffic that no "
    "Calico policy of yours allows",
)


def warnings(backends: Backends, port_ids: Collection[str] | None) -> tuple[Notice, ...]:
    """The warnings that concern these ports, or with None, the whole cloud."""
    found = [] if backends.settings.has_security_groups else [SECURITY_GROUPS_OFF]
    with backends.database.snapshot() as snapshot:
        for case, object_id in no_effect.read_cases(snapshot, port_ids):
            found.append(Notice(case.object_type, object_id, case.reason))
        for port_id, host, owner in no_effect.read_failed_bindings(snapshot, port_ids):
            if bindings.is_workload(owner):
                reason = f"its binding on host {host!r} failed, so Nova can't plug it"
                found.append(Notice("port", port_id, reason))
    return tuple(found)


def ports_without_endpoint(backends: Backends, port_ids: Collection[str]) -> list[Notice]:
    """Say why ports named by the operator have no endpoint. A full resync doesn't report these."""
    if not port_ids:
        return []
    with backends.database.snapshot() as snapshot:
        ports = objects.read_ports(snapshot, port_ids).values()
    reasons = ((port.id, bindings.why_no_endpoint(port)) for port in ports)
    return [Notice("port", each, f"it has no endpoint: {why}") for each, why in reasons if why]
