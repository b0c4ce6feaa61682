"""Where a variable's value comes from: the environment, `.env` files, or a secrets provider."""

import io
import os
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from metadata_assets.core import environment, redaction
from metadata_assets.core.config import text
from metadata_assets.core.errors import TransientError, UsageError

if TYPE_CHECKING:
    from metadata_assets.recipe.project_file import Provider

COMMAND_SECONDS = 60

_EXPORTED = "METADATA_ASSETS_FROM_FILES"
"""Names the variables that we put into the environment, so that no other project takes them."""
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_OF_THE_PROCESS = re.compile(r"METADATA_ASSETS_(HOME|STATE_URL|ENV|CONNECTORS)")


@dataclass(frozen=True)
class Variables:
    """The variables of one pipeline. With no arguments, those of the environment."""

    given: Mapping[str, str] = field(default_factory=dict)
    """Those of `for_each`, which win over all others."""
    in_files: Mapping[str, str] = field(default_factory=dict)
    replaced: Mapping[str, str] = field(default_factory=dict)
    """What `.env` says of the variables that `.env.NAME` sets too."""
    providers: Sequence["Provider"] = ()
    folder: Path = Path()
    _answers: dict[str, str | None] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    """For a variable that a command did not give, what that command said."""
    last_resort: Callable[[str], str | None] = lambda name: None
    """The host's own store of variables, which is asked after the providers."""

    @classmethod
    def of_folder(cls, folder: Path, providers: Sequence["Provider"] = ()) -> Self:
        common = read_env_file(folder / ".env")
        own = read_env_file(folder / f".env.{name}") if (name := environment.name()) else {}
        replaced = {name: common[name] for name in common.keys() & own.keys()}
        return cls({}, common | own, replaced, providers, folder)

    @property
    def without_providers(self) -> Self:
        return replace(self, providers=(), last_resort=lambda name: None, _answers={})

    def with_last_resort(self, ask: Callable[[str], str | None]) -> Self:
        return replace(self, last_resort=ask, _answers={})

    def get(self, name: str, needed_by: Sequence[str] = ()) -> str | None:
        if name in self.given:
            return self.given[name]
        if self._is_in_environment(name):
            return os.environ[name]
        if name in self.in_files and name not in needed_by:
            return _REFERENCE.sub(
                lambda found: self._referred(found, [*needed_by, name]), self.in_files[name]
            )
        if name not in self._answers:
            answers = (self._ask(provider, name) for provider in self.providers)
            answer = next((it for it in answers if it is not None), None)
            self._answers[name] = answer = self.last_resort(name) if answer is None else answer
            redaction.remember(answer or "")
        return self._answers[name]

    def _is_in_environment(self, name: str) -> bool:
        """A shell or Dagster may have loaded `.env`. That must not outdo `.env.NAME`."""
        is_ours = name in os.environ.get(_EXPORTED, "").split()
        return name in os.environ and not is_ours and os.environ[name] != self.replaced.get(name)

    def _referred(self, reference: re.Match[str], needed_by: Sequence[str]) -> str:
        name, default = reference.groups()
        if (value := self.get(name, needed_by)) is None and default is None:
            raise ValueError(f"the variable {name}, which {needed_by[-1]} is made of, is not set.")
        if redaction.is_secret_key(name):
            redaction.remember(value or "")
        return value or default or ""

    def export(self, also: Sequence[str]) -> None:
        """Puts the files' variables, and `also`, where connectors and libraries look for theirs."""
        values = dict[str, str]()
        for name in (*self.in_files, *self.given, *also):
            try:
                if not self._is_in_environment(name) and (value := self.get(name)) is not None:
                    values[name] = value
            except ValueError:  # It is an error only where a recipe uses it.
                continue
        for name in os.environ.pop(_EXPORTED, "").split():
            os.environ.pop(name, None)
        if values:
            os.environ.update(values | {_EXPORTED: " ".join(values)})

    def _ask(self, provider: "Provider", name: str) -> str | None:
        try:
            if provider.command:
                answer = self._run(
                    [word.replace("{name}", name) for word in provider.command], name
                )
            else:
                file = self.folder / Path(str(provider.directory)).expanduser() / name
                answer = file.read_bytes() if file.is_file() else None
            return text.decode(answer).removesuffix("\n") if answer else None
        except OSError as error:
            raise UsageError(f"secrets: cannot use {error.filename}: {error.strerror}.") from None

    def _run(self, words: Sequence[str], name: str) -> bytes | None:
        try:
            done = subprocess.run(
                words,
                cwd=self.folder,
                env={**self.in_files, **os.environ},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=COMMAND_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise TransientError(
                f"secrets: `{words[0]}` gave no value for {name} in {COMMAND_SECONDS} s."
            ) from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            self.refusals[name] = f"`{words[0]}` exited with {done.returncode}. {said}".strip()
        return None if done.returncode else done.stdout


def read_env_file(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    from dotenv.parser import parse_stream

    try:
        lines = list(parse_stream(io.StringIO(text.decode(file.read_bytes()))))
    except OSError as error:
        raise UsageError(f"{file}: cannot read it: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    for line in lines:
        written = line.original.string
        number = line.original.line + written[: -len(written.lstrip())].count("\n")
        if line.error or "\0" in written or (line.key and not line.key.isidentifier()):
            raise UsageError(f"{file}: line {number} is not of the form NAME=value.")
        if _OF_THE_PROCESS.fullmatch(line.key or "") and os.environ.get(line.key or "") is None:
            raise UsageError(f"{file}: line {number}: set {line.key} in the environment instead.")
    return {line.key: line.value for line in lines if line.key and line.value is not None}
