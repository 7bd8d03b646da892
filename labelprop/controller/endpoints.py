"""Serves `/metrics`, `/healthz` and `/readyz`."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from labelprop.model.problems import BadInput
from labelprop.model.text import quote


@contextmanager
def serving(
    listen: str, metrics: Callable[[], bytes], checks: Mapping[str, Callable[[], bool]]
) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status = 200
                body = metrics()
            elif path in checks:
                status, body = (200, b"ok\n") if checks[path]() else (503, b"not ok\n")
            else:
                status = 404
                body = b"try /metrics, /healthz or /readyz\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(OSError):  # A probe that hangs up is not worth a traceback.
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    with _bind(listen, Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _bind(listen: str, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port[:6]) < 2**16):
        raise BadInput(
            f"--listen {quote(listen)} is not HOST:PORT. Write 127.0.0.1:8080, or :8080 for every address."
        )
    host = host.strip("[]") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if host == "::":
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            TCPServer.server_bind(self)  # HTTPServer's own asks DNS for our name, and DNS may be gated.

    try:
        return Server((host, int(port)), handler)
    except (OSError, TypeError, UnicodeError) as error:
        cause = getattr(error, "strerror", "that is no host name")
        raise BadInput(f"cannot listen on {quote(listen)}: {cause}. Choose another with --listen.") from None
