"""The schema registry: DataHub's internal one, or a plain one such as Confluent's."""

import base64
import functools
import io
import json
import struct
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import fastavro

from tests.services.gms import model
from tests.services.gms.messages import Request, Response
from tests.services.gms.schemas import schema

PREFIX = "/schema-registry/api"
MCP_TOPIC = "MetadataChangeProposal_v1"
TIMESERIES_TOPIC = "MetadataChangeLog_Timeseries_v1"
VERSIONED_TOPIC = "MetadataChangeLog_Versioned_v1"

_TOPICS = (MCP_TOPIC, "FailedMetadataChangeProposal_v1", VERSIONED_TOPIC, TIMESERIES_TOPIC)
_KINDS = ("mcp", "failed", "mcl", "mcl")


class Registry:
    def __init__(self, server_url: Callable[[], str]) -> None:
        self._server_url = server_url
        self.basic_auth: str | None = None  # "user:password"
        self.use_layout("1.6")

    @property
    def url(self) -> str:
        return self._server_url() + PREFIX

    def use_layout(self, layout: str) -> None:
        """Be the internal registry of a server with this layout. Before 1.3, MCPs have id 0."""
        self.layout = layout
        self.is_plain = False
        old = layout.startswith("pre-")
        first_ids = {0: layout} if old else {0: "pre-1.3", 9: "pre-1.3", 16: layout}
        self.schemas = {
            first + offset: _text(kind, its_layout)
            for first, its_layout in first_ids.items()
            for offset, kind in enumerate(_KINDS)
        }
        self.subjects: dict[str, list[int]] = {
            f"{topic}-value": [first + offset for first in first_ids]
            for offset, topic in enumerate(_TOPICS)
        }

    def use_plain(self) -> None:
        """Be an empty, ordinary registry, which stores the schemas that it is sent."""
        self.is_plain = True
        self.schemas, self.subjects = {}, {}

    def add_topic(self, topic: str, kind: str) -> int:
        """Serve "mcp" or "mcl" messages on a topic of this name. Returns the schema's id."""
        if self.is_plain:
            return self._register(f"{topic}-value", _text(kind, self.layout))
        like = TIMESERIES_TOPIC if kind == "mcl" else MCP_TOPIC
        self.subjects[f"{topic}-value"] = self.subjects[f"{like}-value"]
        return self.subjects[f"{topic}-value"][-1]

    def encode(
        self,
        record: dict[str, Any],
        kind: str = "mcl",
        *,
        layout: str | None = None,
        schema_id: int | None = None,
    ) -> bytes:
        """A message under today's id. An older `layout` gives one from before an upgrade."""
        if schema_id is None:
            schema_id = self.add_topic(TIMESERIES_TOPIC if kind == "mcl" else MCP_TOPIC, kind)
        message = io.BytesIO()
        message.write(struct.pack(">bI", 0, schema_id))
        fastavro.schemaless_writer(message, _parsed(_text(kind, layout or self.layout)), record)
        return message.getvalue()

    def encode_change(self, record: dict[str, Any]) -> bytes:
        """A change log's message. The two logs share a layout, under different ids."""
        if self.is_plain or model.is_timeseries(record["aspectName"]):
            return self.encode(record)
        return self.encode(record, schema_id=self.subjects[f"{VERSIONED_TOPIC}-value"][-1])

    def decode(self, message: bytes) -> dict[str, Any]:
        """Read a message with the schema that its id names, which must account for every byte."""
        stream = io.BytesIO(message)
        magic, schema_id = struct.unpack(">bI", stream.read(5))
        record = fastavro.schemaless_reader(stream, _parsed(self.schemas[schema_id]))
        if magic or stream.read():
            raise ValueError(f"the message does not fit schema {schema_id}")
        return record

    def respond(self, request: Request) -> Response:
        if self.basic_auth:
            expected = "Basic " + base64.b64encode(self.basic_auth.encode()).decode()
            if request.headers.get("Authorization") != expected:
                return _error(401, "Unauthorized")
        parts = [unquote(part) for part in request.path.removeprefix(PREFIX).split("/") if part]
        match request.method, *parts:
            case "GET", "subjects" if self.layout.startswith("pre-") and not self.is_plain:
                return Response(501)
            case "GET", "subjects":
                return Response(200, list(self.subjects))
            case "GET", "schemas", "ids", number:
                if not number.isdigit() or int(number) not in self.schemas:
                    return _error(40403, "Schema not found")
                return Response(200, {"schema": self.schemas[int(number)]})
            case "POST", "subjects", subject, "versions" if self.is_plain:
                return Response(200, {"id": self._register(subject, request.json()["schema"])})
            case "POST", "subjects", _ if not self.is_plain:
                return _error(501, "Not implemented")
            case _, "subjects", subject, *rest:
                return self._subject(request, subject, rest)
        return _error(404, "Not found")

    def _subject(self, request: Request, subject: str, rest: list[str]) -> Response:
        if not (ids := self.subjects.get(subject)):
            return _error(40401, f"Subject '{subject}' not found.")
        versions = {
            str(version): {"subject": subject, "version": version, "id": id_, "schema": text}
            for version, id_ in enumerate(ids, 1)
            for text in [self.schemas[id_]]
        }
        match request.method, *rest:
            case "GET", "versions":
                return Response(200, list(map(int, versions)))
            case "GET", "versions", "latest":
                return Response(200, versions[str(len(ids))])
            case "GET", "versions", version if version in versions:
                return Response(200, versions[version])
            case "POST", "versions":  # The internal registry never looks at the posted schema.
                return Response(200, {"id": ids[-1]})
            case ("POST",):
                for entry in versions.values():
                    if json.loads(entry["schema"]) == json.loads(request.json()["schema"]):
                        return Response(200, entry)
        return _error(40403, "Schema not found")

    def _register(self, subject: str, text: str) -> int:
        known = (id_ for id_, other in self.schemas.items() if other == text)
        schema_id = next(known, len(self.schemas) + 1)
        self.schemas[schema_id] = text
        if schema_id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema_id)
        return schema_id


@functools.cache
def _text(kind: str, layout: str) -> str:
    return json.dumps(schema(kind, layout))


@functools.cache
def _parsed(text: str) -> Any:
    return fastavro.parse_schema(json.loads(text))


def _error(code: int, message: str) -> Response:
    return Response(int(str(code)[:3]), {"error_code": code, "message": message})
