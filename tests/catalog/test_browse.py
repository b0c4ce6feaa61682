import pytest

from metadata_assets.core.errors import UsageError
from tests.catalog import shop as s
from tests.catalog.shelf import change, removed, table

pytestmark = pytest.mark.slow


def test_platforms_hold_containers_and_flows_hold_jobs(shop):
    assert {"/mysql", "/flink", "/tag"} <= set(shop.ls().path)
    listed = shop.ls("mysql/")
    assert list(zip(listed.urn, listed.children, strict=True)) == [(s.DATABASE, 4), (s.DRAFT, 0)]
    inside = [s.CUSTOMERS, s.ORDERS, s.ARCHIVE, s.REFUNDS]
    assert list(shop.ls("/MySQL/shop").urn) == list(shop.ls(s.DATABASE).urn) == inside
    assert list(shop.ls("/flink/sum_revenue").urn) == [s.JOB]
    assert s.RETIRED in list(shop.ls("/mysql/shop", include_removed=True).urn)


@pytest.mark.parametrize(
    ("path", "message"),
    [("/mysql/shpo", "Did you mean `shop`"), ("/mysql/shop/orders/orders", "holds nothing")],
)
def test_a_wrong_path_says_where_it_went_wrong(shop, path, message):
    with pytest.raises(UsageError, match=message):
        shop.ls(path)


def test_every_listed_path_leads_to_its_entity(shelf):
    odd, orphan = table("odd"), table("orphan")
    shelf.put(
        change(odd, "datasetProperties", {"name": "100% a/b "}),
        change(orphan, "container", {"container": s.DATABASE}),
        removed(s.DATABASE),
    )
    listed = shelf.ls("/mysql")
    assert [shelf.ls(path).urn.item() for path in listed.path] == [odd, orphan]


@pytest.mark.parametrize("length", [1, 3])
def test_containers_that_hold_each_other_are_listed(shelf, length):
    ring = [f"urn:li:container:{number}" for number in range(length)]
    links = zip([table("inside"), *ring], [*ring, ring[0]], strict=True)
    shelf.put(*(change(urn, "container", {"container": outer}) for urn, outer in links))
    assert sorted(shelf.ls("/container").urn) == ring
    assert list(shelf.ls(ring[0]).urn) == [table("inside")]


def test_an_empty_catalog_lists_nothing(shelf):
    assert shelf.ls().empty
