"""The names that connectors give their operators. Supporting another one takes one pattern."""

import re
from typing import Literal, NamedTuple

from metadata_assets.sources.flink.plan.descriptions import kind_of

DEFAULT_NAME = "insert-into_"
"""The start of a SQL job's name, unless `pipeline.name` is set. Its sinks' paths follow."""

Naming = Literal["path", "parts", "suffix", "topic", "none"]


class Mention(NamedTuple):
    """The table or topic that an operator's text names."""

    naming: Naming
    """`path` is `cat.db.tbl`, `parts` is `cat, db, tbl`, and `suffix` is a path or its end."""
    name: str = ""
    platform: str | None = None
    """The platform, if the operator's name shows it."""


class NamePattern(NamedTuple):
    pattern: str
    naming: Naming
    platform: str | None = None


_LOOKUPS = [NamePattern(r"\w*LookupJoin\(table=\[(.+?)\], joinType=", "path")]
_SCANS = [
    NamePattern(
        r"(?:Source: )?\w*TableSourceScan\(table=\[\[(.+?)"
        r"(?:, \w+=\[|, source: \[|\]\], fields=|\]\]\)$)",
        "parts",
    ),
    NamePattern(r"SourceConversion\(table=\[(.+?), source: \[", "path"),  # Legacy table sources
]
_SOURCES = [
    NamePattern(r"(?:Source: )?KafkaSource-(.+)", "topic", "kafka"),
    NamePattern(r"Source: IcebergSource-(.+)", "suffix", "iceberg"),
    NamePattern(r"Source: Iceberg table \((.+)\) monitor", "suffix", "iceberg"),
    NamePattern(r"Source: HiveSource-(.+)", "suffix", "hive"),
    NamePattern(r"Source: [A-Za-z]+Source-(.+)", "suffix"),
    NamePattern(r"Source: \w+\(table=\[(.+?)\], fields=", "suffix"),  # Hudi
    NamePattern(r"Source: ([^\s.]+\.[^\s.]+\.\S+?)(?:-Monitor)?$", "path"),  # Paimon
]
# Writers that more operators follow, to commit or to compact.
_WRITERS = [
    NamePattern(r"(?:StreamingFileWriter|streaming-writer|batch_writer)$", "none", "files"),
    NamePattern(r"Writer(?:\(write-only\))? : (.+)", "suffix", "paimon"),
    NamePattern(
        r"(?:(?:stream|bucket|hoodie_append)_write|(?:bucket|hoodie)_bulk_insert\w*): (.+)",
        "suffix",
    ),
]
_SINKS = [
    NamePattern(r"(?:Sink: )?\w*Sink\(table=\[\[(.+?)\]\]", "parts"),
    NamePattern(r"(?:Sink: )?\w*Sink\(table=\[(.+?)\](?:, \w+=\[|\))", "path"),
    NamePattern(r"(?:Sink: )?KafkaSink-(.+?)(?:\[\d+\])?(?:: Writer)?$", "topic", "kafka"),
    NamePattern(r"(?:Sink: )?IcebergSink (.+?)(?:: Writer)?$", "suffix", "iceberg"),
    NamePattern(r"(?:Sink: )?(.+)\[\d+\](?:: Writer)?$", "suffix"),
    NamePattern(r"([^\s.]+\.[^\s.]+\.\S+): Writer$", "suffix"),  # Iceberg's second sink
    NamePattern(r"Sink: (?:Filesystem$|CsvTableSink\()", "none", "files"),
    NamePattern(r"Sink: |.*: Writer$", "none"),
]
_COMMITTER = re.compile(
    r"(?:.*: (?:Global )?Committer|end: Writer|Sink: end|PartitionCommitter|compact-\w+)$",
    re.DOTALL,
)
_CLIENT = re.compile(r"Sink: (?:Collect table sink|Data stream collect sink)")
_STREAM_CONVERSION = re.compile(
    r"DataStreamToTable|TableToDataSt|\w*(?:Data|Bounded)StreamScan|.*\[\*anonymous_datastream"
)


def _mention(patterns: list[NamePattern], text: str) -> Mention | None:
    for known in patterns:
        if match := re.match(known.pattern, text, re.DOTALL):
            return Mention(known.naming, match[1] if match.groups() else "", known.platform)
    return None


def table_read(text: str) -> Mention | None:
    """Returns the table that the planner says a scan or a lookup join reads."""
    return None if is_stream_conversion(text) else _mention(_SCANS + _LOOKUPS, text)


def source(text: str) -> Mention:
    """Guesses from its name what an operator without inputs reads."""
    return _mention(_SOURCES, text) or Mention("none")


def sink(text: str) -> Mention | None:
    if is_committer(text) or (kind_of(text) and not kind_of(text).endswith("Sink")):
        return None
    return _mention(_WRITERS + _SINKS, text)


def is_writer(text: str) -> bool:
    return _mention(_WRITERS, text) is not None


def is_committer(text: str) -> bool:
    """Tells whether the operator commits or ends what an earlier one of the same sink wrote."""
    return bool(_COMMITTER.match(text))


def returns_to_client(text: str) -> bool:
    return bool(_CLIENT.match(text))


def is_stream_conversion(text: str) -> bool:
    """Tells whether rows cross between the Table API and the DataStream API here."""
    return bool(_STREAM_CONVERSION.match(text))
