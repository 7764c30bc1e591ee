"""Writing oslo.config files."""

from pathlib import Path


def merge_sections(*layers):
    """Merge dicts of sections, option by option; a later layer wins."""
    merged = {}
    for layer in layers:
        for section, options in layer.items():
            merged.setdefault(section, {}).update(options)
    return merged


def write_conf(path, sections):
    """Write `{section: {option: value}}` and return the path. None leaves an option out."""
    lines = []
    for section, options in sections.items():
        lines.append(f"[{section}]")
        lines += [
            f"{name} = {_text(value)}" for name, value in options.items() if value is not None
        ]
        lines.append("")
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def _text(value):
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
