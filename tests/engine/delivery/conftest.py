import pytest

from metadata_assets.core.model.file_format import encode_entry
from tests.support.pipeline import rest, source, write_recipe


@pytest.fixture(params=["default", "ASYNC_BATCH", pytest.param("kafka", marks=pytest.mark.slow)])
def any_sink(request, gms):
    """The sink's block for each way to a server."""
    if request.param == "kafka":
        gms.consume(inbox := request.getfixturevalue("inbox"))
        return inbox.sink(rest_fallback={"server": gms.url})
    return rest(gms, **({} if request.param == "default" else {"mode": request.param}))


@pytest.fixture
def file_recipe(tmp_path, gms, monkeypatch):
    """Writes these records to a file, and the recipe that sends it. Keywords are the top level."""
    monkeypatch.setattr("metadata_assets.engine.delivery.sender.FIRST_PAUSE_SECONDS", 0.001)

    def write(*records, sink=None, config=(), **top):
        (file := tmp_path / "records.json").write_bytes(b"\n".join(map(encode_entry, records)))
        top = {"verification": {"wait_seconds": 0}} | top
        block = source("file", path=str(file), **dict(config))
        return write_recipe(tmp_path, block, sink or rest(gms), **top)

    return write
