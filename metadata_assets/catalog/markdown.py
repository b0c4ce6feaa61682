"""Descriptions are Markdown. No HTML in one reaches a page, and no image is loaded."""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlencode

from metadata_assets.core.model.urn import PREFIX

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_LENGTH = 50_000
"""A longer description is taken as plain text, since parsing it would take seconds."""

_MARKUP_SIGNS = (*"\\<&*#`|~", "](", " _", "\n_")
# DataHub's editor writes these tags. Others, as in `array<string>`, are the writer's own text.
_STYLE_TAG = re.compile(r"</?(?:span|font|u|b|i|em|strong|sub|sup|mark)(?:\s[^>]*)?>", re.I)
_BREAK_TAG = re.compile(r"</?(?:br|p|div)(?:\s[^>]*)?/?>", re.I)
_ADDRESS = re.compile(rf"https?://|{PREFIX}", re.I)


def to_html(text: str) -> str:
    parser = _parser()
    html: str = parser.renderer.render(_tokens(text), parser.options, {})
    return html


def may_have_markup(text: str) -> bool:
    return any(map(f" {text}".__contains__, _MARKUP_SIGNS))


def to_text(text: str) -> str:
    """Returns what a reader sees of the description, for search and for lists."""
    if not may_have_markup(text):
        return text
    blocks = (
        "".join(
            "\n" if "break" in part.type else part.content for part in block.children or [block]
        )
        for block in _tokens(text)
    )
    return "\n".join(filter(None, blocks))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # Slow to load, and most commands do not need it.

    class Parser(MarkdownIt):
        def validateLink(self, url: str) -> bool:
            return bool(_ADDRESS.match(url))

    # A line such as `[Deprecated]: replaced` would be taken for a reference, and not be shown.
    parser = Parser("js-default", {"html": True, "breaks": True})
    return parser.disable(["html_block", "reference"])


def _tokens(text: str) -> list["Token"]:
    from markdown_it.token import Token

    if len(text) > MAX_LENGTH:
        return [Token("code_block", "code", 0, content=text)]
    blocks = _parser().parse(text)
    for block in blocks:
        block.attrs.pop("style", None)  # A table cell's alignment, which the pages' policy forbids.
        if block.type.startswith("heading"):
            block.tag = "h4"  # The higher ones are the page's own.
        if block.children:
            block.children = [safe for part in block.children for safe in _made_safe(part)]
    return blocks


def _made_safe(part: "Token") -> Iterator["Token"]:
    from markdown_it.token import Token

    if part.type == "html_inline":
        if _BREAK_TAG.fullmatch(part.content):
            yield Token("hardbreak", "br", 0)
        elif not _STYLE_TAG.fullmatch(part.content):
            yield Token("text", "", 0, content=part.content)
    elif part.type == "image":
        yield _link_to(str(part.attrs["src"]))
        yield Token("text", "", 0, content=part.content or "image")
        yield Token("link_close", "a", -1)
    else:
        yield _link_to(str(part.attrs["href"])) if part.type == "link_open" else part


def _link_to(address: str) -> "Token":
    """Opens a link. A URN, which is how DataHub mentions an entity, is searched for."""
    from markdown_it.token import Token

    if address.lower().startswith(PREFIX):
        address = f"/?{urlencode({'q': unquote(address)})}"
    return Token("link_open", "a", 1, attrs={"href": address, "rel": "noopener noreferrer"})
