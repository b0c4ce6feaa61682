"""`plan`, `verify` and `undo` of the patches whose results were recorded from DataHub."""

import pytest

from metadata_assets.core.model.patch import SERVER_STAMP
from tests.support.changing import Setup, add_tag, dataset, tags
from tests.support.patch_cases import CASES, NOW, patch_record
from tests.support.pipeline import invoke

pytestmark = pytest.mark.slow

OF_DATASETS = (
    "ownership",
    "globalTags",
    "glossaryTerms",
    "upstreamLineage",
    "editableSchemaMetadata",
)


def without_times(value):
    if isinstance(value, dict):
        is_servers = value == SERVER_STAMP | {"time": NOW}
        return SERVER_STAMP if is_servers else {k: without_times(v) for k, v in value.items()}
    return list(map(without_times, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("aspect", OF_DATASETS)
def test_patches_are_planned_verified_and_undone(tmp_path, gms, aspect):
    cases = {dataset(case.name): case for case in CASES if case.aspect == aspect and case.result}
    server = Setup(tmp_path, gms)
    for urn, case in cases.items():
        server.edit(urn, "status", {"removed": False})
        if case.stored:
            server.edit(urn, aspect, case.stored)
    before = server.contents()
    records = [patch_record(urn, aspect, case.patch) for urn, case in cases.items()]
    planned = {change["urn"]: change["after"] for change in server.plan(*records)["changes"]}
    assert planned == {urn: without_times(cases[urn].result) for urn in planned}
    assert len(planned) > len(cases) / 2
    assert invoke("verify", server.recipe).returncode == 1
    run_id = server.run(*records)
    assert invoke("verify", server.recipe).returncode == 0
    assert server.undo(run_id).returncode == 0
    after = server.contents()
    assert {urn: after.get((urn, aspect)) for urn in planned} == {
        urn: before.get((urn, aspect)) for urn in planned
    }


def test_a_patch_that_will_be_refused_changes_nothing_in_the_plan(tmp_path):
    catalog, urn = Setup(tmp_path), dataset("a")
    catalog.run((urn, "globalTags", tags("old")))
    twice = [{"op": "remove", "path": "/tags/urn:li:tag:old"}] * 2
    [change] = catalog.plan(patch_record(urn, "globalTags", twice), add_tag(urn, "new"))["changes"]
    assert change["after"] == tags("old", "new")
