"""Our output beside the official source's, from the same real servers."""

import pytest

from metadata_assets.sources.file import SOURCE as FILE
from tests.sources.mysql.scanning import EVERYTHING, edges, short
from tests.support.pipeline import source, write_recipe
from tests.support.scans import read_stream, values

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


def from_official(host, official, folder, config):
    output = folder / "official.json"
    recipe = write_recipe(
        folder,
        source(host.platform, **host.login(), **config),
        source("file", filename=str(output)),
    )
    done = official.run_cli("ingest", "-c", recipe)
    assert done.returncode == 0, done.stdout + done.stderr
    return values(read_stream(FILE, "records", path=str(output))[0])


@pytest.mark.parametrize("settings", SETTINGS)
def test_both_sources_agree(host, shop, official, tmp_path, settings):
    config = {"database_pattern": {"allow": ["full_"]}, **SETTINGS[settings]}
    theirs = from_official(host, official, tmp_path, config)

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


MEASURED = {
    "id INT PRIMARY KEY": "{n}",
    "few TINYINT": "nullif({n} % 5, 0)",
    "nineteen INT": "{n} % 19",
    "twenty BIGINT": "{n} % 20 * 7 - 30",
    "price DECIMAL(8,2)": "{n} % 64 * 1.25",
    "ratio FLOAT": "{n} % 7 * 1.1",
    "weight DOUBLE": "{n} % 41 * 0.25",
    "nothing INT": "NULL",
    "word VARCHAR(9)": "concat('ä', {n} % 59)",
    "prose TEXT": "concat('t', {n} % 60)",
    "size ENUM('s','l')": "1 + {n} % 2",
    "day DATE": "'2020-01-01' + INTERVAL {n} % 9 DAY",
    "seen DATETIME(3)": "'2020-01-01' + INTERVAL {n} % 9 * 1.5 SECOND",
    "made YEAR": "2000 + {n} % 3",
}


def test_both_profilers_agree(host, official, tmp_path):
    database = host.server.create_database()
    rows = ", ".join(f"({', '.join(MEASURED.values()).format(n=n)})" for n in range(90))
    database.execute(
        f"CREATE TABLE t ({', '.join(MEASURED)})",
        f"INSERT INTO t VALUES {rows}",
        "CREATE TABLE unused (n INT)",
    )
    config = {"database": database.name, "profiling": {"enabled": True, **EVERYTHING}}
    theirs = from_official(host, official, tmp_path, config)

    ours, report = host.scan("profiles", **config)

    assert (len(ours), report.warnings) == (2, [])
    for key, profile in ours.items():
        fields = profile.pop("fieldProfiles", []), theirs[key].pop("fieldProfiles", [])
        assert profile | {"timestampMillis": 0} == theirs[key] | {"timestampMillis": 0}
        for field, expected in zip(*fields, strict=True):
            # It asks for quantiles with SQL that neither server has.
            assert bool(field.pop("quantiles", None)) == ("histogram" in expected)
            if host.platform == "mariadb" and "stdev" in expected:  # That server rounds it.
                stdev = float(expected.pop("stdev"))
                assert float(field.pop("stdev")) == pytest.approx(stdev, abs=1e-4)
            if field["fieldPath"] == "price":  # It turns decimals into floats.
                field["min"] = str(float(field["min"]))
                bounds = field["histogram"]["boundaries"]
                bounds[:] = [str(float(bound)) for bound in bounds]
            assert field == expected
