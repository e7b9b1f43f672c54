"""A real Chromium, which reaches nothing but files."""

import shutil
from contextlib import contextmanager

import pytest

NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


@contextmanager
def browser_page():
    """A page, on which an error, a dialog or a request for anything but a file fails the test."""
    api = pytest.importorskip("playwright.sync_api")
    if not (program := next(filter(None, map(shutil.which, NAMES)), None)):
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, complaints = browser.new_page(viewport={"width": 1600, "height": 900}, offline=True), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda it: it.url.startswith(("file:", "data:")) or complaints.append(it.url))
        yield page
        browser.close()
    assert not complaints


def cells(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{table} tbody tr").all()]
