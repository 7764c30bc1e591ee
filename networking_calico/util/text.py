"""Normalise IDs that people type, and make tenants' text safe to show."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable

_NAMES_SHOWN = 20


def as_uuid(text: str) -> str | None:
    """The UUID as Neutron spells it, whatever the text's letter case and hyphens."""
    try:
        return str(uuid.UUID(text))
    except ValueError:
        return None


def some_of(names: Collection[str]) -> str:
    shown = ", ".join(sorted(names)[:_NAMES_SHOWN])
    return shown if len(names) <= _NAMES_SHOWN else f"{shown} and {len(names) - _NAMES_SHOWN} more"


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
