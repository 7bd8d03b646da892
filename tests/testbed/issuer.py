"""An OIDC issuer, at which kubectl can renew a token. It records each request."""

import base64
import json
import secrets
import time

from tests.testbed.serving import Serving


class Issuer(Serving):
    def __init__(self, plane):
        self.tls = plane.serving_tls()
        self.refresh_token = secrets.token_hex(8)
        self.paths = []
        self._expiries = {}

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
            answer = {"issuer": self.url, "token_endpoint": f"{self.url}/token"}
        else:
            answer = {"access_token": "unused", "token_type": "bearer", "id_token": self.id_token(3600)}
            answer["refresh_token"] = secrets.token_hex(8)
        http.reply(200, json.dumps(answer).encode())
