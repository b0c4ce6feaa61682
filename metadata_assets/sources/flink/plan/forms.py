"""How connectors show up in a plan, as tables. Supporting another one takes a line."""

import re
from typing import Literal, NamedTuple

from metadata_assets.sources.flink.plan.descriptions import kind_of

DEFAULT_NAME = "insert-into_"
"""How the name of a SQL job starts, unless `pipeline.name` is set. Its sinks' paths follow."""

Naming = Literal["path", "parts", "suffix", "topic", "none"]


class Mention(NamedTuple):
    """What an operator says about the data it reads or writes."""

    naming: Naming
    """`path` is `cat.db.tbl`, `parts` is `cat, db, tbl`, and `suffix` is a path or its end."""
    name: str = ""
    platform: str | None = None
    """Where the operator itself gives the platform away."""


class Form(NamedTuple):
    pattern: str
    naming: Naming
    platform: str | None = None


_LOOKUPS = [Form(r"\w*LookupJoin\(table=\[(.+?)\], joinType=", "path")]
_SCANS = [
    Form(
        r"(?:Source: )?\w*TableSourceScan\(table=\[\[(.+?)(?:, \w+=\[|\]\], fields=|\]\]\)$)",
        "parts",
    ),
]
_SOURCES = [
    Form(r"(?:Source: )?KafkaSource-(.+)", "topic", "kafka"),
    Form(r"Source: IcebergSource-(.+)", "suffix", "iceberg"),
    Form(r"Source: Iceberg table \((.+)\) monitor", "suffix", "iceberg"),
    Form(r"Source: HiveSource-(.+)", "suffix", "hive"),
    Form(r"Source: [A-Za-z]+Source-(.+)", "suffix"),
    Form(r"Source: \w+\(table=\[(.+?)\], fields=", "suffix"),  # Hudi
    Form(r"Source: ([^\s.]+\.[^\s.]+\.\S+?)(?:-Monitor)?$", "path"),  # Paimon
]
# Writers that more operators follow, to commit or to compact.
_WRITERS = [
    Form(r"(?:StreamingFileWriter|streaming-writer|batch_writer)$", "none", "files"),
    Form(r"Writer(?:\(write-only\))? : (.+)", "suffix"),  # Paimon
    Form(
        r"(?:(?:stream|bucket|hoodie_append)_write|(?:bucket|hoodie)_bulk_insert\w*): (.+)",
        "suffix",
    ),
]
_SINKS = [
    Form(r"(?:Sink: )?\w*Sink\(table=\[\[(.+?)\]\]", "parts"),
    Form(r"(?:Sink: )?\w*Sink\(table=\[(.+?)\](?:, \w+=\[|\))", "path"),
    Form(r"(?:Sink: )?KafkaSink-(.+?)(?:\[\d+\])?(?:: Writer)?$", "topic", "kafka"),
    Form(r"(?:Sink: )?IcebergSink (.+?)(?:: Writer)?$", "suffix", "iceberg"),
    Form(r"(?:Sink: )?(.+)\[\d+\](?:: Writer)?$", "suffix"),
    Form(r"([^\s.]+\.[^\s.]+\.\S+): Writer$", "suffix"),  # Iceberg's second sink
    Form(r"Sink: Filesystem$", "none", "files"),
    Form(r"Sink: |.*: Writer$", "none"),
]
_EPILOGUE = re.compile(r"(?:.*: (?:Global )?Committer|end: Writer|Sink: end)$", re.DOTALL)
_CLIENT = re.compile(r"Sink: (?:Collect table sink|Data stream collect sink)")
_BRIDGE = re.compile(
    r"DataStreamToTable|TableToDataSt|\w*(?:Data|Bounded)StreamScan|.*\[\*anonymous_datastream"
)


def _mention(forms: list[Form], text: str) -> Mention | None:
    for form in forms:
        if match := re.match(form.pattern, text, re.DOTALL):
            return Mention(form.naming, match[1] if match.groups() else "", form.platform)
    return None


def table_read(text: str) -> Mention | None:
    """The table that the planner says a scan or a lookup join reads."""
    return None if is_bridge(text) else _mention(_SCANS + _LOOKUPS, text)


def source(text: str) -> Mention:
    """What an operator without inputs reads, by the name its connector or its author gave it."""
    return _mention(_SOURCES, text) or Mention("none")


def sink(text: str) -> Mention | None:
    if is_epilogue(text) or (kind_of(text) and not kind_of(text).endswith("Sink")):
        return None
    return _mention(_WRITERS + _SINKS, text)


def is_writer(text: str) -> bool:
    return _mention(_WRITERS, text) is not None


def is_epilogue(text: str) -> bool:
    """Whether it only completes a sink that has an operator of its own."""
    return bool(_EPILOGUE.match(text))


def returns_to_client(text: str) -> bool:
    return bool(_CLIENT.match(text))


def is_bridge(text: str) -> bool:
    """Whether rows cross between the Table API and the DataStream API here."""
    return bool(_BRIDGE.match(text))
