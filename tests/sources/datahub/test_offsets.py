import json

import pytest

from metadata_assets.clients.kafka.cluster import Extent
from metadata_assets.sources.datahub.offsets import Bookmark, oldest

EXTENTS = {0: Extent(10, 50), 1: Extent(0, 5)}


def test_the_stored_form_is_plain_json():
    position = Bookmark({0: 12}, "id").position()
    assert position == {"offsets": {"0": 12}, "topic_id": "id"}
    assert Bookmark.read(json.loads(json.dumps(position))) == Bookmark({0: 12}, "id")


@pytest.mark.parametrize(
    ("saved", "starts"),
    [
        (Bookmark(oldest(EXTENTS)), {0: 10, 1: 0}),
        (Bookmark({0: 10, 1: 5}, "id"), {0: 10, 1: 5}),
        (Bookmark({0: 50}, None), {0: 50, 1: 0}),
    ],
)
def test_nothing_is_lost(saved, starts):
    assert saved.resumed("id", EXTENTS) == Bookmark(starts, "id")


@pytest.mark.parametrize(
    ("saved", "starts", "words", "count"),
    [
        (Bookmark({0: 9, 1: 2}), {0: 10, 1: 2}, "1 unread messages, offsets 9 to 9", 1),
        (Bookmark({1: 2}), {0: 10, 1: 2}, "10 unread messages, offsets 0 to 9", 10),
        (Bookmark({0: 20, 1: 6}), {0: 20, 1: 0}, "ends at offset 5, before the checkpoint", 0),
        (Bookmark({0: 20, 1: 2}, "other"), {0: 10, 1: 0}, "made anew", 0),
        (Bookmark({0: 20, 1: 2, 2: 0}), {0: 10, 1: 0}, "made anew", 0),
    ],
)
def test_a_loss_is_told(saved, starts, words, count):
    start = saved.resumed("id", EXTENTS)
    (loss,) = start.losses
    assert (start.offsets, start.lost) == (starts, count)
    assert words in loss
