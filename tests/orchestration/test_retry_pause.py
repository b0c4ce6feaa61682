import time

import pytest

from metadata_assets.orchestration.retry_pause import seconds_until_retry
from metadata_assets.recipe.outline import outline
from tests.support.pipeline import source, write_recipe


def test_a_request_under_a_clock_that_was_ahead_delays_no_retry(tmp_path):
    blocks = source("file", path="absent.json"), {"type": "console"}
    recipe = outline(write_recipe(tmp_path, *blocks, orchestration={"sensor_interval_seconds": 60}))
    assert seconds_until_retry(recipe, time.time(), 2) == pytest.approx(180, abs=30)
    assert seconds_until_retry(recipe, time.time() + 86400, 2) <= 0
