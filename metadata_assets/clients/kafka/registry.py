"""The schema registry: DataHub's internal one, or any that has Confluent's API."""

from typing import Any, NamedTuple

from metadata_assets.clients.http import Http
from metadata_assets.core.errors import Error, PermanentError
from metadata_assets.core.model import aspects
from metadata_assets.core.model.aspects import Json
from metadata_assets.core.redaction import mask_credentials


class RegisteredSchema(NamedTuple):
    id: int
    schema: Json


def schema_by_id(http: Http, schema_id: int) -> Json | None:
    answer = _request(http, "GET", f"/schemas/ids/{schema_id}")
    return _schema_in(answer, http) if answer else None


def latest(http: Http, topic: str) -> RegisteredSchema | None:
    """Returns the schema of a topic's new messages, or None if its subject is missing."""
    answer = _request(http, "GET", f"/subjects/{topic}-value/versions/latest")
    if not answer:
        return None
    schema = _schema_in(answer, http)
    return RegisteredSchema(answer["id"], schema)


def describe(http: Http, registered: RegisteredSchema | None, topic: str) -> str:
    """Returns the line that `check` prints, without any password in the address."""
    found = f"schema {registered.id}" if registered else f"which has no subject for {topic}"
    return f"{mask_credentials(http.endpoint.url)}, {found}"


def register(http: Http, topic: str, schema: Json) -> RegisteredSchema | None:
    """Registers a schema. Returns None if the registry, like DataHub's own, takes no new ones."""
    body = aspects.dumps({"schema": aspects.dumps(schema).decode()})
    # The internal registry ignores what is posted, so only what it serves afterwards counts.
    answer = _request(http, "POST", f"/subjects/{topic}-value/versions", body)
    return latest(http, topic) if answer else None


def subjects(http: Http) -> list[str] | None:
    """Returns None if the registry does not list them, as DataHub's own before 1.3."""
    answer = _request(http, "GET", "/subjects")
    if answer is NotImplemented:
        return None
    if not isinstance(answer, list):
        raise PermanentError(
            f"{http.endpoint.url} is not a schema registry. Check `schema_registry_url`; "
            "DataHub's own ends in /schema-registry/api. AWS Glue's registry is not supported."
        )
    return answer


def _request(http: Http, method: str, path: str, body: bytes | None = None) -> Any:
    try:
        response = http.send(method, path, body)
        if response.status == 501 and path == "/subjects":
            return NotImplemented
        return None if response.status == 404 else http.parse(response)
    except Error as error:
        raise type(error)(
            f"Schema registry: {error}\nCheck `schema_registry_url` and `schema_registry_config`."
        ) from None


def _schema_in(answer: Any, http: Http) -> Json:
    try:
        schema: Json = aspects.loads(answer["schema"].encode())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise PermanentError(f"{http.endpoint.url} did not answer with an Avro schema.") from None
    return schema
