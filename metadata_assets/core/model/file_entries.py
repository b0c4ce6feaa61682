"""Splits a metadata file into its entries, holding little more than one of them in memory.

An array, JSON Lines and a lone object are all read as objects with brackets and commas between
them. After broken JSON, reading goes on at the next thing that starts like an entry.
"""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, cast

MAX_ENTRY_CHARACTERS = 64 << 20
CHUNK_CHARACTERS = 128 << 10

# Files that were joined end to end have byte order marks in the middle.
_BETWEEN = re.compile(r"[\s,\[\]\ufeff\x1a]*")
_ENTRY_START = re.compile(
    r'\{\s*"(?:entityType|entityUrn|entityKeyAspect|changeType|aspectName|aspect|systemMetadata'
    r'|headers|auditHeader|proposedSnapshot|proposedDelta)"\s*:'
)
# The end of the window may fall inside a token or the start of an entry. Neither is this long.
_MARGIN = 200
_UNCLOSED_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+\\?\Z', re.DOTALL)
_parse = json.JSONDecoder(parse_int=len).raw_decode  # Used only to find where a value ends.

# Bytes that do not decode become half of a surrogate pair. Encoding the entry then fails, so only
# that entry is refused.
_MARK_BAD_BYTES = "metadata-assets-mark"
codecs.register_error(
    _MARK_BAD_BYTES, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end)
)


class Entry(NamedTuple):
    """One entry of a metadata file, with its place in the file."""

    number: int
    line: int
    offset: int
    """About how many bytes of the file have been read."""
    raw: bytes
    error: str | None
    """The reason that the entry cannot be read, if any. `raw` is then empty."""


def read_entries(file: BinaryIO) -> Iterator[Entry]:
    text = _TextWindow(file)
    for number, (line, raw, error) in enumerate(_split(text), 1):
        yield Entry(number, line, text.offset, raw, error)


def _split(text: "_TextWindow") -> Iterator[tuple[int, bytes, str | None]]:
    open_arrays = text.skip_separators()
    while not text.at_end:
        line = text.line
        try:
            yield line, text.take_value().encode(), None
        except UnicodeEncodeError:
            yield line, b"", "it is not UTF-8 or UTF-16. Save the file as UTF-8"
        except _BadEntry as error:
            text.skip_to_next_entry()
            if text.at_end:
                yield line, b"", f"{error}. Skipped to the end of the file"
                return
            yield line, b"", f"{error}. Skipped to line {text.line}"
        open_arrays += text.skip_separators()
    if open_arrays > 0:
        yield text.line, b"", "the closing ] is missing, so the file may have been cut off"


class _BadEntry(Exception):
    """An entry cannot be read."""


class _TextWindow:
    """A file's text, of which only the part being read is in memory."""

    def __init__(self, file: BinaryIO) -> None:
        encoding = json.detect_encoding(file.read(4))
        file.seek(0)
        self._file = file
        self._reader = io.TextIOWrapper(file, encoding, _MARK_BAD_BYTES)
        self._window = ""
        self._position = 0
        self.line = 1
        self.offset = 0

    @property
    def at_end(self) -> bool:
        return self._position == len(self._window) and not self._read_more()

    def skip_separators(self) -> int:
        """Returns how many more arrays were opened than closed."""
        opened = 0
        while (
            not self.at_end and (found := _BETWEEN.match(self._window, self._position)) and found[0]
        ):
            opened += found[0].count("[") - found[0].count("]")
            self._move_to(found.end())
        return opened

    def take_value(self) -> str:
        while True:
            try:
                end = _parse(self._window, self._position)[1]
            except json.JSONDecodeError as error:
                incomplete = self._may_be_cut_off(error.pos)
                if incomplete and len(self._window) - self._position > MAX_ENTRY_CHARACTERS:
                    raise _BadEntry(f"it is larger than {MAX_ENTRY_CHARACTERS >> 20} MB") from None
                if incomplete and self._read_more():
                    continue
                line = self.line + self._window.count("\n", self._position, error.pos)
                cause = f"{error.msg}: character {error.pos - self._position + 1} of the record"
                raise _BadEntry(f"line {line} is not valid JSON ({cause})") from None
            except RecursionError:
                raise _BadEntry("it is nested too deeply") from None
            if self._window[self._position] != "{":
                raise _BadEntry("a record must be a JSON object")
            value = self._window[self._position : end]
            self._move_to(end)
            return value

    def skip_to_next_entry(self) -> None:
        self._move_to(self._position + 1)
        while not (found := _ENTRY_START.search(self._window, self._position)):
            self._move_to(max(self._position, len(self._window) - _MARGIN))
            if not self._read_more():
                self._move_to(len(self._window))
                return
        self._move_to(found.start())

    def _may_be_cut_off(self, position: int) -> bool:
        """Tells whether a syntax error here may mean that the value goes on past the window."""
        near_end = position > len(self._window) - _MARGIN
        return near_end or bool(_UNCLOSED_STRING.match(self._window, position))

    def _move_to(self, position: int) -> None:
        self.line += self._window.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        # Doubling keeps the work on one large entry linear.
        more = self._reader.read(max(CHUNK_CHARACTERS, len(self._window) - self._position))
        if more:
            self.offset = self._file.tell()
            self._window, self._position = self._window[self._position :] + more, 0
        return bool(more)
