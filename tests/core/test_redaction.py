"""A password that is an ordinary word is masked as a value, and kept as part of a name."""

import pytest

from metadata_assets.core.redaction import redact, remember, remember_all, remember_variable
from metadata_assets.recipe.variables import expand_all
from tests.support.pipeline import invoke, source, write_recipe


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        ("datahub", "Did you mean `datahub-rest`?"),
        ("datahub", "Did you mean `datahub`?"),
        ("datahub", "Choose from: datahub, file, flink."),
        ("datahub", "Add `datahub_api`, or set `pull_from_datahub_api`. It is not a DataHub GMS."),
        ("datahub", "only the `datahub` source; from the source `datahub`; `datahub lite export`"),
        ("datahub", "urn:li:corpuser:datahub was refused"),
        ("datahub", "urn:li:dataFlow:(datahub,copy,prod)"),
        ("datahub", "a checkpoint file of acryl-datahub, in ~/.datahubenv or ~/.datahub/lite"),
        ("datahub", "mysql://db:3306/datahub: connection lost"),
        ("datahub", "Cannot reach http://datahub:8080 or Kafka at datahub:9092"),
        ("postgres", "postgresql://postgres:5432/postgres needs postgresql+psycopg2"),
        ("mysql", "the scheme must be `mysql+pymysql`, as in mysql://db"),
    ],
)
def test_names_stay_whole(secret, text):
    remember(secret)
    assert redact(text) == text


@pytest.mark.parametrize("secret", ["datahub", "postgres", "s3cr-et", "Tr0ub4dor&3"])
@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "The password {} is wrong. It was {}.",
        "Bearer {}",
        "user:{}",
        "user/{}@host",
        "https://{}@host",
        "`{}` is not a type we know. Did you mean `file`?",
        "'sasl.password' = '{}', key={};",
        '"password": "{}"',
        r"first line\n{}\nthird line",
        "user%3A{}",
        "urn:li:corpuser:ana may not use {}",
        '["urn:li:corpuser:ana","{}"]',
    ],
)
def test_a_value_is_masked(secret, text):
    remember(secret)
    assert redact(text.replace("{}", secret)) == text.replace("{}", "***")


@pytest.mark.parametrize("secret", ["s3cr-et", "eyJhbGciOiJIUzI1NiJ9", "averylongpassphrase"])
@pytest.mark.parametrize("text", ["https://host/{}/file", "urn:li:tag:{}", "key-{}.txt"])
def test_any_other_secret_is_masked_in_names_too(secret, text):
    remember(secret)
    assert redact(text.format(secret)) == text.format("***")


def test_a_mistyped_sink_gets_a_readable_suggestion(tmp_path):
    mysql = source("mysql", username="reader", password="datahub")
    result = invoke("check", write_recipe(tmp_path, mysql, {"type": "datahub-rst"}))
    assert "`datahub-rst` is not a type we know. Did you mean `datahub-rest`?" in result.stderr


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("open-sesame", "login open-sesame failed", "login ${LOGIN} failed"),
        ("a b@c/d", "as a b%40c%2Fd or a%20b%40c%2Fd", "as ${LOGIN} or ${LOGIN}"),
        ("line-one\nline-two", "near line-two", "near ${LOGIN}"),
        ("shop_eu", "shop_eu: urn:li:container:shop_eu", "${LOGIN}: urn:li:container:shop_eu"),
        ("100", "Stored 100 records", "Stored 100 records"),
        ("true", "it is true", "it is true"),
    ],
)
def test_any_variable_is_shown_by_its_name(value, text, shown):
    remember_variable("LOGIN", value)
    assert redact(text) == shown


def test_a_secret_stays_one_whichever_variable_holds_it_too():
    remember_variable("BEFORE", "open-sesame")
    remember("open-sesame")
    remember_variable("AFTER", "open-sesame")
    assert redact("urn:li:tag:open-sesame") == "urn:li:tag:***"


def test_a_pipelines_name_and_plain_settings_stay_readable(monkeypatch):
    monkeypatch.setenv("DB", "shop_eu")
    settings = {
        "pipeline_name": "pg_${DB}",
        "partition_key": "order_day",
        "credential": {"type": "service_account"},
        "secret_pattern": {"allow": ["public"]},
        "auth": {"client_id": "ingestion"},
    }
    remember_all(expand_all(settings))
    text = "pg_shop_eu order_day service_account public ingestion"
    assert redact(text) == text
