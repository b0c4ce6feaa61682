"""A password that is an ordinary word is masked as a value, and kept as part of a name."""

import pytest

from metadata_assets.core.redaction import redact, remember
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
