"""Finds the columns in the planner's expressions.

The planner quotes no names and escapes no apostrophes, so its text is read against the names that
are known to be in scope.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

_PLAIN = re.compile(r"(?!\d)[\w$]+")
# A literal ends at the first apostrophe that is followed by something that can follow a literal.
_AFTER_LITERAL = r"$|[,)\]}]|:[A-Z]|\.\.|;| (?:AS|AND|OR|IS|NOT|LIKE|ESCAPE|SIMILAR|[-+*/%<>=|]+) "
_TOKENS = rf"""
    (?P<literal>(?:_UTF-16LE|_UTF-8|[Xx])?'.*?(?:'(?={_AFTER_LITERAL.replace(" ", "[ ]")})|\Z))
  | (?P<syntax>\$cor\d+\.|(?<=EXTRACT\()\w+|FLAG\(\w+\)
      | (?<=[\w)'\]][ ])(?:AND|OR|IS|NOT|NULL|TRUE|FALSE|FILTER|ASC|DESC)\b)
  | (?P<constant>:[A-Z][A-Z_]*(?:[ ](?!AS[ ])[A-Z_]+)*|"[\w-]+"|\d[\w.]*)
  | (?P<call>[\w$]+(?=\())
  | (?P<word>[\w$]+)
  | (?P<open>[(\[{{]) | (?P<close>[)\]}}]) | (?P<comma>,[ ]?) | (?P<alias>[ ]AS[ ]) | (?P<dot>\.)
  | (?P<other>.)
"""
_CONSTANTS = frozenset({"null", "true", "false", "Sarg"})


class Item(NamedTuple):
    """One entry of a list such as `select=[...]`."""

    names: list[str]
    """What it is called. A partial aggregate can have several names."""
    reads: list[str]
    """The columns it mentions, known or not."""


def items(text: str, scope: Collection[str]) -> list[Item]:
    """Split a list of expressions. A nested field counts as its top-level column."""
    lexer = _lexer(frozenset(name for name in scope if name and not _PLAIN.fullmatch(name)))
    found: list[Item] = []
    reads: list[str] = []
    start = position = depth = 0
    type_depth: int | None = None  # Inside `CAST(x AS ...)` no word is a column.
    previous = ""
    while token := lexer.match(text, position):
        kind, word, position = token.lastgroup, token[0], token.end()
        if kind == "open":
            depth += 1
        elif kind == "close":
            depth = max(depth - 1, 0)
            type_depth = None if type_depth is not None and depth < type_depth else type_depth
        elif kind == "alias" and depth:
            type_depth = type_depth or depth
        elif kind == "alias":
            names, position = _alias(text, position, lexer)
            found.append(Item(names, reads))
            start, reads = position, []
        elif kind == "comma" and not depth:
            found.append(_unnamed(text[start : token.start()], reads))
            start, reads = position, []
        elif kind in ("word", "name") and type_depth is None and previous != "dot":
            reads += [word] if word in scope or not _is_keyword(word) else []
        previous = str(kind)
    if text[start:].strip():
        found.append(_unnamed(text[start:], reads))
    return found


def names(text: str, scope: Collection[str], separator: str = ", ") -> list[str]:
    """Split a list of bare names, of which the known ones may hold the separator."""
    awkward = sorted((name for name in scope if separator in name), key=len, reverse=True)
    if not text or not awkward:
        return text.split(separator) if text else []
    known = "|".join(map(re.escape, awkward))
    pattern = rf"((?:{known})\d*|.+?)(?:{re.escape(separator)}|\Z)"
    return re.findall(pattern, text, re.DOTALL)


def reads(text: str, scope: Collection[str]) -> list[str]:
    """Every column that a list of expressions mentions."""
    return [name for item in items(text, scope) for name in item.reads]


def _unnamed(text: str, reads: list[str]) -> Item:
    text = text.strip()
    alone = _PLAIN.fullmatch(text) and text not in _CONSTANTS
    return Item([text], [text] if alone else reads)


def _is_keyword(word: str) -> bool:
    return word in _CONSTANTS or (word.isupper() and word.isascii() and "$" not in word)


def _alias(text: str, position: int, lexer: re.Pattern[str]) -> tuple[list[str], int]:
    """The names after `AS`, and where the next item starts."""
    token = lexer.match(text, position)
    known = token.end() if token and token.lastgroup == "name" else position
    several = known == position and text.startswith("(", position)
    end = text.find("), " if several else ", ", known)
    end = len(text) if end < 0 else end + several
    name = text[position:end]
    return name[1:-1].split(", ") if several else [name], end + 2


@lru_cache(maxsize=256)
def _lexer(awkward: Iterable[str]) -> re.Pattern[str]:
    known = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?P<name>(?:{known})(?![\w$(]))|{_TOKENS}", re.VERBOSE | re.DOTALL)
