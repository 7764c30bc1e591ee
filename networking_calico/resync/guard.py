"""The delete guard: a wrong database or region must not empty a cloud's etcd, or copy it."""

from collections import Counter
from collections.abc import Callable, Collection

from networking_calico.errors import Error

_MANY_KEYS = 50
_SOME_KEYS = 10
OFF = 100


class RefusedError(Error):
    """The guard refused. Running again won't help."""


def check_deletes(deleted: int, owned: int, max_percent: int) -> None:
    if deleted >= _SOME_KEYS and deleted == owned:
        limit = "all of them"
    elif deleted >= _MANY_KEYS and deleted * 100 > owned * max_percent:
        limit = f"more than resync_max_delete_percent = {max_percent}"
    else:
        return
    raise RefusedError(
        f"refusing to delete {deleted} of the {owned} keys that this cloud owns in etcd ({limit}), "
        "so nothing is written. The likely cause is the wrong database in [database] connection, "
        "or the wrong region in [calico] openstack_region. If the deletes are right, run "
        "calico-resync --allow-mass-delete"
    )


def check_region(
    created: int,
    groups: int,
    groups_without_policy: Collection[str],
    count_elsewhere: Callable[[Collection[str]], Counter[str]],
) -> None:
    """A mistyped region deletes nothing. It shows as a cloud whose policies another region has.

    ``count_elsewhere`` asks etcd, so it is called only when its answer could matter.
    """
    if created < _SOME_KEYS or len(groups_without_policy) * 2 <= groups:
        return
    for region, count in count_elsewhere(groups_without_policy).most_common(1):
        if count * 2 > groups:
            raise RefusedError(
                f"refusing to create {created} keys, because etcd has the policies of {count} of "
                f"this cloud's {groups} security groups under region {region!r}, so nothing is "
                "written. The likely cause is the wrong region in [calico] openstack_region, or "
                "the wrong database in [database] connection. If the region is right, run "
                "calico-resync --allow-mass-delete, which leaves that region's keys as they are"
            )
