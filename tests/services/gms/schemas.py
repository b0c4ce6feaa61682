"""The Avro schemas of DataHub's Kafka messages, in each layout that a server has used."""

from typing import Any

LAYOUTS = ("pre-0.14", "pre-1.3", "1.3-1.5", "1.6")

_MXE = "com.linkedin.pegasus2avro.mxe"
_STRING_MAP = {"type": "map", "values": "string"}
_NO_RUN = "no-run-id-provided"


def schema(kind: str, layout: str = "1.6") -> dict[str, Any]:
    """The schema of an "mcp", a "failed" proposal or an "mcl"."""
    return _define_once({"mcp": _proposal, "failed": _failed, "mcl": _log}[kind](layout), set())


def _record(name: str, *fields: dict[str, Any], namespace: str = _MXE) -> dict[str, Any]:
    return {"type": "record", "name": name, "namespace": namespace, "fields": list(fields)}


def _required(name: str, type_: Any) -> dict[str, Any]:
    return {"name": name, "type": type_}


def _optional(name: str, type_: Any = "string") -> dict[str, Any]:
    return {"name": name, "type": ["null", type_], "default": None}


_ASPECT = _record("GenericAspect", _required("value", "bytes"), _required("contentType", "string"))
_STAMP = _record(
    "AuditStamp",
    _required("time", "long"),
    _required("actor", "string"),
    _optional("impersonator"),
    _optional("message"),
    namespace="com.linkedin.pegasus2avro.common",
)
_UUID = {"type": "fixed", "name": "UUID", "namespace": "com.linkedin.events", "size": 16}
_AUDIT_HEADER = _record(
    "KafkaAuditHeader",
    _required("time", "long"),
    _required("server", "string"),
    _optional("instance"),
    _required("appName", "string"),
    _required("messageId", _UUID),
    _optional("auditVersion", "int"),
    _optional("fabricUrn"),
    _optional("clusterConnectionString"),
    namespace="com.linkedin.events",
)
_CHANGE_TYPE = {
    "type": "enum",
    "name": "ChangeType",
    "namespace": "com.linkedin.pegasus2avro.events.metadata",
    "symbols": ["UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"],
}


def _system_metadata(layout: str) -> dict[str, Any]:
    later_fields = [
        ("pre-1.3", _optional("version")),
        ("1.6", _optional("schemaVersion", "long")),
        ("1.3-1.5", _optional("aspectCreated", _STAMP)),
        ("1.3-1.5", _optional("aspectModified", _STAMP)),
    ]
    return _record(
        "SystemMetadata",
        {"name": "lastObserved", "type": ["long", "null"], "default": 0},
        {"name": "runId", "type": ["string", "null"], "default": _NO_RUN},
        {"name": "lastRunId", "type": ["string", "null"], "default": _NO_RUN},
        _optional("pipelineName"),
        _optional("registryName"),
        _optional("registryVersion"),
        _optional("properties", _STRING_MAP),
        *(field for since, field in later_fields if LAYOUTS.index(since) <= LAYOUTS.index(layout)),
    )


def _proposal(layout: str) -> dict[str, Any]:
    return _record(
        "MetadataChangeProposal",
        _optional("auditHeader", _AUDIT_HEADER),
        _required("entityType", "string"),
        _optional("entityUrn"),
        _optional("entityKeyAspect", _ASPECT),
        _required("changeType", _CHANGE_TYPE),
        _optional("aspectName"),
        _optional("aspect", _ASPECT),
        _optional("systemMetadata", _system_metadata(layout)),
        _optional("headers", _STRING_MAP),
    )


def _log(layout: str) -> dict[str, Any]:
    return _record(
        "MetadataChangeLog",
        *_proposal(layout)["fields"],
        _optional("previousAspectValue", _ASPECT),
        _optional("previousSystemMetadata", _system_metadata(layout)),
        _optional("created", _STAMP),
    )


def _failed(layout: str) -> dict[str, Any]:
    return _record(
        "FailedMetadataChangeProposal",
        _optional("auditHeader", _AUDIT_HEADER),
        _required("metadataChangeProposal", _proposal(layout)),
        _required("error", "string"),
    )


def _define_once(node: Any, defined: set[str]) -> Any:
    """Avro defines a named type at its first use, and refers to it by name from then on."""
    if isinstance(node, list):
        return [_define_once(item, defined) for item in node]
    if not isinstance(node, dict):
        return node
    if "namespace" in node:
        name = f"{node['namespace']}.{node['name']}"
        if name in defined:
            return name
        defined.add(name)
    return {key: _define_once(value, defined) for key, value in node.items()}
