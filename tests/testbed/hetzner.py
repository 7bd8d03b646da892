"""A simulator of the parts of the Hetzner Cloud API that labelprop uses."""

import itertools
import json
import math
import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from ipaddress import IPv4Address
from operator import attrgetter
from urllib.parse import parse_qsl, urlsplit

from tests.testbed.hetzner_objects import CREATED, NETWORK, balancer_json, server_json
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
    created: str
    ipv4: str | None
    ipv6: str | None
    """A /64, as Hetzner prints it."""
    private_ip: str | None
    status: str = "running"
    server_type: str = "cx23"
    cpu_type: str = "shared"
    storage_type: str = "local"
    location: str = "fsn1"
    network_zone: str = "eu-central"
    placement_group: str | None = None
    image: str | int | None = "ubuntu-24.04"
    """A name, or the ID of a snapshot, which has no name."""


@dataclass
class Balancer:
    id: int
    name: str
    labels: dict = field(default_factory=dict)
    targets: set = field(default_factory=set)
    created: str = CREATED
    type: str = "lb11"
    max_targets: int = 25
    unhealthy: set = field(default_factory=set)
    """Server IDs and IP addresses that fail the health check."""
    unchecked: set = field(default_factory=set)
    """Those whose health is still unknown."""
    ports: tuple = ()
    """The listen port of each of its `services`."""
    ips: tuple = ()
    selectors: tuple = ()
    """Label-selector targets, which follow the servers' labels."""
    selected: tuple = ()
    """The server IDs of one more label-selector target, whatever their labels."""


@dataclass
class Request:
    method: str
    path: str
    query: dict
    time: float
    token: str
    pairs: list = field(default_factory=list)

    def values(self, name):
        """Of a parameter that may be repeated."""
        return [value for key, value in self.pairs if key == name]

    @property
    def page(self):
        return int(self.query.get("page", 1))


class Refusal(Exception):
    pass


def _chosen(items, request):
    """What a list's filters leave, in the order that it asks for."""
    if selector := request.query.get("label_selector"):
        items = [item for item in items if selects(selector, item.labels)]
    if name := request.query.get("name"):
        items = [item for item in items if item.name == name]
    if statuses := request.values("status"):
        items = [item for item in items if item.status in statuses]
    for order in reversed(request.values("sort")):
        if not (found := re.fullmatch(r"(id|name|created)(?::(asc|desc))?", order)):
            raise Refusal(422)
        items = sorted(items, key=attrgetter(found[1]), reverse=found[2] == "desc")
    return items


class Hetzner(Serving):
    """`fault(request)` may return an HTTP status, "html", "cut", "hang", "drop", or bytes to send with 200."""

    def __init__(self, limit=3600, latency=0):
        self.token, self.readonly_token = secrets.token_hex(32), secrets.token_hex(32)
        self.servers, self.balancers, self.requests = {}, {}, []
        self.latency, self.fault, self.tell_totals = latency, None, True
        self.tell_datacenter = False  # It has left the API, but older clients need it.
        self.down = set()  # Server IDs and IP addresses that fail every load balancer's health check.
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

    def add_server(self, name, labels=None, **facts):
        assert all(itertools.starmap(valid_label, (labels or {}).items())), labels
        with self.lock:
            number = next(self._ids)
            distinct = {
                "created": f"{datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number):%Y-%m-%dT%H:%M:%SZ}",
                "ipv4": str(IPv4Address("198.18.0.0") + number),
                "ipv6": f"2001:db8:{number:x}::/64",
                "private_ip": str(IPv4Address("10.0.0.0") + number),
            }
            server = self.servers[number] = Server(number, name, dict(labels or {}), **distinct | facts)
        return server

    def delete_server(self, server):
        with self.lock:
            del self.servers[server.id]
            for balancer in self.balancers.values():
                balancer.targets.discard(server.id)

    def add_balancer(self, name, **details):
        with self.lock:
            balancer = Balancer(next(self._ids), name, **details)
            self.balancers[balancer.id] = balancer
        return balancer

    def selected_by(self, balancer):
        """The server IDs behind each of its label-selector targets."""
        with self.lock:
            found = {
                selector: {server.id for server in self.servers.values() if selects(selector, server.labels)}
                for selector in balancer.selectors
            }
            return found | ({"by=hand": self.servers.keys() & balancer.selected} if balancer.selected else {})

    def reached_by(self, balancer):
        """The server IDs and IP addresses that it sends traffic to, by any kind of target."""
        with self.lock:
            servers = (i for i in list(balancer.targets) if i in self.servers)
            return frozenset(servers).union(balancer.ips, *self.selected_by(balancer).values())

    def count(self, path="", method="GET"):
        """Requests so far whose path matches this pattern; any path by default."""
        return sum(
            r.method == method and bool(re.fullmatch(path or ".*", r.path)) for r in list(self.requests)
        )

    def handle(self, http):
        url, token = urlsplit(http.path), http.headers.get("Authorization", "").removeprefix("Bearer ")
        path, pairs = url.path.removeprefix("/v1"), parse_qsl(url.query)
        request = Request(http.command, path, dict(pairs), time.monotonic(), token, pairs)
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
        if (request.method, request.path) == ("GET", "/networks/1"):  # For `hcloud server describe`.
            return {"network": NETWORK}
        found = re.fullmatch(r"/(server|load_balancer)s(?:/(\d+))?", request.path)
        if not found:
            raise Refusal(404)
        kind = found[1]
        if kind == "server":
            store, render = self.servers, partial(server_json, datacenter=self.tell_datacenter)
        else:
            store, render = self.balancers, partial(balancer_json, project=self)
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
        items = _chosen(items, request)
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
