import pytest

from metadata_assets.sources.flink.columns import expressions

SCOPE = ["a", "b", "city", "DAY", "unit price", "it's", "true"]


def read(text):
    return [(*item.names, sorted(item.value.names())) for item in expressions.items(text, SCOPE)]


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("REGEXP_EXTRACT(a, '^[a-z]+')", ["a"]),
        ("JSON_EXTRACT(a, b)", ["a", "b"]),
        ("EXTRACT(DAY, a)", ["a"]),
        ("FLOOR(a, DAY)", ["a"]),
        ("FLOOR(DAY)", ["DAY"]),
        ("JSON_VALUE(a, '$.x', DEFAULT, b, ERROR)", ["a", "b"]),
        ("JSON_QUERY(a, '$', WITHOUT ARRAY, NULL, NULL)", ["a"]),
        ("CAST(a AS RecordType(INTEGER b, VARCHAR(3) city))", ["a"]),
        ("IF(a IS NOT NULL, null:RecordType(INTEGER b), 1000:INTERVAL DAY TO SECOND)", ["a"]),
        ("(a.b + unit price)", ["a", "unit price"]),
        ("IS DISTINCT FROM(a, it's)", ["a", "it's"]),
        ("hub.db.shout(a)", ["a"]),
        ("(a > 2030-01-01 00:00:00.5)", ["a"]),
        ("SEARCH(a, Sarg[(-∞.._UTF-16LE'x'', b'), [1..5); NULL AS TRUE])", ["a"]),
        ("COUNT(distinct$0 a) FILTER b", ["a", "b"]),
        ("CONCAT(a, ', ', b)", ["a", "b"]),
        ("CONCAT(a, 'the drivers', city')", ["a"]),
        ("CONCAT('x' AND city', a, ''')", ["a"]),
    ],
)
def test_the_columns_of_an_expression(expression, names):
    assert read(f"{expression} AS x, b") == [("x", names), ("b", ["b"])]


@pytest.mark.parametrize("expression", ["CONCAT('x', a, ', b, 'y')", "true"])
def test_text_that_can_be_read_in_two_ways_is_marked(expression):
    first, second = expressions.items(f"{expression} AS x, b", SCOPE)
    assert (first.value.kind, second.value.names()) == ("ambiguous", ["b"])


@pytest.mark.parametrize("text", ["f(a", "a)", "'open", "(" * 1000 + "a" + ")" * 1000])
def test_broken_text_is_refused(text):
    with pytest.raises(expressions.UnreadableError):
        read(text)
