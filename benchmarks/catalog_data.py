"""A generated warehouse for the catalog's benchmark: tables in layers, linked down to columns."""

import itertools
import random
from collections.abc import Iterator

from metadata_assets.model import aspects, urn
from metadata_assets.model.proposal import Proposal

_SUBJECTS = (
    "orders customers payments refunds shipments invoices products sessions clicks accounts "
    "ledgers campaigns tickets stores suppliers coupons reviews devices contracts budgets"
)
SUBJECTS = _SUBJECTS.split()
PLATFORMS = ("mysql", "kafka", "hive", "snowflake")
_MEASURES = ("id", "amount", "status", "created_at", "count", "code", "name", "score")
_STAMP = aspects.audit_stamp(1_700_000_000_000)
_LAYER = 500
"""Each table reads three of the `_LAYER` tables before it."""


def table(number: int) -> str:
    name = f"db{number % 40}.{SUBJECTS[number % len(SUBJECTS)]}_{number}"
    return urn.dataset(PLATFORMS[number % len(PLATFORMS)], name)


def columns(number: int) -> list[str]:
    rng = random.Random(number)
    names = (f"{rng.choice(SUBJECTS)[:-1]}_{rng.choice(_MEASURES)}" for _ in range(11))
    return list(dict.fromkeys(["id", *names]))


def proposals(size: int) -> Iterator[Proposal]:
    """Tables overlap in time, as in a real database: each one's aspects come in two sittings."""
    return itertools.islice(itertools.chain.from_iterable(map(_sitting, itertools.count())), size)


def _sitting(number: int) -> Iterator[Proposal]:
    values = [(table(number), name, value) for name, value in _scanned(number).items()]
    if (earlier := number // 2) and number % 2:
        values += [(table(earlier), name, value) for name, value in _curated(earlier).items()]
    for column in columns(number)[:2]:
        field = urn.schema_field(table(number), column)
        values.append((field, "schemaFieldKey", {"parent": table(number), "fieldPath": column}))
        values.append((field, "status", {"removed": False}))
    system = aspects.dumps({"lastObserved": _STAMP["time"] + number, "runId": "benchmark"})
    for entity, name, value in values:
        yield Proposal(entity, name, aspects.dumps(value), system)


def _scanned(number: int) -> dict[str, aspects.Json]:
    rng = random.Random(number)
    platform, name, env = urn.parts(table(number))
    container = f"urn:li:container:{number % 40:032x}"
    sources = rng.sample(range(max(0, number - _LAYER), number), min(3, number))
    return {
        "datasetKey": {"platform": platform, "name": name, "origin": env},
        "status": {"removed": False},
        "subTypes": {"typeNames": ["Table"]},
        "container": {"container": container},
        "dataPlatformInstance": {"platform": platform},
        "browsePathsV2": {"path": [{"id": container, "urn": container}]},
        "datasetProperties": {
            "name": name.partition(".")[2],
            "description": f"Daily {' and '.join(rng.sample(SUBJECTS, 3))}, one row per event.",
            "customProperties": {"engine": "InnoDB"},
            "tags": [],
        },
        "schemaMetadata": {
            "schemaName": name,
            "platform": platform,
            "version": 0,
            "hash": "",
            "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
            "fields": [_field(column) for column in columns(number)],
        },
        "upstreamLineage": {
            "upstreams": [
                {"dataset": table(source), "type": "TRANSFORMED", "auditStamp": _STAMP}
                for source in sources
            ],
            "fineGrainedLineages": [
                {
                    "upstreamType": "FIELD_SET",
                    "upstreams": [urn.schema_field(table(source), "id")],
                    "downstreamType": "FIELD",
                    "downstreams": [urn.schema_field(table(number), "id")],
                }
                for source in sources
            ],
        },
    }


def _field(column: str) -> aspects.Json:
    return {
        "fieldPath": column,
        "type": {"type": {"com.linkedin.schema.StringType": {}}},
        "nativeDataType": "VARCHAR(64)",
        "nullable": True,
        "description": f"The {column.replace('_', ' ')}.",
    }


def _curated(number: int) -> dict[str, aspects.Json]:
    owner = {"owner": f"urn:li:corpuser:user{number % 200}", "type": "TECHNICAL_OWNER"}
    term = {"urn": f"urn:li:glossaryTerm:term{number % 100}"}
    return {
        "ownership": {"owners": [owner], "lastModified": _STAMP},
        "globalTags": {"tags": [{"tag": f"urn:li:tag:tier{number % 4}"}]},
        "glossaryTerms": {"terms": [term], "auditStamp": _STAMP},
        "domains": {"domains": [f"urn:li:domain:domain{number % 12}"]},
    }
