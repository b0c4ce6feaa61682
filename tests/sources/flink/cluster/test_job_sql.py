"""Which SQL a Kubernetes resource's job runs, and what of it is stored."""

import pytest

from metadata_assets.sources.flink.cluster import job_sql
from metadata_assets.sources.flink.cluster.kubernetes_api import NotFound
from tests.sources.flink.operated import mounting

TABLES, ORDERS, CLICKS = (
    "CREATE TABLE t (id INT);",
    "INSERT INTO o SELECT 1",
    "INSERT INTO c SELECT 1",
)
FILES = {"tables.sql": TABLES, "orders.sql": ORDERS, "clicks.sql": CLICKS, "app.yaml": ORDERS}
SECRET = "hunter2"


def read(name):
    if name != "sql":
        raise NotFound(name)
    return FILES


def found(args=(), pod=None, name="j"):
    spec = {"job": {"args": list(args)}, "podTemplate": pod or mounting("sql")}
    return list(job_sql.of_application(name, spec, read))


@pytest.mark.parametrize(
    ("args", "scripts"),
    [
        ([TABLES, "--parallelism", "2", ORDERS], [TABLES, ORDERS]),
        ([f"--sql={ORDERS}"], [ORDERS]),
        (["-f", "/opt/sql/tables.sql", "--file=file:///opt/sql/orders.sql"], [TABLES, ORDERS]),
        (["/opt/sql/tables.sql,/opt/sql//clicks.sql"], [TABLES, CLICKS]),
        (["/opt/flink/usrlib/in-the-image.sql"], []),
        (["--job", "orders"], [TABLES, ORDERS]),
        (["--config", "/opt/sql/app.yaml"], [CLICKS, ORDERS, TABLES]),
    ],
)
def test_the_arguments_hold_or_choose_the_scripts(args, scripts):
    assert found(args) == scripts


def test_a_shared_config_map_gives_the_script_with_the_deployments_name():
    assert found(name="clicks") == [TABLES, CLICKS]


def test_the_ways_to_mount_a_file():
    assert found(["/job.sql"], mounting("sql", "/job.sql", subPath="orders.sql")) == [ORDERS]
    pod = mounting("sql", "/opt/sql/")
    [volume] = pod["spec"]["volumes"]
    volume["configMap"]["items"] = [{"key": "clicks.sql", "path": "v2/main.sql"}]
    assert found(["/opt/sql/v2/main.sql"], pod) == found([], pod) == [CLICKS]
    absent = {"configMap": {"name": "absent", "optional": True}}
    volume["projected"] = {"sources": [absent, {"configMap": volume.pop("configMap")}]}
    assert found([], pod) == [CLICKS]
    pod["spec"]["containers"][0]["name"] = "sidecar"
    assert found([], pod) == []


def test_the_job_managers_template_and_the_environment():
    spec = {"podTemplate": mounting("absent"), "jobManager": {"podTemplate": mounting("sql")}}
    assert job_sql.of_application("orders", spec, read) == (TABLES, ORDERS)
    login = {"name": "PW", "valueFrom": {"secretKeyRef": {"name": "login", "key": "pw"}}}
    pod = mounting("sql")
    pod["spec"]["containers"][0]["env"] = [login, {"name": "SQL_STATEMENTS", "value": CLICKS}]
    assert found([], pod) == [CLICKS]


def test_a_session_job_gets_only_the_files_that_it_names():
    shared = {"podTemplate": mounting("sql")}
    assert job_sql.of_session_job({}, shared, read) == ()
    assert job_sql.of_session_job({"job": {"args": ["/opt/sql/orders.sql"]}}, shared, read) == (
        ORDERS,
    )


@pytest.mark.parametrize(
    "sql",
    [
        f"WITH ('password' = '{SECRET}', 'unheard.of' = 'a''{SECRET}')",
        f"WITH ('password' /* it's */ =\n -- here\n '{SECRET}')",
        f"WITH ('sasl.jaas.config' = 'Module required\n user=\"me\" key=\"{SECRET}\" \\;')",
        f"WITH ('url' = 'jdbc:postgresql://me:{SECRET}@h/d?sslpassword={SECRET}')",
        f"WITH ('url' = '${{URL}}?key={SECRET}', 'path' = 's3://key:{SECRET}@bucket/x')",
        f"WITH ('url' = 'https://h/hook/{SECRET}')",
        f"SELECT * FROM t /*+ OPTIONS('key' = '{SECRET}') */",
        f'TBLPROPERTIES ("password" = "{SECRET}")',
        f"SELECT fetch('https://me:{SECRET}@h/x')",
        f"SET 's3.secret-key' = '{SECRET}'; SET fs.key={SECRET};",
        f"-- the password is {SECRET}\n/* {SECRET} */",
    ],
)
def test_no_credential_is_kept(sql):
    [kept] = found([f"CREATE TABLE t (id INT); {sql}"])
    assert SECRET not in kept
