"""The demo's made-up metadata is what a strict server would hold."""

import pytest
import yaml

from metadata_assets import demo
from tests.services.gms import conformance
from tests.support.pipeline import deliver, rest

pytestmark = pytest.mark.slow


def test_every_recipe_of_the_demo_is_stored_whole(gms):
    with demo.set_up() as made:
        for path in made.recipe_paths.values():
            recipe = yaml.safe_load(path.read_text()) | {"sink": rest(gms, mode="SYNC")}
            path.write_text(yaml.safe_dump(recipe))
            assert deliver(path)["outcome"] == "succeeded"
    assert (gms.skipped, gms.backlog.failed) == ([], [])
    assert {"datasetProfile", "schemaMetadata", "dataJobInfo"} < {p.aspect for p in gms.proposals}
    for sent in gms.proposals:
        if sent.change_type != "PATCH":
            unknown = conformance.inspect(sent.aspect, sent.value).unknown_fields
            assert [(sent.key, name) for _, name in unknown] == []
