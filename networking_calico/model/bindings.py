"""Which ports are Calico's, and where they run."""

import json

from networking_calico.model.records import Port

NETWORK_TYPES = ("local", "flat")  # those that Calico binds

_WORKLOAD_OWNERS = ("compute:", "kuryr:container")


def is_workload(device_owner: str) -> bool:
    return device_owner.startswith(_WORKLOAD_OWNERS)


def is_network_device(device_owner: str) -> bool:
    """Whether the port is one of Neutron's own, such as a router's."""
    return device_owner.startswith("network:")


def is_off_with_its_network(port: Port) -> bool:
    """Whether the port would have an endpoint if its network were enabled."""
    return not port.network_is_up and wants_endpoint(port._replace(network_is_up=True))


def wants_endpoint(port: Port) -> bool:
    is_enabled = port.admin_state_up and port.network_is_up
    return calls_for_endpoint(
        port.device_owner, port.device_id, port.host, is_enabled, bool(port.fixed_ips)
    )


def calls_for_endpoint(
    device_owner: str, device_id: str, host: str, is_enabled: bool, has_address: bool
) -> bool:
    """Whether a port should have an endpoint. ``is_enabled`` covers its network too.

    ``vif_type`` plays no part: a running VM's port passes through ``unbound`` on a rebind.
    """
    return bool(is_enabled and host and device_id and has_address and is_workload(device_owner))


def why_no_endpoint(port: Port) -> str | None:
    """The first condition of ``calls_for_endpoint`` that the port fails, in words."""
    if port.device_owner and not is_workload(port.device_owner):
        return f"its device_owner {port.device_owner!r} is neither a VM's nor a container's"
    lacks = {
        "it is not attached to a server": not (port.device_owner and port.device_id),
        "it is not bound to a host": not port.host,
        "it is disabled (admin_state_up is false)": not port.admin_state_up,
        "it has no address": not port.fixed_ips,
        f"its network {port.network_id} is disabled": not port.network_is_up,
    }
    return next((reason for reason, is_lacking in lacks.items() if is_lacking), None)


def migration_target(profile: object, host: str) -> str:
    """The other host that a binding profile (a dict, or its JSON) is moving to, or ``""``."""
    # Most profiles are empty, and failing to parse one is slow.
    if profile and isinstance(profile, str):
        try:
            profile = json.loads(profile)
        except (ValueError, RecursionError):
            return ""
    target = profile.get("migrating_to") if isinstance(profile, dict) else None
    return target if isinstance(target, str) and target != host else ""
