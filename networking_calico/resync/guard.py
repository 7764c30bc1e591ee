"""The delete guard: stop a resync against the wrong database or region before it writes."""

import dataclasses
from collections import Counter

from networking_calico.errors import Error

_MANY_KEYS = 50
_SOME_KEYS = 10
OFF = 100
# The record of the last resync keeps only the message, so a refusal is known there by these words.
REFUSING_TO_DELETE = "refusing to delete"


class RefusedError(Error):
    """The guard refused. Running again won't help."""


@dataclasses.dataclass(frozen=True)
class Totals:
    """What a full resync is about to do."""

    owned: int = 0  # this cloud's keys in etcd
    stale: int = 0  # how many of those it would delete
    missing: int = 0  # keys that it would create
    groups: int = 0
    # By other region: how many of the policies that are missing here exist there.
    policies_elsewhere: Counter[str] = dataclasses.field(default_factory=Counter)


def refusal(totals: Totals, max_percent: int) -> RefusedError | None:
    if max_percent >= OFF:
        return None
    return too_many_deletes(totals, max_percent) or wrong_region(totals)


def too_many_deletes(totals: Totals, max_percent: int) -> RefusedError | None:
    if totals.stale >= _SOME_KEYS and totals.stale == totals.owned:
        limit = "all of them"
    elif totals.stale >= _MANY_KEYS and totals.stale * 100 > totals.owned * max_percent:
        limit = f"more than resync_max_delete_percent = {max_percent}"
    else:
        return None
    return RefusedError(
        f"{REFUSING_TO_DELETE} {totals.stale} of the {totals.owned} keys that this cloud owns in "
        f"etcd ({limit}), so nothing is written. The likely cause is the wrong database in "
        "[database] connection, or the wrong region in [calico] openstack_region. If the "
        "deletes are right, run calico-resync --allow-mass-delete"
    )


def wrong_region(totals: Totals) -> RefusedError | None:
    """Detect a mistyped region: nothing is deleted, but most policies exist under another one."""
    [(region, count)] = totals.policies_elsewhere.most_common(1) or [("", 0)]
    if count * 2 <= totals.groups or totals.missing < _SOME_KEYS:
        return None
    return RefusedError(
        f"refusing to create {totals.missing} keys, because etcd has the policies of "
        f"{count} of this cloud's {totals.groups} security groups under region "
        f"{region!r}, so nothing is written. The likely cause is the wrong region in "
        "[calico] openstack_region, or the wrong database in [database] connection. "
        "If the region is right, run calico-resync --allow-mass-delete, which leaves "
        "that region's keys as they are"
    )
