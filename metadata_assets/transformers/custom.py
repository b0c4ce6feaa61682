"""A user's own transformer, which a recipe names by its dotted path."""

import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from metadata_assets.core.errors import Error, UsageError, describe
from metadata_assets.core.model.proposal import Batch, Proposal, misuse
from metadata_assets.transformers.base import changed

_IS_OFFICIAL = """
import pkgutil, sys
found = pkgutil.resolve_name(sys.argv[1])
sys.exit(not (hasattr(found, "create") and hasattr(found, "__abstractmethods__")))
"""


class Transformer(Protocol):
    """A class that is made from the recipe's `config` block.

    A step makes several: one for its scan, and one each time that it reads records again.
    """

    def __init__(self, config: dict[str, Any]) -> None: ...

    def transform(self, record: Proposal) -> Iterable[Proposal]:
        """Returns the records to send in place of this one: itself, none, or others.

        Retries and `verify` call it again, so the same record must give the same result.
        """


class NotFound(ValueError):
    """The class's module, or one that it imports, is not in our environment."""


class ForOfficialClient(ValueError):
    """The class is written for the official client's base classes."""


def load(path: str) -> type[Transformer]:
    """Imports the class at a dotted path. Raises ValueError."""
    if path.startswith("datahub."):
        raise ForOfficialClient
    if str(Path.cwd()) not in sys.path:  # An installed command does not look there by itself.
        sys.path.append(str(Path.cwd()))
    client_is_beside_us = "datahub" not in sys.modules and find_spec("datahub")
    if client_is_beside_us and _is_official(path, os.pathsep.join(sys.path)):
        raise ForOfficialClient
    try:
        found: type[Transformer] = pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's code.
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing and missing.partition(".")[0] == "datahub":
            raise ForOfficialClient from None
        raise (NotFound if missing else ValueError)(
            f"cannot load `{path}` ({describe(error)}). "
            "Its module must be installed, on PYTHONPATH or in the working directory."
        ) from None
    if hasattr(found, "create") and hasattr(found, "__abstractmethods__"):
        raise ForOfficialClient
    if not isinstance(found, type) or not hasattr(found, "transform"):
        raise ValueError(f"`{path}` must be a class with a method `transform(self, record)`")
    return found


@cache
def _is_official(path: str, search_path: str) -> bool:
    """Asks another process about the class, so that ours does not import the official client."""
    variables = {"PYTHONPATH": search_path, "DATAHUB_TELEMETRY_ENABLED": "false", "SENTRY_DSN": ""}
    command = [sys.executable, "-c", _IS_OFFICIAL, path]
    done = subprocess.run(
        command, env=os.environ | variables, input=b"", capture_output=True, check=False
    )
    return done.returncode == 0


def applied(path: str, config: dict[str, Any], batches: Iterator[Batch]) -> Iterator[Batch]:
    try:
        transformer = load(path)(dict(config))
    except Error:
        raise
    except Exception as error:
        raise UsageError(f"The transformer `{path}` did not start: {describe(error)}") from None

    def change(record: Proposal) -> Iterator[Proposal]:
        # Records are copied, so that the user's code may change one or yield it repeatedly.
        results = transformer.transform(copy(record))
        if results is None or isinstance(results, Proposal):
            raise TypeError(f"{path}.transform must yield records, or return a list of them")
        for result in results:
            if result != record and (fault := misuse(result) or result.syntax_error()):
                raise TypeError(f"{path}.transform gave a faulty record. {fault}")
            yield copy(result)

    return (changed(batch, change) for batch in batches)
