"""Stands between labelprop and the real API server, to act at an exact moment or to break the connection."""

import json
import threading
from contextlib import suppress

import requests

from tests.testbed.serving import Serving


class KubeProxy(Serving):
    """`fault(method, path)` may return an HTTP status, "drop", or "lose" to forward and then drop the reply."""

    def __init__(self, plane, tls=True):
        self.tls = plane.serving_tls() if tls else None
        self.authorizations = set()
        self.sign_in = None
        """Gives the Authorization header to forward, in place of the one that it is called with."""
        self.plane, self.fault, self.requests = plane, None, []
        self._watches = []
        self._http = requests.Session()  # A TLS handshake for each request would cost more than all the rest.
        self._http.trust_env = False
        self._http.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=32))

    def __exit__(self, *_):
        super().__exit__()
        self._http.close()

    def kubeconfig(self, user="labelprop"):
        return self.plane.kubeconfig(self.plane.tokens[user], self.url)

    @property
    def open_watches(self):
        return len(self._watches)

    def race(self):
        """Keeps two processes in step: they list the Nodes together, and the first patch waits for a second.

        A wait ends by itself, since a process that plays safe never sends its patch.
        """
        lists, patches = threading.Barrier(2), threading.Barrier(2)

        def keep_in_step(method, path):
            with suppress(threading.BrokenBarrierError):
                if method == "GET" and path.partition("?")[0] == "/api/v1/nodes":
                    lists.wait(5)
                    lists.abort()
                elif method == "PATCH" and "/nodes/" in path:
                    patches.wait(1)
                    patches.abort()

        self.fault = keep_in_step

    def silence_watches(self):
        """The watches that are open now stay open, and never say another word."""
        self._tell("silent")

    def expire_watches(self):
        """They end with 410 in place of their next event."""
        self._tell("expired")

    def _tell(self, state):
        for watch in list(self._watches):
            watch.state = state

    def handle(self, http):
        self.requests.append((http.command, http.path))
        self.authorizations.add(http.headers.get("Authorization"))
        fault = hook(http.command, http.path) if (hook := self.fault) else None
        if isinstance(fault, int):
            return http.reply(
                fault, json.dumps(_status(fault)).encode(), {"Retry-After": 1} if fault == 429 else {}
            )
        http.close_connection = True
        if fault == "drop":
            return None
        headers = {
            name: http.headers[name]
            for name in ("Authorization", "Accept", "Content-Type")
            if name in http.headers
        }
        if self.sign_in:
            headers["Authorization"] = self.sign_in(headers.get("Authorization"))
        url = self.plane.url + http.path
        with self._http.request(
            http.command, url, data=http.body, headers=headers, verify=self.plane.ca, stream=True, timeout=60
        ) as reply:
            if "watch=true" in http.path and reply.ok:
                self._stream(http, reply)
            elif fault != "lose":
                http.reply(reply.status_code, reply.content, {"Connection": "close"})
        return None

    def _stream(self, http, reply):
        watch = threading.current_thread()
        watch.state = "open"
        self._watches.append(watch)
        try:
            http.send_response(200)
            http.send_header("Transfer-Encoding", "chunked")
            http.end_headers()
            for line in reply.iter_lines(chunk_size=None):
                if watch.state == "expired":
                    line = json.dumps({"type": "ERROR", "object": _status(410)}).encode()
                if watch.state != "silent":
                    http.wfile.write(b"%x\r\n%s\n\r\n" % (len(line) + 1, line))
                if watch.state == "expired":
                    break
            if watch.state == "silent":
                self.closing.wait(120)
            http.wfile.write(b"0\r\n\r\n")
        finally:
            self._watches.remove(watch)


def _status(code):
    return {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": "injected"}
