"""A result as text, for a person."""

import json
from collections.abc import Iterator

from networking_calico.model.compare import Difference
from networking_calico.model.text import printable
from networking_calico.resync.plan import Action, Change
from networking_calico.resync.result import Result

_RED, _GREEN, _YELLOW = 31, 32, 33
_COLOURS = {Action.CREATE: _GREEN, Action.UPDATE: _YELLOW, Action.DELETE: _RED}
_DONE = {Action.CREATE: "created", Action.UPDATE: "updated", Action.DELETE: "deleted"}
_COLUMNS = {
    "neutron_items": "Neutron",
    "etcd_items": "etcd",
    "correct": "correct",
    "created": "create",
    "updated": "update",
    "deleted": "delete",
    "total_ms": "ms",
}
_LONGEST_VALUE = 300


def as_text(result: Result, *, colour: bool) -> str:
    def paint(text: str, code: int) -> str:
        return f"\033[{code}m{text}\033[0m" if colour else text

    is_forecast = result.dry_run or result.refused
    changes = []
    for change in result.changes:
        verb = f"would {change.action.value}" if is_forecast else _DONE[change.action]
        changes.append(f"{paint(verb, _COLOURS[change.action])} {_subject(change)}")
        changes += (f"    {line}" for each in change.differences for line in _explained(each))
    warnings = [f"{paint('warning', _YELLOW)}: {printable(str(each))}" for each in result.warnings]
    verdict = paint(printable(_verdict(result)), _RED if result.error else _GREEN)

    paragraphs = filter(None, (changes, warnings, _table(result), [verdict]))
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _subject(change: Change) -> str:
    fields = ", ".join(difference.field for difference in change.differences)
    subject = f"{change.place.kind.value} {change.place.name}"
    return printable(f"{subject}: {fields}" if fields else subject)


def _explained(difference: Difference) -> Iterator[str]:
    for sign, value in (("-", difference.old), ("+", difference.new)):
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                text = json.dumps(member)
                cut = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
                yield f"{sign} {printable(difference.field)}: {cut}"


def _table(result: Result) -> list[str]:
    rows = [["phase", *_COLUMNS.values()]]
    for phase in result.finished_phases:
        counts = result.phases[phase].as_json()
        rows.append([phase.value, *(str(counts[column]) for column in _COLUMNS)])
    lines = [f"{name:9}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in rows]
    return lines if result.finished_phases else []


def _verdict(result: Result) -> str:
    if result.error:
        return f"Failed: {result.error}"
    count = sum(len(phase.changes) for phase in result.phases.values())
    changes = f"{count} change{'s' * (count != 1)}"
    if not count:
        return f"In sync: nothing to change ({result.total_ms} ms)."
    if result.dry_run:
        return f"Dry run: {changes} to make, and nothing written ({result.total_ms} ms)."
    return f"In sync after {changes} ({result.total_ms} ms)."
