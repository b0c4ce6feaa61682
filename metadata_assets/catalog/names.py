"""Takes names from URNs and field paths, and splits text into words for search."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from metadata_assets.core.model import urn as urns
from metadata_assets.core.model.aspects import column_name

_WORD = re.compile(r"\w+")
# For `str.translate`, which is quicker than `_WORD`: lower case, and a space between words.
_ASCII_WORDS = "".join(char.lower() if _WORD.match(char) else " " for char in map(chr, range(128)))
_ACCENT = re.compile("[\u0300-\u036f]")
_NAMED_BY_SECOND_PART = urns.TYPES_ENDING_IN_ENV | {"dataFlow"}
_PLATFORM_FIRST = {"chart", "dashboard", "dataFlow", "notebook", "dataPlatform"}


class UrnDetails(NamedTuple):
    """What a URN alone says about its entity."""

    type: str
    name: str
    platform: str | None
    env: str | None

    @property
    def short_name(self) -> str:
        """Returns a table's name without its database and schema. A file keeps its extension."""
        if self.type != "dataset" or "/" in self.name:
            return self.name.rstrip("/").rpartition("/")[2] or self.name
        return self.name.rpartition(".")[2] or self.name


@lru_cache(maxsize=4096)
def describe(urn: str) -> UrnDetails:
    kind = urns.entity_type(urn)
    try:
        key = urns.parts(urn)
    except ValueError:
        return UrnDetails(kind, urn, None, None)
    name, platform, env = key[-1], None, None
    # Nothing has checked the URNs inside an aspect. The limit bounds how deep they nest.
    if key[0].startswith(urns.PREFIX) and len(key) > 1 and len(key[0]) <= urns.MAX_STORED_LENGTH:
        parent = describe(key[0])
        platform, env = parent.platform, parent.env
    elif kind in _PLATFORM_FIRST:
        platform = key[0]
    if kind in _NAMED_BY_SECOND_PART and len(key) == 3:
        name = key[1]
        env = key[2].upper() if key[2].upper() in urns.ENVIRONMENTS else None
    name = column_name(name) if kind == "schemaField" else name
    return UrnDetails(kind, unquote(name), platform, env)


def clean_input(text: str) -> str:
    """Cleans what a user typed or pasted of stray spaces and of bytes that are no text."""
    return text.strip().encode(errors="replace").decode()


def tokens(text: str) -> list[str]:
    """Lists the words, without case, accents or width.

    A run of Chinese is one word. Since a search may span two runs, only ASCII loses its repeats.
    """
    if text.isascii():
        return list(dict.fromkeys(text.translate(_ASCII_WORDS).split()))
    text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    text = unicodedata.normalize("NFC", text)
    found = enumerate(_WORD.findall(text.casefold()))
    return list({word if word.isascii() else place: word for place, word in found}.values())


def words(text: str) -> str:
    """Joins the tokens with a space on both sides of each, so that `contains` can tell words."""
    return f" {' '.join(tokens(text))} "
