"""An HTTP proxy on loopback that tunnels to the lab's API server, and prints each tunnel. Usage: proxy.py PORT"""

import contextlib
import select
import socket
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self) -> None:
        with socket.create_connection(("127.0.0.1", 443)) as server, contextlib.suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()
            other_end = {server: self.connection, self.connection: server}
            while True:
                [sender, *_], _, _ = select.select(list(other_end), [], [])
                if not (data := sender.recv(1 << 16)):
                    return
                other_end[sender].sendall(data)


proxy = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Tunnel)
print("ready", flush=True)
proxy.serve_forever()
