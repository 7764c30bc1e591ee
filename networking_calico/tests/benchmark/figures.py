"""A measured figure, and the table of them."""

from typing import NamedTuple

_HEADINGS = ("Work", "Size", "Median", "Beside", "Ratio", "Target", "")


class Figure(NamedTuple):
    """`target` is a limit on the ratio when there is a `floor`, and otherwise on the value."""

    work: str
    size: int
    value: float
    floor: float | None = None
    target: float | None = None
    unit: str = "ms"
    of: str = "ports"
    charted: bool = False


def table(figures):
    """Return the figures in aligned columns, with each kind of work's sizes together."""
    works = list(dict.fromkeys(figure.work for figure in figures))
    rows = [_HEADINGS, *map(_cells, sorted(figures, key=lambda figure: works.index(figure.work)))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def _cells(figure):
    judged, judged_unit, floor, ratio = figure.value, figure.unit, "", ""
    if figure.floor is not None:
        judged, judged_unit = figure.value / figure.floor, "x"
        floor, ratio = _amount(figure.floor, figure.unit), _amount(judged, "x")
    target = verdict = ""
    if figure.target is not None:
        target = f"{figure.target:g} {judged_unit}"
        verdict = "met" if judged <= figure.target else "missed"
    size, value = f"{figure.size:,} {figure.of}", _amount(figure.value, figure.unit)
    return figure.work, size, value, floor, ratio, target, verdict


def _amount(value, unit):
    return f"{value:,.{2 if unit == 'x' else 0}f} {unit}"
