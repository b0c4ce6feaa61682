"""The benchmarks' rows are what a real server could hold."""

from benchmarks import data
from metadata_assets.core.model.proposal import Proposal
from tests.support.strict import assert_stored_whole


def test_a_strict_server_stores_the_generated_rows_whole():
    rows = data.rows(300)
    assert_stored_whole([Proposal(urn, name, value.encode()) for urn, name, value, *_ in rows])
