"""A real Chromium, and `podspan demo` for it to look at."""

import os
import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

from served import running_demo


@pytest.fixture
def first_link() -> Iterator[str]:
    """Each test has its own demo, since a demo's pods come round again."""
    with running_demo("--allowed-host=podspan.test", "--trace-url=https://traces.test/t/{traceId}") as (_, link):
        yield link


@pytest.fixture
def origin(first_link: str) -> str:
    return first_link.split("/?")[0]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def page(browser: Browser, origin: str) -> Iterator[Page]:
    """Fails any test in which the page logs an error or asks another origin for anything."""
    with browser.new_context(base_url=origin) as context:
        page = context.new_page()
        errors: list[str] = []
        requests: list[str] = []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        assert errors == []
        assert [url for url in requests if not url.startswith(f"{origin}/")] == []


@pytest.fixture
def troubled_page(browser: Browser) -> Iterator[Page]:
    """For tests in which requests fail, which the browser logs. The page's own code must still not throw."""
    with browser.new_context() as context:
        page = context.new_page()
        errors: list[str] = []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert errors == []
