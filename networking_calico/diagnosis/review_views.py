"""Findings as text and as JSON."""

import itertools
from collections.abc import Sequence

from networking_calico.diagnosis.review import Finding
from networking_calico.model.resources import Json
from networking_calico.model.text import printable


def as_text(findings: Sequence[Finding]) -> str:
    if not findings:
        return "Nothing to review: a tenant could make every subnet, address and share.\n"
    lines = []
    for project_id, own in itertools.groupby(findings, lambda each: each.project_id):
        lines.append(f"Project {project_id or '(none)'}")
        lines += (f"  {each.object_type} {each.id}: {each.problem}" for each in own)
        lines.append("")
    lines.append(f"{len(findings)} to review. Keep only those that an administrator approves of.")
    return "\n".join(map(printable, lines)) + "\n"


def as_json(findings: Sequence[Finding]) -> Json:
    return {"findings": [finding._asdict() for finding in findings]}
