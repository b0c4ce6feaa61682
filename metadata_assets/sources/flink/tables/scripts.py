"""The SQL files that a recipe names for its jobs."""

import glob
from pathlib import Path

from metadata_assets.core.config import text
from metadata_assets.core.errors import UsageError
from metadata_assets.sources.flink.config import FlinkConfig
from metadata_assets.sources.flink.tables import ddl
from metadata_assets.sources.flink.tables.ddl import Session


class Scripts:
    """Reads a recipe's SQL files, and gives each job the definitions that apply to it."""

    def __init__(self, config: FlinkConfig) -> None:
        """Reads every file now, so that a wrong one is found whichever jobs are running."""
        self._config = config
        self._sessions: dict[tuple[str, ...], Session] = {}
        self.files = {
            key: [file for pattern in settings.sql_files for file in _matching(pattern, key)]
            for key, settings in config.jobs.items()
        }
        for key in self.files:
            self._session((key,))

    def of(self, job_name: str) -> Session:
        return self._session(tuple(self._config.settings_for(job_name)))

    def _session(self, keys: tuple[str, ...]) -> Session:
        if keys not in self._sessions:
            session = Session()
            for key in keys:
                for file in self.files[key]:
                    before, inserts = dict(session.tables), list(session.inserts)
                    _run(session, file)
                    session.conflicting |= {
                        p for p, table in before.items() if session.tables.get(p, table) != table
                    }
                    if key == "*":  # These files are for all jobs, so an INSERT may be any job's.
                        session.inserts = inserts
            self._sessions[keys] = session
        return self._sessions[keys]


def _matching(pattern: str, job: str) -> list[Path]:
    path = Path(pattern).expanduser()
    names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not names:
        raise UsageError(f"jobs.{job}.sql_files: no file matches {path.absolute()}.")
    return sorted(map(Path, names))


def _run(session: Session, file: Path) -> None:
    try:
        with file.open("rb") as stream:
            raw = stream.read(ddl.MAX_LENGTH + 1)
        if len(raw) > ddl.MAX_LENGTH:
            raise ValueError(f"it is larger than {ddl.MAX_LENGTH >> 20} MB")
        session.run(text.decode(raw))
    except OSError as error:
        raise UsageError(f"{file}: cannot read it: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{file}: {str(error).rstrip('.')}.") from None
