"""A row of pending work, as a plain value."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from networking_calico import mirror
from networking_calico.model.targets import Target

# A kind of target that only pending work has: it is written to Neutron, not to etcd.
STATUS = "status of port"
# Stands in ``closes_for`` for an object that has no project.
NO_PROJECT = "-"
# Whoever takes a row has it to itself for this long.
LEASE_SECONDS = 10
# A large value is rewritten at most this often. No row is ever put off for longer.
LONGEST_DELAY_SECONDS = 15
# A row of any kind that is this old is an alarm.
STUCK_SECONDS = 60

SIZED_KINDS = tuple(each.target_kind for each in mirror.TYPES if each.estimate_sizes)


class Caller(NamedTuple):
    """The API request behind a change, for the log. Each part is "" if there is none."""

    request_id: str = ""
    user_id: str = ""
    project_id: str = ""


class Row(NamedTuple):
    """One target that is waiting."""

    id: str
    target: Target
    large: bool = False  # part of a change that must not delay small ones
    request_id: str = ""
    attempts: int = 0  # earlier batches that may have written for it
    last_error: str = ""
    # If the change may close traffic: a project that it concerns. Each such project gets a row.
    closes_for: str = ""
    accounted: int = 0  # how many of the attempts are known to have left no key without a row
    user_id: str = ""  # who made the request
    project_id: str = ""  # of that user's token, which need not own the object
    age: int = 0  # in seconds
    delay: int = 0  # for a new row, the seconds until it is due
    is_leased: bool = False  # for a new row: its creator will process it at once

    @property
    def is_in_doubt(self) -> bool:
        """Whether a writer may have died on it, and left a key that no row names."""
        return self.attempts > self.accounted

    @property
    def caller(self) -> Caller:
        return Caller(self.request_id, self.user_id, self.project_id)

    def made_by(self, caller: Caller) -> "Row":
        return self._replace(**caller._asdict())

    def renewed(self, **changes: Any) -> "Row":
        """A new row that takes over from this one."""
        return self._replace(**{"id": uuid.uuid4().hex, "is_leased": False, **changes})


def new_row(target: Target, delay: int = 0) -> Row:
    return Row(uuid.uuid4().hex, target, delay=delay)


def merged(rows: Iterable[Row]) -> list[Row]:
    """For each target, its first row with the others' history; one for each ``closes_for``."""
    by_target: dict[Target, list[Row]] = defaultdict(list)
    for row in rows:
        by_target[row.target].append(row)
    return [row for own in by_target.values() for row in (_merged(own) if own[1:] else own)]


def _merged(rows: list[Row]) -> list[Row]:
    first, attempts = rows[0], max(row.attempts for row in rows)
    # For a policy or a set, the first row's flag wins, because it is the latest estimate.
    is_measured = first.target.kind in SIZED_KINDS
    with_history = first._replace(
        large=first.large and (is_measured or all(row.large for row in rows)),
        attempts=attempts,
        accounted=0 if any(row.is_in_doubt for row in rows) else attempts,
        last_error=next((row.last_error for row in rows if row.last_error), ""),
        age=max(row.age for row in rows),
    )
    projects = {row.closes_for for row in rows} - {""}
    return [with_history.renewed(closes_for=each) for each in sorted(projects)] or [with_history]


def smallest_within(backlogs: Mapping[str, int], limit: float) -> list[str]:
    """The projects with the fewest rows, as many as have no more than ``limit`` in all."""
    in_order = sorted(backlogs, key=backlogs.__getitem__)
    return [each for each in in_order if (limit := limit - backlogs[each]) >= 0]
