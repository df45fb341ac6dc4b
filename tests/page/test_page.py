"""The page in a real Chromium, served by `podspan demo`."""

import http.client
import json
import re
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import Page, expect

from served import DEMO_RECORDING, podspan, replay, send, serve

pytestmark = pytest.mark.smoke

MARKUP = "<img src=x onerror=alert(1)></span><b id=injected>"
ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m"


@pytest.fixture
def doctored(tmp_path: Path) -> Path:
    """The demo's recording, with markup and escapes in a pod's name, an annotation and a failure's message."""
    hostile = json.dumps(MARKUP + ESCAPES)[1:-1]
    text = DEMO_RECORDING.read_text()
    # traceparent is the one annotation whose text is recorded.
    text = text.replace('"name":"bad-mount"', f'"name":"bad-mount{hostile}","traceparent":"{hostile}"')
    text = text.replace("the file server is away", f"away{hostile}")
    path = tmp_path / "doctored.jsonl"
    path.write_text(text)
    return path


def test_the_demos_link_shows_the_shop_with_its_advice_and_trace(page: Page, first_link: str) -> None:
    page.goto(first_link)
    expect(page.locator("h1")).to_contain_text("shop-cni900")
    expect(page.locator(".advice").first).to_contain_text("readinessProbe")
    expect(page.locator(".cause").first).to_contain_text("wait.probe app")
    trace = f"https://traces.test/t/{first_link.split('=')[1]}"
    expect(page.get_by_role("link", name="Open trace")).to_have_attribute("href", trace)

    wait, aside = (page.locator(".step", has_text=name) for name in ("wait.probe app", "volume scratch"))
    expect(wait.locator(".bar")).to_have_css("background-image", re.compile("gradient"))
    expect(wait.get_by_label("On the critical path")).to_be_visible()
    expect(aside.locator(".mark")).to_be_hidden()

    page.locator(".step", has_text="pull app").click()
    page.reload()
    expect(page.locator(".facts")).to_contain_text(re.compile("Sourcecontainerd.*Uncertainty.*app:ms1500-mb30"))


def test_filters_narrow_the_list_and_survive_a_reload(page: Page) -> None:
    page.goto("/")
    names = page.locator(".entry .name")
    expect(names.filter(has_text="too-big")).to_be_visible()
    page.get_by_label("Outcome").select_option("failed")
    page.get_by_label("Namespace").select_option("default")
    page.get_by_label("Search").fill("REJECTED")
    expect(names).to_have_text(["too-big"])
    page.reload()
    expect(names).to_have_text(["too-big"])
    names.click()
    expect(page.locator(".why")).to_contain_text("rejected Pod was rejected")
    page.get_by_label("Namespace").select_option("store")
    expect(page.locator(".list")).to_contain_text("No startup matches")


def test_a_rollout_and_a_termination_lead_with_their_finding(page: Page) -> None:
    page.goto("/")
    for view, step in (("Rollouts", "wait.min_ready"), ("Terminations", "pre_stop app")):
        page.get_by_role("link", name=view).click()
        page.locator(".entry .name", has_text="storefront").first.click()
        expect(page.locator(".pane")).to_contain_text("SIGTERM")
        expect(page.locator(".step", has_text=step).first).to_be_visible()


def test_a_link_to_a_startup_that_is_gone_says_so(page: Page) -> None:
    page.goto("/?startup=0123")
    expect(page.locator(".pane")).to_contain_text("does not keep that startup")


def test_the_keyboard_reaches_a_steps_details_and_returns(page: Page) -> None:
    page.goto("/")
    expect(page.locator(".entry", has_text="lost-early")).to_be_visible()
    focused = page.locator(":focus")
    page.keyboard.press("/")
    page.keyboard.type("flaky")
    for keys, text in [("Enter", "flaky-init"), ("j j k", "flaky-pull"), ("Enter ArrowDown Enter", "admit")]:
        for key in keys.split():
            page.keyboard.press(key)
        expect(focused).to_contain_text(text)
    expect(focused).to_have_css("outline-style", "solid")
    expect(page.locator(".facts")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator(".facts")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(focused).to_contain_text("flaky-pull")
    page.keyboard.press("v")
    expect(page.locator("h2")).to_have_text("Pull queue")


def test_new_startups_arrive_over_one_stream(page: Page) -> None:
    requests: list[str] = []
    page.on("request", lambda request: requests.append(urlsplit(request.url).path))
    page.goto("/")
    expect(page.locator(".entry", has_text="starting").first).to_be_visible()
    expect(page.locator(".entry").nth(page.locator(".entry").count())).to_be_attached(timeout=20_000)
    assert [path for path in requests if path.startswith(("/api/", "/page/feed/"))] == ["/page/feed/startups"]


def test_among_250_a_new_startup_keeps_focus_and_scroll(page: Page) -> None:
    recorded = replay(DEMO_RECORDING)
    startups = [recorded[number % len(recorded)] | {"traceId": f"{number:032x}"} for number in range(250)]
    serve(page, startups)
    page.goto("/")
    expect(page.locator(".entry")).to_have_count(250)
    row = page.locator(f'[data-key="{5:032x}"]')
    row.focus()
    before = row.bounding_box()
    send(page, recorded[-1])
    expect(page.locator(".entry")).to_have_count(251)
    expect(row).to_be_focused()
    assert row.bounding_box() == pytest.approx(before, abs=1)


def test_the_node_view_shows_who_was_ahead_in_the_pull_queue(page: Page) -> None:
    page.goto("/")
    # Around a finished startup the axis stands still, so that bars can be compared.
    page.locator(".entry", has_text="web-cni600").click()
    page.get_by_role("link", name="Node", exact=True).click()
    queued, ahead = (page.locator(".row", has_text=re.compile(f"^default/{name}")) for name in ("web-cni600", "model"))
    expect(queued.first).to_contain_text("behind default/model")
    wait, pull = queued.locator(".wait").first.bounding_box(), ahead.locator(".work").first.bounding_box()
    assert wait
    assert pull
    assert wait["x"] + wait["width"] == pytest.approx(pull["x"] + pull["width"], abs=2)
    queued.first.click()
    expect(page.locator("h1")).to_contain_text("web-cni600")


def test_colours_follow_the_system(page: Page) -> None:
    page.goto("/")
    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("header")).to_have_css("background-color", "rgb(22, 26, 35)")


def test_markup_stays_text_in_the_page(page: Page, doctored: Path) -> None:
    startup = next(startup for startup in replay(doctored) if MARKUP in startup["pod"]["name"])
    step = next(step for step in startup["steps"] if MARKUP in step["message"])
    step["attributes"][MARKUP] = step["subject"] = startup["pod"]["namespace"] = MARKUP
    startup["advice"] = [{"summary": MARKUP, "field": MARKUP, "caution": MARKUP, "savingHighSeconds": 1}]
    startup["findings"] = [{"code": MARKUP, "summary": MARKUP}]
    serve(page, [startup])
    places = {"": [".entry", "h1", ".why", ".facts", ".advice", ".finding", "#namespace"], "node": [".row"]}
    for view, selectors in places.items():
        page.goto(f"/?view={view}&startup={startup['traceId']}&step={step['id']}")
        for selector in selectors:
            expect(page.locator(selector).first).to_contain_text(MARKUP)
        expect(page.locator("#injected, img[onerror]")).to_have_count(0)


def test_escapes_stay_text_in_the_terminal(doctored: Path) -> None:
    printed = subprocess.check_output(podspan("replay", str(doctored)), env={"CLICOLOR_FORCE": "1"}, text=True)
    assert f"bad-mount{MARKUP}" in printed
    assert "away<img" in printed
    assert "]0;title" in printed
    assert "\x1b[" in printed, "colour is on, so nothing strips escapes on their way out"
    assert re.findall(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", re.sub(r"\x1b\[[0-9;]*m", "", printed)) == []


@pytest.mark.parametrize("path", ["/", "/api/v1/startups"])
def test_only_the_intended_host_names_are_answered(origin: str, path: str) -> None:
    def get(host: str) -> tuple[int, bool]:
        with closing(http.client.HTTPConnection(urlsplit(origin).netloc)) as connection:
            connection.request("GET", path, headers={"Host": host})
            reply = connection.getresponse()
            return reply.status, b"--allowed-host" in reply.read()

    for host in ["localhost:9465", "127.0.0.1", "[::1]:80", "Podspan.Test:443"]:
        assert get(host) == (200, False), host
    for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test:9465", "a.podspan.test", ""]:
        assert get(host) == (403, True), host


def test_the_page_forbids_framing_sniffing_and_markup_from_strings(page: Page) -> None:
    headers = page.request.get("/").headers
    assert headers["x-content-type-options"] == "nosniff"
    rules = {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"}
    assert rules <= set(headers["content-security-policy"].split("; "))


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("--trace-url=javascript://x/{traceId}", "http:// or https://"),
        ("--trace-url=https://traces.test/", "must contain {traceId}"),
        ("--trace-url=https://me:word@traces.test/{traceId}", "no credentials"),
        ("--allowed-host=podspan.test:80", "no scheme, port or wildcard"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cure(argument: str, cure: str) -> None:
    command = podspan("demo", "--api-listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", argument)
    result = subprocess.run(command, capture_output=True, text=True, timeout=10)
    assert result.returncode == 2
    assert cure in result.stderr
