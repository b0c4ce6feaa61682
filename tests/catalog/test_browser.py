import signal

from playwright.sync_api import expect

from tests.catalog import shop as s
from tests.catalog.shelf import change
from tests.catalog.site import served
from tests.services.process import Process, free_port, port_open
from tests.support.pipeline import COMMAND


def test_search_open_and_follow_a_column_to_its_source(shop, page, tmp_path):
    port, log = free_port(), tmp_path / "log"
    address = f"http://127.0.0.1:{port}"
    command = [*COMMAND, "catalog", "serve", "--file", shop.path, "--port", port]
    asked, complaints = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    with Process(command, log=log, ready=lambda: port_open(port), stop_signal=signal.SIGINT) as web:
        page.goto(address)
        page.get_by_role("searchbox").fill("orders")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="orders", exact=True).first.click()
        expect(page.locator(".entity code")).to_have_text(s.ORDERS)
        expect(page.locator("#schema")).to_contain_text("ENUM('new','paid')")
        expect(page.locator("#history")).to_contain_text("StringType → EnumType")

        page.locator(".card", has_text="daily_report").get_by_role("link", name="income").click()
        expect(page.locator(".lit")).to_have_text(["income", "total", "amount", "SUM → total"])
        page.locator(".card", has_text="amount").locator(".head").click()
        expect(page.locator("h1")).to_have_text("orders")

        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(address)
        filters, hits = (page.locator(part).bounding_box() for part in (".facets", ".hits"))
        assert filters["y"] < hits["y"] < 400
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        shop.put()  # The server gives the file up to a writer.
        web.stop()
    assert all(url.startswith(address) for url in asked) and not complaints
    assert address in log.read_text() and "Traceback" not in log.read_text()


def test_combine_filters_by_clicking_and_copy_what_a_column_reaches(shelf, page):
    gold, ada = {"tags": [{"tag": s.GOLD}]}, {"owners": [{"owner": s.ADA}]}
    shelf.put(
        *s.records(),
        *(change(urn, "globalTags", gold) for urn in (s.CUSTOMERS, s.ARCHIVE, s.REPORT)),
        *(change(urn, "ownership", ada) for urn in (s.CUSTOMERS, s.ARCHIVE, s.CHART)),
        *(
            change(urn, "domains", {"domains": ["urn:li:domain:sales"]})
            for urn in (s.ORDERS, s.CUSTOMERS)
        ),
    )
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    with served(shelf) as get:
        page.goto(get("/").url)
        steps = [
            ("tag", "Gold", 4),
            ("owner", "Ada", 3),
            ("domain", "sales", 2),
            ("term", "Pers", 1),
        ]
        for kind, name, left in steps:
            page.locator(f"#{kind}s summary").click()
            page.locator(f"#{kind}s").get_by_role("link", name=name).click()
            expect(page.locator(".hits li")).to_have_count(left)
        page.get_by_title("Remove this filter").filter(has_text="Personal data").click()
        page.get_by_role("searchbox").fill("purchase")
        page.keyboard.press("Enter")
        expect(page.get_by_title("Remove this filter")).to_have_count(3)

        page.get_by_role("link", name="orders", exact=True).click()
        page.locator("#schema").get_by_role("link", name="amount").click()
        expect(page.locator("#impact h2")).to_contain_text("3 dependents, and 1 that may depend")
        page.get_by_role("button", name="Copy the list").click()
        expect(page.locator("#impact button")).to_have_text("Copied")
        copied = page.evaluate("navigator.clipboard.readText()").splitlines()
        page.goto("about:blank")
    assert [line.split("\t")[0] for line in copied] == ["urn", s.JOB, s.REVENUE, s.REPORT, s.CHART]
    assert copied[-1] == f"{s.CHART}\tchart\tIncome\tAda Müller\t4\ttrue\t"
