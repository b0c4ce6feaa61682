"""DataHub's model: its entity types and their aspects' schemas, from the official package."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.services import official
from tests.services.cache import cached

_EXTRACT = """
import json
from importlib.resources import files
from datahub.metadata import schemas

def without_prose(node):
    return {key: value for key, value in node.items() if key not in ("doc", "symbolDocs")}

texts = [file.read_text() for file in files(schemas).iterdir() if file.name.endswith(".avsc")]
found = [json.loads(text, object_hook=without_prose) for text in texts]
print(json.dumps({schema["Aspect"]["name"]: schema for schema in found if "Aspect" in schema}))
"""


@dataclass(frozen=True)
class EntityType:
    name: str
    key_aspect: str
    key_fields: tuple[str, ...]
    aspects: frozenset[str]  # The key among them.


@functools.cache
def schemas() -> dict[str, dict[str, Any]]:
    """The Avro schema of each aspect, with DataHub's annotations."""

    def extract(directory: Path) -> None:
        text = official.official_client().run_python(_EXTRACT)
        directory.mkdir()
        (directory / "aspects.json").write_text(text)

    directory = cached(f"datahub-model-{official.VERSION}", extract)
    return json.loads((directory / "aspects.json").read_bytes())


@functools.cache
def entity_types() -> dict[str, EntityType]:
    """By name in lower case, since the server looks them up in any case."""
    return {
        about["keyForEntity"].lower(): EntityType(
            about["keyForEntity"],
            name,
            tuple(field["name"] for field in schema["fields"]),
            frozenset([name, *about["entityAspects"]]),
        )
        for name, schema in schemas().items()
        if "keyForEntity" in (about := schema["Aspect"])
    }


def entity_type(name: str) -> EntityType | None:
    return entity_types().get(name.lower())


@functools.cache
def timeseries_aspects() -> frozenset[str]:
    return frozenset(
        name for name, schema in schemas().items() if schema["Aspect"].get("type") == "timeseries"
    )


def is_timeseries(aspect: str) -> bool:
    return aspect in timeseries_aspects()


@functools.cache
def collections(aspect: str) -> list[str]:
    """The arrays of a timeseries aspect whose items the index also keeps as rows of their own."""
    fields = schemas()[aspect]["fields"]
    return [field["name"] for field in fields if "TimeseriesFieldCollection" in field]


@functools.cache
def has_lineage(aspect: str) -> bool:
    return '"isLineage": true' in json.dumps(schemas().get(aspect))


def pegasus_name(schema: dict[str, Any]) -> str:
    """What the server calls a record or an enum."""
    return f"{schema['namespace']}.{schema['name']}".replace(".pegasus2avro.", ".")
