"""Aspect rows shaped like those of DataHub's public showcase export.

There, half the rows are a column's key or status, the mean aspect has about 330 bytes and the
largest 55 KB, and a URN has about 110 characters.
"""

import json
import random
from datetime import timedelta
from itertools import count as counter
from itertools import islice

from metadata_assets.core.model import urn
from tests.support.table import START, AspectTable

_PLATFORMS = ("snowflake", "dbt", "postgres", "s3")
_WORDS = ("order", "customer", "amount", "status", "region", "product", "total", "line", "price")
_STAMP = {"time": 1_700_000_000_000, "actor": "urn:li:corpuser:ingestion"}
_ROWS_PER_STAMP = 50


def rows(count):
    """(urn, aspect, value, createdon, system metadata), oldest first."""
    aspects = (aspect for number in counter() for aspect in _table_aspects(number))
    for number, (entity, name, value) in enumerate(islice(aspects, count)):
        stamp = START + timedelta(seconds=number // _ROWS_PER_STAMP)
        system = {"lastObserved": 1_700_000_000_000 + number, "runId": "nightly", "version": "1"}
        yield entity, name, _compact(value), stamp, _compact(system)


def load_table(database, count):
    """A new aspect table in one of `tests.services`' databases."""
    table, pending = AspectTable(database), rows(count)
    while chunk := list(islice(pending, 20_000)):
        table.insert(chunk)
    analyze = "ANALYZE TABLE" if table.engine.dialect.name == "mysql" else "ANALYZE"
    table.execute(f"{analyze} metadata_aspect_v2")
    return table


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


def _name(number):
    return _PLATFORMS[number % 4], f"warehouse.analytics_{number % 40}.order_facts_{number}"


def _table_aspects(number):
    rng = random.Random(number)
    platform, name = _name(number)
    table, upstream = urn.dataset(platform, name), urn.dataset(*_name(number // 2))
    width = 140 if number % 60 == 59 else rng.randint(4, 18)
    columns = [f"{rng.choice(_WORDS)}_{rng.choice(_WORDS)}_{n}" for n in range(width)]
    container = f"urn:li:container:{number % 40:032x}"
    about = " ".join(rng.choices(_WORDS, k=45))
    terms = [{"urn": f"urn:li:glossaryTerm:{word}"} for word in rng.sample(_WORDS, 6)]
    owners = [
        {"owner": f"urn:li:corpGroup:{word}", "type": "TECHNICAL_OWNER"}
        for word in rng.sample(_WORDS, 4)
    ]
    for aspect, value in {
        "datasetKey": {"platform": urn.platform(platform), "name": name, "origin": "PROD"},
        "status": {"removed": False},
        "datasetProperties": {"name": name, "description": about, "customProperties": {}},
        "schemaMetadata": _schema(platform, name, columns),
        "upstreamLineage": _lineage(upstream, table, columns),
        "ownership": {"owners": owners, "lastModified": _STAMP},
        "glossaryTerms": {"terms": terms, "auditStamp": _STAMP},
        "globalTags": {"tags": [{"tag": f"urn:li:tag:{rng.choice(_WORDS)}"}]},
        "subTypes": {"typeNames": ["Table"]},
        "container": {"container": container},
        "domains": {"domains": [f"urn:li:domain:{rng.choice(_WORDS)}"]},
        "dataPlatformInstance": {"platform": urn.platform(platform)},
        "browsePathsV2": {"path": [{"id": container, "urn": container}]},
        "editableDatasetProperties": {"description": about, "created": _STAMP},
    }.items():
        yield table, aspect, value
    for column in columns[:7]:
        field = urn.schema_field(table, column)
        yield field, "schemaFieldKey", {"parent": table, "fieldPath": column}
        yield field, "status", {"removed": False}
        if rng.random() < 0.3:
            yield field, "documentation", {"documentations": [{"documentation": about[:250]}]}


def _schema(platform, name, columns):
    fields = [
        {
            "fieldPath": column,
            "nullable": True,
            "description": column.replace("_", " "),
            "type": {"type": {"com.linkedin.schema.StringType": {}}},
            "nativeDataType": "VARCHAR(255)",
        }
        for column in columns
    ]
    return {
        "schemaName": name,
        "platform": urn.platform(platform),
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": fields,
    }


def _lineage(upstream, table, columns):
    return {
        "upstreams": [{"dataset": upstream, "type": "TRANSFORMED", "auditStamp": _STAMP}],
        "fineGrainedLineages": [
            {
                "upstreamType": "FIELD_SET",
                "upstreams": [urn.schema_field(upstream, column)],
                "downstreamType": "FIELD",
                "downstreams": [urn.schema_field(table, column)],
            }
            for column in columns
        ],
    }
