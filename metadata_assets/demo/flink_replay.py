"""A loopback server that answers as a recorded Flink cluster and its SQL Gateway did.

A recording is a JSON object:

    version   the Flink version
    catalogs  for each name, the rows of DESCRIBE CATALOG EXTENDED, or null where that fails
    tables    [catalog, database, table, the answer to SHOW CREATE TABLE]
    answers   optionally, the rows or the error of other statements
    jobs      each with `job`, `checkpoints` (or null) and `metrics` (names by vertex),
              and optionally `exceptions` (the entries of its exception history)
"""

import re
import uuid
from typing import Any, cast

from metadata_assets.core.model.aspects import Json
from metadata_assets.demo.json_server import Answer, JsonServer

_NOT_FOUND: Answer = 404, {"errors": ["Not found."]}
_LISTED = ("jid", "name", "state", "start-time", "end-time", "duration")


class Replay(JsonServer):
    """Serves a recording. Changes to `recording` show in the next answer."""

    def __init__(self, recording: Json) -> None:
        super().__init__()
        self.recording = recording
        self._operations: dict[str, str] = {}
        self.connection = {"rest_api_url": self.url, "sql_gateway_url": self.url}

    def answer(self, method: str, path: str, body: Any, authorization: str | None) -> Answer:
        parts = path.removeprefix("/v1").strip("/").split("/")
        if parts[0] == "sessions":
            return self._gateway(parts[1:], body)
        jobs = self.recording["jobs"]
        match parts:
            case ["config"]:
                about = {"timezone-name": "UTC", "flink-version": self.recording["version"]}
                return 200, about
            case ["jobs", "overview"]:
                return 200, {"jobs": [{key: job["job"][key] for key in _LISTED} for job in jobs]}
            case ["jobs", job_id, *rest]:
                job = next((job for job in jobs if job["job"]["jid"] == job_id), None)
                return _of_job(job, rest) if job else _NOT_FOUND
        return _NOT_FOUND

    def _gateway(self, parts: list[str], body: Any) -> Answer:
        handle = str(uuid.uuid4())
        match parts:
            case []:
                return 200, {"sessionHandle": handle}
            case [_]:
                return 200, {"status": "CLOSED"}
            case [_, "statements"]:
                self._operations[handle] = body["statement"]
                return 200, {"operationHandle": handle}
            case [_, "operations", _, "close"]:
                return 200, {"status": "CLOSED"}
            case [_, "operations", operation, "status"]:
                failed = isinstance(self.rows(self._operations[operation]), str)
                return 200, {"status": "ERROR" if failed else "FINISHED"}
            case [session, "operations", operation, "result", "0"]:
                rows = self.rows(self._operations[operation])
                if isinstance(rows, str):
                    cause = f"Caused by: org.apache.flink.table.api.ValidationException: {rows}"
                    return 500, {"errors": ["Internal server error.", cause]}
                return 200, {
                    "resultType": "PAYLOAD",
                    "results": {"data": [{"kind": "INSERT", "fields": row} for row in rows]},
                    "nextResultUri": f"/v1/sessions/{session}/operations/{operation}/result/1",
                }
            case [_, "operations", _, "result", _]:
                return 200, {"resultType": "EOS", "results": {"data": []}}
        return _NOT_FOUND

    def rows(self, statement: str) -> list[list[Any]] | str:
        """Returns a statement's rows, or why it fails."""
        command = statement.partition("`")[0].strip()
        names = [name.replace("``", "`") for name in re.findall(r"`((?:[^`]|``)*)`", statement)]
        catalogs = self.recording["catalogs"]
        if statement in self.recording.get("answers", ()):
            return cast("list[list[Any]] | str", self.recording["answers"][statement])
        tables = [table for table in self.recording["tables"] if table[: len(names)] == names]
        if command == "SHOW CATALOGS":
            return [[name] for name in catalogs]
        if command in ("DESCRIBE CATALOG EXTENDED", "DESC CATALOG EXTENDED"):
            return catalogs.get(names[0]) or "Cannot obtain metadata information from Catalog."
        if command in ("SHOW DATABASES IN", "SHOW TABLES FROM"):
            return [[name] for name in sorted({table[len(names)] for table in tables})]
        if command == "SHOW CREATE TABLE":
            return [[tables[0][3]]] if tables else "The table does not exist."
        return "SQL parse failed."


def _of_job(job: Json, path: list[str]) -> Answer:
    match path:
        case []:
            return 200, job["job"]
        case ["checkpoints", "config"] if job["checkpoints"]:
            return 200, job["checkpoints"]
        case ["exceptions"]:
            return 200, {"exceptionHistory": {"entries": job.get("exceptions", [])}}
        case ["vertices", vertex, "subtasks", "metrics"]:
            return 200, [{"id": name} for name in ("numRecordsIn", *job["metrics"].get(vertex, ()))]
    return _NOT_FOUND
