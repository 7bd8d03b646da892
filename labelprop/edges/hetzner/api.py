"""The Hetzner Cloud API."""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlsplit

import hcloud
import requests
from loguru import logger

from labelprop import __version__
from labelprop.core.budget import PAGE_SIZE, Meter, Quota, stop_when_low
from labelprop.core.errors import ApiFailure, BadInput
from labelprop.core.labels.selector import Selector
from labelprop.core.model import LoadBalancer, Server
from labelprop.core.text import printable
from labelprop.core.watching import Progress, no_progress
from labelprop.edges.hetzner_json import parse_balancer, parse_server
from labelprop.edges.retry import ATTEMPTS, retry_after, root_cause, unless_missing, with_retries
from labelprop.edges.shapes import Json, WrongShape, field
from labelprop.parallel import in_parallel

ENDPOINT = "https://api.hetzner.cloud/v1"
TIMEOUT = 10
PAGE_THREADS = 6
_MOST_PAGES = 2000
_TRANSIENT = frozenset({409, 423, 429, 500, 502, 503, 504})
_FIXES = {
    "unauthorized": "Hetzner does not accept the token. Check HCLOUD_TOKEN or HCLOUD_TOKEN_FILE.",
    "token_readonly": "the Hetzner token is read-only. Writing server labels needs a read-write token.",
}

Item = TypeVar("Item", Server, LoadBalancer)
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class _Page(Generic[Item]):
    number: int
    items: list[Item]
    following: int
    last: int
    total: int
    """Like `following` and `last`, 0 when Hetzner does not say."""


@dataclass(slots=True)
class _Session:
    """What the differently metered views of one connection share."""

    client: hcloud.Client | None = None
    token: str = ""
    quota: Quota | None = None


class Hetzner:
    def __init__(self, token: Callable[[], str], endpoint: str = ENDPOINT, timeout: float = TIMEOUT) -> None:
        token()  # A missing token is bad input now, not a failed request later.
        self._token, self._endpoint, self._timeout = token, _checked_endpoint(endpoint), timeout
        self._meter: Meter = stop_when_low
        self._session = _Session()

    @property
    def quota(self) -> Quota | None:
        return self._session.quota

    def metered(self, meter: Meter) -> Self:
        view = copy.copy(self)
        view._meter = meter
        return view

    def servers(
        self, selector: Selector, progress: Progress = no_progress, *, whole: bool = False
    ) -> dict[int, Server]:
        """A deletion shifts the pages and hides a live server. With `whole`, such a list is read again."""
        for _ in range(ATTEMPTS):
            servers, shifted = self._list("servers", parse_server, _filter(selector), progress)
            if not (whole and shifted):
                return servers
        raise ApiFailure("servers kept coming and going while we listed them. Try again in a moment.")

    def server(self, server_id: int) -> Server | None:
        return self._one("server", server_id, parse_server)

    def server_named(self, name: str) -> Server | None:
        found = self._page("servers", parse_server, {"name": name}, 1).items
        return next((server for server in found if server.name == name), None)

    def newest_servers(self, selector: Selector) -> Iterator[list[Server]]:
        """Page after page, the newest first, for as long as the caller asks for more."""
        for number in range(1, _MOST_PAGES):
            page = self._page("servers", parse_server, {**_filter(selector), "sort": "id:desc"}, number)
            yield page.items
            if not page.following:
                return

    def update_labels(self, server_id: int, relabel: Callable[[Server], Mapping[str, str] | None]) -> bool:
        """False when there is no such server. `relabel` gives the whole new set, or None to leave it.

        A PUT replaces the set and there is no ETag, so each attempt reads the server just before it writes.
        """
        path = f"/servers/{server_id}"

        def read(reply: Json) -> Server:
            return parse_server(field(reply, "server", dict))

        def attempt() -> bool:
            if (labels := relabel(self._send("GET", path, read))) is not None:
                # Not metered: a wait between the read and the write would make the read stale.
                self.metered(lambda _: None)._send("PUT", path, read, json={"labels": labels})
            return True

        return bool(unless_missing(lambda: with_retries(attempt)))

    def balancers(self) -> dict[int, LoadBalancer]:
        return self._list("load_balancers", parse_balancer, {}, no_progress)[0]

    def balancer(self, balancer_id: int) -> LoadBalancer | None:
        return self._one("load_balancer", balancer_id, parse_balancer)

    def _one(self, kind: str, item_id: int, parse: Callable[[object], Item]) -> Item | None:
        def read(reply: Json) -> Item:
            return parse(field(reply, kind, dict))

        return unless_missing(lambda: with_retries(partial(self._send, "GET", f"/{kind}s/{item_id}", read)))

    def _page(
        self, kind: str, parse: Callable[[object], Item], query: Mapping[str, str], number: int
    ) -> _Page[Item]:
        def read(reply: Json) -> _Page[Item]:
            paging = field(field(reply, "meta", dict), "pagination", dict)
            numbers = [field(paging, name, int, 0) for name in ("next_page", "last_page", "total_entries")]
            return _Page(number, [parse(raw) for raw in field(reply, kind, list)], *numbers)

        # Sorted by ID, a new server lands on the last page and shifts nothing.
        params = {"sort": "id:asc", **query, "page": number, "per_page": PAGE_SIZE}
        return with_retries(partial(self._send, "GET", f"/{kind}", read, params=params))

    def _list(
        self, kind: str, parse: Callable[[object], Item], query: Mapping[str, str], progress: Progress
    ) -> tuple[dict[int, Item], bool]:
        fetch = partial(self._page, kind, parse, query)
        found: dict[int, Item] = {}
        totals, numbers = set(), range(1, 2)
        while True:
            for page in in_parallel(fetch, numbers, PAGE_THREADS):
                found.update((item.id, item) for item in page.items)
                totals.add(page.total)
                progress("Reading servers", len(found), page.total)
                if page.number == numbers[-1]:
                    furthest = page
            if not furthest.following:
                return found, len(totals) > 1
            if not furthest.number < furthest.following <= _MOST_PAGES:
                raise ApiFailure(f"Hetzner's list of {kind} does not end: page {furthest.number} leads back.")
            numbers = range(furthest.following, min(max(furthest.following, furthest.last), _MOST_PAGES) + 1)
            if self.quota and self.quota.above_reserve < len(numbers):
                numbers = numbers[:1]  # One by one, so that each reply can stop the next request.

    def _send(self, method: str, path: str, read: Callable[[Json], Result], **options: Any) -> Result:
        client, token = self._client()
        self._meter(self.quota)
        what = f"{method} {path}" + (f" (page {options['params']['page']})" if "params" in options else "")
        logger.debug("Hetzner: {}", what)
        # Not the reply itself: it refers to this hook, and the cycle would keep its body in memory.
        status, wait = 0, 0.0

        def on_reply(reply: requests.Response, **_: object) -> None:
            nonlocal status, wait
            status, wait = reply.status_code, retry_after(reply.headers.get("Retry-After"))
            limit, left = (reply.headers.get(f"RateLimit-{name}", "") for name in ("Limit", "Remaining"))
            if limit.isdecimal() and left.isdecimal() and int(limit):
                self._session.quota = Quota(int(limit), int(left), time.monotonic())

        try:
            return read(
                client.request(method, path, hooks={"response": on_reply}, allow_redirects=False, **options)
            )
        except hcloud.APIException as error:
            failure = _refusal(what, error, status, wait, token)
        except requests.RequestException as error:
            message = (
                f"cannot reach Hetzner at {urlsplit(self._endpoint).hostname} for {what}: {root_cause(error)}. "
                "Check the network and HCLOUD_ENDPOINT."
            )
            failure = ApiFailure(message.replace(token, "[token]"), transient=True)
        except (WrongShape, KeyError, TypeError, RecursionError) as error:
            detail = f" ({error})" if isinstance(error, WrongShape) else ""
            message = (
                f"the reply to {what} is not the Hetzner API's{detail}. Check HCLOUD_ENDPOINT and any proxy."
            )
            failure = ApiFailure(message, transient=True)
        raise failure

    def _client(self) -> tuple[hcloud.Client, str]:
        try:
            token = self._token()
        except BadInput as error:
            raise ApiFailure(str(error)) from None
        session = self._session
        if session.client is None or token != session.token:
            client = hcloud.Client(token, self._endpoint, "labelprop", __version__, timeout=self._timeout)
            # There is no public switch, and its five retries would multiply ours and escape the meter.
            client._client._retry_max_retries = 0
            session.client, session.token = client, token
        return session.client, token


def _refusal(what: str, error: hcloud.APIException, status: int, wait: float, token: str) -> ApiFailure:
    if not isinstance(error.code, str):  # A proxy's page says nothing about the server, even as a 404.
        message = (
            f"{what} got a {status} reply that is not the Hetzner API's. Check HCLOUD_ENDPOINT and any proxy."
        )
        return ApiFailure(message, transient=status in _TRANSIENT or status < 300)
    words = printable(f"{error.code}: {error.message}".replace(token, "[token]")[:300])
    message = _FIXES.get(error.code, f"Hetzner answered {what} with {status} {words}")
    return ApiFailure(message, status, transient=status in _TRANSIENT, retry_after=wait)


def _filter(selector: Selector) -> dict[str, str]:
    def term(key: str, operator: str, values: tuple[str, ...]) -> str:
        if len(values) == 1:
            return f"{key}{'=' if operator == 'in' else '!='}{values[0]}"
        return (
            f"{key} {operator} ({','.join(values)})" if values else key if operator == "exists" else f"!{key}"
        )

    text = ",".join(term(*requirement) for requirement in selector.requirements)
    return {"label_selector": text} if text else {}


def _checked_endpoint(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise BadInput(f"HCLOUD_ENDPOINT must be a URL such as {ENDPOINT}. Correct or unset it.")
    return endpoint.strip().rstrip("/")
