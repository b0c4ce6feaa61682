"""The lag of each change, from the requests that the target received."""

import math
from collections import defaultdict
from urllib.parse import unquote

from benchmarks.follow.writer import ENTITY, PROFILE


def lags(changes, requests):
    """Seconds until the target had each change, or a later one that replaced it."""
    arrivals, later = defaultdict(list), defaultdict(list)
    for request in requests:
        for key, value in _effects(request) if request.status == 200 else ():
            arrivals[key].append((request.time, value))
    found = []
    for change in reversed(changes):
        later[change.key].append(change)
        of_key = [change] if change.key[1] == PROFILE else later[change.key]
        replacing = [*of_key, *later[change.key[0], ENTITY]]
        times = (
            time
            for other in replacing
            for time, value in arrivals[other.key]
            if time >= other.time and value == other.value
        )
        found.append(min(times, default=math.inf) - change.time)
    return sorted(found)


def _effects(request):
    if request.method == "DELETE":
        urn, aspect = map(unquote, request.path.split("/")[-2:])
        return [((urn, aspect), None)]
    if request.action == "delete":
        return [((request.json()["urn"], ENTITY), None)]
    return [(proposal.key, proposal.value) for proposal in request.proposals]
