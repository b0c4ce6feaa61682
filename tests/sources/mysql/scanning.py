"""Scans a test server, and picks its output apart."""

from typing import NamedTuple

from metadata_assets.core.model import urn
from metadata_assets.sources import SourceChoice
from tests.services.mysql import MySQL
from tests.support.scans import read_stream, values
from tests.support.strict import assert_stored_whole

EVERYTHING = {
    f"include_field_{name}": True
    for name in ("quantiles", "histogram", "distinct_value_frequencies", "sample_values")
}
"""The profile figures that are off by default."""


class Host(NamedTuple):
    platform: str
    server: MySQL

    def login(self, account=None):
        account = account or self.server
        names = ("host_port", "username", "password")
        return {name: getattr(account, name) for name in names}

    def scan(self, stream="schemas", account=None, **config):
        """Each key's value, and the report."""
        source = SourceChoice.find(self.platform)
        records, report = read_stream(source, stream, **self.login(account), **config)
        assert not [record.urn for record in records if urn.problem(record.urn)]
        assert_stored_whole(records)
        return values(records), report

    def dataset(self, database, table):
        return urn.dataset(self.platform, f"{database.name}.{table}")


def short(name):
    """`db.table` for a dataset, and `db.table:column` for a column."""
    parts = urn.parts(name)
    return f"{short(parts[0])}:{parts[1]}" if urn.entity_type(name) == "schemaField" else parts[1]


def datasets(found):
    return {short(name) for name, aspect in found if aspect == "datasetProperties"}


def edges(found):
    """All lineage, as pairs of upstream and downstream URNs."""
    pairs = set()
    for (name, aspect), value in found.items():
        if aspect in ("upstreamLineage", "dataJobInputOutput"):
            inputs = [edge["dataset"] for edge in value.get("upstreams", ())]
            inputs += value.get("inputDatasets", []) + value.get("inputDatajobs", [])
            pairs |= {(upstream, name) for upstream in inputs}
            pairs |= {(name, output) for output in value.get("outputDatasets", ())}
            for column in value.get("fineGrainedLineages", ()):
                pairs |= {
                    (up, down) for up in column["upstreams"] for down in column["downstreams"]
                }
    return pairs
