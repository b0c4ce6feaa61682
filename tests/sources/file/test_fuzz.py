"""Seeded damage to metadata files: the reader never crashes, and loses nothing in silence."""

import json
import random

import pytest

from metadata_assets.core.model import file_entries as entries
from metadata_assets.core.model.file_format import decode_entry
from metadata_assets.sources.file import SOURCE
from tests.sources.file.test_format import ENTRY, EVENTS
from tests.support.scans import read_stream

JUNK = [*(bytes([byte]) for byte in b'{}[]",:\\\n\0\xff\xc3 0-e'), b"null", b"\\u", b"\\ud800"]
VALUES = [None, True, 0, 1e300, "", "\ud800", "urn:li:", [], [[]], {}, {"": {}}, {"string": None}]


def random_value(chance, depth=0):
    kind = chance.randrange(5 if depth < 3 else 3)
    if kind == 3:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 4:
        keys = chance.sample(["a", "entityType", "aspect", "value", '"}'], chance.randrange(3))
        return {key: random_value(chance, depth + 1) for key in keys}
    text = "".join(chance.choices('a é表😀{}[]",\\\n', k=chance.randrange(20)))
    return [text, chance.randrange(10**25), chance.random()][kind]


def random_entry(chance, number):
    value = {"v": random_value(chance)}
    aspect = chance.choice([{"json": value}, {"value": json.dumps(value)}])
    entry = ENTRY | {"entityType": "tag", "entityUrn": f"urn:li:tag:{number}", "aspect": aspect}
    return dict(chance.sample(list(entry.items()), len(entry))), value


def damaged(chance, raw):
    start = chance.randrange(len(raw))
    end = start + chance.choice([0, 1, 1, 5, len(raw)])
    return raw[:start] + b"".join(chance.choices(JUNK, k=chance.randrange(3))) + raw[end:]


@pytest.mark.parametrize("seed", range(4))
def test_damage_to_one_record_costs_no_other(seed, tmp_path, monkeypatch):
    chance, path, refused = random.Random(seed), tmp_path / "in.json", 0
    for _ in range(150):
        monkeypatch.setattr(entries, "CHUNK_CHARACTERS", chance.choice([1, 7, 300, 10_000]))
        made = [random_entry(chance, number) for number in range(6)]
        style = {"indent": chance.choice([None, 0, 2]), "ensure_ascii": chance.random() < 0.5}
        texts = [json.dumps(entry, **style).encode() for entry, _ in made]
        victim = chance.randrange(len(texts))
        texts[victim] = damaged(chance, texts[victim])
        separator = chance.choice([b"\n", b",\n", b","])
        path.write_bytes(
            b"[%s]" % separator.join(texts) if b"," in separator else separator.join(texts)
        )

        records, report = read_stream(SOURCE, "records", path=str(path))

        found = [(record.urn, record.json()) for record in records]
        others = [(e["entityUrn"], value) for n, (e, value) in enumerate(made) if n != victim]
        assert [pair for pair in found if pair in others] == others
        nothing_left = not texts[victim].strip(b"[], \n")
        assert len(found) == len(made) or report.failures or nothing_left
        refused += bool(report.failures)
    assert refused > 75


@pytest.mark.parametrize("seed", range(2))
def test_any_bytes_give_records_or_a_message(seed, tmp_path):
    chance, path = random.Random(seed), tmp_path / "in.json"
    for _ in range(150):
        raw = json.dumps([*EVENTS, ENTRY]).encode(chance.choice(["utf-8", "utf-16"]))
        for _ in range(chance.randrange(1, 6)):
            raw = damaged(chance, raw) or b"?"
        path.write_bytes(raw if chance.random() < 0.9 else chance.randbytes(200))
        records, report = read_stream(SOURCE, "records", path=str(path))
        assert records or report.failures or report.warnings
        assert not any(record.syntax_error() for record in records)


def test_a_value_of_any_wrong_type_is_refused_or_carried():
    chance, refused = random.Random(0), 0
    for _ in range(1500):
        entry = json.loads(json.dumps(chance.choice([*EVENTS, ENTRY | {"systemMetadata": {}}])))
        node = entry
        while True:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or chance.random() < 0.2:
                break
            node = node[key]
        node[key] = chance.choice(VALUES)
        try:
            records = decode_entry(json.dumps(entry).encode())
        except ValueError:
            refused += 1
        else:
            assert all(isinstance(record.json(), dict) for record in records)
    assert 100 < refused < 1400
