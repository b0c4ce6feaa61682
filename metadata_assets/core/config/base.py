"""The building blocks of every config model."""

import difflib
import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, ClassVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)
from pydantic_core import PydanticCustomError

from metadata_assets.core import redaction
from metadata_assets.core.model import urn


class Config(BaseModel):
    """A block of a recipe. Each field's docstring goes into the recipe reference.

    An unknown key is refused with a suggestion, and a key left empty takes its default.
    """

    model_config = ConfigDict(
        extra="allow",
        frozen=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    IGNORED: ClassVar[tuple[str, ...]] = ()
    """Official keys that we accept, with a warning, and do not act on. `*` is a wildcard."""

    def warnings(self) -> Iterable[str]:
        """Gives the warnings to show when the recipe loads, each as "key: message"."""
        return ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, block: Any) -> Any:
        if not isinstance(block, Mapping):
            return block
        known = list(_keys(cls))
        for key in map(str, block):
            if key not in known and not any(fnmatch.fnmatchcase(key, k) for k in cls.IGNORED):
                hint = suggest(key, [*known, *cls.IGNORED])
                raise PydanticCustomError(
                    "unknown_key", "unknown key. {hint}", {"key": key, "hint": hint}
                )
        return {key: value for key, value in block.items() if value is not None}


def _keys(model: type[Config]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
        yield from map(str, choices)


def may_be_on(flag: object) -> bool:
    """Tells whether a flag may be on. It is not yet validated, and may still be a variable."""
    return str(flag or False).lower() not in ("false", "f", "no", "n", "off", "0")


def suggest(word: str, choices: Iterable[str], *, likeness: float = 0.6) -> str:
    """Returns a sentence that offers the closest choice, or lists them all."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=likeness):
        return f"Did you mean `{by_folded[close[0]]}`?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."


def warnings_in(value: Any, path: str = "") -> Iterator[str]:
    """Yields the warnings of a config and its inner blocks, each with its key's full path."""
    if isinstance(value, Config):
        for key in value.model_extra or ():
            yield f"{path}{key}: this key is accepted, but has no effect here."
        yield from (f"{path}{warning}" for warning in value.warnings())
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from warnings_in(inner, f"{path}{key}.")


def _remembered(secret: SecretStr) -> SecretStr:
    redaction.remember(secret.get_secret_value())
    return secret


def _valid_regex(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        meant = ".*".join(re.escape(piece) for piece in text.split("*"))
        raise ValueError(
            f"`{text}` is not a regular expression ({error}). Did you mean `{meant}`?"
        ) from None
    return text


def _known_environment(text: str) -> str:
    if text.upper() not in urn.ENVIRONMENTS:
        raise ValueError(f"`{text}` is not an environment. {suggest(text, urn.ENVIRONMENTS)}")
    return text.upper()


def _web_address(text: str) -> str:
    if not re.match(r"https?://[^\s/]", text.strip(), re.IGNORECASE):
        raise ValueError("an address must start with http:// or https://")
    with suppress(ValueError):  # Its message could quote a password.
        address = urlsplit(text.strip())
        if address.hostname and address.port != 0:
            return text.strip()
    raise ValueError("its host or port is not valid. Write it as http://host:8080")


Secret = Annotated[SecretStr, AfterValidator(_remembered)]
Regex = Annotated[str, AfterValidator(_valid_regex)]
Environment = Annotated[str, AfterValidator(_known_environment)]
ExactUrl = Annotated[str, AfterValidator(_web_address)]
"""An http(s) address that is requested unchanged."""
Url = Annotated[ExactUrl, AfterValidator(lambda text: text.rstrip("/"))]
"""A base address that paths are added to. Trailing slashes are removed."""
AnyCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
"""Lets a Literal of upper-case words be written in any letter case."""


class Pattern(Config):
    """Chooses names by regular expressions, which match from the start of a name."""

    allow: tuple[Regex, ...] = (".*",)
    """A name must match one of these. An empty list admits nothing."""
    deny: tuple[Regex, ...] = ()
    """A name that matches one of these is left out, even if it is allowed."""
    ignoreCase: bool = True
    """Match without regard to letter case."""

    @property
    def admits_all(self) -> bool:
        return ".*" in self.allow and not self.deny

    def admits(self, name: str) -> bool:
        allow, deny = self._compiled
        is_allowed = any(rule.match(name) for rule in allow)
        return is_allowed and not any(rule.match(name) for rule in deny)

    @cached_property
    def _compiled(self) -> list[list[re.Pattern[str]]]:
        flags = re.IGNORECASE if self.ignoreCase else 0
        return [[re.compile(rule, flags) for rule in rules] for rules in (self.allow, self.deny)]


class StateProvider(Config):
    """Where the official client kept its checkpoint."""

    type: str = "datahub"
    """`datahub` or `file`."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The provider's settings: `filename`, or `datahub_api`."""


class StatefulIngestion(Config):
    """What a pipeline remembers between runs."""

    IGNORED = ("max_checkpoint_state_size",)

    enabled: bool | None = None
    """Unset, checkpoints are kept and nothing is removed. Stale removal needs `true`."""
    ignore_old_state: bool = False
    """Start as if no run had come before."""
    ignore_new_state: bool = False
    """Save nothing of this run's position."""
    remove_stale_metadata: bool = True
    """Soft-delete the entities that an earlier run listed and this one does not."""
    fail_safe_threshold: float = Field(75, ge=0, le=100)
    """Soft deletions of a larger percentage of the entities in 24 hours are held."""
    state_provider: StateProvider | None = None
    """Where the official client kept its state, for us to take over. Ours is in the state store."""

    def warnings(self) -> Iterable[str]:
        if self.state_provider:
            yield "state_provider: it is read only to take it over. Runs use the state store."
