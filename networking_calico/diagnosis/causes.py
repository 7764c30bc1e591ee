"""Where one check has found the cause of another's problem, point the symptom's cure at it.

A restart mends none of these causes, and while etcd is full it would lose the leader too.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from networking_calico.diagnosis.checks import Check, Level


class Cause(NamedTuple):
    check: str
    symptoms: tuple[str, ...]
    why: str


REFUSING_DATABASE = Cause(
    "database", ("leader", "pending", "drift"), "the workers can't record anything"
)
ETCD_ALARM = Cause(
    "alarms", ("leader", "pending", "silent felix", "drift", "settings"), "etcd takes no write"
)
NO_WATCH = Cause("watch", ("leader", "drift"), "the leader hears of no change in etcd")
NOT_READY = Cause("settings", ("silent felix", "deaf felix"), "no Felix can start")
WRONG_ETCD = Cause("pair", ("leader",), "our workers don't lead on this etcd")
UNREPAIRED_RESET = Cause("reset", ("settings",), "the settings are not repaired")


def with_true_cures(checks: Iterable[Check], causes: Iterable[Cause]) -> Iterator[Check]:
    """Of several causes of one symptom, the first counts."""
    first_cause = {symptom: each for each in reversed(list(causes)) for symptom in each.symptoms}
    for check in checks:
        if check.level is not Level.OK and (cause := first_cause.get(check.name)):
            cure = f"see the check '{cause.check}' first; until that is mended, {cause.why}"
            yield check._replace(cure=cure)
        else:
            yield check
