"""Trouble is one click away, links lead to what they name, and every width can be read."""

import copy
import re
from itertools import pairwise

import pytest
from playwright.sync_api import Page, expect

from jaeger_bridge import running_jaeger
from served import replay, running_demo, send, serve

pytestmark = pytest.mark.smoke


def named(name: str) -> dict:
    return next(startup for startup in replay() if startup["pod"]["name"] == name)


def replica(number: int, name: str, workload: str) -> dict:
    startup = named("gated")
    return startup | {"traceId": f"{number:032x}", "pod": startup["pod"] | {"name": name, "workloadName": workload}}


def test_trouble_is_one_click_away_and_each_row_leads_with_its_finding(page: Page) -> None:
    healthy: dict = replica(1, "fine", "") | {"findings": []}
    failed = named("too-big")
    stuck: dict = named("flaky-pull") | {"stuck": True, "outcome": "starting", "end": None}
    serve(page, [healthy, failed, stuck])
    page.goto("/")
    page.get_by_role("link", name="2 in trouble").click()
    expect(page.locator(".entry .lead")).to_have_text([it["findings"][0]["summary"] for it in (failed, stuck)])
    page.get_by_role("link", name="1 stuck now").click()
    expect(page.locator(".entry .name")).to_have_text(["flaky-pull"])
    send(page, named("flaky-pull") | {"stuck": True})
    expect(page.locator(".entry")).to_contain_text("ready · was stuck")
    page.goto("/?q=stuck")
    expect(page.locator(".entry .name")).to_have_text(["flaky-pull"])


def test_search_finds_messages_and_no_hash_and_a_workload_is_exact(page: Page) -> None:
    web, web_api = replica(1, "web-7db5d86799-zbzr5", "web"), replica(2, "web-api-5c9f7-x2dbk", "web-api")
    serve(page, [web, web_api, replica(3, "db-0", "db"), named("bad-mount")])
    page.goto("/")
    names = page.locator(".entry .name")
    for words, found in [("db", "db-0"), ("server is away", "bad-mount"), ("zbzr5", web["pod"]["name"])]:
        page.get_by_label("Search").fill(words)
        expect(names).to_have_text([found])
    page.get_by_label("Search").fill("")
    page.get_by_label("Workload").select_option("web")
    expect(names).to_have_text([web["pod"]["name"]])


def test_the_summary_keeps_outcomes_apart_and_the_mouse_gets_back_to_it(page: Page) -> None:
    serve(page, [named(name) for name in ("gated", "too-big", "quick-job", "typo")])
    page.goto("/")
    for outcome, name in {"Ready": "gated", "Deleted": "typo"}.items():
        time = f"{named(name)['durationSeconds']:.2f} s"
        expect(page.locator("tr", has_text=outcome).locator("td")).to_have_text([outcome, "1", time, time])
    expect(page.locator("tr", has_text="Completed").locator("td").nth(1)).to_have_text("1")
    expect(page.locator(".cause", has_text="wait.backoff")).to_have_count(0)
    expect(page.locator(".entry").first).to_contain_text(re.compile(r"[A-Z][a-z]{2} \d+, \d\d:\d\d:\d\d"))
    page.locator(".entry").first.click()
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("h1")).to_have_text("Recent startups")


def test_all_pulls_shows_the_one_that_the_filter_hides(page: Page) -> None:
    serve(page, [named("model"), named("web-cni600")])
    page.goto("/?view=node&workload=web-cni600")
    expect(page.locator(".pods .row")).to_have_count(1)
    expect(page.locator('.total .bar[title^="default/model"]')).to_have_count(1)


def test_a_link_to_a_step_shows_and_focuses_it_and_down_stays_in_the_waterfall(page: Page, first_link: str) -> None:
    page.goto(first_link)
    step = page.locator(".step", has_text="readiness_probe app")
    step.click()
    address = page.url

    def is_shown() -> None:
        expect(step).to_be_focused()
        expect(step).to_be_in_viewport()

    page.reload()
    is_shown()
    page.locator(".entry", has_text="too-big").click()
    page.go_back()
    is_shown()
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".step:focus")).to_contain_text("wait.probe app")
    assert page.url == address

    page.locator(".entry[aria-current]").focus()
    page.keyboard.press("ArrowUp")
    page.keyboard.press("ArrowUp")
    page.go_back()
    assert page.url == address
    expect(page.locator('.row[tabindex="0"]')).to_have_count(2)


def test_a_link_to_a_running_step_leads_to_what_it_became(page: Page) -> None:
    ended = named("flaky-pull")
    running: dict = copy.deepcopy(ended) | {"outcome": "starting", "end": None}
    step = next(step for step in running["steps"] if step["kind"] == "wait.backoff")
    step |= {"kind": "wait.unexplained", "id": "1" * 16, "end": None}
    serve(page, [running])
    page.goto(f"/?startup={ended['traceId']}")
    page.locator(".step", has_text="wait.unexplained").click()
    send(page, ended)
    expect(page.locator('.step[aria-expanded="true"]')).to_contain_text("wait.backoff")
    expect(page.locator(".lost")).to_be_visible()


def test_rows_stand_still_under_the_pointer(page: Page) -> None:
    serve(page, [named("gated")])
    page.goto("/")
    page.locator(".entry").hover()
    send(page, named("lost-early"))
    expect(page.locator(".count")).to_contain_text("Show 1 new")
    expect(page.locator(".entry .name")).to_have_text(["gated"])
    page.locator("h1").hover()
    expect(page.locator(".entry .name")).to_have_text(["lost-early", "gated"])


@pytest.mark.parametrize("width", [400, 800, 1400])
def test_no_name_is_clipped_and_no_labels_collide(page: Page, width: int) -> None:
    long = named("shop-cni900")
    long["pod"]["name"] = long["steps"][3]["subject"] = "a-very-long-name" * 6
    serve(page, [long, named("model"), named("web-cni600")])
    page.set_viewport_size({"width": width, "height": 800})
    for query in ["", f"startup={long['traceId']}", "view=node"]:
        page.goto(f"/?{query}")
        expect(page.locator("h1")).to_be_visible()
        overflowing = "all => all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.outerHTML)"
        assert page.locator("body, .pane, .list, .name, .lane > *").evaluate_all(overflowing) == []
        boxes = [label.bounding_box() for label in page.locator(".axis span:visible").all()]
        assert len(boxes) >= 2 or not query
        assert all(one and other and one["x"] + one["width"] <= other["x"] for one, other in pairwise(boxes))


def test_the_trace_link_opens_in_a_real_jaeger(troubled_page: Page) -> None:
    page = troubled_page
    with running_jaeger() as jaeger:
        flags = [f"--trace-url={jaeger.ui}/trace/{{traceId}}"]
        with running_demo(*flags, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp) as (_, link):
            page.goto(link)
            stored = f"{jaeger.ui}/api/traces/{link.split('=')[1]}"
            for _ in range(100):
                if "pod.startup" in page.request.get(stored).text():
                    break
                page.wait_for_timeout(100)
            with page.expect_popup() as popup:
                page.get_by_role("link", name="Open trace").click()
            expect(popup.value.locator("h1")).to_contain_text("shop-cni900: pod.startup", timeout=20_000)
