import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metadata_assets.core.errors import UsageError
from metadata_assets.recipe import variables
from metadata_assets.recipe.loader import load
from metadata_assets.recipe.outline import outline

RECIPE = """\
pipeline_name: copy
source:
  type: datahub
  config:
    database_connection:
      scheme: mysql+pymysql
      host_port: db:3306
      password: 0123
      database: datahub
sink:
  type: datahub-rest
  config:
    server: http://gms:8080/
"""


@pytest.fixture
def saved(tmp_path):
    def save(text=RECIPE, source="", name="recipe.yml"):
        text = text.replace("sink:", f"    {source}\nsink:") if source else text
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        RECIPE.encode("utf-8-sig"),
        RECIPE.encode("utf-16"),
        RECIPE.encode("utf-16-be"),
        RECIPE.replace("\n", "\r\n").encode("utf-16-le"),
        RECIPE.replace("\n", "\r").encode(),
        ("\n \n" + RECIPE.replace("\n", "  \n\t\n")).encode(),
    ],
    ids=range(6),
)
def test_a_recipe_as_people_save_it(saved, content):
    recipe = load(saved(content, name="other.yml")).recipe
    assert recipe == load(saved()).recipe
    assert recipe.source.config.database_connection.url.password == "0123"


def test_json_toml_and_the_files_stem_as_name(saved):
    document = {"source": {"type": "file", "config": {"path": "a"}}, "sink": {"type": "console"}}
    toml = '[source]\ntype = "file"\nconfig.path = "a"\n[sink]\ntype = "console"'
    first, second = (
        load(saved(json.dumps(document), name="a.json")),
        load(saved(toml, name="b.toml")),
    )
    assert (first.recipe, first.name, second.name) == (second.recipe, "a", "b")


@pytest.mark.parametrize("read", [load, outline])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "include_all_version: true",
            "config.include_all_version: unknown key. Did you mean `include_all_versions`",
        ),
        (
            "urn_pattern: {deny: ['*_tmp']}",
            "urn_pattern.deny.0: `*_tmp` is not a regular expression",
        ),
        ("urn_pattern: {deny: ['*_tmp']}", "Did you mean `.*_tmp`"),
        ("urn_pattern: {allow: orders}", "urn_pattern.allow: it should be a list"),
        ("database_timezone: Europe/Berln", "Did you mean `Europe/Berlin`"),
        ("lookback_seconds: -1", "source.config.lookback_seconds"),
        ("x: [", "is not valid YAML"),
        ("x: &x [*x]", "nested deeper"),
    ],
)
def test_a_fault_is_named_with_file_and_key(saved, read, line, words):
    with pytest.raises(UsageError) as raised:
        read(path := saved(source=line))
    assert str(path) in str(raised.value) and words in str(raised.value)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("mysql+pymysql", "mysql", "must be `mysql+pymysql`"),
        ("type: datahub\n", "type: datahb\n", "Did you mean `datahub`"),
        ("pipeline_name: copy", "orchestration: {schedule: nightly}", "not a cron expression"),
        ("pipeline_name: copy", "orchestration: {schedule: 0 0 31 2 *}", "not a cron expression"),
        ("http://gms", "gms", "must start with http"),
        ("gms:8080", "gms:80800", "sink.config.server: its host or port"),
        ("gms:8080", "gms:port", "sink.config.server: its host or port"),
        ("http://gms:8080", "http://:8080", "sink.config.server: its host or port"),
        ("db:3306", "db:330600", "port must be"),
        ("db:3306", "db:33O6", "as host:port"),
        ("source:", "sources:", "Did you mean `source`"),
    ],
)
def test_other_faults(saved, old, new, words):
    with pytest.raises(UsageError) as raised:
        load(saved(RECIPE.replace(old, new)))
    assert words in str(raised.value)


def test_a_source_that_reads_nothing_is_refused(saved):
    with pytest.raises(UsageError, match="reads nothing"):
        load(saved("source: {type: datahub}\nsink: {type: console}"))


@pytest.mark.parametrize("login", ["", "reader@", "reader:Hush@"])
def test_an_at_sign_in_an_addresses_options_ends_no_password(saved, login):
    uri = f"postgresql://{login}db:5432/datahub?application_name=me@work"
    source = {"type": "datahub", "config": {"database_connection": {"sqlalchemy_uri": uri}}}
    pipeline = load(saved(json.dumps({"source": source, "sink": {"type": "console"}})))
    url = pipeline.recipe.source.config.database_connection.url
    assert (url.host, url.query) == ("db", {"application_name": "me@work"})


@pytest.mark.parametrize("user", ["reader", "reader@azure-server", ""])
@pytest.mark.parametrize("password", ["Hush", "Hu sh", "p@Hu?sh", "12/Hush", "1?Hush", "a:Hu#sh/@"])
def test_a_password_in_an_address_is_used_as_typed_and_never_shown(saved, user, password):
    uri = f"postgresql://{user}:{password}@db/datahub?sslmode=require"
    source = {"type": "datahub", "config": {"database_connection": {"sqlalchemy_uri": uri}}}
    pipeline = load(saved(json.dumps({"source": source, "sink": {"type": "console"}})))
    database = pipeline.recipe.source.config.database_connection
    assert (database.url.password, database.identity) == (password, "postgresql://db:5432/datahub")
    assert "Hu" not in json.dumps(pipeline.redacted) + str(UsageError(f"It said {password}."))


@pytest.mark.parametrize(
    "connection",
    [
        "{scheme: mysql+pymysql, host: DB, port: 3306, db: datahub}",
        "{scheme: mysql+pymysql, host_port: db, database: datahub}",
        "{sqlalchemy_uri: 'mysql+pymysql://u:p@ss@db/datahub'}",
    ],
)
def test_a_database_is_the_same_however_it_is_spelt(saved, connection):
    text = f"source: {{type: datahub, config: {{database_connection: {connection}}}}}"
    text += "\nsink: {type: console}"
    database = load(saved(text)).recipe.source.config.database_connection
    assert database.identity == "mysql://db:3306/datahub"


def test_what_has_no_effect_gives_a_warning(saved):
    text = RECIPE + "    endpoint: OPENAPI\nflags: {generate_browse_path_v2: false}\n"
    warnings = load(saved(text, source="exclude_aspects: [datasetKey]")).warnings
    assert [warning.partition(":")[0] for warning in warnings] == [
        "flags",
        "source.config.exclude_aspects",
        "sink.config.endpoint",
    ]
    assert "urn_pattern" in warnings[1]


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("${A}/$A", "a/a"),
        ("$A", "a"),
        ("x$A", "x$A"),
        ("$UNSET", "$UNSET"),
        ("db.orders$", "db.orders$"),
        ("${EMPTY:-${UNSET-d}}", "d"),
        ("${A:+set}", "set"),
        (r"${A}\$\.", r"a$\."),
        ("${NESTED}", "${A}"),
    ],
)
def test_variables(monkeypatch, text, expanded):
    for name, value in {"A": "a", "EMPTY": "", "NESTED": "${A}"}.items():
        monkeypatch.setenv(name, value)
    assert variables.expand(text) == expanded


@given(st.lists(st.sampled_from([*"${}:-=+?#\\/!A0 é", "${", "${PATH", "${A:-"]), max_size=12))
def test_any_text_expands_or_is_refused_in_words(pieces):
    before = dict(os.environ)
    try:
        assert isinstance(variables.expand("".join(pieces)), str)
    except ValueError as error:
        assert "not set" in str(error) or "not valid" in str(error)
    assert dict(os.environ) == before


@pytest.mark.parametrize("text", ["${A:-" * 10_000 + "}" * 10_000, "${A}" * 50_000], ids=range(2))
def test_an_endless_value_is_refused(text):
    with pytest.raises(ValueError, match="at most"):
        variables.expand(text)


def test_every_unset_variable_is_named_but_the_outline_needs_none(saved):
    path = saved(RECIPE.replace("db:3306", "${NO_HOST}").replace("http://gms:8080/", "${NO_GMS}"))
    with pytest.raises(UsageError, match=r"(?s)host_port: the variable NO_HOST.*server: .*NO_GMS"):
        load(path)
    assert [stream.name for stream in outline(path).streams] == ["versioned_aspects"]


def test_an_inline_file(saved):
    pipeline = load(saved(RECIPE + "    __DATAHUB_TO_FILE_ca_certificate_path: BEGIN-CERT\n"))
    file = Path(pipeline.recipe.sink.config.ca_certificate_path)
    assert (file.read_text(), file.stat().st_mode & 0o077) == ("BEGIN-CERT", 0)
    assert "BEGIN-CERT" not in json.dumps(pipeline.redacted)


def test_the_default_sink(saved, tmp_path, monkeypatch):
    path = saved(RECIPE.partition("sink:")[0])
    with pytest.raises(UsageError, match="DATAHUB_GMS_URL"):
        load(path)
    assert outline(path).sink.kind == "datahub"
    monkeypatch.delenv("DATAHUB_SKIP_CONFIG")
    (tmp_path / ".datahubenv").write_text("gms: {server: 'http://saved:8080', token: saved-token}")
    assert load(path).recipe.sink.config.token.get_secret_value() == "saved-token"
    monkeypatch.setenv("DATAHUB_GMS_URL", "http://url:8080")
    assert load(path).recipe.sink.config.token is None
    monkeypatch.setenv("DATAHUB_GMS_HOST", "host")
    assert load(path).recipe.sink.config.server == "http://url:8080"
    monkeypatch.setenv("DATAHUB_GMS_PORT", "99")
    assert load(path).recipe.sink.config.server == "http://host:99"


@pytest.mark.parametrize(
    ("source", "key"),
    [
        ("mysql, config: {database_alias: a}", "database_alias"),
        ("mariadb, config: {database_alias: a}", "database_alias"),
        ("mysql, config: {profiling: {method: ge}}", "profiling.method"),
        (
            "mysql, config: {profiling: {bigquery_temp_table_schema: a}}",
            "profiling.bigquery_temp_table_schema",
        ),
        (
            "datahub, config: {database_connection: {scheme: sqlite, db: d, database_alias: a}}",
            "database_connection.database_alias",
        ),
    ],
)
def test_a_key_that_the_official_client_retired_gives_a_warning(saved, source, key):
    pipeline = load(saved(f"source: {{type: {source}}}\nsink: {{type: console}}"))
    assert pipeline.warnings == [
        f"source.config.{key}: this key is accepted, but has no effect here."
    ]


@pytest.mark.parametrize("read", [load, outline])
@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("type: datahub\n", "type: datahb\n", "source.type"),
        ("type: datahub-rest", "type: datahub-rst", "sink.type"),
        ("sink:", "transformers: [{type: nothing}]\nsink:", "transformers.0.type"),
    ],
)
def test_an_unknown_type_is_named_before_unset_variables(saved, read, old, new, key):
    text = RECIPE.replace(old, new).replace("copy", "${NO_NAME}").replace("0123", "${NO_PASSWORD}")
    with pytest.raises(UsageError) as raised:
        read(saved(text))
    first, *others = str(raised.value).splitlines()
    assert key in first and "is not a type we know" in first
    assert "NO_NAME" in others[0]


def test_a_type_is_named_before_a_missing_sink_but_not_if_it_is_a_variable(saved):
    with pytest.raises(UsageError, match="Did you mean `mysql`"):
        load(saved("source: {type: mysq}"))
    with pytest.raises(UsageError) as raised:
        load(saved(RECIPE.replace("datahub-rest", "${NO_TYPE}")))
    assert str(raised.value).count("NO_TYPE") == 1


@pytest.mark.parametrize(
    ("space", "name"),
    [("\u00a0", "no-break space"), ("\u200b", "zero width space"), ("\u3000", "ideographic space")],
)
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("type: datahub\n", "type:_datahub\n", 3),
        ("type: datahub\n", "type_: datahub\n", 3),
        ("type: datahub\n", "type: _datahub\n", 3),
        ("source:", "source:_", 2),
        ("  config:\n    server", "__config:\n    server", 12),
        ("server: http", "server:_http", 13),
        ("database: datahub", "database: 'datahub'_", 9),
        ("sink:", "orchestration: {a: 1,_b: 2}\nsink:", 10),
        ("sink:", "reporting:\n  -_type: file\nsink:", 11),
    ],
)
def test_an_unusual_space_is_named(saved, space, name, old, new, line):
    with pytest.raises(UsageError, match=f"line {line} has the character U.* \\({name}\\)"):
        load(saved(RECIPE.replace(old, new.replace("_", space))))


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("database: datahub", "database: datahub_", 9),
        ("database: datahub", "database: datahub_ # Ours", 9),
        ("db:3306", "db:3306_", 7),
        ("sink:", "flags: {a: 1,_b: 2}\nsink:", 10),
        ("http://gms:8080/", "_http://gms:8080/_", 13),
    ],
)
def test_an_unusual_space_in_a_valid_recipe_gives_a_warning(saved, old, new, line):
    path = saved(RECIPE.replace(old, new.replace("_", "\u00a0")))
    pipeline = load(path)
    assert pipeline.warnings[0].startswith(f"line {line} has the character U+00A0 (no-break space)")
    assert pipeline.recipe.sink.config.server == "http://gms:8080"
    assert outline(path).name == "copy"


def test_an_outline_names_an_unusual_space(saved):
    with pytest.raises(UsageError, match=r"line 3 has the character U\+00A0"):
        outline(saved(RECIPE.replace("type: datahub\n", "type\u00a0: datahub\n")))


@pytest.mark.parametrize("value", ["'a_'", '"_a"', "a_b", "a:_b", "a, b_c", "|-\n        _a_"])
def test_an_unusual_space_inside_a_value_or_a_comment_is_kept(saved, value):
    text = RECIPE.replace("0123", value.replace("_", "\u00a0")) + "#\u00a0Note:\u00a0\n"
    pipeline = load(saved(text))
    assert not pipeline.warnings
    password = pipeline.recipe.source.config.database_connection.url.password
    assert password.count("\u00a0") == value.count("_")


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", '{\n"source":\u00a0{}}'), ("a.toml", "\na =\u00a01")]
)
def test_an_unusual_space_is_named_in_json_and_toml(saved, name, text):
    with pytest.raises(UsageError, match=r"line 2 has the character U\+00A0"):
        load(saved(text, name=name))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.yml", f"```yaml\n{RECIPE}```", "Markdown"),
        ("a.json", '{"source": {},}', "not valid JSON: .* line 1"),
        ("a.toml", "source: a", "not valid TOML: .*line 1"),
    ],
    ids=range(3),
)
def test_a_file_in_another_syntax_is_explained(saved, name, text, words):
    with pytest.raises(UsageError, match=words):
        load(saved(text, name=name))
