"""Reads the checkpoint of acryl-datahub's `datahub` source, and turns it into our positions."""

import base64
import bz2
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from metadata_assets.clients.gms import reads
from metadata_assets.clients.gms.config import ServerConfig
from metadata_assets.clients.http import Http
from metadata_assets.clients.kafka.cluster import Extent, Offsets
from metadata_assets.core.config import text
from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model import aspects, urn
from metadata_assets.core.model.aspects import Json
from metadata_assets.sources.datahub import topic
from metadata_assets.sources.datahub.config import DataHubConfig
from metadata_assets.sources.datahub.cursor import Cursor
from metadata_assets.sources.datahub.offsets import Bookmark

# acryl-datahub reads `createdon` in its connection's zone and takes it to be in its host's. Zones
# run from UTC-12 to UTC+14, so the two together can put its checkpoint this far ahead.
STEP_BACK = timedelta(hours=26)
# It also moves an offset before the message is written. Its default queues hold fewer than this.
STEP_BACK_MESSAGES = 100_000
MAX_BYTES = 16 << 20

JOB = "datahub_ingestion"
_ASPECT = "datahubIngestionCheckpoint"
_EPOCH, _YEAR_3000 = datetime(1970, 1, 1), 32_503_680_000_000
_Count = Annotated[int, msgspec.Meta(ge=0)]
S = TypeVar("S", bound=msgspec.Struct)


class OfficialState(msgspec.Struct, forbid_unknown_fields=True):
    database_createdon_ts: Annotated[int, msgspec.Meta(ge=0, lt=_YEAR_3000)] = 0
    kafka_offsets: dict[int, _Count] = {}


class NoCheckpoint(PermanentError):
    """That client has left no checkpoint of this pipeline."""


class Start(NamedTuple):
    position: Json
    description: str


def from_server(server: ServerConfig, pipeline: str, job: str, state: type[S]) -> S:
    flow = urn.make("dataFlow", "datahub", urn.escape(pipeline), "prod")
    named = {"field": "pipelineName", "values": [pipeline], "condition": "EQUAL"}
    with Http(server.http_endpoint()) as http:
        key = urn.make("dataJob", flow, job), _ASPECT
        found = reads.newest_values(http, key, 1, {"filter": {"or": [{"and": [named]}]}})
    if not found:
        raise _not_found(server.identity, pipeline)
    return _state_in(found[0].json(), server.identity, state)


def from_file(path: Path, pipeline: str, job: str, state: type[S]) -> S:
    try:
        with path.expanduser().open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB.")
        entries = aspects.loads(text.decode(raw).encode())
        checkpoints = [
            _value_of(entry["aspect"])
            for entry in (entries if isinstance(entries, list) else [entries])
            if entry.get("aspectName") == _ASPECT and entry["entityUrn"].endswith(f",{job})")
        ]
        ours = [checkpoint for checkpoint in checkpoints if checkpoint["pipelineName"] == pipeline]
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the checkpoint in {path}: {error}") from None
    except (AttributeError, LookupError, TypeError):
        raise UsageError(f"{path} is not a checkpoint file of acryl-datahub.") from None
    if not ours:
        raise _not_found(str(path), pipeline)
    return _state_in(ours[0], str(path), state)


def _value_of(aspect: Json) -> Any:
    return aspect["json"] if "json" in aspect else aspects.loads(aspect["value"].encode())


def _not_found(place: str, pipeline: str) -> NoCheckpoint:
    return NoCheckpoint(
        f"{place} has no checkpoint of this kind of source for the pipeline {pipeline}. "
        "`pipeline_name` must be the one that acryl-datahub ran under."
    )


def _state_in(checkpoint: Json, place: str, shape: type[S]) -> S:
    try:
        state = checkpoint["state"]
        serde, payload = state["serde"], state["payload"].encode("latin-1")
        if serde == "base85":
            raise PermanentError(
                f"The checkpoint in {place} is a pickle, and loading one can run any code. Run a "
                "current acryl-datahub once to rewrite it as JSON, or copy from the start."
            )
        if serde == "base85-bz2-json":
            payload = bz2.BZ2Decompressor().decompress(base64.b85decode(payload), MAX_BYTES)
        elif serde != "utf-8":
            raise ValueError(f"its encoding, {serde}, is not one we know")
        return msgspec.json.decode(payload, type=shape)
    except (OSError, ValueError, AttributeError, LookupError, TypeError) as error:
        raise PermanentError(f"Cannot decode the checkpoint in {place}: {error}") from None


def starts(config: DataHubConfig, state: OfficialState) -> dict[str, Start]:
    """Where to go on from, in each of the recipe's streams that acryl-datahub had begun."""
    found = {}
    if config.database_connection and state.database_createdon_ts:
        start = _EPOCH + timedelta(milliseconds=state.database_createdon_ts) - STEP_BACK
        hours = STEP_BACK // timedelta(hours=1)
        found["versioned_aspects"] = Start(
            Cursor.at(start).position(),
            f"createdon {start:%Y-%m-%d %H:%M:%S}, {hours} hours before that client's checkpoint",
        )
    if config.kafka_connection and state.kafka_offsets:
        with topic.open_logs(config) as (log, _):
            offsets = _stepped_back(state.kafka_offsets, log.extents())
            bookmark = Bookmark(offsets, log.topic_id())
        places = (f"partition {n} at offset {offset}" for n, offset in sorted(offsets.items()))
        found["timeseries_aspects"] = Start(bookmark.position(), ", ".join(places))
    return found


def _stepped_back(saved: Offsets, extents: dict[int, Extent]) -> Offsets:
    """An offset that lies outside its partition stays, so that the first run reports the loss."""
    offsets = dict(saved)
    for partition, (low, high) in extents.items():
        if low <= (offset := saved.get(partition, low)) <= high:
            offsets[partition] = max(low, offset - STEP_BACK_MESSAGES)
    return offsets
