"""A catalog that forwards to a server is two places, and each keeps what is its own."""

import pytest

from metadata_assets.catalog import stored
from tests.support.changing import Setup, dataset, owners, properties, tags
from tests.support.pipeline import deliver, invoke, letters, rest

A, B = dataset("a"), dataset("b")

pytestmark = pytest.mark.slow


class Forwarding:
    def __init__(self, folder, gms, **server_sink):
        self.server = Setup(folder, gms)
        self.catalog = Setup(folder)
        self.catalog.sink["config"]["forward_to"] = rest(gms, retry_max_times=0, **server_sink)
        self.catalog.configure()
        self.server.edit(A, "ownership", owners("kim"))
        self.server.edit(A, "datasetProperties", properties("theirs"))


@pytest.mark.parametrize("mode", ["SYNC", "ASYNC_BATCH"])
def test_undo_takes_back_only_the_runs_changes_in_each_place(tmp_path, gms, mode):
    both = Forwarding(tmp_path, gms, mode=mode)
    before = both.server.contents()
    run_id = both.catalog.run(
        (A, "globalTags", tags("Gold")),
        (A, "datasetProperties", properties("ours")),
        (B, "globalTags", tags("Gold")),
    )
    assert gms.aspects[A, "datasetProperties"] == properties("ours")
    result = both.catalog.undo(run_id)
    assert result.returncode == 0, result.stderr
    assert (both.server.contents(), gms.entities) == (before, {A})
    assert both.catalog.entities() == set()


def test_the_plan_shows_what_the_server_would_lose(tmp_path, gms):
    plan = Forwarding(tmp_path, gms).catalog.plan((A, "ownership", owners("lee")))
    [on_server] = plan["forwarded"]
    assert (plan["dangers"]["owners lost"], on_server["dangers"]["owners lost"]) == (0, 1)


def test_a_repair_deletes_only_where_it_compared(tmp_path, gms):
    both = Forwarding(tmp_path, gms)
    both.catalog.run((A, "globalTags", tags("Gold")), (B, "globalTags", tags("Gold")))
    both.catalog.offer((B, "globalTags", tags("Gold")))
    result = invoke("verify", both.catalog.recipe, "--exact", "--repair", "--force")
    assert (result.returncode, list(stored.urns(both.catalog.catalog))) == (0, [B])
    assert gms.aspects[A, "datasetProperties"] == properties("theirs")
    assert "`forward_to`" in result.stdout


def test_a_forward_that_the_servers_queue_drops_is_found_out(tmp_path, gms):
    both = Forwarding(tmp_path, gms, mode="ASYNC_BATCH")
    both.catalog.offer((A, "globalTags", tags("Gold")), (B, "globalTags", tags("Gold")))
    with gms.faults.invalidate(lambda proposal: proposal.urn == B):
        assert deliver(both.catalog.recipe)["outcome"] == "incomplete"
    assert [letter["urn"] for letter in letters(both.catalog.recipe)] == [B]
    assert gms.aspects[A, "globalTags"] == tags("Gold")
    assert invoke("dead-letters", "retry", both.catalog.recipe).returncode == 0
    assert gms.aspects[B, "globalTags"] == tags("Gold")
