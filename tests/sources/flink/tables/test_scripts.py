"""How a job's SQL is found, and what happens where it is not the SQL that runs."""

import contextlib
import json
from datetime import UTC, datetime

import pytest

from metadata_assets.core.errors import TransientError, UsageError
from metadata_assets.core.model import urn
from metadata_assets.core.model.final_state import FinalState
from metadata_assets.core.model.proposal import Proposal
from metadata_assets.core.model.report import Report
from metadata_assets.sources.base import SourceContext
from metadata_assets.sources.flink import SOURCE, resolve, snapshot
from metadata_assets.sources.flink.tables.ddl import Session
from metadata_assets.sources.flink.tables.stripping import stripped
from tests.sources.flink.harness import Scanned, short
from tests.sources.flink.made_up import cluster, copy, job, scan_of
from tests.support.pipeline import invoke, rest, source, write_recipe

TEMPORARY = "default_catalog.default_database"
SECRET = "hunter2"


def table(name, topic, columns="id BIGINT, note STRING"):
    return (
        f"CREATE TEMPORARY TABLE {name} ({columns}) WITH ('connector'='kafka', 'topic'='{topic}');"
    )


def script(source, sink, query="SELECT id, note FROM src"):
    return f"{table('src', source)} {table('dst', sink)} INSERT INTO dst {query};"


def named(name, *between):
    return job(name, scan_of(f"{TEMPORARY}.src"), *between, "dst[9]: Writer")


def scan(*jobs, notes=None, **every_job):
    with cluster(*jobs) as flink:
        return Scanned({"rest_api_url": flink.url}, notes, jobs={"*": every_job})


def edges(scanned):
    return {run.name: edges_of(run) for run in scanned.runs}


def edges_of(run):
    pairs = ((a, output.urn) for output in run.lineage.outputs for a in output.inputs)
    return {f"{short(a)} > {short(b)}".replace("kafka:", "") for a, b in pairs}


def links(scanned):
    return {link.replace("kafka:", "") for link in scanned.only_job()["columns"]}


def deployed(name, settings=None, **fields):
    """Resolves a job that was found with a deployment. Returns its run and the warnings."""
    notes = scan(named(name)).notes
    found = snapshot.require(notes, snapshot.JOBS)
    for field, value in fields.items():
        setattr(found.runs[0], field, value)
    found.save(notes, snapshot.JOBS)
    config = SOURCE.config(connection={"rest_api_url": "http://127.0.0.1:1"}, jobs=settings or {})
    context = SourceContext("flink", "run", datetime.now(UTC), Report(), notes)
    list(resolve.read(config, context))
    return snapshot.require(notes, snapshot.LINEAGE).runs[0], context.report.warnings


def test_one_line_serves_every_job_and_keeps_their_tables_apart(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.sql").write_text(script(f"{name}.in", f"{name}.out"))
    scanned = scan(*map(named, "abc"), sql_files=[f"{tmp_path}/{{name}}.sql"])
    assert edges(scanned) == {"a": {"a.in > a.out"}, "b": {"b.in > b.out"}, "c": set()}
    [warning] = scanned.report.warnings
    assert "job `c`" in warning
    assert "no file matches" in warning


def test_the_namespace_and_the_deployments_name(tmp_path):
    for namespace in ("eu", "us"):
        (tmp_path / namespace).mkdir()
        (tmp_path / namespace / "app.sql").write_text(script(namespace, "${stage}"))
    settings = {"sql_files": [f"{tmp_path}/{{namespace}}/{{name}}.sql"]}
    settings["sql_variables"] = {"stage": "{namespace}.out"}
    run, _ = deployed("Nightly load", {"*": settings}, namespace="us", deployment="app")
    assert edges_of(run) == {"us > us.out"}
    assert edges_of(deployed("app", {"*": settings})[0]) == set()


@pytest.mark.parametrize(
    "name", ["..", "../sql/a", "*", "?", "[a]", "**", "a/../a", "a\0", "x" * 300]
)
def test_a_jobs_name_is_neither_a_path_nor_a_glob(tmp_path, name):
    (tmp_path / "sql/a").mkdir(parents=True)
    for file in ("job.sql", "sql/a/job.sql"):
        (tmp_path / file).write_text(script("in", "out"))
    scanned = scan(named(name), named("a"), sql_files=[f"{tmp_path}/sql/{{name}}/job.sql"])
    assert edges(scanned) == {name: set(), "a": {"in > out"}}


def test_a_name_with_the_signs_of_a_glob_finds_its_own_file(tmp_path):
    (tmp_path / "load [eu] *.sql").write_text(script("in", "out"))
    scanned = scan(named("load [eu] *"), sql_files=[f"{tmp_path}/{{name}}.sql"])
    assert edges(scanned) == {"load [eu] *": {"in > out"}}


def test_a_jobs_name_does_not_become_sql(tmp_path):
    (tmp_path / "all.sql").write_text(table("src", "in") + table("dst", "${job}"))
    settings = {"sql_files": [f"{tmp_path}/all.sql"], "sql_variables": {"job": "{name}"}}
    hostile = "x', 'topic'='y"
    assert edges(scan(named("a"), named(hostile), **settings)) == {"a": {"in > a"}, hostile: set()}


def test_a_missing_folder_is_refused_and_a_broken_file_costs_only_its_job(tmp_path):
    with pytest.raises(UsageError, match="there is no folder"):
        scan(sql_files=[f"{tmp_path}/typo/{{name}}.sql"])
    (tmp_path / "a.sql").write_text(script("in", "out"))
    (tmp_path / "b.sql").write_text(f"SET 'password' = '{SECRET}")
    scanned = scan(named("a"), named("b"), sql_files=[f"{tmp_path}/{{name}}.sql"])
    assert {run.name: bool(run.lineage) for run in scanned.runs} == {"a": True, "b": False}
    [failure] = scanned.report.failures
    assert "b.sql: line 1: ' is never closed" in failure
    assert SECRET not in failure


@pytest.mark.parametrize("spelling", ["${T}", "$T", "$(T)", "{{T}}", "{{ T }}", "${T:-other}"])
def test_variables_are_filled_in_once(tmp_path, spelling):
    (tmp_path / "j.sql").write_text(script(f"{spelling}.in", "$U"))
    files = [f"{tmp_path}/{{name}}.sql"]
    assert edges(scan(named("j"), sql_files=files, sql_variables={"T": "eu", "U": 7})) == {
        "j": {"eu.in > 7"}
    }
    nested = scan(named("j"), sql_files=files, sql_variables={"T": "eu", "U": "$T"})
    assert nested.only_job()["outputs"] == set()


def test_shared_files_serve_the_jobs_that_they_name(tmp_path):
    for name in "ab":
        text = f"SET 'pipeline.name' = '{name}'; {script(f'{name}.in', f'{name}.out')}"
        (tmp_path / f"{name}_script.sql").write_text(text)
    scanned = scan(*map(named, "abc"), sql_files=[f"{tmp_path}/*.sql"])
    assert edges(scanned) == {"a": {"a.in > a.out"}, "b": {"b.in > b.out"}, "c": set()}


def test_a_glob_may_list_a_jobs_tables_after_the_job(tmp_path):
    (tmp_path / "insert.sql").write_text("INSERT INTO dst SELECT * FROM src")
    (tmp_path / "tables.sql").write_text(table("src", "in") + table("dst", "out"))
    with cluster(named("j")) as flink:
        scanned = Scanned(flink.connection, jobs={"j": {"sql_files": [f"{tmp_path}/*.sql"]}})
    assert links(scanned) == {"in#id > out#id", "in#note > out#note"}


def test_a_table_is_as_it_was_when_the_job_started(tmp_path):
    later = f"DROP TEMPORARY TABLE src; {table('src', 'other')} INSERT INTO log SELECT * FROM src;"
    (tmp_path / "j.sql").write_text(script("in", "out") + later)
    assert edges(scan(named("j"), sql_files=[f"{tmp_path}/{{name}}.sql"])) == {"j": {"in > out"}}


def test_a_deployments_scripts_need_no_setting_and_no_order():
    scripts = ("INSERT INTO dst SELECT * FROM src", table("src", "in") + table("dst", "out"))
    run, warnings = deployed("j", scripts=(*scripts, "not 'SQL"))
    assert (edges_of(run), warnings) == ({"in > out"}, [])


def test_among_several_jobs_scripts_the_plan_picks_one_or_none():
    own, twin = script("in", "out"), script("twin.in", "twin.out")
    other = script("x", "y", "SELECT CHAR_LENGTH(note), note FROM src")
    assert edges_of(deployed("j", scripts=(other, own))[0]) == {"in > out"}
    run, warnings = deployed("j", scripts=(own, twin))
    assert edges_of(run) == set()
    assert "more than one way" in warnings[0]


def test_an_edited_script_gives_no_link_that_the_plan_lacks(tmp_path):
    files = [f"{tmp_path}/{{name}}.sql"]
    (tmp_path / "j.sql").write_text(script("in", "out"))
    before = scan(named("j"), sql_files=files)
    swapped = table("dst", "out", "note STRING, id BIGINT")
    for edited, kept in [
        (script("in", "out", "SELECT id, note || id FROM src"), links(before)),
        (f"{table('src', 'in')} {swapped} INSERT INTO dst SELECT note, id FROM src", set()),
    ]:
        (tmp_path / "j.sql").write_text(edited)
        scanned = scan(named("j"), sql_files=files)
        assert links(scanned) == kept
        assert "the job's plan and its SQL differ" in scanned.report.warnings[0]


def test_a_run_keeps_its_lineage_when_its_script_is_edited_or_deleted(tmp_path):
    files = [f"{tmp_path}/{{name}}.sql"]
    (tmp_path / "j.sql").write_text(script("in", "out"))
    first = scan(named("j"), sql_files=files)
    (tmp_path / "j.sql").write_text(script("in", "next", "SELECT 1, note FROM src"))
    assert links(scan(named("j"), notes=first.notes, sql_files=files)) == links(first)
    (tmp_path / "j.sql").unlink()
    assert links(scan(named("j"), notes=first.notes, sql_files=files)) == links(first)


def own_file(tmp_path, text, *jobs, notes=None):
    (tmp_path / "j.sql").write_text(text)
    return scan(*(jobs or [named("j")]), notes=notes, sql_files=[f"{tmp_path}/{{name}}.sql"])


@pytest.mark.parametrize(
    "text",
    [
        script("x", "y", "SELECT * FROM src").replace("id BIGINT, note", "p INT, q"),
        script("x", "y").replace("INTO dst", "INTO other"),
        table("other", "z") + script("x", "y", "SELECT * FROM other"),
    ],
    ids=["other columns", "another sink", "another source"],
)
def test_another_jobs_script_gives_no_dataset(tmp_path, text):
    scanned = own_file(tmp_path, text)
    assert not any(scanned.only_job().values())
    assert "is not the job's" in scanned.report.failed_checks["lineage_resolved"].text


def test_a_job_that_reads_other_topics_does_not_get_the_scripts_sink(tmp_path):
    staging = job("j", scan_of(f"{TEMPORARY}.src"), "dst[9]: Writer", topics=["staging"])
    found = own_file(tmp_path, script("prod.in", "prod.out"), staging).only_job()
    assert (found["inputs"], found["outputs"]) == ({"kafka:staging"}, set())


def test_a_script_that_differs_in_a_column_fails_the_check(tmp_path):
    scanned = own_file(tmp_path, script("in", "out", "SELECT id, note || id FROM src"))
    assert "lineage_resolved" in scanned.report.failed_checks


def test_a_partly_resolved_run_keeps_its_lineage_when_its_script_is_replaced(tmp_path):
    first = own_file(tmp_path, script("in", "$OUT"))
    later = own_file(tmp_path, script("new", "$OUT").replace("note", "memo"), notes=first.notes)
    assert later.only_job()["inputs"] == {"kafka:in"}


def test_a_job_does_not_get_the_tables_of_the_only_other_script(tmp_path):
    (tmp_path / "a.sql").write_text("SET 'pipeline.name' = 'a';" + script("in", "out"))
    scanned = scan(*map(named, "ac"), sql_files=[f"{tmp_path}/*.sql"])
    assert edges(scanned) == {"a": {"in > out"}, "c": set()}


def mysql(name):
    return f"'connector'='jdbc', 'url'='jdbc:mysql://h/d', 'table-name'='{name}'"


@pytest.mark.parametrize(
    "options",
    [
        "'topic' = {{ out }}",
        "${OPTIONS}",
        "'topic' = '__STAGE__.out'",
        "{% if prod %} 'a'='1', 'topic'='p', {% else %} 'b'='1', 'topic'='d' {% endif %}",
        "{{- if .Values.prod }} 'a'='1', 'topic'='p' {{- end }}",
        *map(mysql, ["t_%s", "t_{}", "t_{0}", "t_$1", "<%= t %>", "t{% if a %}x{% endif %}"]),
    ],
)
def test_an_address_that_a_template_decides_is_unresolved(tmp_path, options):
    text = f"{table('src', 'in')} CREATE TABLE dst WITH ({options}) LIKE src;"
    found = own_file(tmp_path, f"{text} INSERT INTO dst SELECT * FROM src").only_job()
    assert (found["inputs"], found["outputs"]) == ({"kafka:in"}, set())


@pytest.mark.parametrize(
    "text",
    [
        "{# it's a job #} {% set a = 1 %}" + script("in", "out"),
        script("in", "out").replace("'in')", "'in' {% if tls %}, 'ssl'='on' {% endif %})"),
        "SET state.checkpoints.dir = hdfs:///jobs;\n" + script("in", "out"),
        script("in", "out").replace("note STRING", "${COLUMNS}"),
    ],
)
def test_what_does_not_decide_an_address_costs_no_dataset(tmp_path, text):
    assert edges(own_file(tmp_path, text)) == {"j": {"in > out"}}


def test_a_dropped_table_no_longer_hides_the_catalogs(tmp_path):
    dropped = f"USE hub.db; {table('a', 'scratch')} DROP TEMPORARY TABLE a;"
    (tmp_path / "j.sql").write_text(f"{dropped} INSERT INTO b SELECT * FROM a")
    with cluster(copy("j")) as flink:
        scanned = Scanned(flink.connection, jobs={"j": {"sql_files": [f"{tmp_path}/j.sql"]}})
    assert edges(scanned) == {"j": {"a > b"}}


@pytest.mark.parametrize(
    ("old", "new"),
    [("//h/d", f"//me:a=/{SECRET}/b@h/d"), ("note STRING", f"note STRING DEFAULT '{SECRET}'")],
)
def test_a_secret_in_an_odd_place_stays_in_the_script(tmp_path, old, new):
    sink = f"CREATE TABLE dst (id BIGINT, note STRING) WITH ({mysql('t')});".replace(old, new)
    scanned = own_file(tmp_path, f"{table('src', 'in')} {sink} INSERT INTO dst TABLE src")
    assert edges(scanned) == {"j": {"in > mysql:d.t"}}
    assert SECRET not in repr(scanned.notes.documents)


SECRETS = f"""
-- The password is {SECRET}
SET 's3.key' = '{SECRET}'; SET s3.other={SECRET}; ADD JAR 'https://h/{SECRET}.jar';
ADD JAR https://me:{SECRET}@h/a.jar;
SET 'pipeline.name' = 'j';
CREATE TEMPORARY TABLE src (id BIGINT, note STRING /* {SECRET} */) WITH ('connector' = 'jdbc',
  'url' = 'jdbc:postgresql://me:{SECRET}@h/d?currentSchema=s&password={SECRET}', 'table-name' = 't',
  'unheard.of' = '{SECRET}');
{table("dst", "{{ stage }}.out")}
INSERT INTO dst SELECT id, AES(note, '{SECRET}') FROM src /*+ OPTIONS('password' = '{SECRET}') */;
"""


def test_secrets_in_a_file_or_a_variable_never_leave(tmp_path, caplog):
    (tmp_path / "j.sql").write_text(SECRETS.replace(f"me:{SECRET}", "me:$PW"))
    variables = {"stage": "eu", "PW": SECRET}
    scanned = scan(named("j"), sql_files=[f"{tmp_path}/{{name}}.sql"], sql_variables=variables)
    assert edges(scanned) == {"j": {"postgres:d.s.t > eu.out"}}
    records = [(record.urn, record.json()) for record in scanned.records]
    assert SECRET not in repr([records, vars(scanned.report), scanned.notes.documents, caplog.text])


def test_a_stripped_script_has_no_secret_and_means_the_same():
    whole, reduced = Session(), Session()
    whole.run(SECRETS)
    reduced.run(stripped(SECRETS))
    assert (reduced.tables, reduced.jobs[0].job_name) == (whole.tables, "j")
    assert SECRET not in stripped(SECRETS) + stripped(f"SELECT 1; SET 'a' = '{SECRET}")


@pytest.mark.parametrize(
    ("path", "first"),
    [
        (f"{TEMPORARY}.t", "sql_files"),
        ("lake.db.t", "sql_gateway_url"),
    ],
)
def test_the_first_cure_is_one_that_can_work(path, first):
    [warning] = scan(copy("j", path, path)).report.warnings
    assert first in warning.partition("source.config:")[2].split("# or")[0]
    assert ("sql_gateway_url: http" in warning) == (first == "sql_gateway_url")


def test_many_jobs_without_sql_get_one_warning_and_one_line():
    [warning] = scan(*map(named, "abc")).report.warnings
    assert "6 inputs and outputs of 3 jobs" in warning
    assert "<folder>/{name}.sql" in warning


def target_with(*topics, removed=()):
    target = FinalState("target")
    for topic in (*topics, *removed):
        name = urn.dataset("kafka", topic, "PROD", "eu")
        target.apply([Proposal.of(name, "status", {"removed": topic in removed})])
    return lambda: contextlib.nullcontext(target)


def unreachable():
    raise TransientError("it is down")


@pytest.mark.parametrize(
    ("target", "inputs"),
    [
        (lambda: target_with("web.page_views", "other"), {"kafka:eu.web.page_views"}),
        (
            lambda: target_with("web.page.views", removed=["web_page_views"]),
            {"kafka:eu.web.page.views"},
        ),
        (lambda: target_with("web.page_views", "web_page_views"), set()),
        (lambda: unreachable, set()),
    ],
)
def test_the_targets_topics_settle_a_metrics_spelling(target, inputs):
    with cluster(
        job("j", "Source: feed", "Sink: KafkaSink-out", topics=["web_page_views"])
    ) as flink:
        settings = {"open_target": target(), "platform_instance_map": {"kafka": "eu"}}
        scanned = Scanned(flink.connection, **settings)
    assert (scanned.only_job()["inputs"], scanned.report.failures) == (inputs, [])


@pytest.mark.slow
def test_a_run_asks_its_own_sink_for_the_topics(gms, tmp_path):
    topic = urn.dataset("kafka", "web.clicks", "PROD")
    key = {"platform": urn.platform("kafka"), "name": "web.clicks", "origin": "PROD"}
    gms.put(topic, "datasetKey", key)
    with cluster(job("j", "Source: feed", "Sink: KafkaSink-out", topics=["web_clicks"])) as flink:
        recipe = write_recipe(tmp_path, source("flink", connection=flink.connection), rest(gms))
        assert invoke("run", recipe).returncode == 0
    task = "urn:li:dataJob:(urn:li:dataFlow:(flink,j,PROD),j)"
    assert json.loads(gms.raw(task, "dataJobInputOutput"))["inputDatasets"] == [topic]
