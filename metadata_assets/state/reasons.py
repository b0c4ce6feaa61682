"""Groups refusals that differ only in the record that they name."""

import re

_STATUS = re.compile(r"(?:\d{3}: )?")
_PARTICULARS = (
    (re.compile(r"[{\[]\s*\\?[\"{].*[}\]]|\{[\w.]+=.*\}", re.DOTALL), "<value>"),
    (re.compile(r"""urn(?::|%3A)li(?::|%3A)(?:[^\s"'`]*[^\s"'`.,:;])?"""), "<urn>"),
    (re.compile(r""""[^"]*"|(?<!\w)'[^']*'(?!\w)"""), "<value>"),
    (re.compile(r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4,}){2,}\b|(?<![\w%])\d[\d,.]*\b(?!%)"), "<n>"),
)


def group_of(reason: str, urn: str = "") -> str:
    """Gives the reason without its URNs, quoted values and numbers. The HTTP status stays.

    The record's own URN is replaced whole, since it may hold spaces and quotes.
    """
    status = match[0] if (match := _STATUS.match(reason)) else ""
    text = reason.removeprefix(status)
    if urn.startswith("urn:li:"):
        text = text.replace(urn, "<urn>")
    for pattern, mask in _PARTICULARS:
        text = pattern.sub(mask, text)
    return status + text
