"""The delete guard: a wrong database or region must not empty a cloud's etcd, or copy it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection

from networking_calico.errors import Error

_MANY_KEYS = 50
_SOME_KEYS = 10
OFF = 100

CountByRegion = Callable[[Collection[str]], Counter[str]]


class RefusedError(Error):
    """The guard refused. Running again won't help."""


@dataclasses.dataclass(frozen=True)
class Totals:
    """What a full resync is about to do."""

    owned: int = 0  # this cloud's keys in etcd
    stale: int = 0  # how many of those it would delete
    missing: int = 0  # keys that it would create
    groups: int = 0
    groups_without_policy: frozenset[str] = frozenset()

    def raise_if_unsafe(
        self,
        max_percent: int,
        count_elsewhere: CountByRegion,
        count_more_missing: Callable[[], int] = lambda: 0,
    ) -> None:
        """``count_elsewhere`` says for how many of some groups each other region has a policy.

        ``count_more_missing`` counts the keys that ``missing`` leaves out. Both ask a server, so
        they are called only when their answers could matter.
        """
        if max_percent < OFF:
            self._check_deletes(max_percent)
            self._check_region(count_elsewhere, count_more_missing)

    def _check_deletes(self, max_percent: int) -> None:
        if self.stale >= _SOME_KEYS and self.stale == self.owned:
            limit = "all of them"
        elif self.stale >= _MANY_KEYS and self.stale * 100 > self.owned * max_percent:
            limit = f"more than resync_max_delete_percent = {max_percent}"
        else:
            return
        raise RefusedError(
            f"refusing to delete {self.stale} of the {self.owned} keys that this cloud owns in "
            f"etcd ({limit}), so nothing is written. The likely cause is the wrong database in "
            "[database] connection, or the wrong region in [calico] openstack_region. If the "
            "deletes are right, run calico-resync --allow-mass-delete"
        )

    def _check_region(
        self, count_elsewhere: CountByRegion, count_more_missing: Callable[[], int]
    ) -> None:
        """A mistyped region deletes nothing: it shows as a cloud whose policies are elsewhere."""
        if len(self.groups_without_policy) * 2 <= self.groups:
            return
        for region, count in count_elsewhere(self.groups_without_policy).most_common(1):
            if count * 2 <= self.groups:
                return
            if (missing := self.missing + count_more_missing()) >= _SOME_KEYS:
                raise RefusedError(
                    f"refusing to create {missing} keys, because etcd has the policies of "
                    f"{count} of this cloud's {self.groups} security groups under region "
                    f"{region!r}, so nothing is written. The likely cause is the wrong region in "
                    "[calico] openstack_region, or the wrong database in [database] connection. "
                    "If the region is right, run calico-resync --allow-mass-delete, which leaves "
                    "that region's keys as they are"
                )
