"""Requests to the API server, through the `kubernetes` package's `ApiClient`.

They are plain JSON. The package's typed models take three times the time and memory on a large cluster.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote

import urllib3
from kubernetes.client.exceptions import ApiException
from kubernetes.config import ConfigException

from labelprop.kube.login import Login, Session
from labelprop.model.errors import ApiFailure, NoRight
from labelprop.model.text import printable
from labelprop.shapes import Json, WrongShape, field
from labelprop.transport import ATTEMPTS, retry_after, root_cause, unless_missing, with_retries

TIMEOUT = 20
WRITE_TIMEOUT = 18
"""The API server gives a write up after this long, so one that began under the lock cannot land after it.

That leaves time for an admission webhook that hangs: the API server waits 10 s for one before it goes on.
"""
WATCH_SECONDS = 20
"""The API server ends each watch after this long. One that outlives it has gone silent."""
PAGE_SIZE = 250

_METHODS = {"create": "POST", "patch": "PATCH", "update": "PUT", "delete": "DELETE"}
_SAME_TIME = 3
"""A Date header has whole seconds and takes a while to arrive, so a smaller difference means nothing."""
_NOT_ACCEPTED = (
    "Kubernetes does not accept our credentials. Check the kubeconfig or service account token. "
    "`kubectl get nodes` renews an expired OIDC token."
)
_NOT_SENT = (
    "Kubernetes wants credentials, and none are sent to an http:// server. Use https:// in the kubeconfig."
)
_CANNOT_BE_SENT = "the kubeconfig's token or server has a character that cannot be sent."
# The package reports a TLS error as an ApiException.
_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError, ApiException)

Query = Mapping[str, str | int]


@dataclass(frozen=True, slots=True)
class Resource:
    plural: str
    group: str = ""
    version: str = "v1"

    def path(self, name: str) -> str:
        """`name` is `name`, `namespace/name`, `namespace/` or empty."""
        namespace, _, name = name.rpartition("/")
        parts = [f"/apis/{self.group}/{self.version}" if self.group else "/api/v1"]
        if namespace:
            parts += ["namespaces", namespace]
        return "/".join([*parts, self.plural, name]).rstrip("/")


class _Discovery(Resource):
    def path(self, name: str) -> str:
        """With no name, the API groups. With `group/version`, that version's resources."""
        return f"/apis/{name}".rstrip("/")


LEASES = Resource("leases", "coordination.k8s.io")
DISCOVERY = _Discovery("API groups")


class Api:
    def __init__(self, session: Session, timeout: float = TIMEOUT) -> None:
        self._session = session
        self._timeout = timeout
        self._date: tuple[str, float] = ("", 0)

    def now(self) -> float:
        """The time on the API server's clock, going by the Date header of its last reply."""
        header, received = self._date
        parsed = parsedate_tz(header)
        offset = mktime_tz(parsed) + 0.5 - received if parsed else 0
        return time.time() + (offset if abs(offset) > _SAME_TIME else 0)

    def request(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Json | None = None,
        *,
        query: Query | None = None,
        attempts: int = ATTEMPTS,
        fence: Callable[[], None] = lambda: None,
    ) -> Json:
        """`fence` runs before each attempt, and raises to forbid it."""

        def attempt() -> Json:
            login = self._session.login()  # Before the fence, since a credential plugin can take long.
            fence()
            with self._open(login, verb, resource, name, query or {}, body, self._timeout) as reply:
                return _parse(reply.data)

        return with_retries(attempt, attempts)

    def get(self, resource: Resource, name: str) -> Json:
        """Empty when there is no such object."""
        return unless_missing(lambda: self.request("get", resource, name)) or {}

    def items(self, resource: Resource, query: Query | None = None, namespace: str = "") -> Iterator[Json]:
        for page in self.pages(resource, query, namespace):
            yield from field(page, "items", list)
            page.clear()

    def pages(self, resource: Resource, query: Query | None = None, namespace: str = "") -> Iterator[Json]:
        """Raises with status 410 when the list's snapshot expires half way."""
        paging: dict[str, str | int] = {"limit": PAGE_SIZE, **(query or {})}
        while True:
            page = self.request("list", resource, f"{namespace}/", query=paging)
            paging["continue"] = page.get("metadata", {}).get("continue", "")
            yield page
            del page  # Or two pages would be in memory at once.
            if not paging["continue"]:
                return

    def watch(self, resource: Resource, version: str) -> Iterator[Json | None]:
        """Yields None as soon as the watch is open, and then its events until it ends."""
        query: Query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_SECONDS,
        }
        login = self._session.login()
        with self._open(login, "watch", resource, "", query, None, WATCH_SECONDS + 5) as reply:
            yield None
            for line in reply:
                event = _parse(line)
                if event.get("type") == "ERROR":
                    raise _refusal("watch", resource, event["object"].get("code", 500), event["object"])
                yield event

    @contextmanager
    def _open(
        self,
        login: Login,
        verb: str,
        resource: Resource,
        name: str,
        query: Query,
        body: Json | None,
        timeout: float,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        method = _METHODS.get(verb, "GET")
        headers = {"Accept": "application/json"}
        if method != "GET":
            kind = "merge-patch+json" if method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{kind}"
            query = {**query, "timeout": f"{WRITE_TIMEOUT}s"}
            timeout = min(timeout, WRITE_TIMEOUT + 1)
        try:
            client: Any = login.client
            _, url, headers, *_ = client.param_serialize(
                method,
                quote(resource.path(name)),
                query_params=list(query.items()),
                header_params=headers,
                auth_settings=["BearerToken"],
            )
            # Impersonate-Group is sent once for each group, which a dict cannot hold.
            repeatable = urllib3.HTTPHeaderDict([*headers.items(), *login.headers])
            timeouts = (min(5, timeout), timeout)
            reply = client.call_api(method, url, repeatable, body, _request_timeout=timeouts).response
            self._date = (reply.headers.get("Date", ""), time.time())
            try:
                _check(reply, login, verb, resource)
                yield reply
            finally:
                reply.close()
                reply.release_conn()
        except _NETWORK_ERRORS as error:
            raise ApiFailure(
                f"cannot reach the Kubernetes API at {login.route}: {root_cause(error)}. "
                "Check the network and the kubeconfig.",
                transient=True,
            ) from None
        except ConfigException as error:
            raise ApiFailure(f"cannot read the pod's token: {error}", transient=True) from None
        except ValueError:  # Its words would quote the Authorization header.
            raise ApiFailure(_CANNOT_BE_SENT) from None


def _check(reply: urllib3.BaseHTTPResponse, login: Login, verb: str, resource: Resource) -> None:
    """Raises unless the reply is a success."""
    if reply.status == 401 and login.route.startswith("http:"):
        raise ApiFailure(_NOT_SENT, 401)
    if reply.status == 401:
        login.refused = True
        # Credentials that worked until now have expired or been rotated, so new ones may work.
        raise ApiFailure(_NOT_ACCEPTED, 401, transient=login.accepted)
    login.accepted = True
    if reply.status >= 300:
        status = {}
        with suppress(ApiFailure):
            status = _parse(reply.data)
        raise _refusal(verb, resource, reply.status, status, reply.headers.get("Retry-After"))


def _refusal(verb: str, resource: Resource, code: int, status: Json, wait: str | None = None) -> ApiFailure:
    words = printable(str(status.get("message", "a reply that is not the API server's"))[:500])
    if code == 403 and f" cannot {verb} resource " in words:
        who = words.partition("is forbidden: ")[2].partition(" cannot ")[0] or "this user"
        fix = "Grant it with RBAC; `labelprop doctor` lists our needs."
        return NoRight(f"{who} may not {verb} {resource.plural}. {fix}", code)
    return ApiFailure(
        f"Kubernetes answered {verb} {resource.plural} with {code}: {words}",
        code if status else 0,
        transient=code == 429 or code >= 500,
        retry_after=retry_after(wait),
    )


@contextmanager
def checked_shapes() -> Iterator[None]:
    """Turns a reply that lacks an expected field into a failure. It also works as a decorator."""
    try:
        yield
    except WrongShape as error:
        message = f"a reply is not the Kubernetes API's ({error}). Check the kubeconfig's server."
        raise ApiFailure(message) from None


def _parse(data: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(data), dict):
            return document
    raise ApiFailure("a reply was cut off, or is not the Kubernetes API's. Check any proxy.", transient=True)
