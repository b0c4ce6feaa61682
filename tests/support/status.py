"""Reads `status` of one recipe."""

import json

from tests.support.pipeline import invoke


def status(recipe):
    result = invoke("status", recipe, "--json")
    [found] = json.loads(result.stdout)
    assert result.returncode == bool(found["attention"])
    return found
