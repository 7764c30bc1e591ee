"""Exposures as text and as JSON. What many VMs have in common is put into words once."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from networking_calico.inspect.describe import traffic_in_words
from networking_calico.inspect.exposed import Exposure, Exposures
from networking_calico.inspect.lookup import NoSingleEndError
from networking_calico.model import labels
from networking_calico.model.resources import Json
from networking_calico.policy.reach import Decider, Finding, State
from networking_calico.util.text import abridged, printable

T = TypeVar("T")

_VM_HEADINGS = ("PROJECT", "NAME", "PORT", "ADDRESS")
_FINDING_HEADINGS = ("", "TRAFFIC", "FROM", "BY")
_SAID = {
    State.OPEN: "open",
    State.UNKNOWN: "can't tell",
    State.OPENS: "would open",
    State.CLOSES: "would close",
}
_SOURCES_SHOWN = 4


def as_text(exposures: Exposures) -> str:
    lines = [*_table(exposures), ""] if exposures.found else []
    lines += (f"Note: {printable(note)}" for note in exposures.notes)
    lines += (
        printable(f"WOULD CUT OFF all {direction} of {len(ports)} ports: {culprit}.")
        for (direction, culprit), ports in exposures.cut_off.items()
    )
    return "\n".join([*lines, _summary(exposures), ""])


def as_json(exposures: Exposures) -> str:
    """With a line for each address. Python's own indenting would take longer than all the rest."""
    head = {
        "summary": _summary(exposures),
        "ports_judged": exposures.ports_judged,
        "notes": list(exposures.notes),
        "cut_off": [
            {"direction": direction, "by": culprit, "ports": sorted(ports)}
            for (direction, culprit), ports in exposures.cut_off.items()
        ],
    }
    texts = _once_each(exposures, lambda own: json.dumps([_as_json(e, exposures) for e in own]))
    parts = (
        (json.dumps(_vm_as_json(e, exposures)), texts[id(e.findings)]) for e in exposures.found
    )
    lines = ",".join(f'\n{vm[:-1]}, "findings": {findings}}}' for vm, findings in parts)
    return f'{json.dumps(head)[:-1]}, "exposures": [{lines}\n]}}\n'


def refusal_as_text(error: NoSingleEndError) -> str:
    return printable(f"Nothing was judged: {error}.") + "\n"


def refusal_as_json(error: NoSingleEndError) -> Json:
    return {"summary": str(error), "candidates": error.candidates}


def _once_each(exposures: Exposures, make: Callable[[Sequence[Finding]], T]) -> dict[int, T]:
    """By the identity of the findings, which is far quicker to look up than their value."""
    distinct = {id(each.findings): each.findings for each in exposures.found}
    return {identity: make(findings) for identity, findings in distinct.items()}


def _summary(exposures: Exposures) -> str:
    count, survey = len({each.vm.port_id for each in exposures.found}), exposures.survey
    who = "from outside or from other VMs" if survey.what else "from outside the cloud"
    if survey.applied:
        return (
            f"What can be reached {who} would change for {count} of {exposures.ports_judged} ports."
        )
    return f"{count} of {exposures.ports_judged} ports can be reached {who}, or may be."


def _table(exposures: Exposures) -> Iterator[str]:
    lefts = sorted((_vm_cells(each, exposures), id(each.findings)) for each in exposures.found)
    rights = _once_each(exposures, lambda own: [_finding_cells(each, exposures) for each in own])
    left_format = _format_for([_VM_HEADINGS, *(cells for cells, _ in lefts)])
    right_format = _format_for([_FINDING_HEADINGS, *itertools.chain(*rights.values())])
    texts = {key: [right_format(*row).rstrip() for row in rows] for key, rows in rights.items()}
    yield left_format(*_VM_HEADINGS) + right_format(*_FINDING_HEADINGS).rstrip()
    for cells, key in lefts:
        yield from map(left_format(*cells).__add__, texts[key])


def _format_for(rows: Sequence[Sequence[str]]) -> Callable[..., str]:
    widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "".join(f"{{:{width}}}  " for width in widths).format


def _vm_cells(exposure: Exposure, exposures: Exposures) -> tuple[str, ...]:
    vm, address, _ = exposure
    project = vm.alike.labels.get(labels.PROJECT_NAME) or vm.alike.labels.get(labels.PROJECT_ID)
    name = exposures.port_names.get(vm.port_id)
    shown = f"{address} (floating)" if address in vm.floating_ips else address
    return printable(project or "-"), printable(name or "-"), printable(vm.port_id), shown


def _finding_cells(finding: Finding, exposures: Exposures) -> tuple[str, ...]:
    def group(group_id: str) -> str:
        return (
            f"group {exposures.group_names.get(group_id) or group_id}" if group_id else "no group"
        )

    state, by, doubts = finding.judged
    if finding.vms:
        groups = [f"{count} in {group(group_id)}" for group_id, count in finding.groups]
        sources = f"VM ports: {abridged(groups, _SOURCES_SHOWN)}"
    elif finding.prefixes in (("0.0.0.0/0",), ("::/0",)):
        sources = "anywhere"
    else:
        sources = abridged(finding.prefixes, _SOURCES_SHOWN)
    decider = "-" if by is None else group(by.name) if by.is_group else _in_words(by)
    reason = f"{decider} ({'; '.join(doubts)})" if doubts else decider
    return _SAID[state], traffic_in_words(finding.traffic), printable(sources), printable(reason)


def _in_words(by: Decider) -> str:
    return by.name if by.kind in ("policy", "host") else f"{by.kind} {by.name}"


def _vm_as_json(exposure: Exposure, exposures: Exposures) -> Json:
    vm, address, _ = exposure
    return {
        "project_id": vm.alike.labels.get(labels.PROJECT_ID),
        "project_name": vm.alike.labels.get(labels.PROJECT_NAME),
        "name": exposures.port_names.get(vm.port_id) or None,
        "port_id": vm.port_id,
        "server_id": vm.server_id,
        "host": vm.host,
        "address": address,
        "floats_to": vm.floating_ips.get(address),
    }


def _as_json(finding: Finding, exposures: Exposures) -> Json:
    def ends(span: range | None) -> list[int] | None:
        return [span[0], span[-1]] if span else None

    (state, by, doubts), names = finding.judged, exposures.group_names
    group_id = by.name if by and by.is_group else None
    return {
        "state": state.value,
        "traffic": traffic_in_words(finding.traffic),
        **{name: ends(span) for name, span in finding.traffic._asdict().items()},
        "sources": finding.prefixes,
        "source_vm_ports": finding.vms,
        "source_groups": [
            {"id": each or None, "name": names.get(each), "vm_ports": count}
            for each, count in finding.groups
        ],
        "by": by and _in_words(by),
        "group_id": group_id,
        "group_name": names.get(group_id or ""),
        "not_evaluated": doubts,
    }
