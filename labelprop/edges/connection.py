"""Pooled HTTP connections to one server, directly or through a proxy.

The `kubernetes` and `hcloud` packages use urllib3 too, and we need only their plain requests. Importing them
would double a CronJob's run. They also let ~/.netrc replace the token, ignore a failing credential plugin, and
leave private keys in the temporary folder.
"""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3

from labelprop import __version__
from labelprop.core.errors import BadInput
from labelprop.core.text import printable

USER_AGENT = f"labelprop/{__version__}"
NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError)

_POOL_SIZE = 16
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h", "socks4", "socks4a")


class Connection:
    def __init__(self, url: str, tls: ssl.SSLContext | None, proxy: str = "", server_name: str = "") -> None:
        """`server_name` is the name that the certificate must have, when that is not the URL's."""
        parts, via = urlsplit(url), urlsplit(proxy)
        origin = _origin(parts)
        self.place = f"{origin} through the proxy {_origin(via)}" if proxy else origin
        """For messages. It holds no password."""
        manager = _manager(via, tls, server_hostname=server_name or None, maxsize=_POOL_SIZE)
        self._pool = manager.connection_from_url(origin)
        # An HTTP proxy tunnels TLS, but forwards a plain request, and so needs its whole URL.
        forwarded = parts.scheme == "http" and via.scheme in ("http", "https")
        self._prefix = (origin if forwarded else "") + parts.path.rstrip("/")

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: urllib3.Timeout,
    ) -> urllib3.BaseHTTPResponse:
        """One attempt, and no redirect is followed. The caller reads the reply, or closes it."""
        return self._pool.urlopen(
            method,
            self._prefix + target,
            body,
            headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=timeout,
            preload_content=False,
        )


def is_url(text: str, schemes: tuple[str, ...] = ("http", "https")) -> bool:
    try:
        parts = urlsplit(text)
        urllib3.util.parse_url(text)
        plain = text.isprintable() and " " not in text
        return bool(plain and parts.scheme in schemes and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def new_tls() -> ssl.SSLContext:
    """Verifies the chain and the name as kubectl does, and trusts no CA yet.

    The default context of Python 3.13 also demands key usage and key identifiers, which older cluster CAs lack.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.hostname_checks_common_name = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A cluster's CA may be an intermediate one.
    return context


def public_tls(environ: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts the public CAs, or those of the variables that Python programs usually honour."""
    import certifi

    variable = next((name for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE") if environ.get(name)), "")
    path, context = environ[variable] if variable else certifi.where(), new_tls()
    try:
        context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))  # noqa: PTH112
    except OSError:
        raise BadInput(
            f"{variable or 'certifi'}: {printable(path)} is no readable file of PEM certificates. "
            "Correct or unset it."
        ) from None
    return context


def proxy_for(url: str, environ: Mapping[str, str]) -> str:
    """The proxy that the environment names, if any. As in kubectl and the hcloud CLI, loopback gets none."""
    parts = urlsplit(url)
    names = (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    variable = next((name for name in names if environ.get(name, "").strip()), "")
    exempt = f"127.0.0.0/8,::1,{environ.get('no_proxy') or environ.get('NO_PROXY', '')}"
    if not variable or parts.hostname == "localhost":
        return ""
    if any(_covers(entry.strip().lower(), parts) for entry in exempt.split(",")):
        return ""
    return checked_proxy(environ[variable], variable)


def checked_proxy(text: str, place: str) -> str:
    proxy = text.strip() if "://" in text else f"http://{text.strip()}"
    if not is_url(proxy, _PROXY_SCHEMES):  # Not quoted, since it may hold a password.
        raise BadInput(
            f"{place} must be a URL such as http://HOST:3128 or socks5://HOST:1080. Correct or remove it."
        )
    return proxy


def _covers(entry: str, url: SplitResult) -> bool:
    """An entry of NO_PROXY is `*`, a network, or an address or domain with an optional port."""
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    name = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]" in entry else entry
    if entry == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = name.lstrip("*.")
        return bool(domain) and f".{host}".endswith(f".{domain}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(name.strip("[]"), strict=False)
    return False


def _origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def _manager(proxy: SplitResult, tls: ssl.SSLContext | None, **options: Any) -> urllib3.PoolManager:
    options["ssl_context"] = tls
    if not proxy.scheme:
        return urllib3.PoolManager(**options)
    user, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # kubectl lets a SOCKS 5 proxy look the name up, since a private name often resolves only there.
        url = _origin(proxy).replace("socks5:", "socks5h:")
        return SOCKSProxyManager(url, user or None, password or None, **options)
    return urllib3.ProxyManager(
        _origin(proxy),
        proxy_headers=urllib3.make_headers(proxy_basic_auth=f"{user}:{password}" if user else None),
        proxy_ssl_context=_proxy_tls(tls) if proxy.scheme == "https" else None,
        **options,
    )


def _proxy_tls(of_server: ssl.SSLContext | None) -> ssl.SSLContext:
    """As in kubectl, the CA in a kubeconfig may have signed its proxy's certificate too."""
    context = public_tls(os.environ)
    if of_server and (authorities := of_server.get_ca_certs(binary_form=True)):
        context.load_verify_locations(cadata=b"".join(authorities))
    return context
