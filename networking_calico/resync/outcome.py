"""What the reconciler found and did in one scope."""

import dataclasses
from collections.abc import Mapping

from networking_calico.errors import Error
from networking_calico.resync.plan import Change, Counts, Notice, SharedWarning
from networking_calico.resync.scope import Phase, Target
from networking_calico.resync.timing import Span


@dataclasses.dataclass(frozen=True)
class Outcome:
    """Every target of the scope that is not in ``retry`` is now right in etcd."""

    counts: Mapping[Phase, Counts] = dataclasses.field(default_factory=dict)  # at the first look
    correct: tuple[str, ...] = ()  # the keys that the first look left alone
    changes: tuple[Change, ...] = ()  # written; or, in a preview, to be written
    lost: tuple[Change, ...] = ()  # another writer got to the key first
    failed: tuple[Change, ...] = ()  # sent to etcd, which answered with ``error``
    warnings: tuple[Notice, ...] = ()
    shared_warnings: tuple[SharedWarning, ...] = ()
    bugs: tuple[Notice, ...] = ()  # these objects keep their keys
    unsettled: tuple[str, ...] = ()  # keys that were still changing after the last round
    retry: Mapping[Target, str] = dataclasses.field(default_factory=dict)  # with the reason
    error: Error | None = None  # what stopped the work
    unfinished: frozenset[Phase] = frozenset()  # the phases in which ``error`` left work undone
    spans: tuple[Span, ...] = ()

    def followed_by(self, later: "Outcome") -> "Outcome":
        """This outcome and that of a later round over some of the same objects, as one."""
        return Outcome(
            counts=self.counts,
            correct=self.correct,
            changes=self.changes + later.changes,
            lost=self.lost + later.lost,
            failed=self.failed + later.failed,
            warnings=tuple(dict.fromkeys(self.warnings + later.warnings)),
            shared_warnings=self.shared_warnings or later.shared_warnings,
            bugs=tuple(dict.fromkeys(self.bugs + later.bugs)),
            unsettled=later.unsettled,
            retry={**self.retry, **later.retry},
            error=later.error,
            unfinished=later.unfinished,
            spans=self.spans + later.spans,
        )
