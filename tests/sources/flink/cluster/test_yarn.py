"""Applications that are found on the stand-in for YARN."""

import pytest

from metadata_assets.clients import http
from metadata_assets.core.errors import PermanentError
from tests.services.slow_server import slow_server
from tests.services.yarn import ResourceManager
from tests.sources.flink.harness import Scanned
from tests.sources.flink.made_up import START, cluster, copy
from tests.sources.flink.operated import replay


@pytest.fixture
def yarn(monkeypatch):
    monkeypatch.setattr(http, "BACKOFF", lambda state: 0)
    with ResourceManager() as manager:
        yield manager


def scan(yarn, last=None, **settings):
    """Gives the scan, and the state of each flow."""
    discover = {"yarn": {"resource_manager_url": yarn.url} | settings}
    scanned = Scanned(
        {"token": "yarn-token"}, last and last.notes, discover=discover, include_lineage=False
    )
    infos = scanned.aspects("dataFlowInfo").items()
    return scanned, {urn.split(",")[1]: it["customProperties"]["job_state"] for urn, it in infos}


def test_applications_are_chosen_by_type_and_tag(yarn):
    assert scan(yarn)[1] == {}
    yarn.submit("orders", replay(copy("orders")), applicationTags="core,eu")
    yarn.submit("orders", replay(copy("orders")), queue="test")
    yarn.submit("Flink Application Cluster", replay(copy("clicks")))
    yarn.submit("spark", None, applicationType="SPARK")
    yarn.submit("waiting", None, state="ACCEPTED")
    scanned, flows = scan(yarn)
    assert sorted(flows) == [
        "default.Flink Application Cluster.clicks",
        "default.orders",
        "test.orders",
    ]
    assert scanned.report.warnings == []
    assert list(scan(yarn, application_tags=["eu"])[1]) == ["default.orders"]


def test_a_flow_outlives_its_application_until_that_leaves_the_list(yarn):
    first = yarn.submit("j", replay(copy("j")))
    last, _ = scan(yarn)
    yarn.end(first, "KILLED", "KILLED")
    scanned, flows = scan(yarn, last)
    assert (flows, scanned.report.warnings) == ({"default.j": "STOPPED"}, [])
    second = yarn.submit("j", replay(copy("j", start=START + 9000)))
    assert scan(yarn, last)[1] == {"default.j": "RUNNING"}
    yarn.end(second, "FINISHED", "FAILED")
    assert scan(yarn, last)[1] == {"default.j": "FAILED"}
    for application in (first, second):
        yarn.end(application, "KILLED", "KILLED", days_ago=8)
    assert scan(yarn, last)[1] == {}


def test_the_token_follows_no_tracking_url_and_no_redirect(yarn):
    with cluster(copy("j")) as elsewhere:
        yarn.submit("j", replay(copy("j")), trackingUrl=elsewhere.url)
        yarn.submit("odd", None, id="../x")
        redirect = f"HTTP/1.1 307 Standby\r\nLocation: {elsewhere.url}\r\nContent-Length: 0\r\n\r\n"
        with slow_server(redirect.encode()) as standby:
            scanned, flows = scan(yarn, resource_manager_url=[standby, yarn.url])
        with (
            slow_server(redirect.encode()) as standby,
            pytest.raises(PermanentError, match="redir"),
        ):
            scan(yarn, resource_manager_url=standby)
    assert (list(flows), elsewhere.requests) == (["default.j"], [])
    assert {token for _, token in yarn.requests} == {"Bearer yarn-token"}
    assert "not the id of a YARN application" in scanned.report.warnings[0]


def test_a_web_proxy_of_its_own(yarn):
    with ResourceManager() as proxy:
        yarn.submit("j", None)
        proxy.submit("j", replay(copy("j")))
        assert list(scan(yarn, proxy_url=proxy.url)[1]) == ["default.j"]


def test_another_service_is_not_an_empty_list(yarn):
    with cluster() as other, pytest.raises(PermanentError, match="did not answer as YARN does"):
        other.fault = lambda path: (200, {})
        scan(other)
