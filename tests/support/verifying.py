"""A small source that is valid in DataHub's model, and a way to verify it in this process."""

from metadata_assets.engine.context import opened
from metadata_assets.engine.run import Run
from tests.support.table import START, dataset

KIM = "urn:li:corpuser:kim"
OWNERS = {"owners": [{"owner": KIM, "type": "TECHNICAL_OWNER"}]}
TAGS = {"tags": [{"tag": "urn:li:tag:gold"}]}
LIVE = {"removed": False}


def key_of(urn):
    platform, name, origin = urn[urn.index("(") + 1 : -1].split(",")
    return {"platform": platform, "name": name, "origin": origin}


def add_datasets(table, numbers, **aspects):
    """Each has its key, a status, properties, and the given aspects."""
    table.insert(
        (dataset(n), name, value, START)
        for n in numbers
        for name, value in {
            "datasetKey": key_of(dataset(n)),
            "status": LIVE,
            "datasetProperties": {"description": f"Table {n}"},
            **aspects,
        }.items()
    )


def plant(gms, urn, **aspects):
    """A dataset that only the target has."""
    for name, value in {"datasetKey": key_of(urn), "status": LIVE, **aspects}.items():
        gms.put(urn, name, value)


def delete_row(table, urn, aspect):
    c = table.table.c
    table.execute(table.table.delete().where(c.urn == urn, c.aspect == aspect))


def verify(run, window=None, **flags):
    return Run.verify(run, window, **flags).execute_all().steps["verification"]


def verified(recipe, window=None, **flags):
    with opened(recipe) as run:
        return verify(run, window, **flags)


def found(report):
    return {(it["kind"], it["urn"], it.get("aspect")) for it in report.source["findings"]}


def is_deletion(request):
    return request.method == "DELETE" or request.action == "delete"


def deletions(gms):
    return [request for request in gms.requests if is_deletion(request)]
