"""Finds characters that look like a space, or like nothing, where a document's syntax needs one.

They come with text copied from a web page or a chat. YAML takes them for part of a key or a value.
"""

import re
import unicodedata
from contextlib import suppress

import yaml

_UNUSUAL = "\u00a0\u1680\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
_ANYWHERE = re.compile(f"[{_UNUSUAL}]")
# A line up to where a key or a value starts, also inside `{}` or `[]`.
_AT_A_START = re.compile(r"[ -]*(?:[\w.]+: *)?|.*[\[{](?:.*,)? *(?:[\w.]+: *)?")
_AT_AN_END = re.compile(rf"[ {_UNUSUAL}]*(?::(?: |$)|$)")
_COMMENT = re.compile("(?:^| )#")
_CONTEXT = 200


def find_in_yaml(content: str) -> str | None:
    """Describes the first unusual space at either end of a key or of an unquoted value."""
    if not _ANYWHERE.search(content):
        return None
    for number, line in enumerate(_without_quoted_text(content).split("\n"), 1):
        line = _COMMENT.split(line, maxsplit=1)[0]
        for found in _ANYWHERE.finditer(line):
            before = line[max(0, found.start() - _CONTEXT) : found.start()]
            after = line[found.end() : found.end() + _CONTEXT]
            if _AT_A_START.fullmatch(before) or _AT_AN_END.match(after):
                return _message(number, found[0])
    return None


def refuse_in_line(content: str, number: int) -> None:
    """Raises ValueError if this line, which a parser refused, has an unusual space."""
    if found := _ANYWHERE.search("".join(content.split("\n")[number - 1 : number])):
        raise ValueError(_message(number, found[0]))


def _without_quoted_text(content: str) -> str:
    """Replaces each character of a quoted value or a block with `x`, as far as the text parses."""
    characters = list(content)
    with suppress(yaml.YAMLError):
        for token in yaml.scan(content, yaml.SafeLoader):
            if isinstance(token, yaml.ScalarToken) and token.style:
                span = slice(token.start_mark.index, token.end_mark.index)
                characters[span] = re.sub(".", "x", content[span])
    return "".join(characters)


def _message(line: int, character: str) -> str:
    name = unicodedata.name(character).lower()
    return (
        f"line {line} has the character U+{ord(character):04X} ({name}). "
        "Replace it with an ordinary space, or put it in quotes if it belongs to a value."
    )
