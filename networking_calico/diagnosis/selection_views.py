"""What a selector picks, as text and as JSON."""

from collections.abc import Sequence

from networking_calico.diagnosis.selection import Picked
from networking_calico.model.resources import Json
from networking_calico.model.text import printable

_HEADINGS = ("PORT", "SERVER", "HOST", "PROJECT", "ADDRESSES")


def as_text(ports: Sequence[Picked]) -> str:
    if not ports:
        return "The selector picks no VM.\n"
    rows = [_HEADINGS, *(tuple(map(printable, _row(each))) for each in ports)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    port_ids, server_ids = {each.id for each in ports}, {each.server_id for each in ports}
    return "\n".join([*lines, "", f"Ports: {len(port_ids)}. Servers: {len(server_ids)}.\n"])


def as_json(selector: str, ports: Sequence[Picked]) -> Json:
    return {"selector": selector, "ports": [each._asdict() for each in ports]}


def _row(port: Picked) -> tuple[str, ...]:
    project = port.project_name or port.project_id or ""
    return port.id, port.server_id, port.host, project, ", ".join(port.addresses)
