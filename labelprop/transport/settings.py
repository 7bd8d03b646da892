"""Where a request goes: a server's address, and the proxy in between."""

from contextlib import suppress
from urllib.parse import urlsplit

from requests.utils import get_environ_proxies, prepend_scheme_if_needed, select_proxy

from labelprop.model.problems import BadInput

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h", "socks4", "socks4a")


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


def proxy_for(url: str, given: str | None = None) -> str:
    """The given proxy, or else the one that `requests` finds in the environment, if any."""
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
