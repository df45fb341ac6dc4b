"""The page says what it knows, and no more, whatever happens to the agent or the way to it."""

import signal
import time

import pytest
from playwright.sync_api import Page, expect

from served import running_demo

pytestmark = pytest.mark.smoke


def test_while_connecting_or_refused_it_claims_nothing(troubled_page: Page, origin: str) -> None:
    page, held = troubled_page, []
    page.route("**/page/feed/*", lambda route: held.append(route))
    page.goto(f"{origin}/?startup=0123")
    expect(page.locator("main")).to_have_text("Connecting to the agent…")
    held[0].fulfill(status=429, json={"error": "16 such requests are open already"})
    expect(page.get_by_role("alert")).to_contain_text("429: 16 such requests")
    expect(page.locator("main")).to_have_text("Nothing has been received yet.")


def test_it_works_without_its_settings(troubled_page: Page, first_link: str) -> None:
    troubled_page.route("**/settings.json", lambda route: route.abort())
    troubled_page.goto(first_link)
    expect(troubled_page.locator("h1")).to_contain_text("shop-cni900")


def test_a_frozen_agent_is_not_live_and_its_timers_stop(troubled_page: Page) -> None:
    page = troubled_page
    with running_demo() as (demo, link):
        page.goto(link.split("?")[0] + "?outcome=starting")
        expect(page.locator(".entry").first).to_be_visible()
        demo.send_signal(signal.SIGSTOP)
        expect(page.get_by_role("alert")).to_contain_text("stopped answering")
        shown = page.locator(".list").inner_text()
        time.sleep(1.2)
        assert page.locator(".list").inner_text() == shown
        demo.send_signal(signal.SIGCONT)
        expect(page.get_by_role("status")).to_have_text("live", timeout=10_000)


def test_it_lets_go_of_what_the_agent_does(troubled_page: Page) -> None:
    page = troubled_page
    with running_demo("--keep-startups=3") as (_, link):
        page.goto(link)
        oldest = page.locator(".entry").last.get_attribute("data-key")
        expect(page.locator(f'[data-key="{oldest}"]')).to_have_count(0, timeout=30_000)
        expect(page.locator(".entry")).to_have_count(3)
