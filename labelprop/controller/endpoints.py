"""Serves `/metrics`, `/healthz` and `/readyz`."""

import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from socketserver import TCPServer, ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from labelprop.model.problems import BadInput
from labelprop.model.text import quote


@contextmanager
def serving(
    listen: str, metrics: Callable[[], bytes], checks: Mapping[str, Callable[[], bool]]
) -> Iterator[None]:
    def answer(request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            status, body = "200 OK", metrics()
        elif path not in checks:
            status, body = "404 Not Found", b"try /metrics, /healthz or /readyz\n"
        elif checks[path]():
            status, body = "200 OK", b"ok\n"
        else:
            status, body = "503 Service Unavailable", b"not ok\n"
        start_response(status, [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")])
        return [body]

    with _bind(listen) as server:
        server.set_app(answer)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # A probe that hangs up is not worth a traceback.
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def _bind(listen: str) -> WSGIServer:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port[:6]) < 2**16):
        raise BadInput(
            f"--listen {quote(listen)} is not HOST:PORT. Write 127.0.0.1:8080, or :8080 for every address."
        )
    host = host.strip("[]") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")

    class Server(ThreadingMixIn, WSGIServer):
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if host == "::":
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            TCPServer.server_bind(self)  # WSGIServer's own asks DNS for our name, and DNS may be gated.
            self.server_name = host
            self.server_port = self.server_address[1]
            self.setup_environ()

    try:
        return Server((host, int(port)), _QuietHandler)
    except (OSError, TypeError, UnicodeError) as error:
        cause = getattr(error, "strerror", "that is no host name")
        raise BadInput(f"cannot listen on {quote(listen)}: {cause}. Choose another with --listen.") from None
