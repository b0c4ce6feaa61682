"""URNs: their parts, and the rules for their text."""

from urllib.parse import quote_plus

from tests.services.gms import model


def type_of(urn: str) -> str:
    return urn.split(":", 3)[2]


def key_aspect(urn: str) -> str:
    return model.entity_type(type_of(urn)).key_aspect


def key_of(urn: str) -> dict[str, str]:
    """The key aspect that a URN stands for. Raises ValueError if it does not fit one."""
    scheme, namespace, name, key = urn.split(":", 3)
    entity_type = model.entity_type(name)
    if (scheme, namespace) != ("urn", "li") or not entity_type:
        raise ValueError(f"not a URN of a known entity type: {urn}")
    return dict(zip(entity_type.key_fields, _key_parts(key), strict=True))


def urn_of(entity_type: str, key: dict[str, str]) -> str:
    parts = [key[field] for field in model.entity_type(entity_type).key_fields]
    return f"urn:li:{entity_type}:" + (parts[0] if len(parts) == 1 else f"({','.join(parts)})")


def is_well_formed(urn: str, *, strict: bool) -> bool:
    """The rules of DataHub's UrnValidationUtil, but for the types of the key's fields."""
    try:
        parts = list(key_of(urn).values())
        # Java's URLEncoder keeps "*" and escapes "~"; Python does the opposite.
        encoded = quote_plus(urn, safe="*").replace("~", "%7E")
    except ValueError:
        return False
    if urn != urn.strip() or "\u241f" in urn:
        return False
    if len(encoded) > 512 and type_of(urn) != "schemaField":
        return False
    if strict and len(parts) == 1 and "," in parts[0]:
        return False
    return not strict or all(map(_is_strict_part, parts))


def _is_strict_part(part: str) -> bool:
    """The server does not look into a nested URN, nor into a part with an encoded parenthesis."""
    unchecked = part.startswith("urn:li:") or "%28" in part or "%29" in part
    return unchecked or not set(part) & set(",()")


def _key_parts(key: str) -> list[str]:
    is_tuple = key.startswith("(")
    if is_tuple and not key.endswith(")"):
        raise ValueError(f"unclosed tuple: {key}")
    inner = key[1:-1] if is_tuple else key
    parts, start, depth = [], 0, 0
    for position, character in enumerate(inner):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
            if depth < 0:
                break
        elif character == "," and is_tuple and depth == 0:
            parts.append(inner[start:position])
            start = position + 1
    parts.append(inner[start:])
    if depth or not all(parts):
        raise ValueError(f"mismatched parentheses or an empty part: {key}")
    return parts
