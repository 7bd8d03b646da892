"""A threaded HTTP server on loopback, for the simulator, the proxy and the webhook."""

import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.owner.handle(self)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = serve  # noqa: N815

    def reply(self, status, body, headers=None, cut=False):
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def handle(self):
        with suppress(OSError):  # Clients get killed.
            super().handle()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Serving:
    """Subclasses give `handle(request)`."""

    tls = None

    def __enter__(self):
        self.closing = threading.Event()
        self._closed = threading.Event()
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.owner = self
        if self.tls:
            # Each handshake happens on its own thread, so that a frozen client holds up no other.
            self._server.socket = self.tls.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"{'https' if self.tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        with suppress(OSError):  # This wakes the thread that waits for a connection.
            socket.create_connection(self._server.server_address).close()
        self._closed.wait()
        self._server.server_close()

    def _accept(self):
        """Not `serve_forever`, which is either slow to stop, or wakes up all the time."""
        while not self.closing.is_set():
            self._server.handle_request()
        self._closed.set()
