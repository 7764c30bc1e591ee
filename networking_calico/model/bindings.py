"""Which ports are Calico's, and where they run."""

import json

from networking_calico.model.records import Port

NETWORK_TYPES = ("local", "flat")  # those that Calico binds

_WORKLOAD_OWNERS = ("compute:", "kuryr:container")


def is_workload(device_owner: str) -> bool:
    return device_owner.startswith(_WORKLOAD_OWNERS)


def wants_endpoint(port: Port) -> bool:
    return calls_for_endpoint(
        port.device_owner, port.device_id, port.host, port.admin_state_up, bool(port.fixed_ips)
    )


def calls_for_endpoint(
    device_owner: str, device_id: str, host: str, admin_state_up: bool, has_address: bool
) -> bool:
    """``vif_type`` plays no part: a running VM's port passes through ``unbound`` on a rebind."""
    return bool(admin_state_up and host and device_id and has_address and is_workload(device_owner))


def why_no_endpoint(port: Port) -> str | None:
    """The first condition of ``calls_for_endpoint`` that the port fails, in words."""
    if port.device_owner and not is_workload(port.device_owner):
        return f"its device_owner {port.device_owner!r} is neither a VM's nor a container's"
    lacks = {
        "it is not attached to a server": not (port.device_owner and port.device_id),
        "it is not bound to a host": not port.host,
        "it is disabled (admin_state_up is false)": not port.admin_state_up,
        "it has no address": not port.fixed_ips,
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
