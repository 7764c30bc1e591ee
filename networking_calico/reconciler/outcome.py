"""What the reconciler found and did in one scope."""

import dataclasses
import enum
from collections.abc import Mapping

from networking_calico.errors import Error
from networking_calico.mirror.object_type import ObjectType
from networking_calico.model.notices import Code, Notice
from networking_calico.model.plan import Change, Counts
from networking_calico.model.targets import Scope, Target

HELD = "it opens traffic, so it waits for a pending change that closes some"


class Miss(enum.Enum):
    """Why a change was not written."""

    LOST_RACE = enum.auto()  # another writer got to the key first
    FAILED = enum.auto()  # etcd answered with the outcome's error
    NOT_SENT = enum.auto()  # the work had stopped by then


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Every target of the scope that is in neither ``retry`` nor ``held`` is now right in etcd."""

    # As first read; empty if that read failed.
    counts: Mapping[ObjectType, Counts] = dataclasses.field(default_factory=dict)
    correct: tuple[str, ...] = ()  # the keys that needed no write
    changes: tuple[Change, ...] = ()  # written; or, in a preview, to be written
    missed: tuple[tuple[Change, Miss], ...] = ()
    notices: tuple[Notice, ...] = ()
    retry: Mapping[Target, str] = dataclasses.field(default_factory=dict)  # with the reason
    held: Scope = frozenset()  # has lost what it is to lose, but may not gain yet
    error: Error | None = None  # what stopped the work

    def followed_by(self, later: "Outcome") -> "Outcome":
        """Merge in the outcome of a later round over some of the same objects."""
        said = {notice.reason for notice in self.notices if notice.code is Code.SHARED_CAUSE}
        news = (notice for notice in later.notices if notice.reason not in said)
        return Outcome(
            counts=self.counts or later.counts,
            correct=self.correct if self.counts else later.correct,
            changes=self.changes + later.changes,
            missed=self.missed + later.missed,
            notices=tuple(dict.fromkeys([*self.notices, *news])),
            retry={**self.retry, **later.retry},
            held=self.held | later.held,
            error=later.error,
        )
