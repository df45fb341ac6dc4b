"""Runs otel-tui, which holds the OpenTelemetry Collector's OTLP receiver, and shows what it got.

Usage: receiver.py grpc|http/protobuf PORT SERVICE FOLDER

otel-tui has no output but its screen, so a tap on PORT hands it each request unchanged and keeps
those that it accepts as FOLDER/TIME.request. FOLDER/ready appears once both listen. On SIGTERM the
screen, with SERVICE's trace selected, is saved as FOLDER/screen.
"""

import fcntl
import os
import pty
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pyte

from harness import wait_for

HOST = "127.0.0.1"
ROWS, COLUMNS = 40, 200
DOWN_KEY = b"\x1b[B"
TRACE_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"


class OtelTui:
    def __init__(self, grpc_port: int, http_port: int) -> None:
        self.terminal, device = pty.openpty()
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        flags = ["--disable-internal-metrics", "--host", HOST, "--grpc", str(grpc_port), "--http", str(http_port)]
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "otel-tui", *flags],
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"},
            stdin=device,
            stdout=device,
            stderr=device,
        )
        self.screen = pyte.Screen(COLUMNS, ROWS)
        threading.Thread(target=self.draw, daemon=True).start()
        wait_for(lambda: listens(grpc_port) and listens(http_port), "otel-tui to listen")

    def draw(self) -> None:
        stream = pyte.ByteStream(self.screen)
        while output := os.read(self.terminal, 1 << 16):
            stream.feed(output)

    def select(self, service: str) -> str:
        """Moves down the list of traces to the service's, and returns the screen with its details."""
        for _ in range(ROWS):
            time.sleep(0.5)
            screen = "\n".join(self.screen.display)
            if f"│{service} (" in screen:
                break
            os.write(self.terminal, DOWN_KEY)
        return screen


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def keep(folder: Path, request: bytes) -> None:
    (folder / f"{time.time()}.request").write_bytes(request)


def tap_grpc(port: int, upstream_port: int, folder: Path) -> None:
    channel = grpc.insecure_channel(f"{HOST}:{upstream_port}", [("grpc.enable_http_proxy", 0)])
    upstream: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{TRACE_SERVICE}/Export")

    def export(request: bytes, _: grpc.ServicerContext) -> bytes:
        reply = upstream(request)
        keep(folder, request)
        return reply

    handler = grpc.method_handlers_generic_handler(
        TRACE_SERVICE, {"Export": grpc.unary_unary_rpc_method_handler(export)}
    )
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"{HOST}:{port}")
    server.start()
    threading.Thread(target=server.wait_for_termination, daemon=True).start()


def tap_http(port: int, upstream_port: int, folder: Path) -> None:
    class Tap(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            upstream = HTTPConnection(HOST, upstream_port)
            upstream.request("POST", self.path, request, dict(self.headers))
            reply = upstream.getresponse()
            if (self.path, reply.status) == ("/v1/traces", 200):
                keep(folder, request)
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

    threading.Thread(target=ThreadingHTTPServer((HOST, port), Tap).serve_forever, daemon=True).start()


def main(protocol: str, port: int, service: str, folder: Path) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    grpc_port, http_port = port + 1, port + 2
    otel_tui = OtelTui(grpc_port, http_port)
    if protocol == "grpc":
        tap_grpc(port, grpc_port, folder)
    else:
        tap_http(port, http_port, folder)
    (folder / "ready").touch()
    while not stopping.wait(0.5):
        assert otel_tui.process.poll() is None, "otel-tui has ended"
    (folder / "screen").write_text(otel_tui.select(service))
    otel_tui.process.kill()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
