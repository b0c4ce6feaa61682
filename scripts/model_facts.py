"""Writes `metadata_assets/core/model/facts.json` from the schemas in the official package.

Run it with `make facts`, after changing the package's version in `tests/services/official.py`.
"""

import json
from pathlib import Path
from typing import Any

from tests.services import official
from tests.services.gms import model

TABLE = Path(__file__).parents[1] / "metadata_assets/core/model/facts.json"

Json = dict[str, Any]


class _Records:
    """Gathers each record's fields. A union is a record of its members, and a map one of `*`."""

    def __init__(self) -> None:
        self.fields: dict[str, dict[str, Json]] = {}

    def add(self, name: str, fields: list[Json]) -> str:
        if name not in self.fields:
            self.fields[name] = {}  # A record may hold itself.
            for field in fields:
                about = {"type": self._type(field["type"], f"{name}.{field['name']}")}
                if field.get("default") is not None:
                    about["default"] = _without_nulls(field["default"])
                self.fields[name][field["name"]] = about
        return name

    def _type(self, schema: Any, place: str) -> str:
        match schema:
            case ["null", only] | [only, "null"] | {"type": "array", "items": only}:
                return self._type(only, place)
            case [*members]:
                return self.add(place, [{"name": _member(it), "type": it} for it in members])
            case {"type": "map", "values": values}:
                return self.add(place, [{"name": "*", "type": values}])
            case {"type": "record", "fields": fields}:
                return self.add(_member(schema).removeprefix("com.linkedin."), fields)
            case {"type": other}:
                return self._type(other, place)
        return _member(schema).removeprefix("com.linkedin.")

    def notable(self) -> dict[str, dict[str, Json]]:
        """Keeps the fields that have a default, are floats, or lead to one of those."""
        kept: dict[str, dict[str, Json]] = {}
        while True:
            found: dict[str, dict[str, Json]] = {}
            for name, fields in self.fields.items():
                for field, about in fields.items():
                    matters = about["type"] == "float" or about["type"] in kept
                    if told := {k: v for k, v in about.items() if k == "default" or matters}:
                        found.setdefault(name, {})[field] = told
            if found == kept:
                return kept
            kept = found


def _member(schema: Any) -> str:
    if isinstance(schema, str):
        return schema.replace(".pegasus2avro.", ".")
    return model.pegasus_name(schema) if "namespace" in schema else str(schema["type"])


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(it) for name, it in value.items() if it is not None}
    return value


def table() -> Json:
    schemas, records, series = model.schemas(), _Records(), model.timeseries_aspects()
    for aspect in sorted(schemas):
        records.add(aspect, schemas[aspect]["fields"])
    [origin] = (it for it in schemas["datasetKey"]["fields"] if it["name"] == "origin")
    return {
        "package": f"acryl-datahub {official.VERSION}",
        "environments": origin["type"]["symbols"],
        "lineage_aspects": [it for it in sorted(schemas) if model.has_lineage(it)],
        "entity_types": {
            it.name: {
                "key": it.key_aspect,
                "key_parts": [_key_part(field) for field in schemas[it.key_aspect]["fields"]],
                "versioned": sorted(it.aspects - series),
                "timeseries": sorted(it.aspects & series),
            }
            for it in model.entity_types().values()
        },
        "records": records.notable(),
    }


def _key_part(field: Json) -> str:
    if "Urn" in field:
        return "urn"
    return "environment" if "FabricType" in json.dumps(field["type"]) else "text"


def text() -> str:
    """Gives the table with one line for each entity type and record."""

    def lines(part: Any) -> str:
        if not isinstance(part, dict):
            return json.dumps(part)
        rows = (f'  "{name}": {json.dumps(part[name], sort_keys=True)}' for name in sorted(part))
        return "{\n" + ",\n".join(rows) + "\n}"

    return "{\n" + ",\n".join(f'"{name}": {lines(it)}' for name, it in table().items()) + "\n}\n"


if __name__ == "__main__":
    TABLE.write_text(text())
