"""Calico's label selectors."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

import pyparsing as pp

from networking_calico.util.errors import InputError

MAX_LENGTH = 16_384
MAX_DEPTH = 20  # of parentheses
NAMESPACE_LABEL = "projectcalico.org/namespace"

Labels = Mapping[str, str]
# A compiled selector. It takes the labels, and a prefix for the names that it looks up in them.
_Test = Callable[[Labels, str], bool]
# Calico copies a Kubernetes namespace's labels to its members, with this prefix.
_OF_NAMESPACE = "pcns."

_STRING = "'[^']*'|\"[^\"]*\""
_CALL = r"(?:has|all|global)\([^()]*\)"
_TEXT_TESTS: Mapping[str, Callable[[str, str], bool]] = MappingProxyType(
    {"contains": str.__contains__, "startswith": str.startswith, "endswith": str.endswith}
)


class BadSelectorError(InputError):
    """Felix can't parse it either."""


class HugeSelectorError(InputError):
    """It is past our limits. Felix has none, so it may be valid."""


class Selector:
    """Raises ``BadSelectorError`` or ``HugeSelectorError``. An empty text matches everything."""

    def __init__(self, text: str) -> None:
        self.text = text
        # Each security group's selector has this form, and the full grammar is slow.
        simple = re.fullmatch(r"has\(([\w./-]{1,512})\)", text, re.ASCII)
        self.only_label = simple[1] if simple else ""
        self._test = _on_label(simple[1], lambda _: True) if simple else _compile(text)

    def matches(self, labels: Labels) -> bool:
        return self._test(labels, "")

    def matches_namespace_of(self, labels: Labels) -> bool:
        """Match it as a ``namespaceSelector``, against an endpoint's or a set's labels."""
        return self._test(labels, _OF_NAMESPACE)


def _compile(text: str) -> _Test:
    if len(text) > MAX_LENGTH:
        raise HugeSelectorError(
            f"the selector has {len(text)} characters, and the limit is {MAX_LENGTH}"
        )
    if not text.strip(" \t"):
        return _everything(is_global=False)
    unquoted = re.sub(_STRING, "''", text)
    brackets = re.findall("[()]", re.sub(_CALL, "", unquoted))
    depth = max(itertools.accumulate(1 if each == "(" else -1 for each in brackets), default=0)
    if depth > MAX_DEPTH:
        raise HugeSelectorError(
            f"the selector's parentheses are {depth} deep, and the limit is {MAX_DEPTH}"
        )
    # pyparsing would skip these as white space, and Felix doesn't.
    if "\n" in unquoted or "\r" in unquoted:
        raise BadSelectorError("the selector doesn't parse: it has a line break")
    try:
        test: _Test = _grammar().parse_string(text, parse_all=True)[0]
    except pp.ParseBaseException as error:
        rest = text[error.loc :]
        place = f"character {error.loc + 1}, {rest[:20]!r}" if rest else "its end"
        wanted = error.msg.replace("Expected end of text", "expected '&&', '||' or the end")
        raise BadSelectorError(
            f"the selector doesn't parse at {place}: {wanted.replace('Expected', 'expected')}"
        ) from None
    return test


@functools.cache
def _grammar() -> pp.ParserElement:
    """``a - b`` is ``a + b`` without backtracking, so an error is reported where it is."""
    label = pp.Regex(r"[\w./-]{1,512}(?![\w./-])", re.ASCII).set_name("a label")
    string = pp.Regex(_STRING).set_name("a quoted string")
    string.set_parse_action(lambda found: [found[0][1:-1]])
    comma, close = pp.Suppress(","), pp.Suppress(")")
    members = pp.Opt(string + pp.ZeroOrMore(comma + string) + pp.Opt(comma))

    # Some releases of pyparsing report the name of the first alternative, and others the whole's.
    operator = "an operator, such as == or in"
    with_string = pp.Regex(r"==|!=|contains|(starts|ends)[ \t]*with").set_name(operator) - string
    in_or_not = pp.Regex(r"(not[ \t]*)?in").set_name(operator)
    with_set = in_or_not - pp.Suppress("{") - members - pp.Suppress("}")
    test = (with_string | with_set).set_name(operator)
    comparison = (label - test).set_parse_action(lambda found: _comparison(*found))
    has = (pp.Suppress("has(") - label - close).set_parse_action(
        lambda found: _on_label(found[0], lambda _: True)
    )
    everything = pp.Regex(r"(all|global)\(") - close
    everything.set_parse_action(lambda found: _everything(is_global=found[0] == "global("))

    either = pp.Forward()
    term = has | everything | comparison | pp.Suppress("(") - either - close
    # Negations are counted, not nested, so that a long run of them needs no recursion.
    signed = pp.ZeroOrMore("!") + term.set_name("a term, such as has(k) or k == 'v'")
    signed.set_parse_action(lambda found: found[-1] if len(found) % 2 else _negated(found[-1]))
    both = signed + pp.ZeroOrMore(pp.Suppress("&&") - signed)
    both.set_parse_action(lambda found: _joined(all, list(found)))
    alternatives = both + pp.ZeroOrMore(pp.Suppress("||") - both)
    either <<= alternatives.set_parse_action(lambda found: _joined(any, list(found)))
    return either.parse_with_tabs()


def _comparison(label: str, operator: str, *values: str) -> _Test:
    operator = "".join(operator.split())
    if text_test := _TEXT_TESTS.get(operator):
        return _on_label(label, lambda value: text_test(value, values[0]))
    is_member = _on_label(label, frozenset(values).__contains__)
    return _negated(is_member) if operator in ("!=", "notin") else is_member


def _on_label(label: str, accepts: Callable[[str], bool]) -> _Test:
    return lambda labels, prefix: prefix + label in labels and accepts(labels[prefix + label])


def _everything(*, is_global: bool) -> _Test:
    """Of namespaces, ``all()`` picks whatever is in one, and ``global()`` whatever is in none."""
    return lambda labels, prefix: not prefix or (NAMESPACE_LABEL in labels) != is_global


def _negated(test: _Test) -> _Test:
    return lambda labels, prefix: not test(labels, prefix)


def _joined(combine: Callable[[Iterable[bool]], bool], tests: list[_Test]) -> _Test:
    if len(tests) == 1:
        return tests[0]
    return lambda labels, prefix: combine(test(labels, prefix) for test in tests)
