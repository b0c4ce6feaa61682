"""Reading parsed JSON whose shape nobody has checked."""

import math
from array import array
from typing import Any


def pluck(value: Any, path: str, wanted: type = str) -> list[Any]:
    """Returns the values of one type at a dotted path, through any arrays on the way."""
    found = [value]
    for name in path.split("."):
        level, found = found, []
        for node in level:
            if type(node) is dict and (child := node.get(name)) is not None:
                found += child if type(child) is list else (child,)
        if not found:
            return found
    return [node for node in found if type(node) is wanted]


def first(value: Any, *paths: str, wanted: type = str) -> Any:
    """Returns the first value at any of the paths that is not empty or zero, or None."""
    return next((found for path in paths for found in pluck(value, path, wanted) if found), None)


def is_same(old: Any, new: Any) -> bool:
    """Compares as JSON: key order is ignored, 1.0 equals 1, and true does not equal 1."""
    if type(old) is dict and type(new) is dict:
        return old.keys() == new.keys() and all(is_same(old[name], new[name]) for name in old)
    if type(old) is list and type(new) is list:
        return len(old) == len(new) and all(map(is_same, old, new))
    return bool(old == new) and (type(old) is bool) == (type(new) is bool)


def as_float32(number: float) -> float:
    """Returns the shortest decimal that is the same 32-bit float."""
    try:
        narrow = array("f", [number])
    except OverflowError:  # An integer that is too large for any float.
        return math.inf if number > 0 else -math.inf
    decimals = (float(f"{narrow[0]:.{digits}g}") for digits in range(1, 10))
    return next(decimal for decimal in decimals if array("f", [decimal]) == narrow)


def depth(value: Any) -> int:
    """Measures how deeply objects and arrays are nested."""
    level, levels = [value], 0
    while level := [node for node in level if type(node) in (dict, list)]:
        level = [
            child for node in level for child in (node.values() if type(node) is dict else node)
        ]
        levels += 1
    return levels
