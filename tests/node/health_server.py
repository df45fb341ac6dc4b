"""A gRPC health server on the given port. The service `shop` is not serving for its first check; no other exists."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

SHOP, SERVING, NOT_SERVING = b"\x0a\x04shop", b"\x08\x01", b"\x08\x02"
answers = itertools.chain([NOT_SERVING], itertools.repeat(SERVING))


def check(request: bytes, context: grpc.ServicerContext) -> bytes:
    if request != SHOP:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such service")
    print("checked", flush=True)
    return next(answers)


methods: "dict[str, grpc.RpcMethodHandler[bytes, bytes]]" = {"Check": grpc.unary_unary_rpc_method_handler(check)}
server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("grpc.health.v1.Health", methods)])
server.add_insecure_port(f"0.0.0.0:{sys.argv[1]}")
server.start()
print("listening", flush=True)
server.wait_for_termination()
