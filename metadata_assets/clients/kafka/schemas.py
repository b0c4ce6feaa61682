"""The Avro schemas of DataHub's proposals and change logs, in each layout that it has used."""

from metadata_assets.core.model.aspects import Json

# The fields that each older layout of SystemMetadata lacks, from today's (1.6) backwards.
_LATER_FIELDS = (
    (),
    ("schemaVersion",),
    ("schemaVersion", "aspectCreated", "aspectModified"),
    ("schemaVersion", "aspectCreated", "aspectModified", "version"),
)
_BASE = "com.linkedin.pegasus2avro"
_ASPECT, _SYSTEM = f"{_BASE}.mxe.GenericAspect", f"{_BASE}.mxe.SystemMetadata"
_STAMP = f"{_BASE}.common.AuditStamp"
_STRINGS = {"type": "map", "values": "string"}


def proposal() -> Json:
    return _record(f"{_BASE}.mxe.MetadataChangeProposal", **_proposal_fields(()))


def change_logs() -> list[Json]:
    """Returns the change log's schema in each layout, newest first."""
    return [
        _record(
            f"{_BASE}.mxe.MetadataChangeLog",
            **_proposal_fields(lacking),
            previousAspectValue=["null", _ASPECT],
            previousSystemMetadata=["null", _SYSTEM],
            created=["null", _stamp() if "aspectCreated" in lacking else _STAMP],
        )
        for lacking in _LATER_FIELDS
    ]


def _proposal_fields(lacking: tuple[str, ...]) -> Json:
    header = _record(
        "com.linkedin.events.KafkaAuditHeader",
        time="long",
        server="string",
        instance=["null", "string"],
        appName="string",
        messageId={"type": "fixed", "name": "com.linkedin.events.UUID", "size": 16},
        auditVersion=["null", "int"],
        fabricUrn=["null", "string"],
        clusterConnectionString=["null", "string"],
    )
    change_types = ["UPSERT", "CREATE", "UPDATE", "DELETE", "PATCH", "RESTATE", "CREATE_ENTITY"]
    return {
        "auditHeader": ["null", header],
        "entityType": "string",
        "entityUrn": ["null", "string"],
        "entityKeyAspect": ["null", _record(_ASPECT, value="bytes", contentType="string")],
        "changeType": {
            "type": "enum",
            "name": f"{_BASE}.events.metadata.ChangeType",
            "symbols": change_types,
        },
        "aspectName": ["null", "string"],
        "aspect": ["null", _ASPECT],
        "systemMetadata": ["null", _system_metadata(lacking)],
        "headers": ["null", _STRINGS],
    }


def _system_metadata(lacking: tuple[str, ...]) -> Json:
    fields = {
        "lastObserved": ["long", "null"],
        "runId": ["string", "null"],
        "lastRunId": ["string", "null"],
        "pipelineName": ["null", "string"],
        "registryName": ["null", "string"],
        "registryVersion": ["null", "string"],
        "properties": ["null", _STRINGS],
        "version": ["null", "string"],
        "schemaVersion": ["null", "long"],
        "aspectCreated": ["null", _stamp()],
        "aspectModified": ["null", _STAMP],
    }
    return _record(_SYSTEM, **{name: kind for name, kind in fields.items() if name not in lacking})


def _stamp() -> Json:
    optional = ["null", "string"]
    return _record(_STAMP, time="long", actor="string", impersonator=optional, message=optional)


def _record(name: str, /, **types: object) -> Json:
    defaults = {"null": None, "long": 0, "string": "no-run-id-provided"}
    fields = [
        {"name": field, "type": kind}
        | ({"default": defaults[kind[0]]} if isinstance(kind, list) else {})
        for field, kind in types.items()
    ]
    return {"type": "record", "name": name, "fields": fields}
