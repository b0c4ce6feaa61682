"""Recipes that list their clusters, and the ways to log in to them."""

import pytest
from pydantic import ValidationError

from metadata_assets.clients import http
from metadata_assets.core.errors import Error, UsageError
from metadata_assets.sources.flink import SOURCE, snapshot
from metadata_assets.state.notes import InMemoryNotes
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import cluster, copy

URL = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF", lambda state: 0)


def flows(scanned):
    return sorted(urn.split(",")[1] for urn in scanned.aspects("dataFlowInfo"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "give either"),
        ({"connection": {"rest_api_url": URL}, "discover": {"kubernetes": {}}}, "give either"),
        ({"connection": {"rest_api_url": []}}, "at least 1"),
        ({"connection": {"rest_api_url": [URL, "host:8081"]}}, "rest_api_url.1\n.*must start"),
        ({"connection": {"rest_api_url": [URL, f"{URL}/"]}}, "one address twice"),
        ({"connection": {"rest_api_url": {"a": URL, "b": URL}}}, "one address twice"),
        ({"connection": {"rest_api_url": URL, "token": "t0ken", "token_file": "f"}}, "not both"),
        ({"discover": {"kubernetes": None}}, "give one of"),
        ({"discover": {"kubernetes": {"url_template": URL}}}, "it needs `{name}`"),
        ({"discover": {"kubernetes": {"url_template": URL + "/{{name}}"}}}, "no other braces"),
        ({"discover": {"kubernetes": {"url_template": "http://{name}.{namespace}:1"}}}, "public"),
        ({"discover": {"kubernetes": {"url_template": "http://x.{name}/{namespace}"}}}, "public"),
        ({"discover": {"kubernetes": {"namespaces": ["a/b"]}}}, "namespaces.0"),
    ],
)
def test_wrong_settings_are_refused_with_one_cause(settings, words):
    with pytest.raises(ValidationError, match=words) as raised:
        SOURCE.config(**settings)
    assert raised.value.error_count() == 1


@pytest.mark.parametrize(
    "place", ["{name}-rest:8081", "{name}.{namespace}.svc", "flink.example.com/{namespace}.{name}"]
)
def test_templates_that_stay_in_their_domain_are_accepted(place):
    config = SOURCE.config(discover={"kubernetes": {"url_template": f"http://{place}"}})
    assert config.discover.kubernetes.url_template == f"http://{place}"


@pytest.mark.parametrize("odd", ["job", "vertex"])
def test_an_id_cannot_lead_the_token_to_another_path(odd):
    entry = copy("j")
    holder = entry["job"] if odd == "job" else entry["job"]["plan"]["nodes"][0]
    holder["jid" if odd == "job" else "id"] = "../../../admin"
    with cluster(entry) as eu, cluster(copy("k")) as us:
        scanned = Scanned({"rest_api_url": {"eu": eu.url, "us": us.url}, "token": "flink-token"})
    assert [path for path, _ in eu.requests if "admin" in path] == []
    assert flows(scanned) == ["us.k"] and "`eu" in scanned.report.warnings[0]


def test_each_address_has_flows_of_its_own():
    with cluster(copy("j")) as one, cluster(copy("j")) as two:
        assert flows(Scanned({"rest_api_url": [one.url]})) == ["j"]
        assert flows(Scanned({"rest_api_url": {"eu": one.url, "us": two.url}})) == ["eu.j", "us.j"]
        listed = Scanned({"rest_api_url": [one.url.replace("//", "//me:pw@"), two.url]})
    assert flows(listed) == sorted(f"127.0.0.1:{it.server_port}.j" for it in (one, two))
    assert "me:pw" not in repr(listed.notes.documents)


def test_a_named_cluster_has_the_flows_that_its_platform_instance_gave():
    with cluster(copy("j")) as flink:
        named = Scanned({"rest_api_url": {"eu": flink.url}})
        alone = Scanned({"rest_api_url": flink.url}, platform_instance="eu")
    assert named.aspects("status").keys() == alone.aspects("status").keys()


def test_a_cluster_that_is_down_keeps_its_jobs_and_another_loses_its_own():
    with cluster(copy("j")) as eu, cluster(copy("k")) as us, cluster() as gateway:
        connection = {"rest_api_url": {"eu": eu.url, "us": us.url}, "sql_gateway_url": gateway.url}
        first = Scanned(connection)
        eu.fault = lambda path: (503, {})
        us.jobs.clear()
        second = Scanned(connection, first.notes)
    assert second.only_job()["edges"] == {"kafka:a > kafka:b"}
    assert (flows(second), second.report.failures) == (["eu.j"], [])
    assert "`eu` was not read" in second.report.failed_checks["clusters_answered"].text


def test_each_cluster_has_its_own_version():
    with cluster(copy("j")) as old, cluster(copy("j")) as new:
        new.recording["version"] = "2.3.0"
        infos = Scanned({"rest_api_url": {"a": old.url, "b": new.url}}).aspects("dataFlowInfo")
    assert [it["customProperties"]["flink_version"] for it in infos.values()] == ["1.20.3", "2.3.0"]


def test_the_snapshot_of_an_earlier_release_opens():
    run = {"id": "1", "name": "j", "state": "RUNNING", "start": 1, "end": -1, "link": URL}
    document = {"cluster": URL, "flink_version": "1.20.3", "runs": [run], "version": 1}
    (notes := InMemoryNotes()).put("metadata_assets/flink_jobs", document)
    assert snapshot.load(notes, snapshot.JOBS).newest["j"].flink_version == "1.20.3"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_again_when_its_token_is_refused(tmp_path, encoding):
    (file := tmp_path / "token").write_text("first-token\r\n", encoding)

    def rotate(path):
        if path != "/jobs/overview" and flink.requests[-1][1] == "Bearer first-token":
            file.write_text("second-token\n", encoding)
            return 401, {}
        return None

    with cluster(copy("j")) as flink:
        flink.fault = rotate
        assert flows(Scanned({"rest_api_url": flink.url, "token_file": str(file)})) == ["j"]
    assert [flink.requests[n][1] for n in (0, -1)] == ["Bearer first-token", "Bearer second-token"]


@pytest.mark.parametrize("key", ["token_file", "ca_certificate_path", "client_certificate_path"])
def test_a_missing_file_is_the_recipes_fault(key):
    with cluster() as one, cluster() as two, pytest.raises(UsageError, match=f"{key}: .*absent"):
        Scanned({"rest_api_url": [one.url, two.url], key: "absent"})


def test_mutual_tls(certificates):
    flink = cluster(copy("j"))
    context = certificates.server_context(require_client=True)
    flink.socket = context.wrap_socket(flink.socket, server_side=True)
    address = {"rest_api_url": flink.url.replace("http:", "https:")}
    trust = {"ca_certificate_path": str(certificates.ca)}
    login = {
        "client_certificate_path": str(certificates.client_certificate),
        "client_key_path": str(certificates.client_key),
    }
    with flink:
        assert flows(Scanned(address | trust | login)) == ["j"]
        for half in (trust, login):
            with pytest.raises(Error, match="Cannot reach"):
                Scanned(address | half)
