"""The made-up shop: its tables, warehouse, dashboards and the teams that own them."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from metadata_assets.core.model import urn
from metadata_assets.core.model.aspects import Json, audit_stamp

Write = tuple[int, str, dict[str, Json]]
"""A day, an entity and the aspects that were written to it."""

INGESTION = "urn:li:corpuser:ingestion"


class ShopTable(NamedTuple):
    team: str
    description: str
    columns: str
    """Pairs of `name:type`, separated by spaces."""


TABLES = {
    "orders": ShopTable(
        "checkout",
        "One row for each order, written at checkout.",
        "order_id:bigint customer_id:bigint status:varchar(16) amount:decimal(10,2) "
        "currency:char(3) created_at:datetime",
    ),
    "order_items": ShopTable(
        "checkout",
        "The lines of each order.",
        "order_id:bigint product_id:bigint quantity:int unit_price:decimal(10,2)",
    ),
    "payments": ShopTable(
        "finance",
        "Charges and refunds, as the payment provider confirms them.",
        "payment_id:bigint order_id:bigint amount:decimal(10,2) method:varchar(9) paid_at:datetime",
    ),
    "customers": ShopTable(
        "growth",
        "Registered customers. 注册客户。",
        "customer_id:bigint email:varchar(255) country:char(2) signed_up_at:datetime",
    ),
    "products": ShopTable(
        "merchandising",
        "Everything that is or was for sale.",
        "product_id:bigint title:varchar(200) category:varchar(60) price:decimal(10,2)",
    ),
    "shipments": ShopTable(
        "logistics",
        "Parcels, from the warehouse to the door.",
        "shipment_id:bigint order_id:bigint carrier:varchar(40) shipped_at:datetime",
    ),
}
_REGIONS = ("at", "be", "ch", "de", "dk", "es", "fi", "fr", "ie", "it", "nl", "no", "pl", "se")
_GRAINS = ("hourly", "daily", "weekly", "monthly")
_TYPES = {
    "bigint": "Number",
    "int": "Number",
    "decimal": "Number",
    "datetime": "Time",
    "enum": "Enum",
}
SCRATCH_TABLE = urn.dataset("mysql", "shop.tmp_export")
"""The table that the demo deletes at the source, after the first copy."""
ORDERS = urn.dataset("mysql", "shop.orders")
"""The table from which the demo and the tutorial drop a column."""
_RETENTION = "urn:li:structuredProperty:shop.retention_days"


def writes(random: Random, days: int) -> Iterator[Write]:
    """Yields all writes to the sample DataHub. Each aspect's writes come oldest first."""
    yield from _teams_and_labels()
    for name, (team, description, spec) in TABLES.items():
        columns = dict(column.split(":") for column in spec.split())
        table = urn.dataset("mysql", f"shop.{name}")
        yield 1, table, _dataset("mysql", f"shop.{name}", description, columns, team)
        yield from _warehouse(random, days, name, table, columns)
        yield from _changes(days, name, table, columns)
    about = "Left over from a one-off export."
    scratch = _dataset("mysql", "shop.tmp_export", about, {"id": "bigint"}, team)
    yield days - 2, SCRATCH_TABLE, scratch
    # These belong to the source instance, and are not copied.
    yield 0, "urn:li:globalSettings:0", {"globalSettingsInfo": {}}
    yield 2, "urn:li:dataHubSecret:warehouse", {"dataHubSecretValue": {"name": "w", "value": "-"}}


def _teams_and_labels() -> Iterator[Write]:
    for team in sorted({table.team for table in TABLES.values()}):
        info = {"displayName": team.title(), "admins": [], "members": [], "groups": []}
        yield 0, f"urn:li:corpGroup:{team}", {"corpGroupInfo": info}
        yield 0, f"urn:li:domain:{team}", {"domainProperties": {"name": team.title()}}
    for tag, meaning in (("pii", "Holds personal data."), ("gold", "Reviewed and monitored.")):
        yield 0, f"urn:li:tag:{tag}", {"tagProperties": {"name": tag, "description": meaning}}
    term = {
        "name": "Revenue",
        "definition": "Paid amounts, less refunds.",
        "termSource": "INTERNAL",
    }
    yield 0, "urn:li:glossaryTerm:revenue", {"glossaryTermInfo": term}
    definition = {
        "qualifiedName": "shop.retention_days",
        "valueType": "urn:li:dataType:datahub.number",
        "entityTypes": ["urn:li:entityType:datahub.dataset"],
    }
    yield 0, _RETENTION, {"propertyDefinition": definition}


def _changes(days: int, name: str, table: str, columns: dict[str, str]) -> Iterator[Write]:
    retention = {"propertyUrn": _RETENTION, "values": [{"double": 730.0}]}
    yield days // 4, table, {"structuredProperties": {"properties": [retention]}}
    tag = "pii" if name == "customers" else "gold"
    yield days // 3, table, {"globalTags": {"tags": [{"tag": f"urn:li:tag:{tag}"}]}}
    if "amount" in columns:
        terms = {"terms": [{"urn": "urn:li:glossaryTerm:revenue"}], "auditStamp": audit_stamp()}
        yield days // 2, table, {"glossaryTerms": terms}
    if name == "orders":
        columns = columns | {"coupon": "varchar(32)"}
        yield days // 2, table, {"schemaMetadata": _schema("mysql", "shop.orders", columns)}
        columns["status"] = "enum('placed','paid','shipped','returned')"
        yield days - 20, table, {"schemaMetadata": _schema("mysql", "shop.orders", columns)}


def _warehouse(
    random: Random, days: int, name: str, table: str, columns: dict[str, str]
) -> Iterator[Write]:
    """Yields a staged copy of the table, regional summaries of that, and a dashboard."""
    team, staged_name = TABLES[name].team, f"analytics.staging.stg_{name}"
    staged = urn.dataset("snowflake", staged_name)
    aspects = _dataset("snowflake", staged_name, f"A nightly copy of shop.{name}.", columns, team)
    copied = {column: column for column in columns}
    yield 3, staged, aspects | {"upstreamLineage": _lineage(table, staged, copied)}
    key, dashboard_inputs = next(iter(columns)), []
    for region in _REGIONS:
        for grain in _GRAINS:
            mart_name = f"analytics.{region}.{name}_{grain}"
            mart, day = urn.dataset("snowflake", mart_name), random.randrange(4, days - 30)
            mart_columns = {"period": "datetime", key: "bigint", "total": "bigint"}
            about = f"{grain.title()} totals for the {region.upper()} store."
            yield day, mart, _dataset("snowflake", mart_name, about, mart_columns, team)
            if region == _REGIONS[0]:
                dashboard_inputs.append({"destinationUrn": mart})
                origins = {key: key}
                if grain == "daily" and "amount" in columns:
                    origins["total"] = "amount"
                yield day, mart, {"upstreamLineage": _lineage(staged, mart, origins)}
            elif random.random() < 0.05:
                yield day + 25, mart, {"status": {"removed": True}}
    stamps = {"created": audit_stamp(), "lastModified": audit_stamp()}
    title = f"{name.replace('_', ' ').title()} overview"
    info = {
        "title": title,
        "description": "",
        "lastModified": stamps,
        "datasetEdges": dashboard_inputs,
    }
    yield days - 30, urn.make("dashboard", "superset", name), {"dashboardInfo": info}


def _dataset(
    platform: str, name: str, description: str, columns: dict[str, str], team: str
) -> dict[str, Json]:
    owner = {"owner": f"urn:li:corpGroup:{team}", "type": "TECHNICAL_OWNER"}
    return {
        "datasetKey": {"platform": urn.platform(platform), "name": name, "origin": "PROD"},
        "datasetProperties": {"name": name.rpartition(".")[2], "description": description},
        "schemaMetadata": _schema(platform, name, columns),
        "ownership": {"owners": [owner], "lastModified": audit_stamp(actor=INGESTION)},
        "domains": {"domains": [f"urn:li:domain:{team}"]},
        "subTypes": {"typeNames": ["Table"]},
        "status": {"removed": False},
    }


def _schema(platform: str, name: str, columns: dict[str, str]) -> Json:
    def field(path: str, native: str) -> Json:
        kind = _TYPES.get(native.partition("(")[0], "String")
        type: Json = {"type": {f"com.linkedin.schema.{kind}Type": {}}}
        return {"fieldPath": path, "nativeDataType": native, "type": type}

    return {
        "schemaName": name,
        "platform": urn.platform(platform),
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
        "fields": [field(*column) for column in columns.items()],
    }


def _lineage(upstream: str, downstream: str, origins: dict[str, str]) -> Json:
    """`origins` gives, for each downstream column, the upstream one that it is made from."""
    return {
        "upstreams": [{"dataset": upstream, "type": "TRANSFORMED", "auditStamp": audit_stamp()}],
        "fineGrainedLineages": [
            {
                "upstreamType": "FIELD_SET",
                "upstreams": [urn.schema_field(upstream, origin)],
                "downstreamType": "FIELD",
                "downstreams": [urn.schema_field(downstream, column)],
            }
            for column, origin in origins.items()
        ],
    }
