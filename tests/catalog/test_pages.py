"""What the pages say, on a catalog of awkward cases."""

import re
from urllib.parse import quote_plus

import pytest

from metadata_assets.core.model.urn import schema_field
from tests.catalog import shop as s
from tests.catalog.shelf import Shelf, carried, change, field, reads, removed, schema, table
from tests.catalog.site import crawl, links_in, same_entity_and_options, served, text_of

pytestmark = pytest.mark.slow

OLD, NEW, NOTED = table("old"), table("new"), table("noted")
GONE_TAG, GONE_TABLE, GONE_FOLDER = "urn:li:tag:gone", table("gone"), "urn:li:container:gone"
TEAM, BOB, PRODUCT = "urn:li:corpGroup:team", "urn:li:corpuser:bob", "urn:li:dataProduct:p"
PARENT_TERM, CROWDED = "urn:li:glossaryTerm:parent", "urn:li:glossaryTerm:crowded"
RETENTION, KEEPER = "urn:li:structuredProperty:io.ttl", "urn:li:ownershipType:0a1b"
UNSTORED = [
    *("urn:li:corpuser:nobody", "urn:li:tag:bare", "urn:li:glossaryTerm:bare", "not a URN"),
    *("urn:li:container:bare", "urn:li:domain:bare ", "urn:li:dataFlow:(spark,bare,prod)"),
]
ENUM = ",".join(f"'value_{n}'" for n in range(40))
LONG = "A word. " * 100 + "The end."


def records():
    owner, tag, term, junk, container, domain, flow = UNSTORED
    owners = [
        {"owner": owner, "type": "TECHNICAL_OWNER"},
        {"owner": owner, "type": "NONE", "typeUrn": "urn:li:ownershipType:__system__data_steward"},
        {"owner": TEAM, "type": "CUSTOM", "typeUrn": KEEPER},
        {"owner": junk, "type": "NONE"},
    ]
    yield change(OLD, "ownership", {"owners": owners})
    yield change(KEEPER, "ownershipTypeInfo", {"name": "Key keeper"})
    yield change(OLD, "globalTags", {"tags": [{"tag": tag}, {"tag": GONE_TAG}]})
    yield change(OLD, "glossaryTerms", {"terms": [{"urn": term}]})
    yield change(OLD, "container", {"container": container})
    yield change(OLD, "domains", {"domains": [domain]})
    yield change(OLD, "siblings", {"siblings": [table("twin", "dbt")]})
    yield change(OLD, "datasetProperties", {"description": LONG})
    yield change(f"urn:li:dataJob:({flow},step)", "dataJobInfo", {"name": "step"})
    notice = {"note": "Use new.", "replacement": NEW, "decommissionTime": s.JANUARY}
    yield change(OLD, "deprecation", {"deprecated": True, **notice})
    withdrawn = {"deprecated": False, "note": "Withdrawn.", "replacement": NOTED}
    yield change(NEW, "deprecation", withdrawn)
    given = [{"propertyUrn": RETENTION, "values": [{"double": 30.0}, {"string": BOB}]}]
    yield change(OLD, "structuredProperties", {"properties": given})
    yield change(RETENTION, "propertyDefinition", {"displayName": "Days kept"})
    for values in (ENUM, f"{ENUM},'added'"):
        yield schema(OLD, field("state", f"enum({values})"))
    yield reads(NEW, OLD, columns=[carried(OLD, " spaced ", NEW, "x")])

    yield from map(removed, (GONE_TAG, GONE_TABLE, GONE_FOLDER))
    yield change(NEW, "container", {"container": GONE_FOLDER})
    yield change(PRODUCT, "dataProductProperties", {"assets": [{"destinationUrn": GONE_TABLE}]})
    yield change(BOB, "corpUserInfo", {"displayName": "Bob B.", "email": "bob@example.com"})
    yield change(NEW, "viewProperties", {"viewLogic": "SELECT x FROM old"})
    yield change(BOB, "nativeGroupMembership", {"nativeGroups": [TEAM]})
    yield change(TEAM, "corpGroupInfo", {"members": [BOB, "urn:li:corpuser:eve"]})
    yield change(CROWDED, "glossaryRelatedTerms", {"isRelatedTerms": [PARENT_TERM]})

    nested = "[version=2.0].[type=struct].Home.[type=string].city"
    yield schema(NOTED, field("id", description="Scanned."), nested, "essay", "dropped")
    for path, text in (("id", "The key."), ("essay", LONG), ("dropped", "Outdated.")):
        notes = {"documentations": [{"documentation": text}]}
        yield change(schema_field(NOTED, path), "documentation", notes)
    yield removed(schema_field(NOTED, "dropped"))
    yield change(schema_field(NOTED, "id"), "globalTags", {"tags": [{"tag": s.GOLD}]})
    terms = {"terms": [{"urn": s.PERSONAL}]}
    yield change(schema_field(NOTED, "home.city"), "glossaryTerms", terms)


@pytest.fixture(scope="module")
def get(tmp_path_factory):
    shelf = Shelf(tmp_path_factory.mktemp("pages") / "catalog.duckdb")
    shelf.put(*s.records(), *records())
    with served(shelf) as get:
        yield get


def test_no_link_leads_to_a_missing_page(get):
    reached = crawl(get, same_entity_and_options)
    assert {f"/entity?urn={quote_plus(urn)}" for urn in UNSTORED} <= set(reached)
    assert get("/entity", urn=OLD, column=" spaced ").status_code == 200


@pytest.mark.parametrize(
    ("urn", "expected"),
    [
        ("urn:li:corpuser:nobody", "nothing else of it is stored. Related Related Owns 1 entity"),
        ("urn:li:container:bare", "Holds 1 entity Search with this container My old"),
        (OLD, "Tags bare gone removed"),
        (NEW, "in gone removed"),
        (PRODUCT, "Assets gone removed"),
        (OLD, "Deprecated. Use new. Decommission date: 2024-01-01 00:00:00 UTC."),
        (OLD, "Replaced by new"),
        (NEW, "old deprecated mysql"),
        (OLD, "not a URN team Key keeper nobody technical owner, data steward"),
        (OLD, "Days kept 30, Bob B."),
        (OLD, "Siblings twin dbt"),
        (CROWDED, "Inherits parent"),
        (PARENT_TERM, "Inherited by 1 entity"),
        (TEAM, "Members 2 entities"),
        (BOB, "Email bob@example.com Groups team"),
        (NEW, "Definition SELECT x FROM old"),
        (NOTED, "id INT The key. Gold Home.city INT Personal data essay INT A word."),
        (NOTED, "… more dropped INT History"),
        (schema_field(NOTED, "essay"), "The end. Column of noted"),
        (OLD, "A word.… more less A word."),
        (OLD, "&#39;value_39&#39;) → …"),
        (OLD, "&#39;value_39&#39;,&#39;added&#39;) 20"),
    ],
)
def test_an_entity_page_says(get, urn, expected):
    assert expected in text_of(get("/entity", urn=urn))


def test_a_withdrawn_deprecation_is_not_shown(get):
    page = text_of(get("/entity", urn=NEW))
    assert "Deprecated." not in page and "Replaced by" not in page
    assert "Replaces 1 entity" in page
    assert "Replaces" not in text_of(get("/entity", urn=NOTED))


def test_a_domain_of_domains_leads_to_the_data_in_them(shelf):
    outer, inner = "urn:li:domain:outer", "urn:li:domain:inner"
    shelf.put(
        change(inner, "domainProperties", {"name": "inner", "parentDomain": outer}),
        change(OLD, "domains", {"domains": [inner]}),
    )
    with served(shelf) as get:
        [search] = links_in(get("/entity", urn=outer), "Search with this")
        assert OLD in text_of(get(search))


@pytest.mark.parametrize(("value", "count"), [("1", 1), ("0", 0), ("false", 0), ("", 0)])
def test_removed_entities_are_included_only_when_asked_for(get, value, count):
    assert f" {count} entit" in text_of(get("/", q="2019", removed=value))


def test_a_mistyped_filter_gets_a_suggestion(get):
    assert "Did you mean `dataset`" in text_of(get("/", type="datset"))
    assert "Did you mean `Gold`" in text_of(get("/", tag="Glod"))


def test_a_long_list_is_paged_to_its_end(shelf):
    many = [table(f"t{n}") for n in range(69)]
    shelf.put(*(change(t, "glossaryTerms", {"terms": [{"urn": CROWDED}]}) for t in many))
    with served(shelf) as get:
        first = get("/entity", urn=CROWDED)
        [search] = links_in(first, "Search with this term")
        for page, last in ((first, "Page 2 of 2"), (get(search), "Page 3 of 3")):
            listed = []
            while True:
                listed += [link for link in links_in(page) if "dataset%3A" in link]
                if not (onward := links_in(page, "Next")):
                    break
                page = get(onward[0])
            assert len(listed) == len(set(listed)) == 69
            assert last in text_of(page)
            assert (
                get(re.sub(r"page=\d", "page=99999999999", page.request.path_url)).text == page.text
            )


@pytest.mark.parametrize(
    ("partition", "kind", "part", "figures"),
    [
        (
            "SAMPLE (sample rows 4000)",
            "QUERY",
            "a sample of 4,000 rows",
            "2 (&lt;0.1%) 1,000 (25%)",
        ),
        ("SAMPLE", "QUERY", "a sample", "2 (20%) 1,000 (40%)"),
        ("20240101", "PARTITION", "the partition 20240101", "2 (20%) 1,000 (40%)"),
        ("p1 SAMPLE", None, "a sample of the partition p1", "2 (20%) 1,000 (40%)"),
        ("{limit: 5}", "QUERY", "the query {limit: 5}", "2 (20%) 1,000 (40%)"),
    ],
)
def test_a_profile_of_a_part_says_so(shelf, partition, kind, part, figures):
    column = {"fieldPath": "a", "nullCount": 2, "uniqueCount": 1000}
    column |= {"nullProportion": 0.2, "uniqueProportion": 0.5}
    whole = {"timestampMillis": 1, "rowCount": 900_000, "fieldProfiles": [column]}
    spec = {"partition": partition, "type": kind}
    shelf.put(
        change(OLD, "datasetProfile", whole),
        change(OLD, "datasetProfile", whole | {"timestampMillis": 2, "partitionSpec": spec}),
    )
    with served(shelf) as get:
        page = text_of(get("/entity", urn=OLD))
    assert f"This profile is of {part}, not of the whole table." in page
    assert f"a {figures}" in page and "the whole table 900,000" in page


def test_the_end_of_a_run_does_not_pass_for_its_start(shelf):
    ended = {"timestampMillis": s.JANUARY + 60_000, "status": "COMPLETE"}
    other = "urn:li:dataProcessInstance:second"
    shelf.put(
        change(s.RUN, "dataProcessInstanceRunEvent", ended),
        change(other, "dataProcessInstanceRunEvent", ended | {"durationMillis": 60_000}),
    )
    with served(shelf) as get:
        assert "Took first complete" in text_of(get("/entity", urn=s.RUN))
        assert "Took 2024-01-01 00:00:00 second" in text_of(get("/entity", urn=other))


def test_a_run_with_many_events_keeps_its_start_and_hides_no_other_run(shelf):
    def event(run, second, status="STARTED"):
        value = {"timestampMillis": s.JANUARY + second * 1000, "status": status}
        return change(run, "dataProcessInstanceRunEvent", value)

    earlier = "urn:li:dataProcessInstance:earlier"
    of_job = {"parentTemplate": s.JOB}
    shelf.put(
        *(change(run, "dataProcessInstanceRelationships", of_job) for run in (s.RUN, earlier)),
        *(event(s.RUN, second) for second in range(1200)),
        event(s.RUN, 1200, "COMPLETE"),
        event(earlier, -1),
    )
    with served(shelf) as get:
        page = text_of(get("/entity", urn=s.JOB))
    assert "2024-01-01 00:00:00 first complete 20 min 0 s 2023-12-31 23:59:59 earlier" in page


def test_a_number_in_a_property_keeps_all_its_digits(shelf):
    given = [{"propertyUrn": RETENTION, "values": [{"double": 1234567890123456.0}]}]
    shelf.put(change(OLD, "structuredProperties", {"properties": given}))
    with served(shelf) as get:
        assert "1234567890123456 Aspects" in text_of(get("/entity", urn=OLD))


def test_only_the_notes_on_a_column_entity_find_its_dataset(shelf):
    column = schema_field(NOTED, "id")
    shelf.put(
        schema(NOTED, "id"),
        change(column, "globalTags", {"tags": [{"tag": "urn:li:tag:gold"}]}),
        change(column, "schemafieldInfo", {"name": "serial"}),
        change(column, "ownership", {"owners": [{"owner": BOB}]}),
    )
    with served(shelf) as get:
        for words, count in (("gold", 1), ("serial", 0), ("bob", 0)):
            assert f" {count} entit" in text_of(get("/", q=words))


def test_a_siblings_owners_and_tags_are_shown_as_its(shelf):
    twin = table("old", "dbt")
    shelf.put(
        change(OLD, "siblings", {"siblings": [twin]}),
        change(twin, "ownership", {"owners": [{"owner": BOB}]}),
        change(twin, "globalTags", {"tags": [{"tag": s.GOLD}, {"tag": "urn:li:tag:both"}]}),
        change(OLD, "globalTags", {"tags": [{"tag": "urn:li:tag:both"}]}),
    )
    with served(shelf) as get:
        assert "Owners bob from dbt Tags both t1 from dbt Sib" in text_of(get("/entity", urn=OLD))


def test_descriptions_are_rendered_on_the_page_and_plain_in_a_list(shelf):
    text = r"The **order\_total**"
    shelf.put(
        change(OLD, "datasetProperties", {"description": text}),
        schema(OLD, field("x", description=text)),
    )
    with served(shelf) as get:
        assert get("/entity", urn=OLD).text.count("The <strong>order_total</strong>") == 2
        assert "<p>The order_total</p>" in get("/").text


def test_the_search_for_what_is_soft_deleted_says_so_and_offers_it(get):
    for words in (s.RETIRED, "2019"):
        page = get("/", q=words)
        assert "1 match is soft-deleted, and so hidden." in text_of(page)
        [offer] = links_in(page, "Include soft-deleted")
        assert "orders_2019 removed" in text_of(get(offer))
    assert "No entity is stored under this URN." in text_of(get("/", q=table("never")))


def test_a_listed_column_has_the_name_of_its_table(get):
    assert "id Column of noted · mysql" in text_of(get("/entity", urn=s.GOLD))
    assert "essay Column of noted · mysql" in text_of(get("/", type="schemaField"))


def test_an_unknown_address_has_a_way_back(get):
    page = get("/dataset/orders")
    assert (page.status_code, links_in(page, "Back to search")) == (404, ["/"])
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_a_dropped_column_that_lineage_still_names_is_marked(shelf):
    shelf.put(
        schema(OLD, "ID", "discount"),
        reads(NEW, OLD, columns=[carried(OLD, name, NEW, name) for name in ("id", "discount")]),
        schema(OLD, "ID"),
    )
    with served(shelf) as get:
        assert "Follow a column discount not in the schema ID My" in text_of(
            get("/entity", urn=OLD)
        )
        assert re.findall("<s>(.*?)</s>", get("/entity", urn=NEW).text) == ["discount"]
