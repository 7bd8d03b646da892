"""One request to Hetzner, through `hcloud.Client.request`.

That is the library's one call that shows the rate-limit headers, and it gives plain JSON, which takes much less
memory than its typed clients on a large project.
"""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import hcloud
from loguru import logger
from requests import PreparedRequest, Response

from labelprop import __version__
from labelprop.model.budget import Meter, Quota
from labelprop.model.problems import ApiFailure, BadInput
from labelprop.model.text import printable
from labelprop.transport.retry import retry_after, root_cause
from labelprop.transport.settings import proxy_for, route
from labelprop.transport.shapes import Json, WrongShape, field

_TRANSIENT = frozenset({409, 423, 429, 500, 502, 503, 504})
_CHECK_ENDPOINT = "Check HCLOUD_ENDPOINT and any proxy."
_FIXES = {
    "unauthorized": "Hetzner does not accept the token. Check {origin}.",
    "token_readonly": "the Hetzner token is read-only. Writing server labels needs a read-write token.",
}

Result = TypeVar("Result")


class Client:
    """Sends each request once. `hcloud` would try five more times, unseen by the budget, and has no switch for that.

    It would also repeat a PUT whose labels are stale by then. So our two hooks raise before it can.
    """

    def __init__(self, token: Callable[[], str], endpoint: str, timeout: float, token_origin: str) -> None:
        self._token = token
        self._token_origin = token_origin
        self._route = route(endpoint, proxy_for(endpoint))
        self._hcloud = hcloud.Client(token(), endpoint, "labelprop", __version__, timeout=timeout)
        self.quota: Quota | None = None
        """What the last reply said of the project's request limit."""

    def send(
        self,
        method: str,
        path: str,
        read: Callable[[Json], Result],
        params: Mapping[str, object] | None,
        body: Json | None,
        meter: Meter,
    ) -> Result:
        try:
            token = self._token()
        except BadInput as error:
            raise ApiFailure(str(error)) from None
        meter(self.quota)
        what = f"{method} {path}" + (f" (page {params['page']})" if params else "")
        logger.debug("Hetzner: {}", what)
        try:
            document = self._hcloud.request(
                method,
                path,
                params=params,
                json=body,
                auth=_authorize_once(token),
                hooks={"response": lambda reply, **_: self._check(reply, what, token)},
            )
        except (
            hcloud.APIException,
            RecursionError,
        ):  # `_check` has passed it, so it is a success with no JSON.
            raise ApiFailure(
                f"{what} got a 200 reply that is not the Hetzner API's. {_CHECK_ENDPOINT}", transient=True
            ) from None
        except OSError as error:
            message = (
                f"cannot reach Hetzner at {self._route} for {what}: {root_cause(error)}. "
                "Check the network and HCLOUD_ENDPOINT."
            )
            raise ApiFailure(message.replace(token, "[token]"), transient=True) from None
        except ValueError:  # Its words could quote the Authorization header.
            raise ApiFailure("the Hetzner token or endpoint has a character that cannot be sent.") from None
        try:
            return read(document)
        except (WrongShape, KeyError, TypeError) as error:
            detail = f" ({error})" if isinstance(error, WrongShape) else ""
            raise ApiFailure(
                f"the reply to {what} is not the Hetzner API's{detail}. {_CHECK_ENDPOINT}", transient=True
            ) from None

    def _check(self, reply: Response, what: str, token: str) -> None:
        """Notes the quota. Raising here escapes the library's retries, and follows no redirect."""
        limit = reply.headers.get("RateLimit-Limit", "")
        left = reply.headers.get("RateLimit-Remaining", "")
        if limit.isdecimal() and left.isdecimal() and int(limit):
            self.quota = Quota(int(limit), int(left), time.monotonic())
        if reply.status_code >= 300:
            raise self._refusal(reply, what, token)

    def _refusal(self, reply: Response, what: str, token: str) -> ApiFailure:
        status = reply.status_code
        try:
            error = field(reply.json(), "error", dict)
            code = field(error, "code", str)
        except (ValueError, RecursionError):  # A proxy's page says nothing about the server, even as a 404.
            return ApiFailure(
                f"{what} got a {status} reply that is not the Hetzner API's. {_CHECK_ENDPOINT}",
                transient=status in _TRANSIENT,
            )
        words = printable(f"{code}: {error.get('message')}".replace(token, "[token]")[:300])
        fix = _FIXES.get(code, "").format(origin=self._token_origin)
        return ApiFailure(
            fix or f"Hetzner answered {what} with {status} {words}",
            status,
            transient=status in _TRANSIENT,
            retry_after=retry_after(reply.headers.get("Retry-After")),
        )


def _authorize_once(token: str) -> Callable[[PreparedRequest], PreparedRequest]:
    """As `auth`, this also follows a rotated token, and keeps `requests` from putting ~/.netrc in its place."""
    is_sent = False

    def authorize(request: PreparedRequest) -> PreparedRequest:
        nonlocal is_sent
        if is_sent:  # Only a timeout gets past the response hook, and makes the library try again.
            raise TimeoutError
        is_sent = True
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return authorize
