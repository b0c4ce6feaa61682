from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.versioned import TableByKey
from tests.support.scans import new_scan
from tests.support.table import dataset


def test_a_lookup_tells_deleted_from_filtered_out(table):
    table.fill(2)
    block = table.source(urn_pattern={"deny": [".*t1,"]})["config"]
    kept, filtered, deleted = keys = [(dataset(n), "status") for n in range(3)]
    found = TableByKey(DataHubConfig.model_validate(block), new_scan()).look_up(keys)
    assert [record.key for record in found.records] == [kept]
    assert (found.filtered_out, found.deleted) == ([filtered], [deleted])
