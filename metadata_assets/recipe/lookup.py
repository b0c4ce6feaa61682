"""Where a variable's value comes from: the environment, `.env` files, or a secrets provider."""

import io
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from metadata_assets.core import environment, redaction
from metadata_assets.core.config import text
from metadata_assets.core.errors import TransientError, UsageError

if TYPE_CHECKING:
    from metadata_assets.recipe.project_file import Provider

COMMAND_SECONDS = 60
_SHORTEST_SECRET = 8

_EXPORTED = "METADATA_ASSETS_FROM_FILES"
"""Names the variables that we put into the environment, so that no other project takes them."""
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_EXAMPLES = (".example", ".sample", ".template")
_OF_THE_PROCESS = re.compile(r"METADATA_ASSETS_(HOME|STATE_URL|ENV|CONNECTORS)")


@dataclass(frozen=True)
class Variables:
    """The variables of one pipeline. With no arguments, those of the environment."""

    given: Mapping[str, str] = field(default_factory=dict)
    """Those of `for_each`, which win over all others."""
    in_files: Mapping[str, str] = field(default_factory=dict)
    loaded: frozenset[str] = frozenset()
    """Names the variables that a shell or Dagster has put into the environment from `.env`."""
    providers: Sequence["Provider"] = ()
    folder: Path = Path()
    _answers: dict[str, str | None] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    """For a variable that a command did not give, what that command said."""
    last_resort: Callable[[str], str | None] = lambda name: None
    """The host's own store of variables, which is asked after the providers."""

    @classmethod
    def of_folder(cls, folder: Path, providers: Sequence["Provider"] = ()) -> Self:
        """Refuses whatever would give one environment the servers of another."""
        common = read_env_file(folder / ".env")
        if not (chosen := environment.name()):
            return cls({}, common, frozenset(), providers, folder)
        file = folder / f".env.{chosen}"
        others = [it for it in folder.glob(".env.*") if it.suffix not in _EXAMPLES]
        if (common or others) and not file.is_file():
            raise UsageError(
                f"There is no {file}. If the environment {chosen} has no variables of its own, "
                "make that file and leave it empty."
            )
        own = read_env_file(file)
        agreed = _in_environment(common | own)
        found = cls({}, common | own, _in_environment(common) - agreed, providers, folder)
        if both := [name for name in own if found._is_in_environment(name) and name not in agreed]:
            raise UsageError(
                f"{file} and the environment have different values of {', '.join(both)}. "
                "Remove one of the two."
            )
        return found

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
        return name in os.environ and not is_ours and name not in self.loaded

    def _referred(self, reference: re.Match[str], needed_by: Sequence[str]) -> str:
        name, default = reference.groups()
        if (value := self.get(name, needed_by)) is None and default is None:
            raise ValueError(f"the variable {name}, which {needed_by[-1]} is made of, is not set.")
        redaction.remember_variable(name, value or "")
        return value or default or ""

    def export(self, also: Sequence[str]) -> None:
        """Puts the files' variables, and `also`, where connectors and libraries look for theirs."""
        values = self._beyond_environment([*self.in_files, *self.given, *also])
        for name in os.environ.pop(_EXPORTED, "").split():
            os.environ.pop(name, None)
        if values:
            os.environ.update(values | {_EXPORTED: " ".join(values)})

    def _beyond_environment(self, names: Iterable[str]) -> dict[str, str]:
        """Gives the values that a child process needs from us, and masks the secret ones."""
        values = dict[str, str]()
        for name in names:
            with suppress(ValueError):  # It is an error only where a recipe uses it.
                if not self._is_in_environment(name) and (value := self.get(name)) is not None:
                    values[name] = value
        _remember_secrets(values)
        return values

    def _ask(self, provider: "Provider", name: str) -> str | None:
        try:
            if provider.command:
                words = [_with_environment(it).replace("{name}", name) for it in provider.command]
                answer = self._run(words, name)
            else:
                directory = Path(_with_environment(str(provider.directory))).expanduser()
                file = self.folder / directory / name
                answer = file.read_bytes() if file.is_file() else None
            return text.decode(answer).removesuffix("\n") if answer else None
        except OSError as error:
            raise UsageError(f"secrets: cannot use {error.filename}: {error.strerror}.") from None

    def _run(self, words: Sequence[str], name: str) -> bytes | None:
        settings = {key: it for key, it in os.environ.items() if self._is_in_environment(key)}
        _remember_secrets(settings)
        settings |= replace(self.without_providers, given={})._beyond_environment(self.in_files)
        try:
            done = subprocess.run(
                words,
                cwd=self.folder,
                env=settings,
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
            said = " ".join(redaction.redact(done.stderr.decode(errors="replace")).split())[-300:]
            self.refusals[name] = f"`{words[0]}` exited with {done.returncode}. {said}".strip()
        return None if done.returncode else done.stdout


def _in_environment(in_files: Mapping[str, str]) -> frozenset[str]:
    """Names the variables that have the same value in the environment as in these files."""
    known = Variables(in_files=in_files, loaded=frozenset(in_files))
    values = known._beyond_environment(in_files.keys() & os.environ.keys())
    return frozenset(name for name, value in values.items() if os.environ[name] == value)


def _remember_secrets(values: Mapping[str, str]) -> None:
    """The names of a switch such as USE_TOKEN, and of the working directory, only look secret."""
    long = {name: it for name, it in values.items() if len(it) >= _SHORTEST_SECRET}
    redaction.remember_all({name: long[name] for name in long.keys() - {"PWD", "OLDPWD"}})


def _with_environment(word: str) -> str:
    if "{env}" in word and not environment.name():
        raise UsageError("secrets: a provider has {env} in it. Choose an environment with --env.")
    return word.replace("{env}", environment.name() or "")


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
