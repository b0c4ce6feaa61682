"""URNs stay plain strings. These functions build, take apart and check them."""

import re
from functools import lru_cache
from urllib.parse import quote

from metadata_assets.core.model import facts

PREFIX = "urn:li:"
MAX_ENCODED_LENGTH = 512
MAX_STORED_LENGTH = 500

ENVIRONMENTS = facts.ENVIRONMENTS

# The entity types whose key has several parts, and for each part whether it is itself a URN.
_KEY_SHAPES = {
    name: tuple(part == "urn" for part in it.key_parts)
    for name, it in facts.ENTITY_TYPES.items()
    if len(it.key_parts) > 1
}
TYPES_ENDING_IN_ENV = frozenset(
    name for name, it in facts.ENTITY_TYPES.items() if it.key_parts[-1] == "environment"
)

_FORM = re.compile(r"urn:li:(\w+):(.+)", re.ASCII | re.DOTALL)
_DATASET = rf"urn:li:dataset:\(urn:li:dataPlatform:[^,()]+,[^,()]+,(?:{'|'.join(ENVIRONMENTS)})\)"
# Matches most valid URNs, which is quicker than taking them apart.
_PLAIN = re.compile(rf"{_DATASET}|urn:li:schemaField:\({_DATASET},[^,()]+\)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_PUNCTUATION = re.compile(r"[(),]")
_RESERVED = str.maketrans({char: quote(char) for char in ",()␟"})


def escape(part: str) -> str:
    """Percent-encodes the characters that would end a key part."""
    return part.translate(_RESERVED)


def make(entity_type: str, *parts: str) -> str:
    """Joins the key's parts unchanged. The caller must `escape` those that are names."""
    key = parts[0] if len(parts) == 1 else f"({','.join(parts)})"
    return f"{PREFIX}{entity_type}:{key}"


def platform(name: str) -> str:
    return name if name.startswith(PREFIX) else make("dataPlatform", name)


def dataset(platform_name: str, name: str, env: str = "PROD", instance: str | None = None) -> str:
    full_name = f"{instance}.{name}" if instance else name
    return make("dataset", platform(platform_name), escape(full_name), env)


def schema_field(parent: str, field_path: str) -> str:
    return make("schemaField", parent, escape(field_path))


def entity_type(urn: str) -> str:
    """Returns the type that a URN names, or "" where the text is no URN."""
    end = urn.find(":", len(PREFIX))
    return urn[len(PREFIX) : end] if end > 0 and urn.startswith(PREFIX) else ""


def parts(urn: str) -> list[str]:
    """Returns the key's parts, still escaped. Raises ValueError where the text is no URN."""
    if _PLAIN.fullmatch(urn):
        key = urn[urn.index("(") + 1 : -1]
        return key.rsplit(",", 2 if urn.startswith("urn:li:dataset:") else 1)
    match = _FORM.fullmatch(urn)
    if not match:
        raise ValueError("it does not have the form urn:li:<type>:<key>")
    key = match[2]
    if not key.startswith("("):
        return [key]
    found, start, depth = [], 1, 0
    for mark in _PUNCTUATION.finditer(key):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if depth == 0 or (depth == 1 and mark[0] == ","):
            found.append(key[start : mark.start()])
            start = mark.end()
        if depth == 0:
            break
    if depth != 0 or start != len(key):
        raise ValueError("its parentheses do not match")
    return found


@lru_cache(maxsize=8192)
def problem(urn: str) -> str | None:
    """Says why a DataHub server would not store this URN, or returns None."""
    if len(urn) > MAX_STORED_LENGTH:
        return f"it is longer than {MAX_STORED_LENGTH} characters"
    if urn != urn.strip():
        return "it starts or ends with white space"
    if "␟" in urn:
        return "it contains the reserved character U+241F"
    if not urn.isascii() and _SURROGATE.search(urn):
        return "it holds half of a surrogate pair"
    if not urn.startswith("urn:li:schemaField:") and _too_long_once_encoded(urn):
        return f"it is longer than {MAX_ENCODED_LENGTH} characters once URL-encoded"
    try:
        _check_key(urn)
    except ValueError as error:
        return str(error)
    return None


@lru_cache(maxsize=8192)
def needs_lenient_server(urn: str) -> bool:
    """Tells whether a key part has a raw comma or parenthesis, which a strict server drops."""
    if _PLAIN.fullmatch(urn) or problem(urn):
        return False
    key = parts(urn)
    names = [part for part in key if len(key) == 1 or not part.startswith(PREFIX)]
    return any(map(_PUNCTUATION.search, names))


def _too_long_once_encoded(urn: str) -> bool:
    if urn.isascii() and len(urn) * 3 <= MAX_ENCODED_LENGTH:
        return False
    # As Java's URLEncoder counts: a space and "*" take one character, "~" takes three.
    encoded = quote(urn, safe=" *", errors="replace")
    return len(encoded) + 2 * urn.count("~") > MAX_ENCODED_LENGTH


def _check_key(urn: str) -> None:
    if _PLAIN.fullmatch(urn):
        return
    key, kind = parts(urn), entity_type(urn)
    if not all(key):
        raise ValueError("a part of its key is empty")
    # Custom models add entity types, so an unknown one may have any number of parts.
    shape = _KEY_SHAPES.get(kind, (False,) * len(key))
    if len(key) != len(shape):
        raise ValueError(f"a {kind} key has {len(shape)} parts, and this one has {len(key)}")
    for part, is_urn in zip(key, shape, strict=True):
        if is_urn:
            _check_key(part)
    if kind in TYPES_ENDING_IN_ENV and key[-1] not in ENVIRONMENTS:
        raise ValueError(f"{key[-1]} is not an environment such as PROD or DEV")
