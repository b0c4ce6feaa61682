"""Finds each job's SQL: in the files that a recipe names, and with the job's deployment."""

import bisect
import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from metadata_assets.core.config import text
from metadata_assets.core.errors import UsageError
from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.snapshot import JobRun
from metadata_assets.sources.flink.tables import tokens
from metadata_assets.sources.flink.tables.connectors import UNKNOWN_VALUE
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.tokens import SqlError

_SLOT = re.compile(r"\{(name|namespace)\}")
_PLACEHOLDER = re.compile(
    r"\$\{([\w.-]+)(?::[^{}]*+)?\}|\$\(([\w.-]+)\)|\$([A-Za-z_]\w*)|\{\{ *([\w.:/-]+) *\}\}"
)
# The statements and comments of Jinja's and Go's templates.
_TEMPLATE_TAG = re.compile(
    r"\{%[-+]?\s*(\w+)[^%]{0,999}%\}|\{\{-?\s*(if|else|end|range|with)\b[^{}]{0,999}\}\}"
    r"|\{#[^#]{0,999}#\}"
)
_OPTION_VALUE = re.compile(r"(?<=')(\s*+=\s*+)'(?:[^']|'')*+'")
_STARTS_A_JOB = re.compile(r"\bINSERT\s+(?:INTO|OVERWRITE)\b", re.IGNORECASE)

Variables = Mapping[str, str]


class Found(NamedTuple):
    """The SQL of one job."""

    session: Session
    missing: Sequence[str] = ()
    """A phrase for each script that was looked for and could not be used."""


class _File(NamedTuple):
    path: Path
    is_shared: bool
    """Whether it is for all jobs, so that an INSERT in it may be any job's."""


class Scripts:
    """Reads a recipe's SQL files, and gives each job the definitions that apply to it."""

    def __init__(self, config: FlinkConfig) -> None:
        """Reads each file that is not named after a job, so that a wrong one is always found."""
        self._config = config
        self._sessions: dict[object, Session] = {}
        self._deployed: dict[object, Found] = {}
        self.files: dict[str, list[Path]] = {}
        """The files of each pattern. One with `{name}` or `{namespace}` has those of all jobs."""
        for key, settings in config.jobs.items():
            for pattern in settings.sql_files:
                self.files[pattern] = _matching(pattern, key)
            fixed = [p for p in settings.sql_files if not _SLOT.search(p)]
            files = [_File(path, key == "*") for pattern in fixed for path in self.files[pattern]]
            self._session(files, self._variables(key, None))

    def of(self, run: JobRun) -> Found:
        """Raises UsageError if a file that is named after this job cannot be read."""
        files, missing = list[_File](), list[str]()
        for key, settings in self._config.settings_for(run.name).items():
            for pattern in settings.sql_files:
                if not _SLOT.search(pattern):
                    files += [_File(path, key == "*") for path in self.files[pattern]]
                elif own := _of_job(pattern, run):
                    files += [_File(path, is_shared=False) for path in own]
                else:
                    missing.append(f"no file matches {pattern}")
        variables = self._variables(run.name, run)
        files = [file for file in files if not self._is_of_others(file, run.name, variables)]
        session = self._session(files, variables)
        # Files that the recipe names for this job win over what was found by itself.
        if run.scripts and not session.inserts:
            texts = (*sorted(variables.items()), *files, run.scripts)
            if texts not in self._deployed:
                self._deployed[texts] = _with_deployed(session, run.scripts, variables)
            session, unreadable = self._deployed[texts]
            missing += unreadable
        return Found(_for_job(session, run.name), missing)

    def _is_of_others(self, file: _File, job_name: str, variables: Variables) -> bool:
        """Tells whether a file for all jobs starts jobs, and names each of them otherwise."""
        if not file.is_shared:
            return False
        alone = self._session([file._replace(is_shared=False)], variables)
        names = {job.job_name for job in alone.jobs}
        return bool(names) and all(
            name and name != job_name and not _PLACEHOLDER.search(name) for name in names
        )

    def _variables(self, job_name: str, run: JobRun | None) -> dict[str, str]:
        slots = {"name": run.name, "namespace": run.namespace or ""} if run else {}
        # A job's name is put into SQL only if it cannot end a string or a statement there.
        plain = {slot: value for slot, value in slots.items() if re.fullmatch(r"[\w.-]+", value)}
        return {
            name: _SLOT.sub(lambda slot: plain[slot[1]], str(value))
            for settings in self._config.settings_for(job_name).values()
            for name, value in settings.sql_variables.items()
            if plain.keys() >= set(_SLOT.findall(str(value)))
        }

    def _session(self, files: Sequence[_File], variables: Variables) -> Session:
        """Runs the files in turn. Jobs share the work for the files that they start with."""
        session, key = Session(), tuple[object, ...](sorted(variables.items()))
        for file in files:
            key = (*key, file)
            if key not in self._sessions:
                self._sessions[key] = _after(session, file, variables)
            session = self._sessions[key]
        return session


def filled(script: str, variables: Variables) -> str:
    """Fills in the placeholders whose variables are given, and leaves the others."""
    return _PLACEHOLDER.sub(
        lambda found: variables.get("".join(found.groups("")), found[0]), _without_tags(script)
    )


def _without_tags(script: str) -> str:
    """Drops a template's tags. An option that they decide gets an unknown value."""
    parts, depth, start = [], 0, 0
    strings = _string_spans(script) if _TEMPLATE_TAG.search(script) else []
    for tag in _TEMPLATE_TAG.finditer(script):
        between, word = script[start : tag.start()], tag[1] or tag[2] or ""
        parts.append(_OPTION_VALUE.sub(rf"\1'{UNKNOWN_VALUE}'", between) if depth else between)
        is_in_a_string = bisect.bisect(strings, tag.start()) % 2
        parts.append(UNKNOWN_VALUE * is_in_a_string + "\n" * tag[0].count("\n"))
        depth += word in ("if", "for", "range") or tag[2] == "with"
        depth -= bool(depth) and word in ("endif", "endfor", "end")
        start = tag.end()
    return "".join(parts) + script[start:]


def _string_spans(script: str) -> list[int]:
    """Lists where each string starts and ends. Quotes inside a template's tags do not count."""
    bounds, position = [], 0
    for kind, piece in tokens.pieces(_TEMPLATE_TAG.sub(lambda tag: " " * len(tag[0]), script)):
        if kind == "text":
            bounds += [position, position + len(piece)]
        position += len(piece)
    return bounds


def _glob(pattern: str) -> list[Path]:
    return sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207


def _matching(pattern: str, job: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if slot := _SLOT.search(str(path)):
        folder = Path(str(path)[: slot.start()] + "_").parent
        if not folder.is_dir() and not _glob(str(folder)):
            raise UsageError(f"jobs.{job}.sql_files: there is no folder {folder.absolute()}.")
        return _glob(_SLOT.sub("?*", str(path)))
    if not (found := [path] if path.exists() else _glob(str(path))):
        raise UsageError(f"jobs.{job}.sql_files: no file matches {path.absolute()}.")
    return found


def _of_job(pattern: str, run: JobRun) -> list[Path]:
    """Finds the files that are named after the job, or else after its deployment."""
    parts = _SLOT.split(str(Path(pattern).expanduser()))
    for name in (run.name, run.deployment):
        values = [(name if slot == "name" else run.namespace) or "" for slot in parts[1::2]]
        if all(map(_is_one_name, values)):
            filled_in = list(parts)
            filled_in[1::2] = map(glob.escape, values)
            if found := _glob("".join(filled_in)):
                return found
    return []


def _is_one_name(value: str) -> bool:
    """Tells whether this text can only be a part of the name of one file or folder."""
    return bool(value.strip(".")) and not re.search(r"[/\\\0\ud800-\udfff]", value)


def _after(before: Session, file: _File, variables: Variables) -> Session:
    session = before.copy()
    try:
        with file.path.open("rb") as stream:
            raw = stream.read(tokens.MAX_LENGTH + 1)
        if len(raw) > tokens.MAX_LENGTH:
            raise ValueError(f"it is larger than {tokens.MAX_LENGTH >> 20} MB")
        session.run(filled(text.decode(raw), variables))
    except OSError as error:
        raise UsageError(f"{file.path}: cannot read it: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{file.path}: {str(error).rstrip('.')}.") from None
    started = session.jobs[len(before.jobs) :]
    if not started:  # A glob may list a job's tables after the job.
        new = {path: table for path, table in session.tables.items() if path not in before.tables}
        session.jobs = [
            replace(job, tables=new | job.tables, catalogs=session.catalogs) for job in session.jobs
        ]
    elif file.is_shared:
        session.inserts = list(before.inserts)
        session.jobs = before.jobs + [replace(j, is_shared=True) for j in started if j.job_name]
    return session


def _with_deployed(base: Session, scripts: Sequence[str], variables: Variables) -> Found:
    """Adds a deployment's scripts. A ConfigMap has them in no order, and may have other jobs'.

    So those that only define tables run first, and each of the others runs by itself after them.
    """
    merged, missing = base, []
    for script in sorted(scripts, key=lambda script: bool(_STARTS_A_JOB.search(script))):
        session = base.copy()
        try:
            session.run(filled(script, variables))
        except SqlError as error:
            missing.append(f"a script of its deployment cannot be read: {error}")
            continue
        if len(session.jobs) == len(base.jobs) and merged is base:
            merged = base = session
            continue
        merged = merged.copy()
        merged.jobs += session.jobs[len(base.jobs) :]
        merged.inserts += session.inserts[len(base.inserts) :]
        differing = {
            p for p, table in session.tables.items() if merged.tables.get(p, table) != table
        }
        merged.conflicting |= session.conflicting | differing
        merged.tables |= session.tables
        merged.catalogs |= session.catalogs
    return Found(merged, missing)


def _for_job(session: Session, name: str) -> Session:
    """Leaves out the jobs that the scripts start under other names."""
    jobs = [job for job in session.jobs if job.job_name == name]
    if not jobs:
        own = [job for job in session.jobs if not job.is_shared]
        # A runner may ignore the name that a script sets, and a variable in it may be unfilled.
        one_name = len({job.job_name for job in own}) == 1
        jobs = [j for j in own if one_name or not j.job_name or _PLACEHOLDER.search(j.job_name)]
    session = session.copy()
    session.jobs = jobs
    session.inserts = list({id(insert): insert for job in jobs for insert in job.inserts}.values())
    return session
