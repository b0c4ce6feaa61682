"""`changes` after a first run, and after a run that drops a column from a tenth of the tables."""

import json
import tempfile
from pathlib import Path

from benchmarks import data
from benchmarks.measure import ours, size_argument
from metadata_assets.catalog.stored import write_entries
from metadata_assets.core.model.proposal import Proposal
from tests.support.pipeline import lite, source, write_recipe


def main(size):
    with tempfile.TemporaryDirectory() as name:
        file, catalog = Path(name, "records.json"), Path(name, "catalog.duckdb")
        recipe = write_recipe(Path(name), source("file", path=str(file)), lite(catalog))
        for label, records in (("first run", _all(size)), ("dropping", _narrowed(size))):
            with file.open("wb") as out:
                count = write_entries(records, out)
            print(f"  {label:10}{count:,} aspects in {ours(recipe)}", flush=True)
        shown = min(ours(recipe, command="changes") for _ in range(3))
        print(f"  changes   {shown}", *shown.output.splitlines()[-2:], sep="\n    ")
        runs = json.loads(ours(recipe, "--json", command="changes").output)
        reaches = [change["reach"] for change in runs[0]["breaking"]]
        whole = sum(not reach["cut_short"] for reach in reaches)
        print(f"  Of {len(reaches)} named changes, {whole} have their whole reach.")


def _all(size):
    return (Proposal(urn, aspect, value.encode()) for urn, aspect, value, *_ in data.rows(size))


def _narrowed(size):
    schemas = (record for record in _all(size) if record.aspect == "schemaMetadata")
    for number, record in enumerate(schemas):
        if number % 10 == 9:
            schema = record.json()
            yield Proposal.of(*record.key, schema | {"fields": schema["fields"][:-1]})


if __name__ == "__main__":
    main(size_argument(1_000_000))
