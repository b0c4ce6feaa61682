import pytest

from metadata_assets.catalog import names, search
from metadata_assets.core.errors import UsageError
from metadata_assets.core.model.urn import schema_field
from tests.catalog import shop as s
from tests.catalog.shelf import change, field, removed, schema, table


def test_a_whole_name_outranks_part_of_one_and_that_a_description(shop):
    hits = shop.search("orders")
    assert list(hits.urn) == [s.ORDERS, s.DRAFT, s.ARCHIVE, s.CUSTOMERS]
    assert [places[0] for places in hits.matched] == ["name", "urn", "urn", "description"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("  PURCHASES ", [s.ORDERS]),
        ("purch", [s.ORDERS]),
        ("buyers", [s.REVENUE]),
        ("stands", [s.ORDERS]),
        ("gold", [s.GOLD, s.ORDERS]),
        ("ada muller", [s.ADA, s.ORDERS]),
        ("personal", [s.PERSONAL, s.CUSTOMERS]),
        ("gold amount", [s.ORDERS]),
        ("gold email", []),
        ("fax", []),
        ("退款", [s.REFUNDS]),
        ("用户退款", [s.REFUNDS]),
        ("mysql退款申请和", [s.REFUNDS]),
        ("退货", []),
        ("ＢＵＹＥＲＳ", [s.REVENUE]),
        (s.REPORT, [s.REPORT]),
        ("%", []),
        ("'; DROP TABLE catalog_fact; --", []),
        ("\udcff", []),
    ],
)
def test_what_a_query_finds(shop, query, expected):
    assert shop.found(query) == expected


def test_filters(shop):
    assert shop.found("orders", env="dev") == [s.DRAFT]
    assert shop.found("revenue", type="DATAJOB") == [s.JOB]
    assert shop.found("*", platform="urn:li:dataPlatform:kafka") == [s.REVENUE]
    assert shop.found(type="container", platform="mysql", env="PROD") == [s.DATABASE]


def test_pages_share_one_order_and_the_counts_cover_them_all(shop):
    with shop.file.reading() as db:
        pages = [search.search(db, search.Query("orders"), 3, offset) for offset in (0, 3)]
    assert [hit.urn for page in pages for hit in page.hits] == shop.found("orders")
    assert pages[1].total == 4
    assert pages[1].facets["env"] == {"PROD": 3, "DEV": 1}


def test_soft_deleted_entities_are_hidden_unless_asked_for(shop):
    assert shop.found("2019") == []
    [hit] = shop.search("2019", include_removed=True).itertuples()
    assert (hit.urn, hit.removed) == (s.RETIRED, True)


def test_search_follows_each_change(shelf):
    a, tag = table("a"), "urn:li:tag:t"
    shelf.put(change(a, "globalTags", {"tags": [{"tag": tag}]}), removed(a))
    shelf.put(removed(a, False), change(tag, "tagProperties", {"name": "Fresh"}))
    assert shelf.found("fresh") == [tag, a]
    shelf.put(change(a, "globalTags", {"tags": []}))
    assert shelf.found("fresh") == [tag]


def test_what_a_person_wrote_is_shown_and_both_are_searched(shelf):
    a = table("a")
    shelf.put(
        change(a, "editableDatasetProperties", {"description": "Written"}),
        change(a, "datasetProperties", {"description": "Scanned"}),
    )
    assert list(shelf.search("scanned").description) == ["Written"]


def test_no_match_is_an_empty_frame_with_its_columns(shop):
    assert list(shop.search("nothing_like_it").columns) == list(shop.search("gold").columns)


def test_a_query_of_too_many_words_is_refused(shop):
    with pytest.raises(UsageError, match="up to 32 words"):
        shop.search(" ".join(f"w{n}" for n in range(33)))


def test_a_limit_below_one_is_refused(shop):
    with pytest.raises(UsageError, match="1 or more"):
        shop.search(limit=-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "exact", "loose", "unrelated"),
    [
        ("订单表", "旧的订单表格", ["订单明细表"], "表单订"),
        ("order_details", "reorder_details2", ["Order Details", "OrderDetails"], "Details Order"),
    ],
)
def test_another_spelling_is_found_below_every_exact_match(shelf, query, exact, loose, unrelated):
    named = {table(f"t{n}"): name for n, name in enumerate([*loose, unrelated])}
    shelf.put(
        schema(table("z"), field("a", description=exact)),
        *(change(urn, "datasetProperties", {"name": name}) for urn, name in named.items()),
    )
    assert list(shelf.search(query).name) == ["z", *loose]


@pytest.mark.slow
def test_a_removed_tag_no_longer_finds_what_has_it(shelf):
    a, tag = table("a"), "urn:li:tag:legacy"
    shelf.put(
        change(a, "globalTags", {"tags": [{"tag": tag}]}),
        change(tag, "tagProperties", {"name": "Ancient"}),
        removed(tag),
    )
    assert shelf.found("legacy") == shelf.found("ancient") == shelf.found(tag=tag) == []
    assert shelf.found(tag=tag, include_removed=True) == [a]


@pytest.mark.slow
def test_a_dataset_is_found_by_the_notes_on_its_column_entities(shelf):
    column = schema_field(a := table("a"), "mail")
    shelf.put(
        schema(a, "mail"),
        change(column, "documentation", {"documentations": [{"documentation": "For invoices"}]}),
        change(column, "globalTags", {"tags": [{"tag": "urn:li:tag:secret"}]}),
    )
    [hit] = shelf.search("invoices secret").itertuples()
    assert (hit.urn, hit.matched) == (a, ["column tag", "column description"])
    assert shelf.found(tag="secret") == [a]
    assert shelf.found("invoices", type="schemaField") == shelf.found(column) == [column]
    shelf.put(removed(column))
    assert shelf.found("invoices") == shelf.found(tag="secret") == []


@pytest.mark.slow
def test_filters_by_link_take_a_name_or_a_urn(shop):
    assert shop.found(tag="gold") == shop.found(owner=s.ADA) == [s.ORDERS]
    assert shop.found(term="Personal data") == [s.CUSTOMERS]
    assert shop.found("archive", container="shop") == [s.ARCHIVE]
    assert shop.found(tag="gold", term=s.PERSONAL) == shop.found(tag=s.ADA) == []


@pytest.mark.slow
def test_a_container_or_domain_includes_those_inside_it(shelf):
    a, outer, inner = table("a"), "urn:li:container:outer", "urn:li:container:inner"
    shelf.put(
        change(a, "container", {"container": inner}),
        change(inner, "container", {"container": outer}),
        change(outer, "container", {"container": inner}),  # A cycle.
        change(a, "domains", {"domains": ["urn:li:domain:ads"]}),
        change("urn:li:domain:ads", "domainProperties", {"parentDomain": "urn:li:domain:sales"}),
    )
    assert shelf.found(container="outer", type="dataset") == shelf.found(domain="sales") == [a]


def test_ascii_text_has_the_same_words_alone_as_beside_other_text():
    text = "".join(f"A{chr(code)}b{code} " for code in range(128))
    assert [*names.tokens(text), "订"] == names.tokens(f"{text} 订")


@pytest.mark.parametrize(
    "text",
    [
        "每个订单的商品明细，包含金额",
        "每个订单的商品明细, 包含金额",
        "包含金额。每个订单的商品明细。\n包含金额",
    ],
)
def test_chinese_is_found_across_the_texts_punctuation(shelf, text):
    shelf.put(
        change(table("a"), "datasetProperties", {"description": text}),
        change(table("b"), "datasetProperties", {"description": "每个订单的商品明细。金额。包含"}),
    )
    assert shelf.found("每个订单的商品明细包含金额") == [table("a")]


@pytest.mark.parametrize(
    "text", [r"order\_total", '<span style="font-size:9px">**order**&#95;total</span>']
)
def test_a_word_is_found_as_markdown_shows_it(shelf, text):
    shelf.put(
        change(table("a"), "datasetProperties", {"description": f"The {text} in euros"}),
        schema(table("b"), field("x", description=text)),
    )
    hits = shelf.search("order_total")
    assert list(hits.urn) == [table("a"), table("b")] and min(hits.score) >= 1
    assert shelf.found("font") == []


def test_each_labels_count_is_what_its_filter_then_finds(shelf):
    a, b, gone = map(table, ("a", "b", "gone"))
    outer, inner, old = "urn:li:domain:outer", "urn:li:domain:inner", "urn:li:tag:old"
    gold, pii = ({"tags": [{"tag": tag}]} for tag in (s.GOLD, "urn:li:tag:pii"))
    shelf.put(
        change(inner, "domainProperties", {"parentDomain": outer}),
        change(outer, "domainProperties", {"name": "outer"}),
        change(a, "domains", {"domains": [inner]}),
        change(b, "domains", {"domains": [outer]}),
        change(a, "ownership", {"owners": [{"owner": s.ADA}]}),
        change(a, "globalTags", {"tags": [*gold["tags"], {"tag": old}]}),
        schema(a, field("x", globalTags=pii), field("y", globalTags=gold)),
        schema(b, field("x", glossaryTerms={"terms": [{"urn": s.PERSONAL}]})),
        change(schema_field(b, "x"), "globalTags", gold),
        change(gone, "globalTags", gold),
        *map(removed, (gone, old)),
    )
    with shelf.file.reading() as db:
        search.search(db, search.Query())
        counts = search.label_counts(db, False, 10)
    assert counts == {
        "tag": {s.GOLD: 2, "urn:li:tag:pii": 1},
        "term": {s.PERSONAL: 1},
        "domain": {outer: 2, inner: 1},
        "owner": {s.ADA: 1},
    }
    for kind, labels in counts.items():
        assert {urn: len(shelf.found(**{kind: urn})) for urn in labels} == labels
    assert shelf.found(tag=[s.GOLD, "pii"]) == [a]
