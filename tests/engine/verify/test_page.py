"""`verify --report-to x.html`."""

import pytest

from tests.services.browser import browser_page
from tests.support.pipeline import deliver, invoke
from tests.support.table import dataset
from tests.support.verifying import TAGS, add_datasets, plant

pytestmark = pytest.mark.slow

MARKUP = '<img src="x" onerror="document.title = 1"> 订单'


def test_the_page_stands_alone_and_shows_text_as_text(tmp_path, table, gms, copy_recipe):
    add_datasets(table, range(60))
    deliver(recipe := copy_recipe())
    gms.put(dataset(0), "datasetProperties", {"description": MARKUP})
    for n in range(60):
        gms.put(dataset(n), "globalTags", TAGS)
    plant(gms, dataset("<b>"))
    file = tmp_path / "proof.html"
    assert invoke("verify", recipe, "--report-to", file).returncode == 1
    with browser_page(width=390) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(file.as_uri())
        text = page.inner_text("body")
        for words in (
            gms.url,
            "source.sqlite",
            " UTC",
            MARKUP,
            dataset("<b>"),
            "first 50",
            "testResults",
        ):
            assert words in text
        assert page.locator(".counts tbody td").all_inner_texts() == [
            "dataset",
            "179",
            "1",
            "60",
            "1",
        ]
        assert requested == [file.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_of_a_verification_that_did_not_finish(tmp_path, table, gms, copy_recipe):
    add_datasets(table, [1])
    gms.token = "another"
    assert invoke("verify", copy_recipe(), "--report-to", tmp_path / "p.html").returncode == 1
    text = (tmp_path / "p.html").read_text()
    assert "Nothing is proved" in text and "401" in text
