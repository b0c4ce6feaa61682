"""Queued patches count as stored when their effects are, and only then."""

import pytest

from metadata_assets.core.model.compare import compare
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.engine.delivery.arrival import Reading, has_arrived, since_last_whole_value
from metadata_assets.state.pending import PendingRecord
from metadata_assets.transformers.fields import TAGS
from tests.support.changing import dataset, tags
from tests.support.patch_cases import CASES, patch_record

A = dataset("a")
AFTER_SENDING = b'{"lastObserved": 2000}'


def is_confirmed(records, value, system_metadata=None):
    group = [PendingRecord(seq, record, added_at=1) for seq, record in enumerate(records)]
    stored = Proposal.of(*records[0].key, value)
    stored.system_metadata = system_metadata
    reading = Reading(stored, compare(records[-1], stored, server=True))
    return has_arrived(since_last_whole_value(group), reading)


def adding(name):
    return patch_record(A, "globalTags", TAGS.patch(tags(name)))


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.stored and case.result], ids=lambda case: case.name
)
def test_a_patch_that_arrived_is_confirmed_in_any_company(case):
    record = patch_record(A, case.aspect, case.patch)
    assert is_confirmed([Proposal.of(*record.key, case.stored), record], case.result)
    assert is_confirmed([record, record], case.result)


def test_the_servers_stamp_on_one_patch_does_not_confirm_the_next():
    assert not is_confirmed([adding("a"), adding("b")], tags("a"), AFTER_SENDING)
    assert not is_confirmed([adding("a"), adding("b")], tags("b"), AFTER_SENDING)
    assert is_confirmed([adding("a"), adding("b")], tags("a", "b"), AFTER_SENDING)


def test_the_servers_stamp_on_a_patch_does_not_confirm_a_later_whole_value():
    records = [adding("a"), Proposal.of(A, "globalTags", tags("b"))]
    assert not is_confirmed(records, tags("a"), AFTER_SENDING)
    assert is_confirmed(records, tags("b"))


def test_a_create_that_the_server_drops_is_not_taken_for_an_overwrite():
    creating = Proposal.of(A, "globalTags", tags("b"))
    creating.change_type, creating.headers = "CREATE", {"If-None-Match": "*"}
    assert is_confirmed([Proposal.of(A, "globalTags", tags("a")), creating], tags("a"))
