"""What the page's tests put before it."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page

DEMO_RECORDING = Path(__file__).parents[2] / "src/cli/demo.jsonl"
# In place of the agent's stream: it stays open and alive, and `send` writes to it.
STREAM = """
const real = window.fetch;
const encoded = (message) => new TextEncoder().encode(`data: ${JSON.stringify(message)}\\n\\n`);
const start = (stream) => {
  window.send = (messages) => messages.forEach((message) => stream.enqueue(encoded(message)));
  window.send(MESSAGES);
  setInterval(() => window.send([{}]), 500);
};
window.fetch = async (url, options) =>
  url.startsWith("page/feed/") ? new Response(new ReadableStream({ start })) : real(url, options);
"""


def podspan(*arguments: str) -> list[str]:
    return [os.environ["PODSPAN"], *arguments]


@contextmanager
def running_demo(*flags: str, port: int = 0, **variables: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """With the first address that it prints."""
    command = podspan("demo", f"--api-listen=127.0.0.1:{port}", "--metrics-listen=127.0.0.1:0", *flags)
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert demo.stdout
            yield demo, next(line.split()[-1] for line in demo.stdout if "http://" in line)
        finally:
            demo.kill()


def replay(recording: Path = DEMO_RECORDING) -> list[dict]:
    return json.loads(subprocess.check_output(podspan("replay", str(recording), "--output=json")))["startups"]


def serve(page: Page, startups: list[dict]) -> None:
    messages = [*({"trace": it} for it in startups), {"kept": [it["traceId"] for it in startups]}]
    page.add_init_script(STREAM.replace("MESSAGES", json.dumps(messages)))


def send(page: Page, startup: dict) -> None:
    page.evaluate("(trace) => window.send([{trace}])", startup)
