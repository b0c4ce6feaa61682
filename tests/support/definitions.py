"""Recipes for Dagster's definitions, and ways to look at those."""

import dagster as dg

from tests.support.pipeline import source

WHOLE_COPY = source(
    "datahub",
    database_connection={"sqlalchemy_uri": "${SOURCE_URL}"},
    kafka_connection={"bootstrap": "${SOURCE_BROKERS}"},
)
REST = {"type": "datahub-rest", "config": {"server": "${TARGET}", "token": "${TARGET_TOKEN}"}}


def graph(definitions):
    dg.Definitions.validate_loadable(definitions)
    return {
        spec.key.to_user_string(): sorted(dep.asset_key.to_user_string() for dep in spec.deps)
        for spec in definitions.resolve_all_asset_specs()
    }


def selected(definitions, job):
    return {
        key.path[-1] for key in definitions.resolve_job_def(job).asset_layer.executable_asset_keys
    }
