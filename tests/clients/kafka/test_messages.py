import io
import json

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st

from metadata_assets.clients.kafka import schemas
from metadata_assets.clients.kafka.messages import LogDecoder, message_encoder, proposal_encoder
from metadata_assets.clients.kafka.registry import RegisteredSchema
from metadata_assets.core.errors import PermanentError, TransientError
from metadata_assets.core.model.proposal import Proposal
from tests.services.gms import LAYOUTS
from tests.services.gms.registry import Registry
from tests.services.gms.schemas import schema
from tests.services.topics import STAMP, change_log, dataset, profile

TEXT = st.text("a\0é表😀", max_size=5)
LONGS = st.integers(-(2**63), 2**63 - 1)
STAMPS = st.fixed_dictionaries({"time": LONGS, "actor": TEXT}, optional={"message": TEXT})
SYSTEM_METADATA = st.fixed_dictionaries(
    {},
    optional={
        "lastObserved": LONGS,
        "runId": TEXT,
        "pipelineName": st.text("aé", min_size=60, max_size=70),
        "properties": st.dictionaries(TEXT, TEXT, max_size=3),
        "schemaVersion": LONGS,
        "aspectModified": STAMPS,
    },
)
FULL = {"runId": "r", "version": "3", "schemaVersion": 2, "aspectCreated": STAMP}


def registry_of(layout="1.6"):
    registry = Registry(lambda: "")
    registry.use_layout(layout)
    return registry


def encoder_of(registry):
    schema_id = registry.add_topic("proposals", "mcp")
    return proposal_encoder(RegisteredSchema(schema_id, json.loads(registry.schemas[schema_id])))


def decoder_of(registry):
    return LogDecoder(lambda schema_id: json.loads(registry.schemas.get(schema_id, "null")))


def without_nulls(value):
    if not isinstance(value, dict):
        return value
    return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}


REGISTRY = registry_of()
ENCODE, DECODER = encoder_of(REGISTRY), decoder_of(REGISTRY)


@settings(max_examples=60)
@given(value=st.binary(max_size=200), system=SYSTEM_METADATA)
def test_a_proposal_reads_back_unchanged_with_nothing_added(value, system):
    record = Proposal(dataset("é表"), "status", value, json.dumps(system).encode())
    assert without_nulls(REGISTRY.decode(ENCODE(record))) == {
        "entityType": "dataset",
        "entityUrn": record.urn,
        "changeType": "UPSERT",
        "aspectName": "status",
        "aspect": {"value": value, "contentType": "application/json"},
        "systemMetadata": system,
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_proposal_takes_the_layout_and_id_that_the_registry_serves(layout):
    registry = registry_of(layout)
    record = Proposal(dataset(1), "status", b"[]", json.dumps(FULL).encode(), "PATCH", {"a": "b"})
    message = encoder_of(registry)(record)
    found = registry.decode(message)
    assert message[4] == (0 if layout.startswith("pre-") else 16)
    assert found["systemMetadata"]["runId"] == "r"
    assert found["aspect"]["contentType"] == "application/json-patch+json"
    assert (found["changeType"], found["headers"]) == ("PATCH", {"a": "b"})


@pytest.mark.parametrize(
    "system",
    [
        b'{"lastObserved": "today"}',
        b'{"lastObserved": true}',
        b'{"lastObserved": 9223372036854775808}',
        b'{"runId": 5}',
        b'{"runId": "\\ud800"}',
        b'{"properties": {"a": 1}}',
        b'{"aspectCreated": {"time": 1}}',
        b"[]",
    ],
)
def test_system_metadata_that_does_not_fit_is_refused(system):
    with pytest.raises(ValueError, match="does not fit the target's schema"):
        ENCODE(Proposal(dataset(1), "status", b"{}", system))


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        (b'{"lastObserved": "today"}', "`lastObserved` cannot be 'today'"),
        (b'{"aspectCreated": {"time": 1}}', "`actor` is missing"),
    ],
)
def test_a_refusal_names_the_field(system, cause):
    with pytest.raises(ValueError, match=f"schema: {cause}$"):
        ENCODE(Proposal(dataset(1), "status", b"{}", system))


def test_a_conditional_write_is_not_made_unconditional():
    old = schema("mcp")
    old["fields"].pop()
    with pytest.raises(ValueError, match="no `headers`"):
        proposal_encoder(RegisteredSchema(0, old))(
            Proposal("urn:li:tag:a", "status", headers={"a": "b"})
        )


@pytest.mark.parametrize("served", [schema("mcl"), schema("failed"), {"type": "string"}])
def test_a_topic_with_another_schema_is_refused(served):
    with pytest.raises(PermanentError, match=r"topic_routes|not usable"):
        proposal_encoder(RegisteredSchema(1, served))


def test_types_that_no_proposal_has_yet_are_written_as_fastavro_writes_them():
    pair = {"type": "record", "name": "Pair", "fields": [{"name": "left", "type": "double"}]}
    types = {
        "pair": pair,
        "pairs": {"type": "array", "items": "Pair"},
        "either": ["null", "string", "boolean"],
        "java": {"type": "string", "avro.java.string": "String"},
    }
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    fields.append({"name": "added", "type": "int", "default": 7})
    future = {"type": "record", "name": "Future", "fields": fields}
    value = {"pair": {"left": 0.5}, "pairs": [{"left": 2.0}], "either": False, "java": "x"}
    expected = io.BytesIO()
    fastavro.schemaless_writer(expected, future, value)
    assert (
        message_encoder(RegisteredSchema(1, future))(value) == b"\0\0\0\0\1" + expected.getvalue()
    )


def test_our_schemas_are_the_servers():
    canonical = to_parsing_canonical_form
    assert canonical(schemas.proposal()) == canonical(schema("mcp"))
    assert list(map(canonical, schemas.change_logs())) == [
        canonical(schema("mcl", layout)) for layout in reversed(LAYOUTS)
    ]


@pytest.mark.parametrize("served", LAYOUTS)
def test_a_log_is_read_whichever_layout_it_was_written_in(served):
    registry = registry_of(served)
    decoder = decoder_of(registry)
    for written in LAYOUTS:
        for system in (None, {}, FULL, {"aspectModified": STAMP}, {"version": "1"}):
            for created in (None, STAMP):
                log = change_log(7, systemMetadata=system, created=created)
                record = decoder.decode(registry.encode(log, layout=written))
                exact = registry_of(written)
                expected = without_nulls(exact.decode(exact.encode(log))["systemMetadata"])
                assert (record.urn, record.json()) == (dataset(7), profile(7))
                assert json.loads(record.system_metadata or "null") == expected


def test_schema_id_zero_is_looked_up_once():
    asked = []
    decoder = LogDecoder(lambda schema_id: asked.append(schema_id) or schema("mcl"))
    message = REGISTRY.encode(change_log(1), schema_id=0)
    assert [decoder.decode(message).urn for _ in range(2)] == [dataset(1)] * 2
    assert asked == [0]


def test_a_message_whose_schema_the_registry_has_forgotten_is_still_read():
    assert DECODER.decode(REGISTRY.encode(change_log(1), schema_id=999)).urn == dataset(1)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"", "does not start with a schema id"),
        (b'{"json": true}', "does not start with a schema id"),
        (REGISTRY.encode(change_log(), schema_id=999)[:-9], "no Avro schema 999"),
        (REGISTRY.encode(change_log())[:-9], "does not fit schema 19"),
        (REGISTRY.encode(change_log()) + b"more", "does not fit schema 19"),
        (REGISTRY.encode(change_log(aspect=None)), "lacks"),
    ],
)
def test_a_bad_message_is_named(message, words):
    with pytest.raises(ValueError, match=words):
        DECODER.decode(message)


@settings(max_examples=150)
@given(place=st.integers(5, 170), noise=st.binary(min_size=1, max_size=12))
def test_a_damaged_message_raises_nothing_but_a_parse_error(place, noise):
    message = REGISTRY.encode(change_log(systemMetadata=FULL | {"properties": {"a": "b"}}))
    try:
        record = DECODER.decode(message[:place] + noise + message[place + len(noise) :])
    except ValueError:
        return
    assert isinstance(record.value, bytes)


def test_a_registry_outage_is_not_a_parse_error():
    def unreachable(schema_id):
        raise TransientError("down")

    with pytest.raises(TransientError):
        LogDecoder(unreachable).decode(REGISTRY.encode(change_log()))
