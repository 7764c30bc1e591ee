"""Where the reconciler should look."""

from collections.abc import Iterable
from typing import NamedTuple

# An endpoint's key begins with its host, so a port's ID alone doesn't find its old keys. A target
# of this kind names a key, and brings that key's object into scope too.
KEY = "key"


class Target(NamedTuple):
    """One thing to look at. Its kind is stored with pending work, and appears in log lines."""

    kind: str
    id: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


Scope = frozenset[Target]


def scope_of(kind: str, ids: Iterable[str]) -> Scope:
    return frozenset(Target(kind, each) for each in ids)


def ids_in(scope: Iterable[Target], kind: str) -> set[str]:
    return {target.id for target in scope if target.kind == kind}
