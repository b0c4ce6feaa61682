"""Takes an official source's report into ours."""

import json
import math
from typing import Any

from metadata_assets.core.model.aspects import Json
from metadata_assets.core.model.report import Report, log

WARNINGS = "connector_warnings"
# Counts by entity type. DataHub's Ingestion page shows them.
TABLES = ("aspects", "aspects_by_subtypes")


def take(theirs: Json, ours: Report) -> None:
    log.debug("The connector's report: %s", json.dumps(theirs, indent=2))
    for name, value in theirs.items():
        is_figure = type(value) in (int, float) and math.isfinite(value)
        # A source has dozens of these counters, mostly for features that are switched off.
        unused = name.startswith("num_") and not value
        if name in TABLES or (is_figure and not unused):
            ours.source[name] = value
    for entry in theirs["warnings"]:
        ours.warn(text_of(entry), WARNINGS)
    for entry in theirs["failures"]:
        ours.fail(text_of(entry))


def text_of(entry: Any) -> str:
    """An entry has a title, a message and the cases it was seen in, or is plain text."""
    if not isinstance(entry, dict) or "message" not in entry:
        return str(entry)
    heading = ": ".join(dict.fromkeys(filter(None, [entry.get("title"), entry["message"]])))
    return "\n  ".join([heading, *map(str, entry.get("context") or ())])
