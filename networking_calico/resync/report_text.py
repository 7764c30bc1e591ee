"""A report as text, for a person."""

import json
from collections.abc import Iterator

from networking_calico.model.compare import Difference
from networking_calico.model.plan import Action, Change
from networking_calico.model.text import printable
from networking_calico.resync.report import Report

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


def as_text(report: Report, *, colour: bool) -> str:
    def paint(text: str, code: int) -> str:
        return f"\033[{code}m{text}\033[0m" if colour else text

    is_forecast = report.request.dry_run or report.refused
    changes = []
    for change in report.changes:
        verb = f"would {change.action.value}" if is_forecast else _DONE[change.action]
        changes.append(f"{paint(verb, _COLOURS[change.action])} {_subject(change)}")
        changes += (f"    {line}" for each in change.differences for line in _explained(each))
    warnings = [f"{paint('warning', _YELLOW)}: {printable(str(each))}" for each in report.warnings]
    verdict = paint(
        printable(_verdict(report)), _RED if report.error or report.found_nothing else _GREEN
    )

    paragraphs = filter(None, (changes, warnings, _table(report), [verdict]))
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _subject(change: Change) -> str:
    fields = ", ".join(difference.field for difference in change.differences)
    subject = f"{change.etcd_key.kind.value} {change.etcd_key.name}"
    return printable(f"{subject}: {fields}" if fields else subject)


def _explained(difference: Difference) -> Iterator[str]:
    for sign, value in (("-", difference.old), ("+", difference.new)):
        for member in value if isinstance(value, list) else [value]:
            if member is not None:
                text = json.dumps(member)
                cut = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
                yield f"{sign} {printable(difference.field)}: {cut}"


def _table(report: Report) -> list[str]:
    rows = [["phase", *_COLUMNS.values()]]
    for phase, counts in report.phases.items():
        rows.append([phase, *(str(counts[column]) for column in _COLUMNS)])
    lines = [
        name + f"{cells[0]:>{18 - len(name)}}" + "".join(f"{cell:>9}" for cell in cells[1:])
        for name, *cells in rows
    ]
    return lines if report.phases else []


def _verdict(report: Report) -> str:
    if report.error:
        return f"Failed: {report.error}"
    if report.found_nothing:
        return "Nothing was checked: neither Neutron nor etcd knows what was asked for."
    count = len(report.changes)
    changes = "1 change" if count == 1 else f"{count} changes"
    if not count:
        return f"In sync: nothing to change ({report.total_ms} ms)."
    if report.request.dry_run:
        return f"Dry run: {changes} to make, and nothing written ({report.total_ms} ms)."
    return f"In sync after {changes} ({report.total_ms} ms)."
