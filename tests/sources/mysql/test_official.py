"""Our output beside the official source's, from the same real servers."""

import pytest

from metadata_assets.sources.file import SOURCE as FILE
from tests.pipeline import source, write_recipe
from tests.scans import read_stream, values
from tests.sources.mysql.scanning import edges, short

SETTINGS = {
    "plain": {},
    "instance": {
        "platform_instance": "Eu",
        "env": "dev",
        "convert_urns_to_lowercase": True,
        "domain": {"urn:li:domain:all": {}, "urn:li:domain:shop": {"allow": ["full_shop"]}},
    },
}
# Those whose difference is in the docs. Their lineage and columns are compared below.
DIFFERENT = {"upstreamLineage", "dataJobInputOutput", "queryProperties", "querySubjects"}
DIFFERENT |= {"viewProperties"}


def comparable(key, value):
    if key[1] == "datasetProperties":
        value["customProperties"].pop("view_definition", None)
    elif key[1] == "dataJobInfo":
        value.pop("description", None)
    elif key[1] == "schemaMetadata":
        for field in value["fields"]:
            field["fieldPath"] = field["fieldPath"].replace("%%", "%")  # It doubles it in views.
            if "com.linkedin.schema.NullType" in field["type"]["type"]:
                del field["nativeDataType"]  # It calls spatial types BLOB, or null.
    return None if key[1] in DIFFERENT else value


@pytest.mark.parametrize("settings", SETTINGS)
def test_both_sources_agree(host, shop, official, tmp_path, settings):
    config = {"database_pattern": {"allow": ["full_"]}, **SETTINGS[settings]}
    output = tmp_path / "official.json"
    recipe = write_recipe(
        tmp_path,
        source(host.platform, **host.login(), **config),
        source("file", filename=str(output)),
    )
    done = official.run_cli("ingest", "-c", recipe)
    assert done.returncode == 0, done.stdout + done.stderr
    theirs = values(read_stream(FILE, "records", path=str(output))[0])

    ours, report = host.scan(**config)

    assert not report.warnings + report.failures
    assert ours.keys() == theirs.keys()
    assert len(ours) > 150
    for (name, aspect), value in ours.items():
        if aspect == "viewProperties":  # A view's columns have their tables' comments in ours.
            for field in ours[name, "schemaMetadata"]["fields"]:
                field.pop("description", None)
            assert value["viewLogic"].startswith(("select", "with"))
    for key in ours:
        assert comparable(key, ours[key]) == comparable(key, theirs[key]), key

    # On MySQL it writes a mixed-case database in lower case here, naming a table that is not there.
    known = {name.lower(): name for pair in edges(ours) for name in pair}
    misspelt = {name for pair in edges(theirs) for name in pair if name not in known.values()}
    assert all("full_billing.invoices" in name for name in misspelt)
    their_edges = {tuple(known[name.lower()] for name in pair) for pair in edges(theirs)}
    assert len(their_edges) > 35
    assert their_edges <= edges(ours)
    only_ours = {
        tuple(short(name).lower().removeprefix("eu.") for name in pair)
        for pair in edges(ours) - their_edges
    }
    assert only_ours == {
        ("full_shop.orderlines:line", "full_shop.mixedcase:linenumber"),
        ("full_shop.orderlines:orderid", "full_shop.mixedcase:orderid"),
        ("archive_orders", "full_shop.customers"),
    }
