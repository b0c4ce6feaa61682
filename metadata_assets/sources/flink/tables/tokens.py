"""Splits Flink SQL into statements and tokens."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

MAX_LENGTH = 8 << 20

_GENERIC_TYPES = ("ROW", "MAP", "ARRAY", "MULTISET", "STRUCTURED")
_CLOSING = {"(": ")", "[": "]", "/*+": "*/"}
_TOKEN = re.compile(
    r"""(?P<skip>\s+|--[^\n]*|(?<![:/])//[^\n]*|/\*(?!\+).*?\*/)
      | (?P<text>'(?:[^']|'')*+')
      | (?P<name>`(?:[^`]|``)*+`)
      | (?P<word>\$\{[^{}\s]*+\}|[\w$]+)
      | (?P<open>['`]|/\*(?!\+))
      | (?P<mark>/\*\+|\*/|.)""",
    re.VERBOSE | re.DOTALL,
)


class SqlError(ValueError):
    """The text is not SQL that we can read. The message never quotes it."""


class Token(NamedTuple):
    """A `word`, a quoted `name`, a string (`text`), a `mark`, or a `group` in brackets."""

    kind: str
    value: str
    inner: tuple["Token", ...] = ()
    """The tokens of a group, whose value is its opening bracket."""

    def is_(self, *words: str) -> bool:
        return self.kind in ("word", "mark", "group") and self.value.upper() in words

    @property
    def is_identifier(self) -> bool:
        return self.kind == "name" or (self.kind == "word" and not self.value[0].isdigit())

    @property
    def is_placeholder(self) -> bool:
        return self.kind == "word" and self.value.startswith("$")


class Cursor:
    """A cursor over one statement."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._rest = list(reversed(tokens))

    def __bool__(self) -> bool:
        return bool(self._rest)

    def next(self) -> Token:
        if not self._rest:
            raise SqlError("the statement ends too early")
        return self._rest.pop()

    def at(self, *words: str) -> bool:
        ahead = self._rest[: -len(words) - 1 : -1]
        return len(ahead) == len(words) and all(map(Token.is_, ahead, words))

    def take(self, *words: str) -> bool:
        if found := self.at(*words):
            del self._rest[-len(words) :]
        return found

    def name(self) -> list[str]:
        parts = [self.next().value]
        while self.take("."):
            parts.append(self.next().value)
        return parts

    def items(self) -> list[list[Token]]:
        """Returns the comma-separated items of the parentheses that come next."""
        if not self.take("("):
            raise SqlError("an opening parenthesis is missing")
        items: list[list[Token]] = [[]]
        depth = angles = 0
        while not (token := self.next()).is_(")") or depth:
            item = items[-1]
            if token.is_(",") and not depth and not angles:
                items.append([])
                continue
            depth += token.is_("(", "[") - token.is_(")", "]")
            if token.is_("<") and item and item[-1].is_(*_GENERIC_TYPES):
                angles += 1
            elif token.is_(">") and angles:
                angles -= 1
            item.append(token)
        return [item for item in items if item]

    def rest(self) -> tuple[Token, ...]:
        """Takes all the tokens that are left."""
        rest, self._rest = tuple(reversed(self._rest)), []
        return rest

    def peek(self, ahead: int = 0) -> Token:
        """Returns a coming token without taking it. Past the end, that is a `;`."""
        return self._rest[-1 - ahead] if ahead < len(self._rest) else Token("mark", ";")

    def until(self, *words: str) -> list[Token]:
        """Takes the tokens before the first of these words."""
        taken = []
        while self and not self.peek().is_(*words):
            taken.append(self.next())
        return taken


def pieces(script: str) -> Iterator[tuple[str, str]]:
    """Yields the kind and the text of each token, comment (`skip`) and unclosed quote (`open`)."""
    return ((str(match.lastgroup), match[0]) for match in _TOKEN.finditer(script))


def statements(script: str) -> Iterator[tuple[int, list[Token]]]:
    """Yields each statement's tokens, with the line it starts on."""
    if len(script) > MAX_LENGTH:
        raise SqlError(f"it is longer than {MAX_LENGTH >> 20} MB")
    tokens: list[Token] = []
    line = first_line = 1
    for kind, value in pieces(script + "\n;"):
        if kind == "open":
            raise SqlError(f"line {line}: {value} is never closed")
        if not tokens:
            first_line = line
        line += value.count("\n")
        if kind in ("text", "name"):
            tokens.append(Token(kind, value[1:-1].replace(value[0] * 2, value[0])))
        elif value == ";":
            yield first_line, tokens
            tokens = []
        elif kind != "skip":
            tokens.append(Token(kind, value))


def grouped(tokens: Sequence[Token]) -> list[Token]:
    """Makes one token of each pair of brackets and all that is between them."""
    levels: list[tuple[str, list[Token]]] = [("", [])]
    for token in tokens:
        if token.is_(*_CLOSING):
            levels.append((token.value, []))
        elif token.is_(*_CLOSING.values()):
            opening, inner = levels.pop()
            if _CLOSING.get(opening) != token.value:
                raise SqlError("its brackets do not match")
            levels[-1][1].append(Token("group", opening, tuple(inner)))
        else:
            levels[-1][1].append(token)
    if len(levels) > 1:
        raise SqlError("a bracket is never closed")
    return levels[0][1]


def split(tokens: Sequence[Token]) -> list[list[Token]]:
    """Splits grouped tokens at their commas, except those of a `CASE x WHEN 1, 2`."""
    items: list[list[Token]] = [[]]
    open_cases = 0
    for token in tokens:
        open_cases += token.is_("CASE") - (token.is_("END") and open_cases > 0)
        if token.is_(",") and not open_cases:
            items.append([])
        else:
            items[-1].append(token)
    return [item for item in items if item]
