"""What the clients of both APIs share: retries, back-off and proxies.

`with_retries` repeats a request that may work next time. The libraries' own retries are switched off or avoided.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import TypeVar
from urllib.parse import urlsplit

from loguru import logger
from requests.utils import get_environ_proxies, prepend_scheme_if_needed, select_proxy

from labelprop.model.errors import ApiFailure, BadInput

ATTEMPTS = 3
FIRST_WAIT = 0.25
LONGEST_WAIT = 10
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h", "socks4", "socks4a")

Result = TypeVar("Result")


def with_retries(request: Callable[[], Result], attempts: int = ATTEMPTS) -> Result:
    for attempt in range(attempts - 1):
        try:
            return request()
        except ApiFailure as failure:
            if not failure.transient or failure.retry_after > LONGEST_WAIT:
                raise
            wait = max(failure.retry_after, FIRST_WAIT * 3**attempt) * random.uniform(1, 1.5)
            logger.debug("trying again in {:.1f}s: {}", wait, failure)
            time.sleep(wait)
    return request()


def unless_missing(request: Callable[[], Result]) -> Result | None:
    try:
        return request()
    except ApiFailure as failure:
        if failure.status == 404:
            return None
        raise


def retry_after(header: str | None) -> float:
    return int(header) if header and header.isascii() and header.isdigit() else 0


def root_cause(error: BaseException) -> str:
    """The message of the innermost error. Client libraries wrap a connection error several times."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, TimeoutError):
        return "no answer in time"
    words = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error)
    return " ".join(words.split())[:200] or type(error).__name__


class Backoff:
    """For a job that is retried for ever: the wait doubles after each failure. `until` is on the monotonic clock."""

    def __init__(self, first: float = 1, longest: float = 30) -> None:
        self._first = first
        self._longest = longest
        self._next = first
        self.until = 0.0

    def fail(self, at_least: float = 0) -> float:
        wait = max(min(at_least, 300), self._next * random.uniform(0.8, 1))
        self._next = min(self._next * 2, self._longest)
        self.until = time.monotonic() + wait
        return wait

    def reset(self) -> None:
        self._next = self._first
        self.until = 0


def is_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> bool:
    try:
        parts = urlsplit(text)
        plain = text.isprintable() and " " not in text
        return bool(plain and parts.scheme in schemes and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def route(url: str, proxy: str) -> str:
    """Where a request goes, for messages. It holds no password."""
    return f"{origin(url)} through the proxy {origin(proxy)}" if proxy else origin(url)


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def proxy_for(url: str, given: str | None = None) -> str:
    """The given proxy, or else the one that `requests` finds in the environment, if any."""
    if not given and _is_loopback(url):  # As in kubectl. A proxy would connect to its own loopback address.
        return ""
    if not (proxy := given or select_proxy(url, get_environ_proxies(url))):
        return ""
    with suppress(ValueError):
        if is_url(proxy := prepend_scheme_if_needed(proxy, "http"), _PROXY_SCHEMES):
            return proxy
    # The libraries' own errors would quote the proxy's password.
    place = "the kubeconfig's proxy-url" if given else f"{urlsplit(url).scheme.upper()}_PROXY or ALL_PROXY"
    raise BadInput(
        f"{place} must be a URL such as http://HOST:3128 or socks5://HOST:1080. Correct or remove it."
    )
