"""Parses the planner's lists of expressions, such as the value of `select=[...]`.

The planner quotes no names, so the text is read against the names that are known to be in scope.
Nor does it escape the apostrophes in string literals, so those are paired in each way that fits.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, Optional

MAX_DEPTH = 300
MAX_READINGS = 8

_PLAIN = re.compile(r"(?!\d)[\w$]+")
_VALUE = r"-?\d[\w.+-]*(?:(?:[ ]\d\d)?(?::\d\d)+[\d.]*)?|(?:null|true|false)(?![\w$(])"
_TOKENS = rf"""
    (?P<skip>_UTF-(?:16LE|8)(?=')|X(?=')|\$cor\d+\.|'w\$
      | (?<=\()(?:DISTINCT|APPROXIMATE|distinct\$\d+)[ ]|[ ](?:ASC|DESC)(?=,|\Z))
  | (?P<alias>[ ]AS[ ])
  | (?P<infix>[ ](?:AND|OR|FILTER|/INT|[-+*/%<>=|]+)[ ])
  | (?P<postfix>[ ]IS(?:[ ]NOT)?[ ](?:NULL|TRUE|FALSE|UNKNOWN))
  | (?P<value>{_VALUE})
  | (?P<open>(?:(?:IS|NOT|SIMILAR)[ ][A-Z ]{{1,30}}|\*[\w$.]++\*|[\w$.]*+|[-+*/%<>=|]{{1,2}})\(
      | Sarg\[|[\[{{])
  | (?P<field>\.[\w$]+)
  | (?P<word>[\w$]+)
  | (?P<close>[)\]}}]) | (?P<comma>,[ ]?) | (?P<type>:) | (?P<other>.)
"""
# The arguments that are keywords, such as DAY in `FLOOR(ts, DAY)`.
_KEYWORD_ARGUMENT = {
    **dict.fromkeys(("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF", "TRIM", "FLAG"), 0),
    **dict.fromkeys(("JSON_OBJECT", "JSON_ARRAY"), 0),
    **dict.fromkeys(("FLOOR", "CEIL"), 1),
}
_JSON_PATH_FUNCTIONS = ("JSON_VALUE", "JSON_QUERY", "JSON_EXISTS")
_INFIX = r" (?:AND|OR|[-+*/%<>=|]+) "
_BEFORE_LITERAL = re.compile(rf"(?:\A|[(\[{{=X]|, |\.\.|_UTF-16LE|_UTF-8|{_INFIX})\Z")
_AFTER_LITERAL = re.compile(rf"\Z|[,)\]}};]|:[A-Z]|\.\.| (?:AS|IS) |{_INFIX}")
_WINDOW_REFERENCE = r"\('w\$\)"


class UnreadableError(ValueError):
    """The text is not a list of expressions, or it can be split in several ways."""


class Expression(NamedTuple):
    """A node of a parsed expression."""

    kind: Literal["name", "literal", "call", "ambiguous"]
    text: str = ""
    """A column's name, a literal as it is printed, or a function or an operator."""
    arguments: tuple["Expression", ...] = ()

    def walk(self) -> Iterator["Expression"]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += part.arguments

    def names(self) -> list[str]:
        return [part.text for part in self.walk() if part.kind == "name"]


class Item(NamedTuple):
    """One entry of a list of expressions, such as `a + b AS total`."""

    names: tuple[str, ...]
    """The entry's names. A partial aggregate can have several."""
    value: Expression


def items(text: str, scope: Collection[str]) -> tuple[Item, ...]:
    """Parses a list. A nested field counts as its top-level column. Raises UnreadableError."""
    return _items(text, frozenset(name for name in scope if name and _is_awkward(name)))


def names(text: str, scope: Collection[str], separator: str = ", ") -> list[str]:
    """Splits a list of bare names, of which the known ones may hold the separator."""
    awkward = sorted((name for name in scope if separator in name), key=len, reverse=True)
    if not text or not awkward:
        return text.split(separator) if text else []
    known = "|".join(map(re.escape, awkward))
    pattern = rf"((?:{known})\d*|.+?)(?:{re.escape(separator)}|\Z)"
    return re.findall(pattern, text, re.DOTALL)


def _is_awkward(name: str) -> bool:
    return not _PLAIN.fullmatch(name) or name in ("null", "true", "false")


@lru_cache(maxsize=1024)
def _items(text: str, awkward: frozenset[str]) -> tuple[Item, ...]:
    readings = [_Parser(text, awkward, spans).items() for spans in _literal_spans(text, awkward)]
    if len({tuple(item.names for item in reading) for reading in readings}) != 1:
        raise UnreadableError
    return tuple(
        same[0] if len(set(same)) == 1 else Item(same[0].names, Expression("ambiguous"))
        for same in zip(*readings, strict=True)
    )


@dataclass
class _OpenCall:
    function: str
    start: int
    arguments: list[Expression] = field(default_factory=list)
    operands: list[Expression] = field(default_factory=list)
    operator: str = ""

    def end_argument(self) -> Expression:
        operands, operator = tuple(self.operands), self.operator
        self.operands, self.operator = [], ""
        return operands[0] if len(operands) == 1 else Expression("call", operator, operands)


class _Parser:
    """Parses a list of expressions, given where its string literals start and end."""

    def __init__(self, text: str, awkward: frozenset[str], spans: dict[int, int]) -> None:
        self._text, self._lexer, self._spans = text, _lexer(awkward), spans
        self._position = 0

    def items(self) -> list[Item]:
        found: list[Item] = []
        calls = [_OpenCall("", 0)]
        while self._position < len(self._text):
            start, call = self._position, calls[-1]
            kind, word = self._next()
            if kind in ("word", "name", "value"):
                call.operands.append(self._operand(kind, word))
            elif kind == "open" and word == "Sarg[":
                self._skip_brackets()
                call.operands.append(Expression("literal", self._text[start : self._position]))
            elif kind == "open" and len(calls) <= MAX_DEPTH:
                calls.append(_OpenCall(word[:-1], start))
            elif kind == "close" and len(calls) > 1:
                calls.pop()
                calls[-1].operands.append(_call(call))
            elif kind in ("open", "close"):
                raise UnreadableError
            elif kind == "infix":
                call.operator = word.strip()
            elif kind == "postfix" and call.operands:
                call.operands.append(Expression("call", word.strip(), (call.operands.pop(),)))
            elif kind == "type" or (kind == "alias" and len(calls) > 1):
                self._skip_type()
            elif kind == "comma" and len(calls) > 1:
                call.arguments.append(call.end_argument())
            elif kind in ("comma", "alias"):
                named = self._alias() if kind == "alias" else (self._text[call.start : start],)
                found.append(Item(named, call.end_argument()))
                call.start = self._position
        if len(calls) > 1:
            raise UnreadableError
        if rest := self._text[calls[0].start :]:
            found.append(Item((rest,), calls[0].end_argument()))
        return found

    def _next(self) -> tuple[str, str]:
        start = self._position
        if start in self._spans:
            self._position = self._spans[start]
            return "value", self._text[start : self._position]
        if not (token := self._lexer.match(self._text, start)):
            raise UnreadableError
        self._position = token.end()
        return str(token.lastgroup), token[0]

    def _operand(self, kind: str, word: str) -> Expression:
        if kind == "name" and re.fullmatch(r"-?[\d.]+|null|true|false", word):
            return Expression("ambiguous")  # A column called `1` or `true`.
        return Expression("literal" if kind == "value" else "name", word)

    def _skip_brackets(self) -> None:
        depth = 1
        while depth:
            kind, _ = self._next()
            depth += (kind == "open") - (kind == "close")

    def _skip_type(self) -> None:
        while self._position < len(self._text):
            start = self._position
            kind, _ = self._next()
            if kind == "open":
                self._skip_brackets()
            elif kind in ("close", "comma", "alias", "infix", "postfix"):
                self._position = start
                return

    def _alias(self) -> tuple[str, ...]:
        text, start = self._text, self._position
        token = self._lexer.match(text, start)
        known_end = token.end() if token and token.lastgroup == "name" else start
        several = known_end == start and text.startswith("(", start)
        end = text.find("), " if several else ", ", known_end)
        end = len(text) if end < 0 else end + several
        self._position = end + 2
        return tuple(text[start + 1 : end - 1].split(", ")) if several else (text[start:end],)


def _call(call: _OpenCall) -> Expression:
    arguments = [*call.arguments, call.end_argument()]
    if not call.function and len(arguments) == 1:
        return arguments[0]
    if (keyword := _KEYWORD_ARGUMENT.get(call.function)) is not None:
        del arguments[keyword : keyword + 1]
    elif call.function in _JSON_PATH_FUNCTIONS:  # Keywords follow the path, but for default values.
        pairs = itertools.pairwise(arguments[1:])
        arguments[2:] = [value for before, value in pairs if before.text == "DEFAULT"]
    return Expression("call", call.function, tuple(arguments))


@lru_cache(maxsize=256)
def _lexer(awkward: frozenset[str]) -> re.Pattern[str]:
    known = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?P<name>(?:{known})(?![\w$(]))|{_TOKENS}", re.VERBOSE | re.DOTALL)


class _Pairing(NamedTuple):
    """The apostrophes that open and close literals so far, as a linked list."""

    last: int
    earlier: Optional["_Pairing"]
    skipped: int
    """How many apostrophes it leaves inside literals."""


def _literal_spans(text: str, names: Iterable[str]) -> list[dict[int, int]]:
    """Finds the ways to pair the apostrophes that leave the fewest of them inside literals.

    Each maps a literal's start to its end. A literal starts where an operand can start, and ends
    where one can end. The list is empty if there is no way, or if there are too many.
    """
    ignored = [_WINDOW_REFERENCE, *(re.escape(name) for name in names if "'" in name)]
    marks = [m.start() for m in re.finditer("|".join([*ignored, "'"]), text) if m[0] == "'"]
    outside, inside = [_Pairing(-1, None, 0)], list[_Pairing]()
    for mark in marks:
        opens = _BEFORE_LITERAL.search(text, max(mark - 10, 0), mark)
        closes = _AFTER_LITERAL.match(text, mark + 1)
        opened = [_Pairing(mark, way, way.skipped) for way in outside if opens]
        outside = [_Pairing(mark, way, way.skipped) for way in inside if closes]
        inside = opened + [way._replace(skipped=way.skipped + 1) for way in inside]
        fewest = min((way.skipped for way in inside), default=0)
        inside = [way for way in inside if way.skipped == fewest][: MAX_READINGS + 1]
    return [] if len(outside) > MAX_READINGS else [_spans(way) for way in outside]


def _spans(way: _Pairing) -> dict[int, int]:
    marks = []
    while way.earlier:
        marks.append(way.last)
        way = way.earlier
    return {start: end + 1 for end, start in zip(marks[::2], marks[1::2], strict=True)}
