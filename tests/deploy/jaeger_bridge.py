"""Runs Jaeger 1.31, which predates OTLP, behind a bridge from OTLP/HTTP to its Thrift endpoint.

Resources become processes, events logs, links FOLLOWS_FROM references, and a status the tags that later Jaegers give
it. Run as a program, it prints both addresses and serves until it is interrupted.
"""

import os
import signal
import socket
import struct
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, Status

TOOLS = Path(os.getenv("LAB_TOOLS") or Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "node-lab"))

# A value in Thrift's binary protocol: its type's code, and its bytes.
Thrift = tuple[int, bytes]
Attributes = dict[str, str | bool | int | float]
BOOL, DOUBLE, I32, I64, STRING, STRUCT, LIST = 2, 4, 8, 10, 11, 12, 15
FOLLOWS_FROM = 1

LISTENERS = [
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
    "query.http-server.host-port",
]


def i32(value: int) -> Thrift:
    return I32, struct.pack(">i", value)


def i64(value: int) -> Thrift:
    return I64, struct.pack(">q", value)


def identifier(value: bytes) -> Thrift:
    return I64, value.rjust(8, b"\0")


def string(value: str) -> Thrift:
    return STRING, struct.pack(">i", len(value.encode())) + value.encode()


def record(fields: Iterable[tuple[int, Thrift]]) -> Thrift:
    return STRUCT, b"".join(struct.pack(">bh", code, number) + data for number, (code, data) in fields) + b"\0"


def row(*values: Thrift) -> Thrift:
    return record(enumerate(values, start=1))


def rows(items: list[Thrift]) -> Thrift:
    return LIST, struct.pack(">bi", STRUCT, len(items)) + b"".join(data for _, data in items)


def tag(key: str, value: str | bool | int | float) -> Thrift:
    match value:
        case str():
            kind, field = 0, (3, string(value))
        case bool():
            kind, field = 2, (5, (BOOL, bytes([value])))
        case int():
            kind, field = 3, (6, i64(value))
        case float():
            kind, field = 1, (4, (DOUBLE, struct.pack(">d", value)))
    return record([(1, string(key)), (2, i32(kind)), field])


def tags(values: Attributes) -> Thrift:
    return rows([tag(key, value) for key, value in values.items()])


def attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: pair.value.ListFields()[0][1] for pair in pairs}


def ids(span: Span | Span.Link) -> list[Thrift]:
    return [identifier(span.trace_id[8:]), identifier(span.trace_id[:8]), identifier(span.span_id)]


def jaeger_span(span: Span) -> Thrift:
    values = attributes(span.attributes)
    if span.status.code == Status.STATUS_CODE_ERROR:
        values |= {"error": True, "otel.status_code": "ERROR", "otel.status_description": span.status.message}
    logs = [
        row(i64(event.time_unix_nano // 1000), tags({"event": event.name, **attributes(event.attributes)}))
        for event in span.events
    ]
    return row(
        *ids(span),
        identifier(span.parent_span_id),
        string(span.name),
        rows([row(i32(FOLLOWS_FROM), *ids(link)) for link in span.links]),
        i32(span.flags),
        i64(span.start_time_unix_nano // 1000),
        i64((span.end_time_unix_nano - span.start_time_unix_nano) // 1000),
        tags(values),
        rows(logs),
    )


def batch(group: ResourceSpans) -> bytes:
    resource = attributes(group.resource.attributes)
    process = row(string(str(resource.pop("service.name"))), tags(resource))
    return row(process, rows([jaeger_span(span) for scope in group.scope_spans for span in scope.spans]))[1]


def free_addresses() -> dict[str, str]:
    with ExitStack() as held:
        sockets = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))) for name in LISTENERS}
        return {name: f"127.0.0.1:{each.getsockname()[1]}" for name, each in sockets.items()}


def await_health(address: str) -> None:
    for _ in range(300):
        with suppress(OSError), urllib.request.urlopen(f"http://{address}", timeout=5):
            return
        time.sleep(0.1)
    raise TimeoutError(f"no healthy answer from {address}")


@dataclass
class Jaeger:
    otlp: str
    ui: str


@contextmanager
def running_jaeger() -> Iterator[Jaeger]:
    addresses = free_addresses()
    intake = f"http://{addresses['collector.http-server.host-port']}/api/traces"

    class Bridge(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            for group in export.resource_spans:
                post = urllib.request.Request(intake, batch(group), {"Content-Type": "application/x-thrift"})
                urllib.request.urlopen(post, timeout=10).close()
            self.send_response(200)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    command = [str(TOOLS / "clients/bin/jaeger-all-in-one"), "--log-level=error"]
    command += [f"--{name}={address}" for name, address in addresses.items()]
    # Jaeger would trace its own queries, to its agent's default port.
    with subprocess.Popen(command, env={"JAEGER_DISABLED": "true"}) as server, ExitStack() as cleanup:
        cleanup.callback(server.kill)
        await_health(addresses["admin.http.host-port"])
        bridge = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Bridge))
        threading.Thread(target=bridge.serve_forever).start()
        cleanup.callback(bridge.shutdown)
        yield Jaeger(f"http://127.0.0.1:{bridge.server_port}", f"http://{addresses['query.http-server.host-port']}")


if __name__ == "__main__":
    with running_jaeger() as jaeger, suppress(KeyboardInterrupt):
        print(f"OTEL_EXPORTER_OTLP_ENDPOINT={jaeger.otlp}\nJaeger: {jaeger.ui}", flush=True)
        signal.pause()
