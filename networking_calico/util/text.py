"""Normalise IDs that people type, and make tenants' text safe to show."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

_NAMES_SHOWN = 20


def as_uuid(text: str) -> str | None:
    """The UUID as Neutron spells it, whatever the text's letter case and hyphens."""
    try:
        return str(uuid.UUID(text))
    except ValueError:
        return None


def some_of(names: Collection[str]) -> str:
    return abridged(sorted(names))


def abridged(
    items: Sequence[str],
    shown: int = _NAMES_SHOWN,
    *,
    total: int = 0,
    between: str = ", ",
    before_rest: str = " and ",
) -> str:
    """Such as "a, b and 3 more". Give the ``total`` if ``items`` are only the first few."""
    first, rest = between.join(items[:shown]), (total or len(items)) - len(items[:shown])
    return f"{first}{before_rest}{rest} more" if rest else first


def named_alike(hosts: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
    """For each host, the known names that differ from it at most in letter case or the domain."""

    def short_name(host: str) -> str:
        return host.casefold().partition(".")[0]

    by_short_name = defaultdict(list)
    for each in sorted(known):
        by_short_name[short_name(each)].append(each)
    return {host: by_short_name[short_name(host)] for host in hosts}


def printable(text: str) -> str:
    """Escape control characters, so that text can't forge a log line or colour a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
