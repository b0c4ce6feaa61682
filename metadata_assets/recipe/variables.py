"""Environment variables in a recipe's values, by the official client's rules."""

import re
from collections.abc import Callable
from typing import Any

import expandvars

from metadata_assets.core import redaction
from metadata_assets.recipe.lookup import Variables

# The limits for one value that holds variables.
MAX_LENGTH = 32_000
MAX_VARIABLES = 50

_TO_FILE = "__DATAHUB_TO_FILE_"
_NEEDED = re.compile(r"(?<!\\)\$\{(\w+)(?::?\?[^}]*)?\}|\A\$([A-Z_][A-Z0-9_]*)\Z", re.ASCII)
_NAME = re.compile(r"\$\{?(\w+)", re.ASCII)


def expand(text: str, variables: Variables | None = None) -> str:
    """Expands a value's variables, and masks them from now on.

    Its ValueError never quotes the text, which may be secret.
    """
    braced = "}" in text.partition("${")[2]
    if not braced and not text.startswith("$"):
        return text
    if len(text) > MAX_LENGTH or text.count("${") > MAX_VARIABLES:
        raise ValueError(
            f"a value may have at most {MAX_VARIABLES} variables, in {MAX_LENGTH:,} characters."
        )
    variables, values = variables or Variables(), dict[str, str]()
    for name in _NAME.findall(text):
        if (value := variables.get(name)) is not None:
            values[name] = value
            redaction.remember_variable(name, value)
    try:
        return str(expandvars.expand(text, nounset=True, environ=values))
    except (expandvars.UnboundVariable, expandvars.ParameterNullOrNotSet) as error:
        if not braced:
            return text
        name = re.findall(r"\w+", str(error))[0]
        refusal = variables.refusals.get(name, "")
        raise ValueError(f"the variable {name} is not set. {refusal}".strip()) from None
    except (expandvars.ExpandvarsException, RecursionError, ValueError, IndexError):
        if not braced:
            return text
        raise ValueError(
            "its ${...} is not valid. Write ${NAME} or ${NAME:-default}, and \\$ for a dollar sign."
        ) from None


def expand_all(document: Any, variables: Variables | None = None) -> Any:
    """Expands the variables in a copy. Raises ValueError with a line for each key at fault."""
    problems: list[str] = []
    expanded = _expanded(document, variables, problems)
    if problems:
        raise ValueError("\n".join(problems))
    return expanded


def expand_those_set(document: Any, variables: Variables | None = None) -> Any:
    """Expands the variables in a copy, and keeps a value that cannot be expanded as it is."""
    return _expanded(document, variables, problems=[])


def _expanded(document: Any, variables: Variables | None, problems: list[str]) -> Any:
    def walk(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {key: walk(item, f"{path}{key}.") for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, f"{path}{n}.") for n, item in enumerate(value)]
        try:
            return expand(value, variables) if isinstance(value, str) else value
        except ValueError as error:
            problems.append(f"{path[:-1]}: {error}")
            return value

    expanded = walk(document, "")
    if isinstance(expanded, dict) and (name := expanded.get("pipeline_name")):
        redaction.remember_name(str(name))
    return expanded


def needed(document: Any) -> set[str]:
    """Names the variables that a document uses, and has no default for."""
    if isinstance(document, dict | list):
        inner = document.values() if isinstance(document, dict) else document
        return {name for value in inner for name in needed(value)}
    return {"".join(it) for it in _NEEDED.findall(document)} if isinstance(document, str) else set()


def mentioned(document: Any) -> set[str]:
    """Names the variables that a document may use."""
    return {*_NAME.findall(str(document))}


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
