"""A source lets go of its threads and connections when its step ends."""

from dataclasses import replace
from datetime import UTC, timedelta

import pytest

from metadata_assets.core.errors import PermanentError
from metadata_assets.core.model.proposal import Batch, Proposal
from metadata_assets.core.model.results import Window
from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from tests.support.table import START, dataset

DAY = START.replace(tzinfo=UTC)


@pytest.mark.parametrize("window", [None, Window(DAY, DAY + timedelta(days=1))])
def test_a_failing_sink_closes_the_source(copy_recipe, gms, window):
    closed = []

    def read(config, scan):
        try:
            yield Batch([Proposal.of(dataset(1), "status", {"removed": False})], wait_for="stored")
            pytest.fail("It read on after the sink had failed.")
        finally:
            closed.append(True)

    gms.faults.fail(401)
    with opened(copy_recipe()) as run:
        run.pipeline.streams[0] = replace(run.pipeline.streams[0], read=read)
        with pytest.raises(PermanentError) as failure:  # It holds the frames, as Dagster does.
            Run.copy(run, window).execute_all()
        assert closed
        assert "401" in str(failure.value)
