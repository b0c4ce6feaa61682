"""Templates and their filters. Everything is escaped, and only http(s) addresses become links."""

import re
import zlib
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from metadata_assets.catalog import entities, markdown
from metadata_assets.core import printable
from metadata_assets.core.model.differences import brief

_HUES = 8
_OPENING_LENGTH = 400
_OPENING_LINES = 5
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TYPE_LABELS = {"corpuser": "User", "corpGroup": "Group", "dataProcessInstance": "Run"}


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _address(path: str, **parameters: Any) -> str:
    query = urlencode({k: v for k, v in parameters.items() if v}, doseq=True, errors="replace")
    return f"{path}?{query}" if query else path


def _entity_address(urn: str, **parameters: Any) -> str:
    return _address("/entity", urn=urn, **parameters)


def _is_web_address(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"https?://\S+", text, re.IGNORECASE))


def _type_label(name: str) -> str:
    return _TYPE_LABELS.get(name) or _WORD_START.sub(" ", name).capitalize()


def _number(value: Any) -> str:
    return f"{value:,}" if type(value) is int else "" if value is None else str(value)


def _percent(share: float) -> str:
    """Formats a share, without rounding a few to 0% or most to 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(share * 100, 1):g}%"


def _opening(text: str) -> str:
    """Returns the start of a long text, or all of a short one."""
    start = "\n".join(text.split("\n")[:_OPENING_LINES])[:_OPENING_LENGTH]
    return text if start == text else start.rstrip()


def _role(name: str) -> str:
    return name.replace("_", " ").lower().replace("dataowner", "data owner")


def _duration(millis: Any) -> str:
    if type(millis) is not int or millis < 0:
        return ""
    minutes, seconds = divmod(millis // 1000, 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{millis / 1000:.1f} s"


def _hue(name: str | None) -> str:
    """Returns the CSS class that gives a platform or a type its colour."""
    return f"hue{zlib.crc32((name or '').encode(errors='replace')) % _HUES}"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals.update(address=_address, brief=brief, entity_address=_entity_address)
_ENVIRONMENT.tests.update(web_address=_is_web_address, list=lambda value: isinstance(value, list))
_ENVIRONMENT.filters.update(
    duration=_duration,
    hue=_hue,
    indented=printable.indented,
    markdown=lambda text: Markup(markdown.to_html(text)),
    number=_number,
    plain=markdown.to_text,
    opening=_opening,
    percent=_percent,
    role=_role,
    type_label=_type_label,
    when=entities.time_text,
)
