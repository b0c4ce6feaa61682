"""The catalog on DataHub's showcase: its links, and its lineage against an independent walk."""

from collections import defaultdict
from urllib.parse import unquote

import pytest

from metadata_assets.catalog import impact, lineage
from metadata_assets.catalog.web import graph
from tests.catalog.shelf import Shelf
from tests.catalog.site import crawl, same_entity_and_options, served
from tests.support.pipeline import deliver, lite, source, write_recipe
from tests.support.showcase import FOLDER, MARKS, read_aspects

pytestmark = MARKS


@pytest.fixture(scope="module")
def aspects():
    return read_aspects()


def texts(value):
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):  # An edge's `sourceUrn` is the entity that states it.
        value = [child for key, child in value.items() if key != "sourceUrn"]
    return [text for child in value for text in texts(child)] if isinstance(value, list) else []


def entity_edges(aspects):
    """Found by looking at every URN in the lineage aspects, not by the catalog's paths."""
    flowing = ("urn:li:dataset:", "urn:li:dataJob:", "urn:li:chart:", "urn:li:dashboard:")
    for (urn, name), value in aspects.items():
        if name in ("upstreamLineage", "dataJobInputOutput", "chartInfo", "dashboardInfo"):
            for key, part in value.items():
                for other in (text for text in texts(part) if text.startswith(flowing)):
                    ends = (urn, other) if key.startswith("output") else (other, urn)
                    if key != "customProperties":
                        yield tuple((end, None) for end in ends)


def column_edges(aspects):
    def column(field):
        parent, path = field.removeprefix("urn:li:schemaField:(")[:-1].split("),", 1)
        return f"{parent})", unquote(path).lower()

    for (urn, name), value in aspects.items():
        for entry in value.get("fineGrainedLineages", ()):
            for up in entry.get("upstreams", ()):
                yield from ((column(up), column(down)) for down in entry["downstreams"])
        for entry in value["fields"] if name == "inputFields" else ():
            if (up := column(entry["schemaFieldUrn"]))[0] != urn:
                yield up, (urn, entry["schemaField"]["fieldPath"].lower())


def lowered(node):
    """No table of the showcase has columns that differ only in letter case."""
    return node.urn, node.column and node.column.lower()


def reachable(edges, start):
    """Each edge on a path from `start`, with the fewest hops that reach it."""
    distance, grown = defaultdict(lambda: float("inf"), {start: 0}), True
    while grown:
        shorter = {b: distance[a] + 1 for a, b in edges if distance[a] + 1 < distance[b]}
        distance.update(shorter)
        grown = bool(shorter)
    return {(distance[a] + 1, a, b) for a, b in edges if distance[a] < float("inf")}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("showcase")
    shelf = Shelf(folder / "showcase.duckdb")
    deliver(write_recipe(folder, source("file", path=FOLDER), lite(shelf.path)))
    return shelf


def test_no_link_leads_to_a_missing_page(shelf):
    with served(shelf) as get:
        assert len(crawl(get, same_entity_and_options)) > len(shelf.found(limit=None))


def test_it_loads_whole_and_its_lineage_equals_an_independent_walk(aspects, shelf):
    assert {(urn, name): value for urn, name, value in shelf.contents()} == aspects

    with shelf.file.reading() as db:
        for edges in (set(entity_edges(aspects)), set(column_edges(aspects))):
            nodes = {node for edge in edges for node in edge}
            assert len(nodes) > 100
            # A chart's column is also on each dashboard that has the chart.
            shown = {
                (node, dashboard)
                for (chart, _), dashboard in set(entity_edges(aspects))
                for node in nodes
                if node[0] == chart and chart.startswith("urn:li:chart:")
            }
            ways = {"downstream": edges | shown, "upstream": {(b, a) for a, b in edges}}
            for urn, column in nodes:
                ours = list(lineage.walk(db, urn, column=column))
                for way, directed in ways.items():
                    on_way = (edge for edge in ours if edge.direction == way)
                    found = {(e.depth, lowered(e.near_end), lowered(e.far_end)) for e in on_way}
                    assert found == reachable(directed, (urn, column)), (urn, column, way)
                if column is None:
                    assert graph.draw(db, urn, 10, None).lines
            print(f"{len(edges)} edges, walked from each of {len(nodes)} nodes")


def test_each_snowflake_column_reaches_its_charts_and_their_dashboards(aspects, shelf):
    by_column = set(column_edges(aspects))
    by_entity = {(a, b) for (a, _), (b, _) in entity_edges(aspects)}
    without_columns = by_entity - {(a, b) for (a, _), (b, _) in by_column}
    columns = [
        (urn, field["fieldPath"])
        for (urn, name), value in aspects.items()
        if name == "schemaMetadata" and "dataPlatform:snowflake" in urn
        for field in value["fields"]
    ]
    reaching_charts = 0
    with shelf.file.reading() as db:
        for urn, column in columns:
            copies = {far for _, _, (far, _) in reachable(by_column, (urn, column.lower()))}
            charts = {it for it in copies if it.startswith("urn:li:chart:")}
            dashboards = {b for a, b in by_entity if a in charts}
            unclear = {b for a, b in without_columns if a in {urn, *copies}}
            unclear |= {far for start in unclear for _, _, far in reachable(by_entity, start)}
            ours = impact.all_dependents(db, urn, [column])
            certain = {it.urn for it in ours if not it.may_depend and it.type != "dataJob"}
            assert certain == (copies | dashboards) - {urn}, (urn, column)
            assert {it.urn for it in ours} == (certain | unclear) - {urn}, (urn, column)
            assert bool(charts) <= bool(dashboards)
            reaching_charts += bool(charts)
    assert reaching_charts > 10
    print(f"{reaching_charts} of {len(columns)} columns reach a chart")


def test_order_id_reaches_the_tableau_dashboard_and_may_reach_the_power_bi_report(shelf):
    [orders] = shelf.found("order_entry.orders", platform="snowflake", type="dataset", limit=1)
    found = shelf.impact(orders, column="order_id").query("type == 'dashboard'")
    platforms = [urn.split("(")[1].split(",")[0] for urn in found.urn]
    assert dict(zip(platforms, found.may_depend, strict=True)) == {
        "tableau": False,
        "powerbi": True,
    }
