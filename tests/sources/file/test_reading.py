"""Files and folders as people save them, whole and broken."""

import functools
import http.server
import io
import json
import threading

import pytest

from metadata_assets.core.errors import PermanentError, UsageError
from metadata_assets.core.model import file_entries as entries
from metadata_assets.core.model.file_format import encode_entry
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.recipe.loader import load
from metadata_assets.sources.file import SOURCE
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe
from tests.support.scans import new_scan, read_stream
from tests.support.table import definition


def entry(name, /, kind="tag", aspect="tagProperties", **value):
    envelope = {"entityType": kind, "entityUrn": f"urn:li:{kind}:{name}", "changeType": "UPSERT"}
    return envelope | {"aspectName": aspect, "aspect": {"json": value or {"name": name}}}


ENTRIES = [entry("a"), entry("größe", name="顧客 ]}, \u2028😀"), entry("c")]
dumps = functools.partial(json.dumps, ensure_ascii=False)
LINES = [dumps(item) for item in ENTRIES]
LAYOUTS = {
    "array": "[\n" + ",\n".join(LINES) + "\n]\n",
    "one line": dumps(ENTRIES, separators=(",", ":")),
    "indented": dumps(ENTRIES, indent=4),
    "tabs and sorted keys": dumps(ENTRIES, indent="\t", sort_keys=True),
    "escaped": json.dumps(ENTRIES),
    "lines": "\n".join(LINES),
    "blank lines": "\n\n" + "  \n\n".join(LINES) + "\n\n",
    "trailing comma": "[" + ",\n".join(LINES) + ",\n]",
    "joined files": f"{dumps(ENTRIES[:1])}\n\ufeff{dumps(ENTRIES[1:])}",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **config):
        path = tmp_path / "in.json"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_stream(SOURCE, "records", path=str(path), **config)

    return read


def names(records):
    return [record.urn.split(":", 3)[3] for record in records]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_encoding_and_line_ends_change_nothing(read, layout):
    expected = [(item["entityUrn"], item["aspect"]["json"]) for item in ENTRIES]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        for line_end in ("\n", "\r\n", "\r"):
            records, report = read(LAYOUTS[layout].replace("\n", line_end).encode(encoding))
            assert [(record.urn, record.json()) for record in records] == expected
            assert not report.failures + report.warnings


def test_a_legacy_encoding_costs_the_records_it_spoils(read):
    text = dumps([entry("a"), entry("größe"), entry("c")], indent=1)
    records, report = read(text.encode("cp1252"))
    assert names(records) == ["a", "c"]
    [failure] = report.failures
    assert failure.endswith(
        "record 2 (line 13): it is not UTF-8 or UTF-16. Save the file as UTF-8."
    )


@pytest.mark.parametrize("separator", ["\n", ",\n", ","])
@pytest.mark.parametrize(
    "bad",
    [
        LINES[1][:-1],
        LINES[1][1:],
        LINES[1][:40],
        LINES[1].replace('"UPSERT"', "UPSERT"),
        LINES[1][: LINES[1].index('{"json"')],
        '{"entityUrn": "urn:li:tag:b"}',
        '{"aspect": ' + "[" * 100_000,
        "42",
        "// a comment",
    ],
    ids=lambda bad: ascii(bad[-20:]),
)
def test_a_bad_record_costs_one_record(read, tmp_path, bad, separator):
    text = separator.join([LINES[0], bad, LINES[2]])
    records, report = read(f"[{text}]" if "," in separator else text)
    assert names(records) == ["a", "c"]
    [failure] = report.failures
    line = 2 if "\n" in separator else 1
    assert failure.startswith(f"{tmp_path / 'in.json'}, record 2 (line {line}): ")
    assert report.source["parse_errors"] == 1


def test_a_file_cut_between_records_is_not_taken_for_whole(read):
    records, report = read(f"[{LINES[0]},\n")
    assert names(records) == ["a"]
    assert "may have been cut off" in report.failures[0]


@pytest.mark.parametrize("content", ["", " \n", "[]"])
def test_an_empty_file_gives_a_warning(read, content):
    records, report = read(content)
    assert (records, report.failures) == ([], [])
    assert "holds no records" in report.warnings[0]


def test_an_entry_above_the_size_limit_costs_itself(read, monkeypatch):
    monkeypatch.setattr(entries, "MAX_ENTRY_CHARACTERS", 1 << 20)
    large, huge = entry("b", text="x" * 900_000), entry("c", text="x" * 3_000_000)
    records, report = read(dumps([entry("a"), large, huge, entry("d")]))
    assert names(records) == ["a", "b", "d"]
    assert "larger than 1 MB" in report.failures[0]


def test_reading_keeps_close_behind_the_file():
    file = io.BytesIO(dumps([entry("a")] * 20_000).encode())
    size = len(file.getvalue()) / 20_000
    ahead = [file.tell() - found.number * size for found in entries.read_entries(file)]
    assert max(ahead) < 2 * entries.CHUNK_CHARACTERS < size * 20_000 / 5


def test_aspect_chooses_records(read):
    records, _ = read(dumps([entry("a"), entry("b", aspect="status")]), aspect="status")
    assert names(records) == ["b"]


def test_the_mark_that_hides_a_row_from_search_is_not_replayed(read):
    system = {"runId": "r", "properties": {"isNoOp": "true", "team": "a"}}
    [record], _ = read(dumps(entry("a") | {"systemMetadata": system}))
    assert json.loads(record.system_metadata) == {"runId": "r", "properties": {"team": "a"}}


@pytest.mark.parametrize(
    ("extension", "expected"), [(".json", ["A", "b"]), ("jsonl", ["c"]), ("*", ["A", "b", "c"])]
)
def test_a_folder_is_read_in_order_of_name(tmp_path, extension, expected):
    for name in ("b.json", "A.JSON", "c.jsonl", "._b.json"):
        (tmp_path / name).write_text(dumps(entry(name[0])))
    (tmp_path / "inner.json").mkdir()
    records, _ = read_stream(SOURCE, "records", filename=str(tmp_path), file_extension=extension)
    assert names(records) == expected


def test_json_lines_that_a_folder_leaves_unread_give_a_warning(tmp_path):
    for name in ("a.json", "b.jsonl", "c.NDJSON", ".d.jsonl", "e.txt"):
        (tmp_path / name).write_text(dumps(entry(name[0])))
    records, report = read_stream(SOURCE, "records", path=str(tmp_path))
    [warning] = report.warnings
    assert names(records) == ["a"]
    assert "2 in all, such as b.jsonl" in warning
    _, report = read_stream(SOURCE, "records", path=str(tmp_path), file_extension=".json")
    assert not report.warnings


@pytest.mark.parametrize(("name", "cause"), [("no.json", "No such file"), ("", "holds no file")])
def test_nothing_to_read_is_refused_before_the_run(tmp_path, name, cause):
    config = SOURCE.config(path=str(tmp_path / name))
    with pytest.raises(UsageError, match=cause):
        SOURCE.preflight(config, new_scan())
    assert [finding.status for finding in SOURCE.check(config, new_scan())] == ["failed"]


def test_an_object_store_is_refused_at_load():
    with pytest.raises(ValueError, match="s3:// is not supported"):
        SOURCE.config(path="s3://bucket/a.json")


def test_a_file_is_downloaded_and_its_signature_never_shown(tmp_path):
    (tmp_path / "a.json").write_text(LAYOUTS["escaped"])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            records, _ = read_stream(SOURCE, "records", path=f"{url}/a.json?sig=abc")
            with pytest.raises(PermanentError, match=r"/b\.json answered 404"):
                read_stream(SOURCE, "records", path=f"{url}/b.json?sig=abc")
        finally:
            server.shutdown()
    assert names(records) == ["a", "größe", "c"]


def test_a_signature_is_not_stored_with_the_recipe(tmp_path):
    files = source("file", path="https://files.invalid/a b.json?X-Amz-Signature=abc&sig=def")
    stored = load(write_recipe(tmp_path, files, source("console"))).redacted
    assert stored["source"]["config"]["path"] == "https://files.invalid/a b.json?***"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.usefixtures("no_ingestion_page")
def test_a_definition_is_stored_before_a_value_in_an_earlier_file(gms, tmp_path, encoding):
    name = "urn:li:structuredProperty:tier"
    value = {"properties": [{"propertyUrn": name, "values": [{"string": "gold"}]}]}
    defined = definition("tier", entityTypes=["urn:li:entityType:datahub.domain"])
    tier = entry("tier", "structuredProperty", "propertyDefinition", **defined)
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "1.json").write_text(dumps(entry("d", "domain", "structuredProperties", **value)))
    (folder / "2.json").write_text(dumps([entry("a"), tier]), encoding)

    deliver(write_recipe(tmp_path, source("file", path=str(folder)), rest(gms)))

    assert gms.aspects["urn:li:domain:d", "structuredProperties"] == value
    assert [sent.urn for sent in gms.proposals].count(name) == 1
    assert [sent.urn for sent in gms.writes[0].proposals] == [name]


def test_a_propertys_removal_keeps_its_place_behind_its_values(tmp_path):
    tier = "urn:li:structuredProperty:tier"
    records = [
        Proposal.of("urn:li:domain:a", "structuredProperties", {"properties": []}),
        Proposal.of(tier, "status", {"removed": True}),
        Proposal.of(tier, "propertyDefinition", {"qualifiedName": "tier"}),
    ]
    (file := tmp_path / "records.json").write_bytes(b"\n".join(map(encode_entry, records)))
    read, _ = read_stream(SOURCE, "records", path=str(file))
    assert [it.aspect for it in read] == ["propertyDefinition", "structuredProperties", "status"]


def test_a_missing_file_is_a_wrong_recipe(tmp_path):
    recipe = write_recipe(
        tmp_path, source("file", path=str(tmp_path / "no.json")), source("console")
    )
    assert invoke("run", recipe).returncode == 2


PEOPLE = [{"id": number, "name": "Ana"} for number in range(150)]


@pytest.mark.parametrize(
    "content",
    [dumps(PEOPLE), "\n".join(map(dumps, PEOPLE)), dumps({"people": PEOPLE})],
    ids=range(3),
)
def test_other_json_gets_one_message(read, tmp_path, content):
    records, report = read(content)
    [failure] = report.failures
    assert not records and "in.json is not DataHub metadata" in failure
    [finding] = SOURCE.check(SOURCE.config(path=str(tmp_path / "in.json")), new_scan())
    assert finding.status == "failed" and "not DataHub metadata" in finding.message


def test_other_objects_among_records_get_one_message(read):
    records, report = read(dumps([ENTRIES[0], *PEOPLE, ENTRIES[2]]))
    [failure] = report.failures
    assert (names(records), report.source["parse_errors"]) == (["a", "c"], 150)
    assert "record 2 (line 1)" in failure and "149 more" in failure
