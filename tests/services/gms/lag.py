"""The routes that show how far the server's consumers are behind."""

import statistics
import time
from typing import TYPE_CHECKING, Any

from confluent_kafka import KafkaException

from tests.services.gms.consumer import GROUP
from tests.services.gms.messages import Rejected, Request
from tests.services.gms.registry import MCP_TOPIC, TIMESERIES_TOPIC
from tests.services.gms.releases import MASTER

if TYPE_CHECKING:
    from tests.services.gms.server import GMS

_INDEXING_GROUP = "generic-mae-consumer-job-client"
_OFFSET_CACHE_SECONDS, _END_CACHE_SECONDS = 300, 5


def offsets(gms: "GMS", request: Request, log: str) -> Any:
    """Without `skipCache=true` the offsets may be old, and so hide a backlog or invent one."""
    gms.privileges.require("read the backlog", None)
    try:
        group, topic, found = _proposals(gms) if log == "mcp" else _timeseries(gms)
    except KafkaException:
        return {}  # As the server does when it cannot reach the broker.

    def cached(key: tuple, fresh: int, seconds: float) -> int:
        value, expiry = gms.offset_cache.get(key, (None, 0.0))
        if request.flag("skipCache") or expiry < time.monotonic():
            value, _ = gms.offset_cache[key] = fresh, time.monotonic() + seconds
        return value

    partitions = {}
    for number, (offset, end) in found.items():
        offset = cached((log, number, "offset"), offset, _OFFSET_CACHE_SECONDS)
        end = cached((log, number, "end"), end, _END_CACHE_SECONDS)
        partitions[str(number)] = {"offset": offset, "lag": max(0, end - offset)}
    lags = [partition["lag"] for partition in partitions.values()]
    metrics = {
        "maxLag": max(lags),
        "medianLag": statistics.median_high(lags),
        "totalLag": sum(lags),
        "avgLag": round(statistics.mean(lags)),
    }
    detail = {"partitions": partitions} if request.flag("detailed") else {}
    return {group: {topic: detail | {"metrics": metrics}}}


def lag(gms: "GMS", request: Request, log: str) -> Any:
    """The newer route, which has the same content."""
    if gms.release < MASTER:
        raise Rejected(404, f"No endpoint GET {request.path}")
    return {"transport": "kafka", "consumerGroups": offsets(gms, request, log)}


def _proposals(gms: "GMS") -> tuple[str, str, dict[int, tuple[int, int]]]:
    """Asynchronous REST writes count as messages of partition 0."""
    found = gms.consumer.offsets() if gms.consumer else {0: (0, 0)}
    offset, end = found[0]
    found[0] = offset + gms.backlog.consumed_from_rest, end + gms.backlog.accepted_by_rest
    return GROUP, gms.consumer.topic.name if gms.consumer else MCP_TOPIC, found


def _timeseries(gms: "GMS") -> tuple[str, str, dict[int, tuple[int, int]]]:
    indexed = gms.index.indexed
    return _INDEXING_GROUP, TIMESERIES_TOPIC, {0: (indexed, indexed + len(gms.index.waiting))}
