"""Reads a source's stream without a pipeline around it."""

from datetime import UTC, datetime
from types import SimpleNamespace

from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import Lookup, SourceContext

STOP_TIME = datetime(2024, 5, 1, tzinfo=UTC)


def new_scan(current=None, **given):
    """`current` gives the source's records for some keys."""
    if current:
        given["by_key"] = SimpleNamespace(look_up=lambda keys: Lookup(current(keys), [], []))
    return SourceContext("pipeline", "run", STOP_TIME, Report(), notes=None, **given)


def read_stream(source, name, **config):
    """The stream's records, and its report."""
    scan = new_scan()
    [stream] = [stream for stream in source.streams if stream.name == name]
    batches = stream.read(source.config.model_validate(config), scan)
    return [record for batch in batches for record in batch.records], scan.report


def values(records):
    """The last value of each key."""
    return {record.key: record.json() for record in records}
