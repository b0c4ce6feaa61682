import pytest

from tests.support.changing import dataset, owners, tags
from tests.support.pipeline import invoke

pytestmark = pytest.mark.slow

URNS = [dataset(n) for n in range(10)]
BRAKE = {"max_change_percent": 20}


def tagged(count):
    return [(urn, "globalTags", tags("Gold" if n < count else "Old")) for n, urn in enumerate(URNS)]


def run(setup, records, *flags):
    setup.offer(*records)
    return invoke("run", setup.recipe, *flags)


def test_it_stops_a_run_past_the_limit_until_it_is_forced_once(server):
    server.run(*tagged(0))
    server.configure(orchestration=BRAKE)
    assert run(server, tagged(2)).returncode == 0
    before, result = server.contents(), run(server, tagged(5))
    assert (result.returncode, server.contents()) == (1, before)
    assert "3 of 10 aspects" in result.stderr
    assert "Tags lost: 3" in result.stderr
    assert run(server, tagged(5), "--force").returncode == 0
    assert server.contents()[URNS[4], "globalTags"] == tags("Gold")
    assert run(server, tagged(10)).returncode == 1


def test_new_aspects_pass(server):
    server.configure(orchestration=BRAKE)
    assert run(server, tagged(0)[:1]).returncode == 0
    assert run(server, tagged(0)).returncode == 0
    assert run(server, tagged(10)).returncode == 1


def test_a_renamed_recipe_is_stopped_too(server):
    server.configure(orchestration=BRAKE)
    server.run(*tagged(0))
    assert run(server, tagged(10)).returncode == 1
    server.recipe = server.recipe.rename(server.recipe.with_name("renamed.yml"))
    assert "10 of 10 aspects" in run(server, tagged(10)).stderr
    assert server.contents()[URNS[0], "globalTags"] == tags("Old")


def test_a_stale_entity_counts_with_all_its_aspects(server):
    values = {"status": {"removed": False}, "globalTags": tags("Old"), "ownership": owners("kim")}
    records = [(urn, aspect, value) for urn in URNS for aspect, value in values.items()]
    server.configure(
        {"stateful_ingestion": {"enabled": True}}, orchestration=BRAKE, pipeline_name="p"
    )
    server.run(*records)
    assert "Entities removed as stale: 3" in run(server, records[:21]).stderr


def test_an_incremental_copy_is_measured_against_all_that_it_copied(copy_recipe, table, gms):
    recipe = copy_recipe(top={"orchestration": BRAKE})
    for version, changed, code in ((1, 10, 0), (2, 2, 0), (3, 3, 1)):
        for urn in URNS[:changed]:
            table.write(urn, "globalTags", tags(f"v{version}"))
        result = invoke("run", recipe)
        assert result.returncode == code
    assert "3 of 10 aspects" in result.stderr
