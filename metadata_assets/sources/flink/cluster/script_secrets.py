"""Takes the credentials out of a SQL script, so that it can be stored."""

import re

from metadata_assets.core import redaction
from metadata_assets.core.errors import PermanentError
from metadata_assets.sources.flink.tables.connectors import naming_options

_TEXT = r"'(?:[^']|'')*+'"
_NAME = r"`(?:[^`]|``)*+`"
_COMMENT = re.compile(
    rf"{_TEXT}|{_NAME}|(?P<comment>--[^\n]*|//[^\n]*|/\*(?!\+).*?\*/)|(?P<open>['`]|/\*(?!\+))",
    re.DOTALL,
)
_VALUE = re.compile(
    rf"""(?P<key>{_TEXT})\s*=\s*(?P<value>{_TEXT}|"[^"]*+")
      | (?P<setting>(?:\A|(?<=;))\s*+SET\s++(?!')[\w.-]+\s*=)[^;]*
      | (?P<text>{_TEXT})
      | {_NAME}""",
    re.VERBOSE | re.IGNORECASE,
)
_PLACEHOLDER = re.compile(r"\$\{[\w.-]+\}|\$\(?\w+\)?|\{\{[\w. -]+\}\}")
_PLAIN_SETTINGS = ("pipeline.name", "table.")


def without_credentials(script: str) -> str:
    """Removes the comments, and the value of each option that does not say where the data is."""
    text = _COMMENT.sub(_without_comment, script.removeprefix("\ufeff"))
    return _VALUE.sub(_without_secret, text)


def _without_comment(match: re.Match[str]) -> str:
    if match["open"]:  # Values could not be told from the text around them.
        raise PermanentError(f"A script has a {match['open']} that is never closed.")
    return " " + "\n" * match[0].count("\n") if match["comment"] else match[0]


def _without_secret(match: re.Match[str]) -> str:
    if match["key"]:
        value = _kept(match["key"][1:-1], match["value"][1:-1].replace("''", "'"))
        line_ends = "\n" * match[0].count("\n")  # Errors name lines.
        return f"{match['key']} = {_quoted(value)}{line_ends}"
    if match["text"]:
        return _quoted(redaction.mask_credentials(match["text"][1:-1].replace("''", "'")))
    return match["setting"] or match[0]


def _quoted(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


def _kept(key: str, value: str) -> str:
    if key.startswith(_PLAIN_SETTINGS) and not redaction.is_secret_key(key):
        return redaction.mask_credentials(value)
    for kept in naming_options({key: value}).values():
        if kept.startswith("jdbc:"):  # The schema goes back to where a JDBC URL has it.
            return re.sub(r"/([^/]*)$", r"?currentSchema=\1", kept)
        if not kept and _PLACEHOLDER.match(value):  # `sql_variables` may make a URL of it.
            return re.split(r"[?;]", value.rpartition("@")[2])[0]
        return kept
    return redaction.MASK
