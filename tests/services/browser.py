"""Headless Chromium, driven by Playwright."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tests.services.process import require_program

if TYPE_CHECKING:
    from playwright.sync_api import Page

# Without these, Chromium calls outside hosts as it starts.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextlib.contextmanager
def browser_page(width: int = 1440, height: int = 900) -> Iterator["Page"]:
    """A page in a new browser. Playwright holds the thread's event loop until the block ends."""
    from playwright.sync_api import sync_playwright

    chromium = require_program(
        "chromium",
        "chromium-browser",
        "google-chrome",
        install="Chromium (apt-get install chromium)",
    )
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as browser,
    ):
        yield browser.new_page(viewport={"width": width, "height": height})
