"""Decodes a text file in any Unicode encoding."""

import io
import json


def decode(raw: bytes) -> str:
    """Decodes text with "\\n" line ends. Raises ValueError that names a line it cannot read."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 or UTF-16. Save the file as UTF-8.") from None
