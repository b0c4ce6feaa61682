"""Reads a YAML, JSON or TOML file into plain values. Its errors never quote the file's text."""

import json
import re
import sys
import tomllib
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml

from metadata_assets.core.config import spaces, text
from metadata_assets.core.errors import UsageError

MAX_BYTES = 4 << 20
MAX_DEPTH = 50
MAX_VALUES = 500_000
STANDARD_INPUT = Path("-")


class _Loader(yaml.SafeLoader):
    """Keeps as text the values that YAML would change, such as 0123, 1.20 and dates."""


def _number_as_typed(convert: Callable[[str], object]) -> Callable[[Any, Any], object]:
    def construct(_: yaml.SafeLoader, node: yaml.ScalarNode) -> object:
        try:
            number = convert(node.value)
        except ValueError:
            return node.value
        return number if str(number) == node.value else node.value

    return construct


_Loader.add_constructor("tag:yaml.org,2002:int", _number_as_typed(int))
_Loader.add_constructor("tag:yaml.org,2002:float", _number_as_typed(float))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_document(path: Path, *, may_be_empty: bool = False) -> dict[str, Any]:
    return read_with_warning(path, may_be_empty=may_be_empty)[0]


def read_with_warning(
    path: Path, *, may_be_empty: bool = False
) -> tuple[dict[str, Any], str | None]:
    """Reads a document, with a warning if YAML took an unusual space into a key or a value."""
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB.")
        document, warning = _parse(text.decode(raw), path.suffix.lower())
        document = {} if document is None and may_be_empty else document
        if not isinstance(document, dict):
            raise ValueError(warning or "it must hold keys and values, such as `source:`.")
        _check_size(document)
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}.") from None
    except RecursionError:
        raise UsageError(f"{path}: it is nested deeper than {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return document, warning


def _parse(content: str, suffix: str) -> tuple[Any, str | None]:
    if content.lstrip().startswith("```"):
        raise ValueError("it starts with ```, as a block in Markdown does. Remove those lines.")
    if suffix not in (".json", ".toml"):
        return _parse_yaml(content)
    try:
        return (json.loads(content) if suffix == ".json" else tomllib.loads(content)), None
    except ValueError as error:
        if line := re.search(r"line (\d+)", str(error)):
            spaces.refuse_in_line(content, int(line[1]))
        raise ValueError(f"it is not valid {suffix[1:].upper()}: {error}.") from None


def _parse_yaml(content: str) -> tuple[Any, str | None]:
    # YAML refuses a tab even on a line that holds nothing else.
    content = re.sub(r"(?m)^[^\S\n]+$", "", content)
    unusual_space = spaces.find_in_yaml(content)
    try:
        return yaml.load(content, _Loader), unusual_space
    except yaml.MarkedYAMLError as error:
        if unusual_space:
            raise ValueError(unusual_space) from None
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r"""\s*(?<!\w)(['"]).{3,}\1""", "", error.problem or "")
        raise ValueError(
            f"line {line} is not valid YAML: {problem}. "
            "Indent with spaces, and quote a value that starts with punctuation."
        ) from None
    except yaml.reader.ReaderError as error:
        line = content.count("\n", 0, error.position) + 1
        raise ValueError(f"line {line} holds a control character.") from None
    except (KeyError, TypeError, AttributeError):  # A tag such as !!bool on another kind of value.
        raise ValueError("a value does not fit its YAML tag.") from None


def _check_size(document: Any) -> None:
    """Refuses a huge or circular value, which YAML anchors can make from a short file."""
    pending, seen = [(document, 1)], 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if depth > MAX_DEPTH:
            raise RecursionError
        if seen > MAX_VALUES:
            raise ValueError(f"it expands to more than {MAX_VALUES:,} values.")
        if isinstance(value, dict | list):
            inner = value.values() if isinstance(value, dict) else value
            pending.extend((item, depth + 1) for item in inner)
