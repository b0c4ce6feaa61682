"""The graph index: its edges between columns, and those that a removal takes away."""

from urllib.parse import quote

import requests

from tests.services.gms.calls import DATASET, OTHER, delete
from tests.support.lineage import CHART, column, dashboard_on, derived


def ask(gms, urn):
    query = {"urn": quote(urn), "direction": "INCOMING", "relationshipTypes": "DownstreamOf"}
    return requests.get(f"{gms.url}/openapi/relationships/v1/", query, timeout=10)


def downstreams(gms, urn):
    return {it["urn"] for it in ask(gms, urn).json()["entities"]}


def test_a_column_has_edges_from_columns_and_from_the_table_that_states_them(gms):
    for record in (derived(OTHER, DATASET, "a"), *dashboard_on(DATASET, "a")):
        gms.put(*record)
    assert downstreams(gms, DATASET) == {OTHER}
    assert downstreams(gms, column(DATASET, "a")) == {OTHER, column(OTHER, "a"), column(CHART, "y")}
    gms.privileges.deny("read", on="dataset")
    assert ask(gms, DATASET).status_code == 403


def test_a_removal_takes_the_edges_away_and_leaves_the_aspect(gms):
    gms.put(*derived(OTHER, DATASET))
    gms.put(DATASET, "status", {"removed": True})
    assert downstreams(gms, DATASET) == {OTHER}
    gms.graph_status = True
    assert downstreams(gms, DATASET) == set()
    delete(gms, DATASET)
    assert downstreams(gms, DATASET) == set() and (OTHER, "upstreamLineage") in gms.stored
