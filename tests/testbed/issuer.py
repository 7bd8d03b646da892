"""An OIDC issuer that, like Dex, accepts each refresh token only once."""

import base64
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from tests.testbed.serving import Serving


class Issuer(Serving):
    def __init__(self, plane, client_secret):
        self.tls = plane.serving_tls()
        self.refresh_token = secrets.token_hex(8)
        self.lifetime = 3600
        self.renewals = 0
        self.paths = []
        self._login = f"laptop:{client_secret or ''}"
        self._expiries = {}
        self._lock = threading.Lock()

    def id_token(self, seconds):
        expiry = int(time.time() + seconds)
        parts = ({"alg": "none"}, {"exp": expiry, "jti": secrets.token_hex(4)}, "signature")
        token = ".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts)
        self._expiries[f"Bearer {token}"] = expiry + 30
        return token

    def accepts(self, authorization):
        return self._expiries.get(authorization, 0) > time.time()

    def handle(self, http):
        self.paths.append(http.path)
        if http.command == "GET":
            status, answer = 200, {"issuer": self.url, "token_endpoint": f"{self.url}/token"}
        else:
            with self._lock:
                status, answer = self._renew(http)
        http.reply(status, json.dumps(answer).encode())

    def _renew(self, http):
        if (
            base64.b64decode(http.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            != self._login
        ):
            return 401, {"error": "invalid_client"}
        if dict(parse_qsl(http.body.decode())).get("refresh_token") != self.refresh_token:
            return 400, {"error": "invalid_grant"}
        self.renewals += 1
        self.refresh_token = secrets.token_hex(8)
        tokens = {"id_token": self.id_token(self.lifetime), "refresh_token": self.refresh_token}
        return 200, {"access_token": "unused", "token_type": "bearer", **tokens}
