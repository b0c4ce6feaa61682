"""Converts a MetadataChangeEvent's aspects from Avro's JSON to the JSON that a server stores."""

import re
from collections.abc import Iterator
from typing import Any

AVRO_NAMESPACE = "com.linkedin.pegasus2avro."
_NAMESPACE = "com.linkedin."

# Avro may wrap any optional value in its type's name. A server wants that for true unions only.
_PRIMITIVES = frozenset({"string", "boolean", "int", "long", "float", "double", "array", "map"})
_UNION_FIELDS = frozenset({"platformSchema", "foreignKey", "hyperParameters"})
_UNION_FIELDS_OF = {
    "chartInfo": {"inputs"},
    "dataJobInfo": {"type"},
    "datasetUpstreamLineage": {"transformation", "sourceFields"},
}
_MAPS = frozenset({"customProperties", "properties", "sourceDetail", "hyperParameters"})
_MODEL_ASPECTS = frozenset(
    {"Metrics", "EvaluationData", "TrainingData", "QuantitativeAnalyses"}
    | {"EthicalConsiderations", "CaveatsAndRecommendations"}
)


def snapshot_aspects(proposed: Any) -> Iterator[tuple[str, str, Any]]:
    """Yields each aspect's URN, name and value from a `proposedSnapshot`. Raises ValueError."""
    _, snapshot = _member(proposed, "`proposedSnapshot`")
    if not isinstance(snapshot.get("urn"), str) or not isinstance(snapshot.get("aspects"), list):
        raise ValueError("its snapshot needs a `urn` and a list of `aspects`")
    for item in snapshot["aspects"]:
        type_name, value = _member(item, "each of a snapshot's `aspects`")
        name = _aspect_name(type_name.rpartition(".")[2])
        yield snapshot["urn"], name, from_avro(value, name)


def from_avro(value: Any, aspect: str = "") -> Any:
    """Drops nulls, and writes unions and optional values as a server does."""
    unions = _UNION_FIELDS.union(_UNION_FIELDS_OF.get(aspect, ()))

    def convert(node: Any, field: str, parent: str) -> Any:
        if isinstance(node, list):
            return [convert(item, field, parent) for item in node]
        if not isinstance(node, dict):
            return node
        if (chosen := node.get("fieldDiscriminator")) in ("costId", "costCode"):
            node = {chosen: node.get(chosen)}
        # A column's type is a union within a record, and both are named `type`.
        is_union = field in unions or parent == "hyperParameters" or field == parent == "type"
        if len(node) == 1 and not is_union and not (aspect and node is value):
            [(name, inner)] = node.items()
            is_map_entry = field in _MAPS and not isinstance(inner, dict)
            if (name in _PRIMITIVES or name.startswith(_NAMESPACE)) and not is_map_entry:
                return convert(inner, field, parent)
        return {
            _stored_name(name): convert(inner, name, field)
            for name, inner in node.items()
            if inner is not None
        }

    return convert(value, "", "")


def with_stored_names(node: Any) -> Any:
    """Spells each union's type name as a server does, and changes nothing else."""
    if isinstance(node, list):
        return [with_stored_names(item) for item in node]
    if isinstance(node, dict):
        return {_stored_name(name): with_stored_names(inner) for name, inner in node.items()}
    return node


def _stored_name(name: str) -> str:
    return name.replace(AVRO_NAMESPACE, _NAMESPACE, 1) if name.startswith(AVRO_NAMESPACE) else name


def _member(union: Any, what: str) -> tuple[str, dict[str, Any]]:
    if isinstance(union, dict) and len(union) == 1:
        [(name, value)] = union.items()
        if isinstance(value, dict) and re.fullmatch(r"[\w.]*\w", name, re.ASCII):
            return name, value
    raise ValueError(f'{what} must have the form {{"<type name>": {{...}}}}')


def _aspect_name(class_name: str) -> str:
    if class_name in _MODEL_ASPECTS:
        return f"mlModel{class_name}"
    return re.sub("^(ML|.)", lambda start: start[0].lower(), class_name)
