"""Classifies and describes the exceptions of official code, for the parent."""

from collections.abc import Iterator

from datahub.configuration.common import ConfigurationError
from pydantic import ValidationError


class WrongRecipe(Exception):
    """The recipe is wrong, so trying again will not help."""


_IN_THE_RECIPE = (WrongRecipe, ValidationError, ImportError, FileNotFoundError)
_STEPS_THAT_READ_THE_RECIPE = ("Failed to find a registered", "Failed to configure transformers")
_NOT_REGISTERED = "Did not find a registered class for "


def class_of(error: BaseException) -> str:
    *_, root = causes = list(_causes(error))
    wrong_recipe = (
        any(isinstance(cause, _IN_THE_RECIPE) for cause in causes)
        or str(error).startswith(_STEPS_THAT_READ_THE_RECIPE)
        or _NOT_REGISTERED in str(root)
        # Sources also raise it while they handle a failed connection.
        or (isinstance(root, ConfigurationError) and not root.__context__)
    )
    return "usage" if wrong_recipe else "transient"


def describe(error: BaseException) -> str:
    for cause in _causes(error):
        if isinstance(cause, ValidationError):  # Its own text would quote the values.
            faults = (
                f"{'.'.join(map(str, ['config', *fault['loc']]))}: {fault['msg']}"
                for fault in cause.errors()
            )
            return "\n".join(["its config is not valid.", *faults])
    for cause in _causes(error):
        if isinstance(cause, ImportError):
            return f"{cause}. Add the package that has it to `connector.requirements`."
        if isinstance(cause, KeyError) and _NOT_REGISTERED in str(cause):
            name = str(cause.args[0]).removeprefix(_NOT_REGISTERED)
            return (
                f"no package registers `{name}`. Check its spelling, and `connector.requirements`."
            )
    explained = type(error).__name__ in ("PipelineInitError", "WrongRecipe")
    text = str(error) if explained else f"{type(error).__name__}: {error}"
    *_, root = _causes(error)
    return text if str(root) in text else f"{text}\nCaused by {type(root).__name__}: {root}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
