"""The sources and transformers of acryl-datahub, known without installing it."""

import re
from difflib import get_close_matches

PACKAGE = "acryl-datahub"
VERSION = "1.7.0.19"
"""The version that we test with. The tables below come from it, and a test compares them."""

_SOURCES = """
    abs aerospike airbyte athena azure-ad azure-data-factory bigid bigquery bigquery-queries
    cassandra clickhouse clickhouse-usage cockroachdb confluence csv-enricher cube databricks
    datahub datahub-apply datahub-business-glossary datahub-debug datahub-documents datahub-gc
    datahub-lineage-file datahub-mock-data dataplex db2 dbt dbt-cloud delta-lake demo-data dlt doris
    dremio druid dynamodb elasticsearch excel fabric-data-factory fabric-onelake feast file fivetran
    flink gcs github-documents glue google-drive grafana hana hex hive hive-metastore iceberg
    informatica informix json-schema kafka kafka-connect kinesis langfuse ldap looker lookml mariadb
    matillion-dpc metabase microstrategy mlflow mode mongodb montecarlo mssql mssql-odbc mysql neo4j
    nifi notion odcs okta omni openapi oracle pinecone postgres powerbi powerbi-report-server preset
    presto presto-on-hive pulsar qlik-sense quicksight rdf redash redshift s3 sac sagemaker
    salesforce sap-datasphere sigma slack snaplogic snowflake snowflake-queries snowflake-summary
    snowplow sql-queries sqlalchemy sqlmesh starburst-trino-usage starrocks superset tableau
    teradata thoughtspot tidb timescaledb trino unity-catalog vertexai vertica
    """
_TRANSFORMERS = """
    add_dataset_dataproduct add_dataset_domain add_dataset_ownership add_dataset_properties
    add_dataset_tags add_dataset_terms add_domain add_ownership domain_mapping_based_on_tags
    extract_dataset_tags extract_ownership_from_tags mark_dataset_status
    pattern_add_dataset_dataproduct pattern_add_dataset_domain pattern_add_dataset_ownership
    pattern_add_dataset_schema_tags pattern_add_dataset_schema_terms pattern_add_dataset_tags
    pattern_add_dataset_terms pattern_add_domain pattern_add_ownership
    pattern_cleanup_dataset_usage_user pattern_cleanup_ownership replace_external_url
    replace_external_url_container set_attribution set_browse_path set_dataset_browse_path
    simple_add_dataset_dataproduct simple_add_dataset_domain simple_add_dataset_ownership
    simple_add_dataset_properties simple_add_dataset_tags simple_add_dataset_terms simple_add_domain
    simple_add_ownership simple_remove_dataset_ownership tags_to_structured_properties tags_to_term
    """
SOURCES = frozenset(_SOURCES.split())
TRANSFORMERS = frozenset(_TRANSFORMERS.split())

WRITE_TO_SERVER = frozenset({"datahub-documents", "datahub-gc", "tags_to_term"})
"""These types change the server by themselves, past the sink. `glue`, `snowplow` and `unity-
catalog` do so only to define a structured property, and are stopped when they try."""

# The types that have no extra of their own name, each with the packages that it needs.
_NO_EXTRA: dict[str, list[str]] = {
    "csv-enricher": [],
    "datahub-apply": [],
    "datahub-mock-data": [],
    "demo-data": [],
    "file": [],
    "sqlmesh": ["sqlmesh>=0.200"],  # It pins another sqlglot than the client's extras do.
}
# Where Dagster has a platform's icon under another name than the type's first word.
_KINDS = {
    "abs": "azure",
    "csv-enricher": "csv",
    "dataplex": "gcp",
    "dbt-cloud": "dbtcloud",
    "delta-lake": "deltalake",
    "demo-data": "datahub",
    "dynamodb": "aws",
    "fabric-onelake": "onelake",
    "glue": "aws",
    "google-drive": "googledrive",
    "hana": "sap",
    "hive": "hadoop",
    "hive-metastore": "hadoop",
    "json-schema": "json",
    "kinesis": "aws",
    "lookml": "looker",
    "mssql": "sqlserver",
    "mssql-odbc": "sqlserver",
    "preset": "superset",
    "qlik-sense": "qlik",
    "quicksight": "aws",
    "sac": "sap",
    "sqlalchemy": "sql",
    "starburst-trino-usage": "trino",
    "timescaledb": "postgres",
    "unity-catalog": "databricks",
    "vertexai": "gcp",
}


def is_path(name: str) -> bool:
    """Tells whether a `type` is a class's dotted path."""
    return "." in name or ":" in name


def may_be_registered(name: str, known: frozenset[str]) -> bool:
    """Tells whether a package may register this short name, which is no slip for a known one."""
    similar = get_close_matches(name, known, cutoff=0.93)
    return bool(re.fullmatch(r"\w[\w-]*", name)) and all(it in name for it in similar)


def requirements(source: str | None, version: str) -> list[str]:
    """Lists the packages to install for a source, or with None for transformers alone."""
    own = [source] if source in SOURCES and source not in _NO_EXTRA else []
    extras = ",".join(sorted(["datahub-rest", *own]))
    return [f"{PACKAGE}[{extras}]=={version}", *_NO_EXTRA.get(source or "", ())]


def kind(source: str) -> str:
    """Returns the Dagster kind, which picks the icon."""
    return _KINDS.get(source, source.partition("-")[0]) if source in SOURCES else "python"
