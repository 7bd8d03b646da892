"""Servers and load balancers, from the Hetzner Cloud API.

Requests go through `hcloud.Client.request`. That is the library's one call that shows the rate-limit headers, and it
gives plain JSON, which takes much less memory than its typed clients on a large project.
"""

import copy
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

import hcloud
from loguru import logger
from requests import PreparedRequest, Response

from labelprop.hetzner.parsing import parse_balancer, parse_server
from labelprop.hetzner.token import Project, checked_endpoint
from labelprop.logs import Progress, no_progress
from labelprop.model.budget import PAGE_SIZE, Meter, Quota, stop_when_low
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.objects import LoadBalancer, Server
from labelprop.model.selector import Selector
from labelprop.model.text import printable
from labelprop.parallel import in_parallel
from labelprop.shapes import Json, WrongShape, field
from labelprop.transport import (
    ATTEMPTS,
    proxy_for,
    retry_after,
    root_cause,
    route,
    unless_missing,
    with_retries,
)
from labelprop.version import __version__

TIMEOUT = 10
PAGE_THREADS = 6
_MOST_PAGES = 2000
_TRANSIENT = frozenset({409, 423, 429, 500, 502, 503, 504})
_CHECK_ENDPOINT = "Check HCLOUD_ENDPOINT and any proxy."
_FIXES = {
    "unauthorized": "Hetzner does not accept the token. Check {origin}.",
    "token_readonly": "the Hetzner token is read-only. Writing server labels needs a read-write token.",
}

Item = TypeVar("Item", Server, LoadBalancer)
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class _Page(Generic[Item]):
    number: int
    items: list[Item]
    # Each of these is 0 when Hetzner does not say.
    following: int
    last: int
    total: int


@dataclass(slots=True)
class _LastReply:
    """Shared between a client and the copies that `metered` makes of it."""

    quota: Quota | None = None


class Hetzner:
    def __init__(self, project: Project, timeout: float = TIMEOUT) -> None:
        endpoint = checked_endpoint(project.endpoint)
        self._project = project
        self._proxy = proxy_for(endpoint)
        self._route = route(endpoint, self._proxy)
        self._hcloud = hcloud.Client(project.token(), endpoint, "labelprop", __version__, timeout=timeout)
        self._meter: Meter = stop_when_low
        self._last_reply = _LastReply()

    @property
    def quota(self) -> Quota | None:
        """What the last reply said of the project's request limit."""
        return self._last_reply.quota

    def metered(self, meter: Meter) -> Self:
        """The same client, with another function to call before each request."""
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
        return unless_missing(
            lambda: with_retries(lambda: self._send("GET", f"/servers/{server_id}", _one_server))
        )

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

        def attempt() -> bool:
            if (labels := relabel(self._send("GET", path, _one_server))) is not None:
                # Not metered: a wait between the read and the write would make the read stale.
                self.metered(lambda _: None)._send("PUT", path, _one_server, body={"labels": dict(labels)})
            return True

        return bool(unless_missing(lambda: with_retries(attempt)))

    def balancers(self) -> dict[int, LoadBalancer]:
        return self._list("load_balancers", parse_balancer, {}, no_progress)[0]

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
        """All items by ID, and whether their number changed between one page and another."""
        fetch = partial(self._page, kind, parse, query)
        found: dict[int, Item] = {}
        totals = set()
        numbers = range(1, 2)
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

    def _send(
        self,
        method: str,
        path: str,
        read: Callable[[Json], Result],
        params: Mapping[str, object] | None = None,
        body: Json | None = None,
    ) -> Result:
        """Sends the request once. `hcloud` would try five more times, and has no switch for that.

        The budget would not see those requests, and a repeated PUT could carry stale labels. So our two hooks raise
        before the library can try again.
        """
        try:
            token = self._project.token()
        except BadInput as error:
            raise ApiFailure(str(error)) from None
        self._meter(self.quota)
        what = f"{method} {path}" + (f" (page {params['page']})" if params else "")
        logger.debug("Hetzner: {}", what)
        hooks = {"response": lambda reply, **_: self._check(reply, what, token)}
        # Passing a proxy, even an empty string, keeps `requests` from choosing a proxy itself.
        proxies = dict.fromkeys(("http", "https"), self._proxy)
        try:
            document = self._hcloud.request(
                method,
                path,
                params=params,
                json=body,
                auth=_authorize_once(token),
                hooks=hooks,
                proxies=proxies,
            )
        except (hcloud.APIException, RecursionError):
            # `_check` has let the reply through, so it is a success whose body is not usable JSON.
            raise _not_hetzners(what, 200, transient=True) from None
        except OSError as error:
            cause = f"cannot reach Hetzner at {self._route} for {what}: {root_cause(error)}."
            message = f"{cause} Check the network and HCLOUD_ENDPOINT."
            raise ApiFailure(message.replace(token, "[token]"), transient=True) from None
        except ValueError:  # Its words could quote the Authorization header.
            raise ApiFailure("the Hetzner token or endpoint has a character that cannot be sent.") from None
        try:
            return read(document)
        except (WrongShape, KeyError, TypeError) as error:
            detail = f" ({error})" if isinstance(error, WrongShape) else ""
            message = f"the reply to {what} is not the Hetzner API's{detail}. {_CHECK_ENDPOINT}"
            raise ApiFailure(message, transient=True) from None

    def _check(self, reply: Response, what: str, token: str) -> None:
        """Notes the quota, and raises unless the reply is a success. So no redirect is followed either."""
        limit = reply.headers.get("RateLimit-Limit", "")
        left = reply.headers.get("RateLimit-Remaining", "")
        if limit.isdecimal() and left.isdecimal() and int(limit):
            self._last_reply.quota = Quota(int(limit), int(left), time.monotonic())
        if (status := reply.status_code) < 300:
            return
        try:
            error = field(reply.json(), "error", dict)
            code = field(error, "code", str)
        except (ValueError, RecursionError):  # A proxy's page says nothing about the server, even as a 404.
            raise _not_hetzners(what, status, transient=status in _TRANSIENT) from None
        words = printable(f"{code}: {error.get('message')}".replace(token, "[token]")[:300])
        fix = _FIXES.get(code, "").format(origin=self._project.origin)
        raise ApiFailure(
            fix or f"Hetzner answered {what} with {status} {words}",
            status,
            transient=status in _TRANSIENT,
            retry_after=retry_after(reply.headers.get("Retry-After")),
        )


def _not_hetzners(what: str, status: int, *, transient: bool) -> ApiFailure:
    message = f"{what} got a {status} reply that is not the Hetzner API's. {_CHECK_ENDPOINT}"
    return ApiFailure(message, transient=transient)


def _one_server(reply: Json) -> Server:
    return parse_server(field(reply, "server", dict))


def _filter(selector: Selector) -> dict[str, str]:
    def term(key: str, operator: str, values: tuple[str, ...]) -> str:
        if len(values) == 1:
            return f"{key}{'=' if operator == 'in' else '!='}{values[0]}"
        if values:
            return f"{key} {operator} ({','.join(values)})"
        return key if operator == "exists" else f"!{key}"

    text = ",".join(term(*requirement) for requirement in selector.requirements)
    return {"label_selector": text} if text else {}


def _authorize_once(token: str) -> Callable[[PreparedRequest], PreparedRequest]:
    """Adds the token, and refuses a second attempt. It also keeps `requests` from sending ~/.netrc's login instead."""
    is_sent = False

    def authorize(request: PreparedRequest) -> PreparedRequest:
        nonlocal is_sent
        if is_sent:  # Only a timeout gets past the response hook, and makes the library try again.
            raise TimeoutError
        is_sent = True
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return authorize
