import itertools

import pytest

from metadata_assets import PermanentError, Proposal, SinkResource, TransientError, UsageError
from tests.services.gms import GMS, everything
from tests.support.pipeline import invoke, rest, source, write_recipe
from tests.support.table import dataset, status

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(tmp_path, gms):
    def write(server=gms, **config):
        sink = rest(server, **{"max_threads": 1} | config)
        return write_recipe(tmp_path, source("file", path=str(tmp_path)), sink)

    return write


@pytest.fixture
def write(recipe):
    return lambda records, **config: SinkResource(recipe=str(recipe(**config))).write(records)


def statuses(count, label=""):
    return [Proposal.of(dataset(n), "status", status(label)) for n in range(count)]


@pytest.mark.parametrize(
    ("mode", "shape"),
    [
        ("sync", [(4, False), (2, False)]),
        ("ASYNC_BATCH", [(4, True), (2, True)]),
        ("ASYNC", [(1, True)] * 6),
    ],
)
def test_modes(gms, write, mode, shape):
    report = write(statuses(6), mode=mode, max_per_batch=4)
    assert [(len(it.proposals), it.is_async) for it in gms.writes] == shape
    assert report["sink"]["gms_version"] == gms.version


@pytest.mark.parametrize(
    ("variable", "stated", "is_async", "warns"),
    [
        ("", {}, False, False),
        ("SYNC_PRIMARY", {}, False, False),
        ("ASYNC", {}, True, False),
        ("async_wait", {}, True, False),
        ("SYNC_PRIMARY", {"mode": "ASYNC_BATCH"}, True, True),
        ("ASYNC", {"mode": "SYNC"}, False, True),
    ],
)
def test_writes_are_synchronous_unless_the_recipe_or_the_environment_says_otherwise(
    gms, write, monkeypatch, variable, stated, is_async, warns
):
    monkeypatch.setenv("DATAHUB_EMIT_MODE", variable)
    assert ("DATAHUB_EMIT_MODE" in str(write(statuses(2), **stated)["warnings"])) == warns
    assert [(len(it.proposals), it.is_async) for it in gms.writes] == [(2, is_async)]


@pytest.mark.parametrize("respected", [True, False])
def test_the_sync_marker(gms, write, respected):
    marked = Proposal(dataset(1), "status", b"{}", b'{"properties": {"emitModeMarker": "sync"}}')
    write([marked], mode="ASYNC_BATCH", respect_mcp_sync_marker=respected)
    assert gms.writes[0].is_async != respected


def test_an_unreachable_server_fails_at_once(gms, write):
    gms.faults.cut(times=None, when=everything)
    with pytest.raises(TransientError, match="Cannot reach"):
        write(statuses(1))
    assert len(gms.requests) == 1


def test_another_service_is_not_taken_for_gms(gms, write):
    gms.faults.fail(404, when=everything)
    with pytest.raises(PermanentError, match="not a DataHub GMS"):
        write(statuses(1))


def test_batches_shrink_on_413(gms, write):
    gms.faults.max_body_bytes = 20_000
    report = write(
        [*statuses(300, "x" * 500), Proposal.of(dataset("huge"), "status", status("x" * 30_000))]
    )
    assert len(gms.aspects) == 300
    batches = [request for request in gms.requests if request.body.count(b'"entityUrn"') > 1]
    assert 1 <= sum(request.status == 413 for request in batches) <= 8
    assert report["sink"]["dead_letters"] == 1


def test_batches_grow_again_after_a_passing_413(gms, write, monkeypatch):
    monkeypatch.setattr("metadata_assets.sinks.rest.SHRUNK_SECONDS", 0)
    gms.faults.fail(413, times=2)
    write(statuses(12), max_per_batch=4)
    assert [len(it.proposals) for it in gms.writes] == [4, 2, 1, 1, 2, 4, 4]
    assert len(gms.aspects) == 12


def test_429_honours_retry_after_and_uses_up_no_retries(gms, write):
    gms.faults.fail(429, retry_after=1)
    gms.faults.fail(429, times=2)
    assert write(statuses(1), retry_max_times=0)["sink"]["requests_throttled"] == 3
    assert gms.writes[1].time - gms.writes[0].time >= 1
    assert len(gms.aspects) == 1


def test_a_cut_connection_and_a_time_out_are_retried(gms, write):
    gms.faults.cut()
    gms.faults.delay(2, times=1)
    assert write(statuses(3), timeout_sec=0.5)["failures"] == []
    assert len(gms.aspects) == 3


def test_a_server_without_batches_gets_single_writes_and_one_warning(gms, write):
    gms.faults.no_batch_action = True
    assert len(write(statuses(20), max_threads=4)["warnings"]) == 1
    assert len(gms.aspects) == 20


@pytest.mark.parametrize(
    "urn",
    [
        "urn:li:tag:a ",
        "urn:li:tag:a\u241fb",
        "urn:li:tag:\ud800",
        "urn:li:tag:" + "名" * 60,
        "urn:li:dataset:(urn:li:dataPlatform:hive,t)",
        "urn:li:dataset:(urn:li:dataPlatform:hive,t,LIVE)",
        "orders",
    ],
    ids=ascii,
)
def test_a_urn_that_would_be_dropped_becomes_a_dead_letter_unsent(gms, write, urn):
    report = write([Proposal.of(urn, "status", {}), *statuses(1)])
    assert (report["sink"]["dead_letters"], len(gms.aspects), gms.skipped) == (1, 1, [])
    assert b"would drop" in report["failures"][0].encode()


def test_deletions_and_restatements_take_routes_that_work(gms, write):
    for n, aspect in itertools.product(range(2), ("status", "subTypes")):
        gms.put(dataset(n), aspect, {})
    write(
        [
            Proposal(dataset(0), "datasetKey", change_type="DELETE"),
            Proposal(dataset(1), "subTypes", change_type="DELETE"),
            Proposal(dataset(1), "status", b'{"removed":true}', change_type="RESTATE"),
        ]
    )
    assert gms.aspects == {(dataset(1), "status"): {"removed": True}}


def test_check_proves_the_token(gms, recipe):
    gms.token = "right-token"
    assert "token: accepted" in invoke("check", recipe(token="right-token")).stdout
    refused = invoke("check", recipe(token="wrong-token"))
    assert (refused.returncode, "401" in refused.stdout) == (1, True)


def test_headers_are_sent(gms, write):
    write(statuses(1), extra_headers={"X-Tenant": "shop"})
    assert gms.writes[0].headers["X-Tenant"] == "shop"


def test_an_oauth_token_is_renewed_when_it_expires(gms, write):
    oauth = gms.require_oauth()
    login = {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
    auth = {
        "type": "oidc_client_credentials",
        "config": login | {"token_endpoint": oauth.token_url},
    }

    def expiring():
        yield from statuses(3000)
        oauth.expire_tokens()
        yield Proposal.of(dataset("last"), "status", {})

    assert write(expiring(), auth=auth, max_pending_requests=100)["failures"] == []
    assert len(gms.aspects) == 3001


def test_in_sync_mode_a_patch_does_not_displace_the_value_before_it(gms, write):
    tags = [{"tag": f"urn:li:tag:{name}"} for name in "ab"]
    adding = Proposal.of(
        dataset(0), "globalTags", [{"op": "add", "path": "/tags/urn:li:tag:b", "value": tags[1]}]
    )
    adding.change_type = "PATCH"
    write([Proposal.of(dataset(0), "globalTags", {"tags": tags[:1]}), adding], mode="SYNC")
    assert [len(request.proposals) for request in gms.writes] == [1, 1]
    assert gms.aspects[dataset(0), "globalTags"] == {"tags": tags}


def test_a_proxy_in_the_environment_is_used_unless_the_host_is_exempt(gms, write, monkeypatch):
    with GMS() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "elsewhere")
        with pytest.raises(PermanentError):  # This one forwards nothing.
            write(statuses(1))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        write(statuses(2))
    assert [request.path for request in proxy.requests] == [f"{gms.url}/config"]
    assert len(gms.aspects) == 2


def test_a_token_endpoint_keeps_its_trailing_slash(gms, write):
    oauth = gms.require_oauth()
    login = {"client_id": oauth.client_id, "client_secret": oauth.client_secret}
    auth = {"type": "oidc_client_credentials", "config": login}
    auth["config"]["token_endpoint"] = f"{oauth.token_url}/"
    with pytest.raises(PermanentError):  # This issuer has no such path.
        write(statuses(1), auth=auth)
    assert gms.requests[0].path == "/oauth/token/"


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"urn": dataset(0)}, "a dict, not a Proposal"),
        (Proposal(dataset(0), "status", {"removed": False}), "use `Proposal.of`"),
        (Proposal(dataset(0), "status", b"{}", change_type="upsert"), "one of UPSERT"),
        (Proposal(None, "status", b"{}"), "must be strings"),
    ],
)
def test_a_wrongly_made_record_is_named(write, record, words):
    with pytest.raises(UsageError, match=words):
        write([record])


def test_the_environments_oauth_goes_to_the_environments_server_only(gms, write, monkeypatch):
    oauth = gms.require_oauth()
    for name, value in {
        "TYPE": "oidc_client_credentials",
        "TOKEN_ENDPOINT": oauth.token_url,
        "CLIENT_ID": oauth.client_id,
        "CLIENT_SECRET": oauth.client_secret,
    }.items():
        monkeypatch.setenv(f"DATAHUB_AUTH_{name}", value)
    monkeypatch.setenv("DATAHUB_GMS_URL", gms.url)
    write(statuses(1))
    assert len(gms.aspects) == 1
    with GMS() as other:
        write(statuses(1), server=other)
        assert not any(request.headers["Authorization"] for request in other.requests)


def test_certificates(write, certificates):
    with GMS(tls=certificates.server_context(require_client=True)) as server:
        mine = {
            "client_certificate_path": str(certificates.client_certificate),
            "client_key_path": str(certificates.client_key),
        }
        with pytest.raises(PermanentError, match="CERTIFICATE"):
            write(statuses(1), server=server, **mine)
        write(statuses(1), server=server, ca_certificate_path=str(certificates.ca), **mine)
        assert len(server.aspects) == 1
        with pytest.warns(match="Unverified"):
            write(statuses(2), server=server, disable_ssl_verification=True, **mine)
        assert len(server.aspects) == 2


def test_the_rate_limit_books_time_for_every_record(gms, write, monkeypatch):
    booked = []
    monkeypatch.setattr("metadata_assets.state.rate.reserve", lambda *it: booked.append(it[2]) or 0)
    write(statuses(120), max_records_per_second=50)
    assert booked == [1, 1, 0.4]


@pytest.mark.parametrize("change", ["UPSERT", "DELETE"])
@pytest.mark.parametrize("aspect", ["status", "datasetKey"])
def test_a_proxys_200_is_not_taken_for_a_write(gms, write, change, aspect):
    gms.faults.fail(200, times=None, when=lambda request: request.path != "/config")
    with pytest.raises(PermanentError, match="not DataHub's answer"):
        write([Proposal(dataset(0), aspect, b"{}", change_type=change)])
