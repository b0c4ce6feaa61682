"""Two recipes with one name do not share a checkpoint that is for other records."""

import pytest

from metadata_assets.core.errors import UsageError
from tests.support.pipeline import deliver, invoke, rest, write_recipe


@pytest.fixture
def recipe_in(tmp_path, table, gms):
    table.fill(2)

    def write(folder, allow, **top):
        (tmp_path / folder).mkdir(exist_ok=True)
        block = table.source(urn_pattern={"allow": [allow]})
        return write_recipe(tmp_path / folder, block, rest(gms), **top)

    return write


@pytest.mark.parametrize("top", [{}, {"pipeline_name": "same"}])
def test_another_file_with_other_filters_is_refused(table, gms, recipe_in, top):
    deliver(recipe_in("a", ".*t0,", **top))
    with pytest.raises(UsageError, match="`pipeline_name` of its own"):
        deliver(recipe_in("b", ".*t1,", **top))
    deliver(recipe_in("b", ".*t1,", pipeline_name="other"))
    assert gms.aspects == table.current


def test_a_recipe_may_be_moved_or_edited(recipe_in):
    for folder, allow in (("a", ".*t0,"), ("b", ".*t0,"), ("b", ".*t1,")):
        assert deliver(recipe_in(folder, allow))["outcome"] == "succeeded"


def test_a_reset_hands_the_state_over(table, gms, recipe_in):
    deliver(recipe_in("a", ".*t0,"))
    recipe = recipe_in("b", ".*")
    assert invoke("state", "reset", recipe).returncode == 0
    deliver(recipe)
    assert gms.aspects == table.current
