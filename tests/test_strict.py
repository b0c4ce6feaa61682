"""The check that sources and transformers rely on can fail."""

import pytest

from metadata_assets.core.model.proposal import Proposal
from tests.support.strict import assert_stored_whole


@pytest.mark.parametrize(
    ("urn", "value"),
    [("urn:li:tag:a", {"removed": 1}), ("urn:li:tag:a", {"n": 1}), ("urn:li:tag:a (b)", {})],
    ids=["refused", "trimmed", "skipped"],
)
def test_each_kind_of_loss_fails_it(urn, value):
    with pytest.raises(AssertionError):
        assert_stored_whole([Proposal.of(urn, "status", value)])
