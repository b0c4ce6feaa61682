import pytest

from metadata_assets.state.reasons import group_of


@pytest.mark.parametrize(
    ("reason", "group"),
    [
        ("403: no right to urn:li:tag:a, nor urn:li:tag:b.", "403: no right to <urn>, nor <urn>."),
        ("422: Invalid urn:li:tag:PII (high): bad", "422: Invalid <urn>: bad"),
        (
            '422: /fields/12/type :: "BLOB" is no symbol',
            "422: /fields/<n>/type :: <value> is no symbol",
        ),
        ("500: can't read 'x y' at 1,024", "500: can't read <value> at <n>"),
        ('422: {"tags":[{"tag":"a"}]} is invalid', "422: <value> is invalid"),
        ("422: rejected {name=a, id=7}", "422: rejected <value>"),
        ("422: Unknown aspect forms for entity dataset",) * 2,
    ],
)
def test_urns_and_values_are_masked(reason, group):
    assert group_of(reason, "urn:li:tag:PII (high)") == group
