"""What `test_page_of_a_node.py` runs inside the lab. Usage: visitor.py PODSPAN"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Page, expect, sync_playwright

# Each list that the page shows while it says that it is live.
WATCH = """
window.shown = [];
setInterval(() => {
  const names = [...document.querySelectorAll(".entry .name")].map((name) => name.textContent);
  if (document.querySelector("#connection").textContent === "live") window.shown.push(names);
}, 20);
"""


def kubectl(line: str) -> None:
    subprocess.run(["kubectl", *line.split()], check=True, timeout=90)


@contextmanager
def running(*command: str) -> Iterator[str]:
    """With the first line that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def names_the_pod_ahead(page: Page) -> None:
    kubectl("run ahead --image localhost:5000/big:ms8000")
    expect(page.locator(".entry", has_text="Now in pull")).to_be_visible()
    kubectl("run behind --image localhost:5000/small:1")
    page.locator(".entry .name", has_text="behind").click()
    expect(page.locator(".note", has_text="Now in wait.pull_queue")).to_contain_text("behind default/ahead")
    page.locator("h1").hover()
    expect(page.locator("h1")).to_contain_text("ready")


def follows_a_restarted_agent(page: Page) -> None:
    kubectl("-n podspan rollout restart daemonset/podspan")
    expect(page.get_by_role("status")).to_have_text("disconnected")
    page.evaluate(WATCH)
    kubectl("-n podspan rollout status daemonset/podspan")
    kubectl("run after --image localhost:5000/app:1")
    expect(page.locator(".entry .name", has_text="after")).to_be_visible()
    shown = page.evaluate("window.shown")
    assert shown
    # The new agent has the earlier pod from its history, and shows none twice.
    assert [names for names in shown if "before" not in names or len(set(names)) < len(names)] == []


def follows_a_port_forward(page: Page) -> None:
    forward = ["kubectl", "-n", "podspan", "port-forward", "daemonset/podspan", "9475:9465"]
    with running(*forward):
        page.goto("http://127.0.0.1:9475")
        expect(page.get_by_role("status")).to_have_text("live")
    expect(page.get_by_role("alert")).to_contain_text("What you see is as of")
    expect(page.locator(".entry .name", has_text="after")).to_be_visible()
    with running(*forward):
        expect(page.get_by_role("status")).to_have_text("live")


def main(podspan: str) -> None:
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, running(podspan, "explain", "before", "--web") as link:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(link)
        expect(page.locator("h1")).to_contain_text("before")
        names_the_pod_ahead(page)
        follows_a_restarted_agent(page)
        follows_a_port_forward(page)


if __name__ == "__main__":
    main(sys.argv[1])
