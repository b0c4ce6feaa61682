"""Asks the target which topic a metric's name stands for, since metrics spell `.` as `_`."""

import itertools
from collections.abc import Collection, Iterator

from metadata_assets.core.chunks import chunks
from metadata_assets.core.errors import Error
from metadata_assets.core.model import urn
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink.config import FlinkConfig

MAX_UNDERSCORES = 10
"""A name with more has too many spellings to ask for."""


def in_target(
    config: FlinkConfig, context: SourceContext, doubtful: Collection[str], known: Collection[str]
) -> set[str]:
    """Returns the target's live topics that have these names in metrics, unless one is `known`."""
    names = set(doubtful) - {topic.replace(".", "_") for topic in known}
    instance = config.platform_instance_map.get("kafka")
    topics = {
        urn.dataset("kafka", topic, config.env, instance): topic
        for name in sorted(names)
        for topic in _spellings(name)
    }
    if not topics or not context.open_target:
        return set()
    present, removed = set[str](), set[str]()
    keys = [(name, aspect) for name in topics for aspect in ("datasetKey", "status")]
    try:
        with context.open_target() as target:
            for record in (
                r for part in chunks(keys, target.batch_records) for r in target.current(part)
            ):
                is_removed = record.aspect == "status" and record.json().get("removed")
                (removed if is_removed else present).add(topics[record.urn])
    except Error as error:
        context.report.warn(f"The target's topics could not be read: {error}")
        return set()
    return present - removed


def _spellings(name: str) -> Iterator[str]:
    first, *rest = name.split("_")
    if len(rest) <= MAX_UNDERSCORES:
        for marks in itertools.product("._", repeat=len(rest)):
            yield first + "".join(mark + part for mark, part in zip(marks, rest, strict=True))
