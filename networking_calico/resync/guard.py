"""The delete guard: a wrong database or region must not empty a cloud's etcd."""

from networking_calico.errors import Error

_MANY_KEYS = 50
_SOME_KEYS = 10
OFF = 100


class MassDeleteError(Error):
    """The guard refused. Running again won't help."""


def check(deleted: int, owned: int, max_percent: int) -> None:
    if max_percent >= OFF:
        return
    if deleted >= _SOME_KEYS and deleted == owned:
        limit = "all of them"
    elif deleted >= _MANY_KEYS and deleted * 100 > owned * max_percent:
        limit = f"more than resync_max_delete_percent = {max_percent}"
    else:
        return
    raise MassDeleteError(
        f"refusing to delete {deleted} of the {owned} keys that this cloud owns in etcd ({limit}), "
        "so nothing is written. The likely cause is the wrong database in [database] connection, "
        "or the wrong region in [calico] openstack_region. If the deletes are right, run "
        "calico-resync --allow-mass-delete"
    )
