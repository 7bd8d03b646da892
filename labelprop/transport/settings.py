"""Checks the settings that both client libraries are given: a server's address, a proxy and a CA bundle."""

import ipaddress
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from labelprop.model.problems import BadInput
from labelprop.model.text import printable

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


def proxy_for(url: str, environ: Mapping[str, str], is_exempt: Callable[[str, str], bool]) -> str:
    """The proxy that the environment names, if any. `is_exempt` is the client library's reading of NO_PROXY.

    Left to themselves, both libraries send loopback through the proxy, and use macOS's system settings. kubectl
    and the hcloud CLI do neither.
    """
    parts = urlsplit(url)
    names = (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    variable = next((name for name in names if environ.get(name, "").strip()), "")
    if not variable or _is_loopback(parts.hostname or ""):
        return ""
    # Unlike kubectl, neither library matches `*.example.com`, or `example.com:443` when the port is implied.
    exempt = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).replace("*.", ".")
    port = "" if parts.port else f":{443 if parts.scheme == 'https' else 80}"
    return "" if is_exempt(origin(url) + port, exempt) else checked_proxy(environ[variable], variable)


def checked_proxy(text: str, place: str) -> str:
    proxy = text.strip() if "://" in text else f"http://{text.strip()}"
    if not is_url(proxy, _PROXY_SCHEMES):  # Not quoted, since it may hold a password.
        raise BadInput(
            f"{place} must be a URL such as http://HOST:3128 or socks5://HOST:1080. Correct or remove it."
        )
    return proxy


def resolving_names(proxy: str) -> str:
    """kubectl lets a SOCKS 5 proxy look names up, since a private name often resolves only there."""
    return proxy.replace("socks5://", "socks5h://")


def ca_bundle(environ: Mapping[str, str]) -> str:
    """The CAs that `requests` trusts. It would notice a bad file only in a request, and blame the network."""
    variable = next((name for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") if environ.get(name)), "")
    if not variable:
        return certifi.where()
    path = environ[variable]
    try:
        if not Path(path).is_dir():
            ssl.create_default_context(cafile=path)
    except OSError:
        raise BadInput(
            f"{variable}: {printable(path)} is no readable file of PEM certificates. Correct or unset it."
        ) from None
    return path


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
