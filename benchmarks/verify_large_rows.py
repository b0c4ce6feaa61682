"""The memory that `verify` takes with large aspects: all equal, all different, and all left over.

An aspect is one long text, or a wide schema in which every column differs. A schema takes many
times its size once it is parsed, and is slow to compare, so there are a twentieth as many.
`--size` is the most megabytes of aspects on one side.
"""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from benchmarks.measure import ours, size_argument
from tests.services.gms import GMS
from tests.support.pipeline import rest, write_recipe
from tests.support.table import START, AspectTable, dataset

SHAPES = ((400, 3), (60, 15))
"""Rows, and the megabytes of each."""


def main(size):
    for most_rows, megabytes in SHAPES:
        count = max(1, min(most_rows, size // megabytes))
        for make, rows in ((_schema, max(1, count // 20)), (_text, count)):
            with tempfile.TemporaryDirectory() as folder:
                _measure(Path(folder), make, rows, megabytes)


def _measure(folder, make, count, megabytes):
    def verify(case, source, kind, sink=None, **settings):
        block = {"wait_seconds": 0} | settings
        sink = sink or {"type": "console"}
        recipe = write_recipe(folder, source.source(), sink, verification=block)
        measured = ours(recipe, "--exact", "-v", command="verify", exit_code=int(kind != "matched"))
        if f"  {kind}: {count:,}\n" not in measured.output:
            raise SystemExit(f"Not all were {kind}:\n{measured.output[-3000:]}")
        print(
            f"verify, {count} {make.__name__[1:]}s of {megabytes} MB, {case}: {measured}",
            flush=True,
        )

    same, other = make(megabytes, "int"), make(megabytes, "bit")
    source, empty = _table(folder / "source", count, same), _table(folder / "empty", 0, same)
    for kind, value in (("matched", same), ("different", other)):
        target = _table(folder / kind, count, value).database.connection
        verify(f"{kind}, by database", source, kind, database_connection=target)
        Path(target["database"]).unlink()
        with GMS() as gms:
            parsed, raw = json.loads(value), value.encode()
            for number in range(count):
                gms.store.put(dataset(number), "datasetKey", {})
                gms.store.put(dataset(number), "schemaMetadata", parsed, raw)
            sink = rest(gms, timeout_sec=600)
            verify(f"{kind}, by API", source, kind, sink)
            if kind == "different":
                verify("only on the target, by API", empty, "only_on_target", sink)


def _text(megabytes, ending):
    return json.dumps({"schemaName": "x" * (megabytes * 1_000_000) + ending})


def _schema(megabytes, native_type):
    def field(number):
        return {
            "fieldPath": f"column_{number:07}",
            "nullable": True,
            "description": f"What column {number:07} holds",
            "type": {"type": {"com.linkedin.schema.NumberType": {}}},
            "nativeDataType": native_type,
        }

    count = megabytes * 1_000_000 // (len(json.dumps(field(0))) + 2)
    return json.dumps({"schemaName": "wide", "fields": [*map(field, range(count))]})


def _table(folder, count, value):
    folder.mkdir()
    table = AspectTable.in_sqlite(folder)
    for number in range(count):
        table.insert([(dataset(number), "schemaMetadata", value, START + timedelta(number % 40))])
    return table


if __name__ == "__main__":
    main(size_argument(1200))
