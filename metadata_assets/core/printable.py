"""Escapes the characters in metadata that would control a terminal or reorder its text."""

import json
import re
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def line(text: str) -> str:
    """Escapes control characters as JSON does, which puts the text on one line."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def lines(text: str) -> str:
    """Escapes control characters, except line ends and tabs."""
    return re.sub(r"[^\n\t]+", lambda found: line(found[0]), text)


def indented(value: Any) -> str:
    return lines(json.dumps(value, indent=2, ensure_ascii=False, default=_as_builtin))


def _as_builtin(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)
