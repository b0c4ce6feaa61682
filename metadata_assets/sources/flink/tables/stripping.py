"""Reduces a script to what lineage needs, so that it can be stored between steps."""

import itertools
import re

from metadata_assets.sources.flink.cluster.rest import without_secrets
from metadata_assets.sources.flink.tables import tokens
from metadata_assets.sources.flink.tables.connectors import naming_options

_JOB_NAME = "pipeline.name"
_SETS_THE_NAME = re.compile(r"SET\s+'?pipeline\.name\b", re.IGNORECASE)


def stripped(script: str) -> str:
    """Drops comments, settings and all strings but the job's name and where its data is.

    A list of the options that hold secrets would miss some, so this lists those that stay.
    """
    statements: list[list[tuple[str, str]]] = [[]]
    for kind, text in tokens.pieces(script):
        if kind == "open":  # What follows cannot be told from a string.
            statements[-1] = [(kind, text)]
            break
        statements[-1].append(
            (kind, "\n" * text.count("\n") or " ") if kind == "skip" else (kind, text)
        )
        if (kind, text) == ("mark", ";"):
            statements.append([])
    return "".join(map(_statement, statements))


def _statement(pieces: list[tuple[str, str]]) -> str:
    words = [i for i, (kind, _) in enumerate(pieces) if kind != "skip"]
    texts = [text for _, text in pieces]
    is_setting = bool(words) and texts[words[0]].upper() in ("SET", "ADD")
    is_hive = ("mark", '"') in pieces  # Its strings may be in double quotes.
    if is_hive or (is_setting and not _SETS_THE_NAME.match("".join(texts).lstrip())):
        return "\n" * "".join(texts).count("\n")
    kept = ["''" if kind == "text" else text for kind, text in pieces]
    for (key, sign), (_, value) in itertools.pairwise(itertools.pairwise(words)):
        if texts[sign] != "=" or {pieces[key][0], pieces[value][0]} != {"text"}:
            continue
        name, content = texts[key][1:-1], texts[value][1:-1]
        safe = (
            [without_secrets(content)]
            if name == _JOB_NAME
            else naming_options({name: content}).values()
        )
        for text in safe:
            kept[key], kept[value] = texts[key], f"'{text}'"
    return "".join(kept)
