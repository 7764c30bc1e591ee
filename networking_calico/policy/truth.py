"""Three-valued logic: true, false, or unsure for a reason."""

from collections.abc import Iterable
from typing import NamedTuple


class Unsure(NamedTuple):
    """It depends on something that is not evaluated."""

    reason: str


Truth = bool | Unsure


def all_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = True
    for truth in truths:
        if truth is False:
            return False
        if result is True:
            result = truth
    return result


def any_of(truths: Iterable[Truth]) -> Truth:
    result: Truth = False
    for truth in truths:
        if truth is True:
            return True
        if result is False:
            result = truth
    return result


def negated(truth: Truth) -> Truth:
    return truth if isinstance(truth, Unsure) else not truth


def reason_of(truth: Truth) -> str:
    return truth.reason if isinstance(truth, Unsure) else ""
