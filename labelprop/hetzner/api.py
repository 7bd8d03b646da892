"""Servers and load balancers, from the Hetzner Cloud API."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

from labelprop.hetzner.client import Client
from labelprop.hetzner.parsing import parse_balancer, parse_server
from labelprop.hetzner.token import ENDPOINT, VARIABLES, checked_endpoint
from labelprop.logs import Progress, no_progress
from labelprop.model.budget import PAGE_SIZE, Meter, Quota, stop_when_low
from labelprop.model.objects import LoadBalancer, Server
from labelprop.model.problems import ApiFailure
from labelprop.model.selector import Selector
from labelprop.parallel import in_parallel
from labelprop.transport.retry import ATTEMPTS, unless_missing, with_retries
from labelprop.transport.shapes import Json, field

TIMEOUT = 10
PAGE_THREADS = 6
_MOST_PAGES = 2000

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


class Hetzner:
    def __init__(
        self,
        token: Callable[[], str],
        endpoint: str = ENDPOINT,
        timeout: float = TIMEOUT,
        *,
        token_origin: str = VARIABLES,
    ) -> None:
        self._client = Client(token, checked_endpoint(endpoint), timeout, token_origin)
        self._meter: Meter = stop_when_low

    @property
    def quota(self) -> Quota | None:
        return self._client.quota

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
                self.metered(lambda _: None)._send("PUT", path, read, body={"labels": dict(labels)})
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
        return self._client.send(method, path, read, params, body, meter=self._meter)


def _filter(selector: Selector) -> dict[str, str]:
    def term(key: str, operator: str, values: tuple[str, ...]) -> str:
        if len(values) == 1:
            return f"{key}{'=' if operator == 'in' else '!='}{values[0]}"
        return (
            f"{key} {operator} ({','.join(values)})" if values else key if operator == "exists" else f"!{key}"
        )

    text = ",".join(term(*requirement) for requirement in selector.requirements)
    return {"label_selector": text} if text else {}
