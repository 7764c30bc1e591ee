"""Selectors: what they match, and what is refused."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from networking_calico.policy.selectors import (
    MAX_DEPTH,
    MAX_LENGTH,
    BadSelectorError,
    HugeSelectorError,
    Selector,
)

LABELS = {"role": "web-1", "a.b/c_d-e": "", "has": "x", "in": "(\t'\n"}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        *((each, True) for each in ("", " \t", "all()", "global( )", "has( a.b/c_d-e )")),
        ("role == 'web-1' && role==\"web-1\"", True),
        ("role == 'WEB-1'", False),
        ("a.b/c_d-e == ''", True),
        ("has == 'x' && in in {\"(\t'\n\"}", True),
        ("role in {'db', 'web-1',}", True),
        ("role in {}", False),
        ("role not in {'web-1'} || role notin{'web-1'}", False),
        ("role contains 'b-' && role starts with 'web' && role endswith'-1'", True),
        ("role starts  with 'eb' || role ends with 'web'", False),
        ("has(k) || k == '' || k in {''} || k contains '' || k starts with ''", False),
        ("k != 'v' && k not in {'v'}", True),
        ("has(role) || has(k) && has(k)", True),
        ("(has(role) || has(k)) && has(k)", False),
        ("!has(role) || has(role)", True),
        ("! ! has(role) && !!!has(k)", True),
    ],
)
def test_what_matches(text, matches):
    assert Selector(text).matches(LABELS) is matches


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("role", "its end: expected an operator"),
        ("role = 'x'", "character 6"),
        ("role == web", "expected a quoted string"),
        ("role == 'web", "expected a quoted string"),
        (r"role == 'a\'b'", "expected '&&', '||' or the end"),
        ("has(role) &&", "expected a term"),
        ("has(role) & has(k)", "character 11"),
        ("has (role)", "expected an operator"),
        ("has()", "expected a label"),
        ("has(rôle)", "character 6"),
        (f"has({'k' * 513})", "expected a label"),
        ("(has(role)", "expected ')'"),
        ("role in {,}", "character 10"),
        ("role in {'a' 'b'}", "character 14"),
        ("all()\n", "line break"),
        ("all()\f", "character 6"),
    ],
)
def test_an_error_says_where_and_why(text, words):
    with pytest.raises(BadSelectorError) as caught:
        Selector(text)

    assert words in str(caught.value)


def test_the_limits_are_exact_and_count_only_grouping_parentheses():
    def nested(depth):
        return "all() && !(" * depth + "has(k) || k == '((('" + ")" * depth

    assert Selector(nested(MAX_DEPTH)).matches({"k": ""})
    assert Selector("all()".ljust(MAX_LENGTH)).matches({})
    assert Selector("!" * 2000 + "all()").matches({})
    for text in (nested(MAX_DEPTH + 1), "(" * 5000, "all()".ljust(MAX_LENGTH + 1)):
        with pytest.raises(HugeSelectorError, match="the limit is"):
            Selector(text)


# Pairs of a selector and the same expression in Python, whose operators bind in the same order.
EXPRESSIONS = st.recursive(
    st.sampled_from([("has(role)", "True"), ("k == 'v'", "False"), ("k != 'v'", "True")]),
    lambda inner: st.one_of(
        inner.map(lambda a: (f"!{a[0]}", f"not {a[1]}")),
        inner.map(lambda a: (f"({a[0]})", f"({a[1]})")),
        st.builds(lambda a, b: (f"{a[0]}&&{b[0]}", f"{a[1]} and {b[1]}"), inner, inner),
        st.builds(lambda a, b: (f"{a[0]} || {b[0]}", f"{a[1]} or {b[1]}"), inner, inner),
    ),
    max_leaves=8,
)


@settings(max_examples=40)
@given(EXPRESSIONS)
def test_operators_bind_as_pythons_do(pair):
    selector, python = pair

    assert Selector(selector).matches(LABELS) is eval(python)


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*"()!{},'\" k\n", "has(", "all(", "in", "==", "&&", "||"])))
def test_any_text_parses_or_is_refused(tokens):
    with contextlib.suppress(BadSelectorError, HugeSelectorError):
        Selector("".join(tokens)).matches(LABELS)
