"""What one entry of a metadata file means."""

import json

import pytest

from metadata_assets.core.model.file_format import decode_entry, encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.sources.file import SOURCE
from tests.support.pipeline import deliver, source, write_recipe
from tests.support.scans import read_stream, values

DATASET = "urn:li:dataset:(urn:li:dataPlatform:mysql,shop.größe,PROD)"
AVRO = "com.linkedin.pegasus2avro."
ENTRY = {"entityType": "dataset", "entityUrn": DATASET, "changeType": "UPSERT"}
ENTRY |= {"aspectName": "status", "aspect": {"json": {"removed": False}}}

RECORDS = [
    Proposal(DATASET, "datasetProperties", '{"description":"顧客 \\"x\\"\\n"}'.encode()),
    Proposal(DATASET, "status", b'{ "removed" : false }', b'{"runId":"one"}'),
    Proposal(DATASET, "subTypes", b'{"typeNames":["a"]}', None, "CREATE", {"If-None-Match": "*"}),
    Proposal(DATASET, "globalTags", b'[{"op":"remove","path":"/tags/a"}]', change_type="PATCH"),
]
UNUSUAL = [
    Proposal(DATASET, "custom", b'{"big":%d,"exact":1.10,"none":null}' % 10**40),
    Proposal(DATASET, "custom", b'{"half":"\\ud83d"}'),
    Proposal(DATASET, "custom", b'{"text":"com.linkedin.pegasus2avro.X",  "b":1}'),
    Proposal(DATASET, "datasetKey", change_type="DELETE"),
]

FIELD = {
    "fieldPath": "id",
    "jsonPath": None,
    "description": {"string": "The key"},
    "nullable": False,
    "recursive": False,
    "isPartOfKey": False,
    "type": {"type": {f"{AVRO}schema.ArrayType": {"nestedType": {"array": ["int"]}}}},
    "nativeDataType": "int[]",
    "globalTags": {f"{AVRO}common.GlobalTags": {"tags": [{"tag": "urn:li:tag:a"}]}},
}
STAMP = {"time": 1, "actor": "urn:li:corpuser:ana"}
SCHEMA = {"schemaName": "s", "platform": "urn:li:dataPlatform:mysql", "version": 0, "hash": ""}
SCHEMA |= {"created": STAMP, "lastModified": STAMP, "fields": [FIELD]}
SCHEMA |= {"platformSchema": {f"{AVRO}schema.MySqlDDL": {"tableSchema": ""}}}
MODEL = "urn:li:mlModel:(urn:li:dataPlatform:a,m,PROD)"
JOB = "urn:li:dataJob:(urn:li:dataFlow:(airflow,f,prod),j)"


def event(kind, urn, **aspects):
    listed = [{AVRO + name.replace("_", "."): value} for name, value in aspects.items()]
    snapshot = {f"{AVRO}metadata.snapshot.{kind}Snapshot": {"urn": urn, "aspects": listed}}
    return {"auditHeader": None, "proposedSnapshot": snapshot, "proposedDelta": None}


EVENTS = [
    event(
        "Dataset",
        DATASET,
        schema_SchemaMetadata=SCHEMA,
        dataset_DatasetProperties={"customProperties": {"string": "a"}, "uri": None, "tags": []},
    ),
    event(
        "MLModel",
        MODEL,
        ml_metadata_MLModelProperties={
            "customProperties": {},
            "tags": [],
            "hyperParameters": {"depth": {"double": 3.0}},
        },
        ml_metadata_Metrics={"decisionThreshold": ["0.5"]},
        common_Cost={
            "costType": "ORG_COST_TYPE",
            "cost": {"fieldDiscriminator": "costCode", "costCode": "x", "costId": None},
        },
    ),
    event(
        "DataJob",
        JOB,
        datajob_DataJobInfo={"customProperties": {}, "name": "j", "type": {"string": "SQL"}},
    ),
]


def decoded(entry):
    return decode_entry(json.dumps(entry).encode())


@pytest.mark.parametrize("nested_string", [False, True])
@pytest.mark.parametrize("record", RECORDS + UNUSUAL)
def test_an_encoded_record_decodes_to_the_same_bytes(record, nested_string):
    assert decode_entry(encode_entry(record, nested_string=nested_string)) == [record]


def test_a_change_event_gives_its_aspects_as_a_server_stores_them():
    found = values(record for entry in EVENTS for record in decoded(entry))
    schema = found[DATASET, "schemaMetadata"]
    [field] = schema["fields"]
    assert schema["platformSchema"] == {"com.linkedin.schema.MySqlDDL": {"tableSchema": ""}}
    assert field["type"] == {"type": {"com.linkedin.schema.ArrayType": {"nestedType": ["int"]}}}
    assert field["description"] == "The key"
    assert field["globalTags"] == {"tags": [{"tag": "urn:li:tag:a"}]}
    assert "jsonPath" not in field
    assert found[DATASET, "datasetProperties"]["customProperties"] == {"string": "a"}
    assert found[MODEL, "mlModelProperties"]["hyperParameters"] == {"depth": {"double": 3.0}}
    assert found[MODEL, "mlModelMetrics"] == {"decisionThreshold": ["0.5"]}
    assert found[MODEL, "cost"]["cost"] == {"costCode": "x"}
    assert found[JOB, "dataJobInfo"]["type"] == {"string": "SQL"}


def test_avro_names_in_a_proposal_become_the_servers():
    [record] = decoded(ENTRY | {"aspect": {"json": {"a": {f"{AVRO}schema.X": {}}}}})
    assert record.json() == {"a": {"com.linkedin.schema.X": {}}}


def test_system_metadata_loses_its_nulls():
    [record] = decoded(ENTRY | {"systemMetadata": {"runId": "r", "properties": None}})
    assert record.system_metadata == b'{"runId":"r"}'


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"entityUrn": None}, "neither `entityUrn` nor `proposedSnapshot`"),
        ({"entityUrn": "orders"}, "not a valid URN"),
        ({"entityUrn": "urn:li:dataset:(a,b)"}, "key has 3 parts"),
        ({"entityType": "chart"}, "`entityType` must be dataset"),
        ({"changeType": None}, "needs `changeType`"),
        ({"changeType": "upsert"}, "one of UPSERT"),
        ({"aspectName": "status "}, "not an aspect's name"),
        ({"aspectName": 3}, "needs `aspectName`"),
        ({"aspect": {"removed": False}}, 'the form {"json"'),
        ({"aspect": "x"}, "`aspect` must be a JSON object"),
        ({"aspect": {"json": []}}, "the aspect must be a JSON object"),
        ({"aspect": {"value": "{"}}, "`aspect.value` is not JSON"),
        ({"aspect": {"json": {"a": float("nan")}}}, "NaN"),
        ({"systemMetadata": []}, "`systemMetadata` must be"),
        ({"headers": {"a": 1}}, "`headers` must"),
        ({"proposedSnapshot": {"X": {"urn": DATASET}}}, "a list of `aspects`"),
        ({"proposedSnapshot": {"X": {"urn": DATASET, "aspects": [1]}}}, "must have the form"),
    ],
)
def test_a_faulty_entry_is_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        decoded(ENTRY | change)


def copied_by(official, folder, path):
    output = folder / "official.json"
    sink = source("file", filename=str(output))
    recipe = write_recipe(folder, source("file", path=str(path)), sink, name="official")
    done = official.run_cli("ingest", "-c", recipe)
    assert done.returncode == 0, done.stdout + done.stderr
    return read_stream(SOURCE, "records", path=str(output))[0]


def test_the_official_client_reads_what_the_sink_writes(official, tmp_path):
    (tmp_path / "in.json").write_bytes(b"\n".join(map(encode_entry, RECORDS)))
    folder = tmp_path / "out"
    for legacy in (False, True):
        path = str(folder / f"{legacy}.json")
        sink = source("file", filename=path, legacy_nested_json_string=legacy)
        deliver(write_recipe(tmp_path, source("file", path=str(tmp_path / "in.json")), sink))
    ours, _ = read_stream(SOURCE, "records", path=str(folder))
    theirs = copied_by(official, tmp_path, folder)

    assert [(r.key, r.value, r.headers) for r in ours] == [
        (r.key, r.value, r.headers) for r in RECORDS * 2
    ]
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine.key, mine.change_type) == (other.key, other.change_type)
        given = mine.json()  # The official client adds its defaults.
        assert other.json() == given or other.json().items() >= given.items()


def test_change_events_mean_what_they_mean_to_the_official_client(official):
    script = """
import json, sys
from datahub.emitter.serialization_helper import pre_json_transform
from datahub.metadata.schema_classes import MetadataChangeEventClass
events = [MetadataChangeEventClass.from_obj(entry) for entry in json.loads(sys.argv[1])]
aspects = [aspect for event in events for aspect in event.proposedSnapshot.aspects]
print(json.dumps([[a.ASPECT_NAME, pre_json_transform(a.to_obj())] for a in aspects]))
"""
    theirs = json.loads(official.run_python(script, json.dumps(EVENTS)))
    assert [[r.aspect, r.json()] for entry in EVENTS for r in decoded(entry)] == theirs
