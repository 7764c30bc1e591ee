import dataclasses

import pytest

from networking_calico.resync.scope import Scope

SETS = [field.name for field in dataclasses.fields(Scope) if field.name != "everything"]


def test_only_the_empty_scope_is_false():
    assert not Scope()
    assert Scope(everything=True)
    assert all(Scope(**{name: frozenset("a")}) for name in SETS)


@pytest.mark.parametrize("name", SETS)
def test_a_merge_loses_nothing(name):
    merged = Scope(True, **{name: frozenset("ab")}) | Scope(**{name: frozenset("bc")})

    assert merged.everything
    assert sorted(merged.members()) == [(name, "a"), (name, "b"), (name, "c")]


def test_the_direct_part_names_no_dependants():
    direct = Scope(**dict.fromkeys(SETS, frozenset("a"))).direct()

    assert {name for name, _ in direct.members()} == {"subnets", "groups", "ports", "keys"}
