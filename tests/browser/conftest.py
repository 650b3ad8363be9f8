"""Drives the console in Chromium. With SCREENSHOTS=FOLDER, the tests leave a picture of each screen there."""

import os
import shutil
from pathlib import Path

import pytest

from tests.console.conftest import _console, console, server  # noqa: F401

# Chromium would otherwise contact its maker's servers.
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import expect, sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="session")
def expect(browser):
    """A fixture, so that the other suites can collect this folder without Playwright."""
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(browser):
    """A test fails if its page has an error in a script, or asks for anything from outside."""
    problems = []

    def note_message(message):
        # Refusals and lost connections are logged in this way, and the tests cause those on purpose.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    def note_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:", "blob:")):
            problems.append(request.url)

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", note_message)
        page.on("request", note_request)
        yield page
    assert not problems


@pytest.fixture
def screenshot(page):
    def take(name):
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)

    return take
