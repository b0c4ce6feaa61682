"""Environment variables in a recipe's values, by the official client's rules."""

import os
import re
from collections.abc import Callable, Collection
from typing import Any

import expandvars

from metadata_assets.core import redaction

# The limits for one value that holds variables.
MAX_LENGTH = 32_000
MAX_VARIABLES = 50

_TO_FILE = "__DATAHUB_TO_FILE_"
_NAME = re.compile(r"\$\{?(\w+)", re.ASCII)


def expand(text: str, shown: Collection[str] = ()) -> str:
    """Expands a value's variables, and has all but those `shown` masked from now on.

    Its ValueError never quotes the text, which may be secret.
    """
    braced = "}" in text.partition("${")[2]
    if not braced and not text.startswith("$"):
        return text
    if len(text) > MAX_LENGTH or text.count("${") > MAX_VARIABLES:
        raise ValueError(
            f"a value may have at most {MAX_VARIABLES} variables, in {MAX_LENGTH:,} characters."
        )
    for name in _NAME.findall(text):
        if name not in shown or redaction.is_secret_key(name):
            redaction.remember_variable(name, os.environ.get(name, ""))
    try:
        # A copy, since `${V:=d}` assigns.
        return str(expandvars.expand(text, nounset=True, environ=dict(os.environ)))
    except (expandvars.UnboundVariable, expandvars.ParameterNullOrNotSet) as error:
        if not braced:
            return text
        name = re.match(r"\W*(\w*)", str(error))
        raise ValueError(f"the variable {name and name[1]} is not set.") from None
    except (expandvars.ExpandvarsException, RecursionError, ValueError, IndexError):
        if not braced:
            return text
        raise ValueError(
            "its ${...} is not valid. Write ${NAME} or ${NAME:-default}, and \\$ for a dollar sign."
        ) from None


def expand_all(document: Any) -> Any:
    """Expands the variables in a copy. Raises ValueError with a line for each key at fault."""
    problems: list[str] = []
    expanded = _expanded(document, problems, _in_name(document))
    if problems:
        raise ValueError("\n".join(problems))
    return expanded


def expand_those_set(document: Any) -> Any:
    """Expands the variables in a copy, and keeps a value that cannot be expanded as it is."""
    return _expanded(document, [], _in_name(document))


def _in_name(document: Any) -> list[str]:
    """Lists the variables in a pipeline's name, which every screen has to show."""
    return _NAME.findall(str(document.get("pipeline_name"))) if isinstance(document, dict) else []


def _expanded(value: Any, problems: list[str], shown: list[str], path: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _expanded(it, problems, shown, f"{path}{key}.") for key, it in value.items()}
    if isinstance(value, list):
        return [_expanded(item, problems, shown, f"{path}{n}.") for n, item in enumerate(value)]
    try:
        return expand(value, shown) if isinstance(value, str) else value
    except ValueError as error:
        problems.append(f"{path[:-1]}: {error}")
        return value


def with_inline_files(value: Any, save: Callable[[str], str]) -> Any:
    """Returns a copy in which `__DATAHUB_TO_FILE_key: text` has become `key: save(text)`."""
    if isinstance(value, list):
        return [with_inline_files(item, save) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        if str(key).startswith(_TO_FILE):
            copy[key.removeprefix(_TO_FILE)] = save(str(item))
        else:
            copy[key] = with_inline_files(item, save)
    return copy
