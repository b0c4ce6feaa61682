import pytest

from metadata_assets import build_definitions
from tests.support.changing import Setup, dataset, tags

pytestmark = pytest.mark.slow

KEY = (dataset("a"), "globalTags")


def launch(setup, job, config=None, **options):
    definition = build_definitions(setup.recipe).resolve_job_def(f"copy_{job}")
    return definition.execute_in_process(config, raise_on_error=False, **options)


def shown(result):
    [output] = (it for it in result.all_events if it.is_successful_output)
    return output.step_output_data.metadata


def test_a_plan_is_shown_as_tables(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.run((*KEY, tags("ByHand")))
    setup.offer((*KEY, tags("Gold")))
    metadata = shown(launch(setup, "plan"))
    rows = {name: metadata[name].records[0].data for name in ("dangers", "counts", "examples")}
    assert rows["dangers"] == {"danger": "tags lost (1 in all)", "what": "ByHand", "urn": KEY[0]}
    assert rows["counts"]["changed"] == 1
    assert rows["examples"]["differences"] == "+ tag Gold; - tag ByHand"
    assert setup.contents() == {KEY: tags("ByHand")}


def test_an_undo_writes_only_once_it_is_told_to(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.run((*KEY, tags("ByHand")))
    wrong = setup.run((*KEY, tags("Gold")))
    for config, tag in (({}, "Gold"), ({"apply": True}, "ByHand")):
        ops = {"copy_undo_step": {"config": {"run_id": wrong, **config}}}
        result = launch(setup, "undo", {"ops": ops})
        assert result.success
        assert "1 to change" in shown(result)["summary"].value
        assert setup.contents() == {KEY: tags(tag)}


def test_the_launchpad_lifts_the_brake(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.run((*KEY, tags("ByHand")))
    setup.configure(orchestration={"max_change_percent": 50})
    setup.offer((*KEY, tags("Gold")))
    assert not launch(setup, "run").success
    assert launch(setup, "run", tags={"metadata_assets/force": "true"}).success
    assert setup.contents() == {KEY: tags("Gold")}
