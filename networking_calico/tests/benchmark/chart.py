"""An SVG chart of time against ports, on logarithmic axes."""

import collections
import itertools
import math
import statistics
from xml.sax.saxutils import escape

WIDTH, HEIGHT = 720, 360
LEFT, RIGHT, TOP, BOTTOM = 70, 520, 20, 310
LINE_HEIGHT = 15
INK, GRID, FLOOR = "#333", "#ddd", "#777"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def svg(figures):
    """Draw each time that was measured beside the floor at each size, and the floor."""
    lines = _lines(figures)
    sizes = sorted({size for points in lines.values() for size in points})
    times = [ms for points in lines.values() for ms in points.values()]
    powers = range(math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 2)
    x = _scale(sizes[0], sizes[-1], LEFT, RIGHT)
    y = _scale(10 ** powers[0], 10 ** powers[-1], BOTTOM, TOP)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for ms in (10**power for power in powers):
        parts.append(f'<path d="M{LEFT} {y(ms)}H{RIGHT}" stroke="{GRID}"/>')
        parts.append(_text(LEFT - 10, y(ms) + 4, f"{ms / 1000:g} s", "end"))
    parts += [_text(x(size), BOTTOM + 20, f"{size:,}", "middle") for size in sizes]
    parts.append(_text((LEFT + RIGHT) / 2, BOTTOM + 40, "ports", "middle"))

    colours = dict(zip(lines, itertools.cycle(COLOURS))) | {"Floor": FLOOR}
    label_y = 0
    for name in sorted(lines, key=lambda name: lines[name][sizes[-1]], reverse=True):
        points = [(x(size), y(ms)) for size, ms in lines[name].items()]
        parts += _line(points, colours[name], dashed=name == "Floor")
        label_y = max(points[-1][1] + 4, label_y + LINE_HEIGHT)
        parts.append(_text(RIGHT + 12, label_y, name, "start", colours[name]))

    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}"'
        f' viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">\n'
        "<title>Time against ports</title>\n" + "\n".join(parts) + "\n</svg>\n"
    )


def _lines(figures):
    lines, floors = collections.defaultdict(dict), collections.defaultdict(list)
    for figure in figures:
        if figure.charted and figure.floor is not None:
            lines[figure.work][figure.size] = figure.value
            floors[figure.size].append(figure.floor)
    return {**lines, "Floor": {size: statistics.median(ms) for size, ms in floors.items()}}


def _scale(low, high, start, end):
    return lambda value: round(start + (end - start) * math.log(value / low, high / low), 1)


def _line(points, colour, dashed):
    path = " ".join(f"{x},{y}" for x, y in points)
    dashes = ' stroke-dasharray="5 4"' if dashed else ""
    return [
        f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>',
        *(f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points),
    ]


def _text(x, y, text, anchor, colour=INK):
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'
