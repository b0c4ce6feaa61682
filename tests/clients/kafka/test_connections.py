import pytest
from cryptography.hazmat.primitives import serialization

from metadata_assets.clients.http import Http
from metadata_assets.clients.kafka import registry
from metadata_assets.clients.kafka.config import RegistryConfig
from metadata_assets.core.errors import Error, PermanentError, TransientError, UsageError
from metadata_assets.recipe.loader import load
from tests.services.gms import GMS, MCP_TOPIC
from tests.services.kafka import kafka_broker
from tests.services.process import HOST, free_port
from tests.services.topics import Topic, change_log, dataset, last_step, profile
from tests.support.pipeline import deliver, invoke, rest, source, write_recipe

CONSOLE = {"type": "console"}
COPIED = {(dataset(1), "datasetProfile"): profile(1)}


def relay(folder, log, inbox, client=None, **connection):
    """A recipe from topic to topic, with the same connection at both ends."""
    connection = log.connection | connection
    return write_recipe(
        folder,
        log.source(kafka_connection=connection | {"consumer_config": client}),
        inbox.sink(connection=connection | {"producer_config": client}),
    )


def statuses(result):
    lines = (line.partition(":")[0].split(maxsplit=1) for line in result.stdout.splitlines())
    return {line[1]: line[0] for line in lines if line[0] in ("ok", "warning", "failed")}


def test_check_covers_broker_topic_and_registry_at_both_ends(tmp_path, log, inbox, gms):
    result = invoke("check", relay(tmp_path, log, inbox))
    parts = [
        f"{end} {it}" for end in ("source", "target") for it in ("broker", "topic", "registry")
    ]
    assert result.returncode == 0
    assert [statuses(result)[part] for part in parts] == ["ok"] * 6
    log.name = inbox.name = "misspelt"
    result = invoke("check", relay(tmp_path, log, inbox))
    assert [statuses(result)[part] for part in parts] == [
        "ok",
        "failed",
        "ok",
        "ok",
        *["failed"] * 2,
    ]
    assert "`kafka_topic_name`" in result.stdout
    assert {request.method for request in gms.requests} == {"GET"}


def test_check_hides_a_password_in_the_registrys_address(tmp_path, log, inbox, gms):
    gms.registry.basic_auth = "reader:registry-s3cret"
    url = gms.registry.url.replace("://", f"://{gms.registry.basic_auth}@")
    result = invoke("check", relay(tmp_path, log, inbox, schema_registry_url=url))
    assert (result.returncode, result.stdout.count("reader:***@")) == (0, 2)
    assert "s3cret" not in result.stdout


@pytest.mark.parametrize("login", ["plain", "oauth"])
@pytest.mark.usefixtures("no_ingestion_page")
def test_sasl_and_a_registry_behind_a_password(tmp_path, log, inbox, kafka, gms, login):
    gms.registry.basic_auth = "reader:p@ss:wörd"
    log.add(change_log(1))
    oauth = kafka.oauth_config | {"oauth_cb": "tests.services.kafka:unsecured_token"}
    recipe = relay(
        tmp_path,
        log,
        inbox,
        kafka.plain_config if login == "plain" else oauth,
        bootstrap=kafka.sasl_bootstrap,
        schema_registry_config={"basic.auth.user.info": gms.registry.basic_auth},
    )
    assert deliver(recipe)["outcome"] == "succeeded"
    assert inbox.values() == COPIED


@pytest.mark.slow
@pytest.mark.usefixtures("no_ingestion_page")
def test_mutual_tls_to_the_broker_and_the_registry(tmp_path, certificates):
    ca, listeners = str(certificates.ca), "PLAINTEXT:PLAINTEXT,SASL:SSL,CONTROLLER:PLAINTEXT"
    secured = {"listener.security.protocol.map": listeners, "ssl.client.auth": "required"}
    for store, file in (("keystore", certificates.client), ("truststore", ca)):
        secured |= {f"ssl.{store}.type": "PEM", f"ssl.{store}.location": file}
    files = {
        "ssl.ca.location": ca,
        "ssl.certificate.location": str(certificates.client_certificate),
        "ssl.key.location": str(certificates.client_key),
    }
    tls = certificates.server_context(require_client=True)
    with kafka_broker(secured) as kafka, GMS(tls=tls) as gms:
        log, inbox = Topic(kafka, gms.registry), Topic(kafka, gms.registry, "mcp")
        log.add(change_log(1))
        connection = {"bootstrap": kafka.sasl_bootstrap, "schema_registry_config": files}
        client = {"security.protocol": "SSL"}
        with pytest.raises(PermanentError, match="certificate verify failed"):
            deliver(relay(tmp_path, log, inbox, client, **connection))
        deliver(relay(tmp_path, log, inbox, client | files, **connection))
        assert inbox.values() == COPIED


def test_a_registrys_client_key_may_have_a_password(tmp_path, certificates):
    key = serialization.load_pem_private_key(certificates.client_key.read_bytes(), None)
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked = serialization.BestAvailableEncryption(b"open sesame")
    (tmp_path / "key").write_bytes(key.private_bytes(*pem, locked))
    settings = {
        "ssl.ca.location": str(certificates.ca),
        "ssl.certificate.location": str(certificates.client_certificate),
        "ssl.key.location": str(tmp_path / "key"),
        "ssl.key.password": "open sesame",
    }
    with GMS(tls=certificates.server_context(require_client=True)) as gms:
        endpoint = RegistryConfig.model_validate(settings).endpoint(gms.url)
        with Http(endpoint) as http:
            assert http.send("GET", "/config").ok


def test_a_registry_gets_its_bearer_token(gms):
    def authorization(**settings):
        block = {f"bearer.auth.{key.replace('_', '.')}": value for key, value in settings.items()}
        with Http(RegistryConfig.model_validate(block).endpoint(gms.registry.url)) as http:
            assert registry.latest(http, MCP_TOPIC).id == 16
        return gms.requests[-1].headers["Authorization"].removeprefix("Bearer ")

    assert authorization(token="fixed-token", logical_cluster="lsrc-1") == "fixed-token"
    assert gms.requests[-1].headers["target-sr-cluster"] == "lsrc-1"
    issuer = gms.require_oauth()
    login = {"client_id": issuer.client_id, "client_secret": issuer.client_secret}
    assert authorization(issuer_endpoint_url=issuer.token_url, **login) in issuer.issued


def test_a_failing_oauth_callback_is_named(tmp_path, log, inbox, kafka):
    client = kafka.oauth_config | {"oauth_cb": f"{__name__}:no_token"}
    with pytest.raises(TransientError, match="the identity provider is down"):
        deliver(relay(tmp_path, log, inbox, client, bootstrap=kafka.sasl_bootstrap))


def no_token(config):
    raise OSError("the identity provider is down")


def test_wrong_passwords_are_permanent_and_never_shown(tmp_path, log, inbox, kafka, gms, capfd):
    client = kafka.plain_config | {"sasl.password": "wrong-s3cret"}
    recipe = relay(tmp_path, log, inbox, client, bootstrap=kafka.sasl_bootstrap)
    with pytest.raises(PermanentError, match=r"(?s)Authentication failed.*`consumer_config`"):
        deliver(recipe)
    gms.registry.basic_auth = "reader:right"
    result = invoke("check", recipe)
    assert {statuses(result)[it] for it in ("target broker", "source registry")} == {"failed"}
    assert "s3cret" not in result.stdout + invoke("state", "show", recipe).stdout
    assert capfd.readouterr().err == ""


def test_a_setting_that_librdkafka_lacks_is_named(tmp_path, log, inbox):
    with pytest.raises(UsageError, match=r"consumer_config: .*sasl\.usernam"):
        deliver(relay(tmp_path, log, inbox, {"sasl.usernam": "a"}))


@pytest.mark.usefixtures("no_ingestion_page")
def test_settings_that_could_lose_records_are_overruled_aloud(tmp_path, log, inbox):
    log.add(change_log(1))
    risky = {"acks": 0, "partitioner": "random"}
    sink = inbox.sink(connection=inbox.connection | {"producer_config": risky})
    step = last_step(write_recipe(tmp_path, log.source(), sink))
    assert "producer_config.acks" in step["warnings"][0]
    assert "producer_config.partitioner" in step["warnings"][1]
    assert inbox.values() == COPIED


@pytest.mark.usefixtures("no_ingestion_page")
def test_a_missing_registry_is_found_before_the_database_is_copied(tmp_path, gms, monkeypatch):
    monkeypatch.setenv("KAFKA_SCHEMAREGISTRY_URL", f"{gms.url}/elsewhere")
    copy = source(
        "datahub",
        database_connection={"scheme": "sqlite", "database": str(tmp_path / "never-opened")},
        kafka_connection={"bootstrap": f"{HOST}:{free_port()}", "client_timeout_seconds": 0.2},
    )
    recipe = write_recipe(tmp_path, copy, rest(gms))
    with pytest.raises(Error, match=r"not a schema registry.*`schema_registry_url`"):
        deliver(recipe)
    found = statuses(invoke("check", recipe))
    assert (found["source registry"], found["source broker"]) == ("failed", "failed")
    assert not gms.writes


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"kafka_connection": {}, "include_soft_deleted_entities": False}, "database_connection"),
        ({"kafka_connection": {"bootstrap": "http//host:x"}}, "host:port"),
        ({"kafka_connection": {}, "kafka_topic_name": "a/b"}, "not a topic name"),
        ({"kafka_connection": {"consumer_config": {"oauth_cb": "json:absent"}}}, "cannot load"),
        ({"kafka_connection": {"consumer_config": {"oauth_cb": "json"}}}, "module:function"),
        ({"kafka_connection": {"consumer_config": {"sasl": {"username": "a"}}}}, "with dots"),
        ({"kafka_connection": {"schema_registry_config": {"basic.auth": "a"}}}, "Did you mean"),
        ({"pull_from_datahub_api": True}, "datahub_api"),
    ],
)
def test_a_wrong_source_is_refused_at_load(tmp_path, gms, config, words):
    with pytest.raises(UsageError, match=words):
        load(write_recipe(tmp_path, source("datahub", **config), rest(gms)))


@pytest.mark.parametrize(
    ("config", "variables", "words"),
    [
        ({"topic_routes": {"MetadataChangeEvent": "a"}}, {}, "MetadataChangeProposal: this key"),
        ({"rest_when_unreachable": True}, {}, "needs `rest_fallback`"),
        ({}, {"DATAHUB_KAFKA_SINK_LINGER_MS": "soon"}, "LINGER_MS must be a whole number"),
    ],
)
def test_a_wrong_sink_is_refused_at_load(tmp_path, monkeypatch, config, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words):
        load(write_recipe(tmp_path, source("file", path="a"), source("datahub-kafka", **config)))


@pytest.fixture
def sinkless(tmp_path, gms, monkeypatch):
    monkeypatch.setenv("DATAHUB_INGESTION_DEFAULT_SINK", "datahub-kafka")
    monkeypatch.setenv("DATAHUB_KAFKA_SINK_INIT_PROBE_TIMEOUT", "1")
    monkeypatch.setenv("DATAHUB_GMS_URL", gms.url)
    monkeypatch.setenv("KAFKA_SCHEMAREGISTRY_URL", gms.registry.url)
    return lambda copy: write_recipe(tmp_path, copy, None)


@pytest.mark.usefixtures("no_ingestion_page")
def test_the_default_sink_degrades_to_rest_and_keeps_its_checkpoint(
    sinkless, log, inbox, kafka, gms, monkeypatch
):
    def run(number):
        log.add(change_log(number))
        return last_step(sinkless(log.source()))

    inbox.name = kafka.create_topic(MCP_TOPIC, partitions=3)
    gms.consume(inbox)
    assert "KAFKA_BOOTSTRAP_SERVER" in run(0)["failed_checks"]["kafka_reachable"]
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVER", kafka.bootstrap)
    assert not run(1)["failed_checks"]
    monkeypatch.setenv("KAFKA_SCHEMAREGISTRY_URL", f"http://{HOST}:{free_port()}")
    assert "Schema registry" in run(2)["warnings"][0]
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVER", f"{HOST}:{free_port()}")
    step = run(3)
    assert step["outcome"] == "succeeded"
    assert "cannot be reached" in step["warnings"][0]
    assert inbox.values() == COPIED
    assert [sent.value["rowCount"] for sent in gms.proposals] == [0, 2, 3]
    gms.stop_consuming()
    kafka.delete_topic(MCP_TOPIC)


def test_an_explicit_sink_wins_over_the_default(tmp_path, sinkless, gms):
    files = source("file", path="a")
    assert load(sinkless(files)).datahub_api.server == gms.url
    assert load(write_recipe(tmp_path, files, CONSOLE)).recipe.sink.type == "console"
