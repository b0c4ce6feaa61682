"""Puts a recipe's faults into a user's words."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import ErrorDetails

from metadata_assets.core.errors import UsageError


def place_of(fault: ErrorDetails) -> list[str | int]:
    return [*fault["loc"], *([fault["ctx"]["key"]] if fault["type"] == "unknown_key" else [])]


def explain(fault: ErrorDetails) -> str:
    if fault["type"] == "missing":
        return "this key is required."
    if fault["type"] in ("model_type", "dict_type"):
        return "it should hold keys and values."
    if fault["type"] in ("tuple_type", "list_type", "frozen_set_type"):
        return "it should be a list, such as [a, b]."
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if fault["type"] == "unknown_key" and fault["loc"][:2] == ("source", "config"):
        message += " For a key of the official source, add `connector: {native: false}`."
    return message


def line_for(fault: ErrorDetails) -> str:
    return f"{'.'.join(map(str, place_of(fault)))}: {explain(fault)}"


def usage_error(path: Path, problems: Iterable[str]) -> UsageError:
    return UsageError("\n".join(f"{path}: {problem}" for problem in problems))


@contextmanager
def errors_led_by(warning: str | None, path: Path) -> Iterator[None]:
    """A warning about the file's text is the likely cause of an error in its values."""
    try:
        yield
    except UsageError as error:
        if warning:
            raise UsageError(f"{path}: {warning}\n{error}") from None
        raise
