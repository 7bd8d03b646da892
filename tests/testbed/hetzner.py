"""A simulator of the parts of the Hetzner Cloud API that labelprop uses."""

import itertools
import json
import math
import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from tests.testbed.hetzner_objects import balancer_json, server_json
from tests.testbed.serving import Serving

NAME = r"[a-zA-Z0-9](?:[\w.-]{0,61}[a-zA-Z0-9])?"
DOMAIN = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\.[a-z0-9](?:[a-z0-9-]*[a-z0-9])?)*"
ERROR_CODES = {
    401: "unauthorized", 403: "forbidden", 404: "not_found", 409: "conflict", 422: "invalid_input", 423: "locked",
    429: "rate_limit_exceeded", 500: "server_error", 503: "unavailable", 504: "timeout",
}  # fmt: skip


def valid_label(key, value):
    key_ok = re.fullmatch(rf"(?:(?=[^/]{{1,253}}/){DOMAIN}/)?{NAME}", key, re.ASCII)
    return bool(
        key_ok and not key.startswith("hetzner.cloud/") and re.fullmatch(f"(?:{NAME})?", value, re.ASCII)
    )


def selects(selector, labels):
    def holds(term):
        if found := re.fullmatch(r"(\S+) (in|notin) \((.*)\)", term):
            return (labels.get(found[1]) in found[3].split(",")) == (found[2] == "in")
        if found := re.fullmatch(r"([^!=]+)(==?|!=)(.*)", term):
            return (labels.get(found[1]) == found[3]) == (found[2] != "!=")
        return term[1:] not in labels if term.startswith("!") else term in labels

    return all(map(holds, re.findall(r"(?:[^,(]|\([^)]*\))+", selector)))


@dataclass
class Server:
    id: int
    name: str
    labels: dict


@dataclass
class Balancer:
    id: int
    name: str
    labels: dict = field(default_factory=dict)
    targets: set = field(default_factory=set)
    max_targets: int = 25
    unhealthy: set = field(default_factory=set)
    ips: tuple = ()
    selected: tuple = ()


@dataclass
class Request:
    method: str
    path: str
    query: dict
    time: float
    token: str

    @property
    def page(self):
        return int(self.query.get("page", 1))


class Refusal(Exception):
    pass


class Hetzner(Serving):
    """`fault(request)` may return an HTTP status, "html", "cut", "hang", "drop", or bytes to send with 200."""

    def __init__(self, limit=3600, latency=0):
        self.token, self.readonly_token = secrets.token_hex(32), secrets.token_hex(32)
        self.servers, self.balancers, self.requests = {}, {}, []
        self.latency, self.fault, self.tell_totals = latency, None, True
        self.lock = threading.RLock()
        self._ids = itertools.count(1001)
        self.set_limit(limit)

    @property
    def endpoint(self):
        return f"{self.url}/v1"

    @property
    def remaining(self):
        self.spend(0)
        return self._bucket

    def set_limit(self, limit, remaining=None):
        with self.lock:
            self.limit, self._filled = limit, time.monotonic()
            self._bucket = limit if remaining is None else remaining

    def spend(self, requests=1):
        """Takes from the project's bucket, as any client does. False when it is empty."""
        with self.lock:
            now = time.monotonic()
            self._bucket = min(self.limit, self._bucket + (now - self._filled) * self.limit / 3600)
            self._filled, enough = now, self._bucket >= requests
            self._bucket -= requests if enough else 0
            return enough

    def add_server(self, name, labels=None):
        assert all(itertools.starmap(valid_label, (labels or {}).items())), labels
        with self.lock:
            server = Server(next(self._ids), name, dict(labels or {}))
            self.servers[server.id] = server
        return server

    def add_balancer(self, name, **details):
        with self.lock:
            balancer = Balancer(next(self._ids), name, **details)
            self.balancers[balancer.id] = balancer
        return balancer

    def count(self, path="", method="GET"):
        """Requests so far whose path matches this pattern; any path by default."""
        return sum(
            r.method == method and bool(re.fullmatch(path or ".*", r.path)) for r in list(self.requests)
        )

    def handle(self, http):
        url, token = urlsplit(http.path), http.headers.get("Authorization", "").removeprefix("Bearer ")
        request = Request(
            http.command, url.path.removeprefix("/v1"), dict(parse_qsl(url.query)), time.monotonic(), token
        )
        self.requests.append(request)
        fault = hook(request) if (hook := self.fault) else None
        time.sleep(self.latency)
        if fault in ("hang", "drop"):
            self.closing.wait(60 if fault == "hang" else 0)
            http.close_connection = True
        elif fault == "html":
            http.reply(502, b"<html><h1>Bad Gateway</h1></html>", {"Content-Type": "text/html"})
        elif isinstance(fault, bytes):
            http.reply(200, fault)
        else:
            with self.lock:
                status, document = self._answer(request, http.body, fault)
                headers = {
                    "RateLimit-Limit": self.limit,
                    "RateLimit-Remaining": int(self._bucket),
                    "RateLimit-Reset": int(time.time() + (self.limit - self._bucket) * 3600 / self.limit),
                }
            http.reply(
                status, json.dumps(document).encode(), {} if status == 401 else headers, cut=fault == "cut"
            )

    def _answer(self, request, body, fault):
        try:
            if request.token not in (self.token, self.readonly_token):
                raise Refusal(401)
            if not self.spend():
                raise Refusal(429)
            if isinstance(fault, int):
                raise Refusal(fault)
            return 200, self._route(request, body)
        except Refusal as refusal:
            status, code = (*refusal.args, ERROR_CODES[refusal.args[0]])[:2]
            return status, {"error": {"code": code, "message": code.replace("_", " "), "details": {}}}

    def _route(self, request, body):
        found = re.fullmatch(r"/(server|load_balancer)s(?:/(\d+))?", request.path)
        if not found:
            raise Refusal(404)
        kind = found[1]
        store, render = (self.servers, server_json) if kind == "server" else (self.balancers, balancer_json)
        if request.method != "GET" and request.token == self.readonly_token:
            raise Refusal(401, "token_readonly")
        if not found[2]:
            return self._page(f"{kind}s", list(store.values()), render, request)
        if not (item := store.get(int(found[2]))):
            raise Refusal(404)
        if request.method == "PUT":
            labels = json.loads(body).get("labels", item.labels)
            if not all(isinstance(value, str) and valid_label(key, value) for key, value in labels.items()):
                raise Refusal(422)
            item.labels = labels
        return {kind: render(item)}

    def _page(self, name, items, render, request):
        if selector := request.query.get("label_selector"):
            items = [item for item in items if selects(selector, item.labels)]
        page, size = request.page, min(int(request.query.get("per_page", 25)), 50)
        last = max(1, math.ceil(len(items) / size))
        pagination = {
            "page": page,
            "per_page": size,
            "previous_page": page - 1 or None,
            "next_page": page + 1 if page < last else None,
            "last_page": last if self.tell_totals else None,
            "total_entries": len(items) if self.tell_totals else None,
        }
        return {
            name: [render(item) for item in items[(page - 1) * size : page * size]],
            "meta": {"pagination": pagination},
        }
