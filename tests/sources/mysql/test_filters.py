"""Patterns that were written for other names than they are matched against."""

import pytest

pytestmark = pytest.mark.slow


def scan(host, stream="schemas", **config):
    config |= {"database": "full_shop", "profiling": {"enabled": True}}
    return host.scan(stream, **config)[1]


@pytest.mark.parametrize(
    ("key", "pattern", "form", "example"),
    [
        ("table_pattern", {"allow": ["orders"]}, "table", "orders"),
        ("table_pattern", {"allow": ["full_shop.archive", "^orders$"]}, "table", "orders"),
        ("table_pattern", {"deny": ["ORDERS"]}, "table", "orders"),
        ("table_pattern", {"allow": ["other_shop"]}, "table", "Größe, (netto) 表"),
        ("view_pattern", {"allow": ["ranked"]}, "view", "ranked"),
        ("procedure_pattern", {"allow": ["nightly"]}, "procedure", "nightly"),
        ("profile_pattern", {"allow": ["archive"]}, "table", "archive"),
        ("profile_pattern", {"deny": ["country"]}, "table.column", "customers.country"),
        ("domain", {"urn:li:domain:d": {"allow": ["orders"]}}, "table", "orders"),
    ],
)
def test_a_rule_that_lacks_its_database_gets_a_warning(host, shop, key, pattern, form, example):
    report = scan(host, "profiles" if key == "profile_pattern" else "schemas", **{key: pattern})
    [warning] = report.warnings
    assert f"`{key}" in warning and f"`database.{form}`" in warning
    assert warning.endswith(f"as in `full_shop.{example}`.")


def test_what_patterns_leave_out_is_counted_without_a_warning(host, shop):
    report = scan(
        host,
        table_pattern={"allow": ["full_shop.orders"], "deny": [".*_tmp"]},
        procedure_pattern={"deny": [".*"]},
    )
    left_out = [report.source[f"{kind}_filtered"] for kind in ("tables", "views", "procedures")]
    assert (report.source["tables"], left_out, report.warnings) == (1, [6, 9, 2], [])
    _, report = host.scan(database_pattern={"allow": ["full_shop"]})
    assert report.source["databases_filtered"] >= 1
