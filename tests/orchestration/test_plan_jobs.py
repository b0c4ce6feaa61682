from xml.etree import ElementTree

import dagster as dg
import pytest
from markdown_it import MarkdownIt

from metadata_assets import build_definitions
from metadata_assets.orchestration import results
from tests.support.changing import Setup, dataset, tags

pytestmark = pytest.mark.slow

KEY = (dataset("a"), "globalTags")


def launch(setup, job, config=None, **options):
    definition = build_definitions(setup.recipe).resolve_job_def(f"copy_{job}")
    return definition.execute_in_process(config, raise_on_error=False, **options)


def shown(result):
    [output] = (it for it in result.all_events if it.is_successful_output)
    return output.step_output_data.metadata


def rows(table):
    """Dagster's log breaks the words of its own tables, and not those of one in Markdown."""
    assert isinstance(table, dg.MarkdownMetadataValue)
    page = MarkdownIt().enable("table").render(table.value)
    found = ElementTree.fromstring(page).iterfind("tbody/tr")
    return [[cell.text for cell in row] for row in found]


def test_a_table_keeps_text_as_text():
    text = r"a|b \| *c* `d` <img src=x> ![e](f) &amp; __g__"
    assert rows(results.markdown_table([{"what": text, "count": "1\n2"}])) == [[text, "1 2"]]


def test_a_plan_is_shown_as_tables(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.run((*KEY, tags("ByHand")))
    setup.offer((*KEY, tags("Gold")))
    metadata = shown(launch(setup, "plan"))
    assert rows(metadata["dangers"]) == [["tags lost (1 in all)", "ByHand", KEY[0]]]
    assert rows(metadata["counts"]) == [["dataset", "globalTags", "0", "1", "0", "0"]]
    assert rows(metadata["examples"])[0][2] == "+ tag Gold; - tag ByHand"
    assert "transformer" not in metadata["advice"].value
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


def test_the_undo_job_lists_the_runs_that_can_be_undone(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    ids = [setup.run((*KEY, tags(name))) for name in ("ByHand", "Gold")]
    with dg.DagsterInstance.ephemeral() as instance:
        for config, succeeds in (({}, True), ({"run_id": "x"}, False), ({"apply": True}, False)):
            ops = {"copy_undo_step": {"config": config}}
            result = launch(setup, "undo", {"ops": ops}, instance=instance)
            said = str(instance.all_logs(result.run_id))
            assert result.success == succeeds and said.index(ids[1]) < said.index(ids[0])
            assert "metadata-assets undo" not in said
    assert setup.contents() == {KEY: tags("Gold")}


def test_the_launchpad_lifts_the_brake(tmp_path, gms):
    setup = Setup(tmp_path, gms)
    setup.run((*KEY, tags("ByHand")))
    setup.configure(orchestration={"max_change_percent": 50})
    setup.offer((*KEY, tags("Gold")))
    assert not launch(setup, "run").success
    assert launch(setup, "run", tags={"metadata_assets/force": "true"}).success
    assert setup.contents() == {KEY: tags("Gold")}
