"""Calico's label selectors."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Mapping
from types import MappingProxyType

import pyparsing as pp

from networking_calico.util.errors import InputError

MAX_LENGTH = 16_384
MAX_DEPTH = 20  # of parentheses
NAMESPACE_LABEL = "projectcalico.org/namespace"

Labels = Mapping[str, str]

_STRING = "'[^']*'|\"[^\"]*\""
_CALL = r"(?:has|all|global)\([^()]*\)"
_TEXT_TESTS: Mapping[str, Callable[[str, str], bool]] = MappingProxyType(
    {"contains": str.__contains__, "startswith": str.startswith, "endswith": str.endswith}
)


class BadSelectorError(InputError):
    """Felix can't parse it either."""


class HugeSelectorError(InputError):
    """It is past our limits. Felix has none, so it may be valid."""


@dataclasses.dataclass(frozen=True)
class _Everything:
    is_global: bool = False


@dataclasses.dataclass(frozen=True)
class _Has:
    label: str


@dataclasses.dataclass(frozen=True)
class _In:
    label: str
    values: frozenset[str]


@dataclasses.dataclass(frozen=True)
class _Text:
    label: str
    test: str
    value: str


@dataclasses.dataclass(frozen=True)
class _Not:
    operand: "_Node"


@dataclasses.dataclass(frozen=True)
class _And:
    operands: tuple["_Node", ...]


@dataclasses.dataclass(frozen=True)
class _Or:
    operands: tuple["_Node", ...]


_Node = _Everything | _Has | _In | _Text | _Not | _And | _Or


class Selector:
    """Raises ``BadSelectorError`` or ``HugeSelectorError``. An empty text matches everything."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tree = _parse(text)

    def matches(self, labels: Labels) -> bool:
        return _holds(self._tree, labels, as_namespace=False)

    def matches_namespace_of(self, labels: Labels) -> bool:
        """Match it as a rule's ``namespaceSelector``, against an endpoint's or a set's labels."""
        return _holds(self._tree, labels, as_namespace=True)


def _holds(node: _Node, labels: Labels, *, as_namespace: bool) -> bool:
    if isinstance(node, _And | _Or):
        results = (_holds(each, labels, as_namespace=as_namespace) for each in node.operands)
        return all(results) if isinstance(node, _And) else any(results)
    if isinstance(node, _Not):
        return not _holds(node.operand, labels, as_namespace=as_namespace)
    if isinstance(node, _Everything):
        return not as_namespace or (NAMESPACE_LABEL in labels) != node.is_global

    # Calico copies a Kubernetes namespace's labels to its members, with this prefix.
    value = labels.get(f"pcns.{node.label}" if as_namespace else node.label)
    if value is None:
        return False
    if isinstance(node, _Text):
        return _TEXT_TESTS[node.test](value, node.value)
    return isinstance(node, _Has) or value in node.values


def _parse(text: str) -> _Node:
    if len(text) > MAX_LENGTH:
        raise HugeSelectorError(
            f"the selector has {len(text)} characters, and the limit is {MAX_LENGTH}"
        )
    if not text.strip(" \t"):
        return _Everything()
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
        tree: _Node = _grammar().parse_string(text, parse_all=True)[0]
    except pp.ParseBaseException as error:
        rest = text[error.loc :]
        place = f"character {error.loc + 1}, {rest[:20]!r}" if rest else "its end"
        wanted = error.msg.replace("Expected end of text", "expected '&&', '||' or the end")
        raise BadSelectorError(
            f"the selector doesn't parse at {place}: {wanted.replace('Expected', 'expected')}"
        ) from None
    return tree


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
    has = (pp.Suppress("has(") - label - close).set_parse_action(lambda found: _Has(found[0]))
    everything = pp.Regex(r"(all|global)\(") - close
    everything.set_parse_action(lambda found: _Everything(found[0] == "global("))

    either = pp.Forward()
    term = has | everything | comparison | pp.Suppress("(") - either - close
    # Negations are counted, not nested, so that a long run of them needs no recursion.
    signed = pp.ZeroOrMore("!") + term.set_name("a term, such as has(k) or k == 'v'")
    signed.set_parse_action(lambda found: found[-1] if len(found) % 2 else _Not(found[-1]))
    both = signed + pp.ZeroOrMore(pp.Suppress("&&") - signed)
    both.set_parse_action(lambda found: _And(tuple(found)) if len(found) > 1 else found[0])
    alternatives = both + pp.ZeroOrMore(pp.Suppress("||") - both)
    either <<= alternatives.set_parse_action(
        lambda found: _Or(tuple(found)) if len(found) > 1 else found[0]
    )
    return either.parse_with_tabs()


def _comparison(label: str, operator: str, *values: str) -> _Node:
    operator = "".join(operator.split())
    if operator in _TEXT_TESTS:
        return _Text(label, operator, values[0])
    membership = _In(label, frozenset(values))
    return _Not(membership) if operator in ("!=", "notin") else membership
