"""Makes an `ApiClient` from what a loader has filled in, with the TLS and proxy behaviour of kubectl."""

import os
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import load_kube_config_from_dict
from urllib3.util import create_urllib3_context, make_headers

from labelprop import __version__
from labelprop.files.text import MIB, file_name, read_text
from labelprop.model.problems import BadInput
from labelprop.parallel import in_background
from labelprop.transport.settings import ca_bundle, proxy_for, resolving_names
from labelprop.transport.shapes import Json

_POOL_SIZE = 16


@dataclass(frozen=True, slots=True, repr=False)
class Certificates:
    """As PEM text. They bypass the loaders, which would write a private key to the temporary folder."""

    authority: str = ""
    certificate: str = ""
    key: str = ""


@dataclass(slots=True, repr=False)
class Login:
    """A client with one set of credentials, and what the API server has made of them."""

    client: ApiClient
    expires: float = inf
    """In seconds since the epoch, since a monotonic clock stops while a laptop sleeps."""
    headers: tuple[tuple[str, str], ...] = ()
    accepted: bool = False
    refused: bool = False


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """Where the API server is, and how to log in to it."""

    server: str
    proxy: str
    log_in: Callable[[], Login]
    """Called again when its last login has expired."""


def environment_proxy(server: str, environ: Mapping[str, str]) -> str:
    return proxy_for(server, environ, should_bypass_proxies)


def load_configuration(cluster: Json, user: Json) -> Configuration:
    """What the package's loader makes of one cluster's and one user's settings."""
    document = {
        "clusters": [{"name": "ours", "cluster": {key: value for key, value in cluster.items() if value}}],
        "users": [{"name": "ours", "user": user}],
        "contexts": [{"name": "ours", "context": {"cluster": "ours", "user": "ours"}}],
    }
    configuration = Configuration(proxy="")
    load_kube_config_from_dict(document, "ours", configuration)  # type: ignore[no-untyped-call]
    # Its hook would renew a token in the middle of a request, on any thread. `Session` does that, once.
    configuration.refresh_api_key_hook = None
    return configuration


def new_client(configuration: Configuration, certificates: Certificates, proxy: str, place: str) -> ApiClient:
    """`place` says where the settings came from, for messages."""
    configuration.retries = False  # `retry.py` decides. This also keeps urllib3 from following a redirect.
    configuration.connection_pool_maxsize = _POOL_SIZE
    _set_proxy(configuration, proxy, certificates.authority, place)
    client = ApiClient(configuration)
    client.user_agent = f"labelprop/{__version__}"
    if configuration.host.startswith("https:"):
        context = _tls(certificates, place, verify=configuration.verify_ssl)
        client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
    return client


def checked_token(token: str, place: str) -> str:
    """The package sends a token as it finds it, even with a file's last newline."""
    token = token.strip()
    if not token:
        raise BadInput(f"{place}: the token is empty. Put the Kubernetes token there.")
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"{place}: the token has a character that cannot be sent. Give it alone, on one line.")
    return token


def read_pem(path: Path) -> str:
    if not (text := read_text(path, 4 * MIB)).strip():
        raise BadInput(f"{file_name(path)}: the file is empty. It should hold a PEM certificate or key.")
    return text


def _set_proxy(configuration: Configuration, proxy: str, authority: str, place: str) -> None:
    configuration.proxy = resolving_names(proxy)
    configuration.no_proxy = ""  # The package would let NO_PROXY override a kubeconfig's `proxy-url`.
    parts = urlsplit(proxy)
    if parts.username and parts.scheme.startswith("http"):  # It ignores the login in an HTTP proxy's URL.
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        configuration.proxy_headers = make_headers(proxy_basic_auth=login)
    if parts.scheme == "https":  # For kubectl, the cluster's CA may have signed the proxy's certificate too.
        context = configuration.proxy_ssl_context = _tls(Certificates(authority), place)
        bundle = Path(ca_bundle(os.environ))
        context.load_verify_locations(**{"capath" if bundle.is_dir() else "cafile": str(bundle)})


def _tls(certificates: Certificates, place: str, *, verify: bool = True) -> ssl.SSLContext:
    # From Python 3.13, the default flags refuse a CA with no key usage or key identifiers. kubectl accepts it.
    context = create_urllib3_context(
        cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE, verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN
    )
    if verify and certificates.authority:
        try:  # Bundles have comments in any language, and `ssl` takes ASCII alone.
            context.load_verify_locations(cadata=certificates.authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise BadInput(
                f"{place}: the certificate authority is not a PEM certificate. Get the kubeconfig again."
            ) from None
    elif verify:
        context.load_default_certs()
    if certificates.certificate or certificates.key:
        key_text = certificates.key or certificates.certificate  # One file may hold both.
        try:
            with _piped(certificates.certificate) as certificate, _piped(key_text) as key:
                context.load_cert_chain(certificate, key, password="")  # With none, OpenSSL would prompt.
        except OSError:
            raise BadInput(
                f"{place}: the client certificate and key must be a matching pair, in PEM, with no "
                "passphrase. Get the kubeconfig again."
            ) from None
    return context


@contextmanager
def _piped(text: str) -> Iterator[str]:
    """A path to read `text` from. `ssl` takes keys only by path, and a file would outlive a killed process."""
    reader, writer = os.pipe()

    def feed() -> None:
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(text.encode())

    in_background(feed)  # A long chain may not fit in the pipe.
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
