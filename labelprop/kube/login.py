"""Logs in to Kubernetes with the `kubernetes` package's loaders: by a kubeconfig, or else as the pod.

The rest of this module guards against the places where the package is less safe than kubectl. Its errors about a
kubeconfig can hold a whole user entry, token included, so no message here quotes them.
"""

# The package's loaders have no type hints.
# mypy: allow-untyped-calls

import base64
import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from urllib.parse import quote as percent_encoded

from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.config import ConfigException, incluster_config, load_kube_config_from_dict
from kubernetes.config.kube_config import ConfigNode, FileOrData
from requests.utils import get_auth_from_url
from urllib3.util import create_urllib3_context, make_headers

from labelprop.kube.kubeconfig import as_bad_input, folder_of, read_context
from labelprop.kube.plugin import run_plugin
from labelprop.loader import MIB, read_text
from labelprop.model.errors import ApiFailure, BadInput, Failure
from labelprop.shapes import Json, WrongShape, field
from labelprop.transport import is_url, proxy_for, route
from labelprop.version import __version__

_POOL_SIZE = 16
_TOKEN_FILE_SECONDS = 60
"""kubectl reads a `tokenFile` again this often."""
_PAUSE_AFTER_FAILURE = 5
"""After a plugin has failed, it is not run again for this many seconds, however many threads are waiting."""


@dataclass(slots=True, repr=False)
class Login:
    """A client with one set of credentials, and whether the API server has accepted or refused them."""

    client: ApiClient
    route: str
    expires: float = inf
    """In seconds since the epoch, since a monotonic clock stops while a laptop sleeps."""
    headers: tuple[tuple[str, str], ...] = ()
    accepted: bool = False
    refused: bool = False


class Session:
    """Keeps one login fresh for every thread. The kubeconfig is read once, so the cluster never changes."""

    def __init__(self, kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> None:
        default = Path(environ.get("HOME", "/"), ".kube", "config")
        fallback = str(default) if os.access(default, os.F_OK) else ""
        if paths := kubeconfig or environ.get("KUBECONFIG") or fallback:
            self._log_in = partial(_log_in_as_user, *read_context(paths, context))
        elif "KUBERNETES_SERVICE_HOST" in environ and not context:
            self._log_in = partial(_log_in_as_pod, environ)
        else:
            raise BadInput(
                "there is no kubeconfig, and this is not a pod. Pass --kubeconfig FILE, or set KUBECONFIG."
            )
        self._login = self._log_in()  # Now, so that a plugin can prompt before any progress bar is drawn.
        self._lock = threading.Lock()
        self._failure = ""
        self._paused_until = -inf

    def login(self) -> Login:
        """Raises rather than let a request go without its credentials."""
        with self._lock:
            if time.monotonic() < self._paused_until:
                raise ApiFailure(self._failure)
            if self._login.refused or time.time() >= self._login.expires:
                try:
                    self._login = self._log_in()
                except Failure as failure:
                    self._failure = str(failure)
                    self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE
                    raise ApiFailure(self._failure) from None
            return self._login


def _log_in_as_pod(environ: Mapping[str, str]) -> Login:
    """The package reads the token file again every minute, so this login never expires."""
    authority = incluster_config.SERVICE_CERT_FILENAME
    loader = incluster_config.InClusterConfigLoader(
        incluster_config.SERVICE_TOKEN_FILENAME, authority, environ=environ
    )
    configuration = Configuration(proxy="")
    try:
        loader.load_and_set(configuration)
        return _connect(configuration, _tls(Path(authority).read_bytes()))
    except (ConfigException, OSError, ValueError) as error:
        raise BadInput(
            f"cannot use the pod's service account: {str(error).rstrip('.')}. "
            "Check automountServiceAccountToken, or set KUBECONFIG."
        ) from None


def _log_in_as_user(cluster: ConfigNode, user: ConfigNode) -> Login:
    with as_bad_input(user.path):
        certificate = _pem(user, "client-certificate")
        key = _pem(user, "client-key")
        token, expires = _stored_token(user)
        if "exec" in user and not (token or certificate):
            token, certificate, key, expires = run_plugin(user, cluster)
        if not (token.isascii() and token.isprintable()):
            raise WrongShape("the token has a character that cannot be sent")
        password = {k: field(user.value, k, str) for k in ("username", "password") if k in user}
        headers = _impersonation(user.value)
    with as_bad_input(cluster.path):
        authority = _pem(cluster, "certificate-authority")
        verify = not field(cluster.value, "insecure-skip-tls-verify", bool, False)

    with as_bad_input(cluster.path, user.path):
        # The loader is shown no certificate or key, because it would copy them to the temporary folder.
        address = {k: v for k, v in cluster.value.items() if not k.startswith("certificate-authority")}
        document = {
            "clusters": [{"name": "ours", "cluster": address}],
            "users": [{"name": "ours", "user": {"token": token, **password}}],
            "contexts": [{"name": "ours", "context": {"cluster": "ours", "user": "ours"}}],
        }
        configuration = Configuration(proxy="")
        load_kube_config_from_dict(document, "ours", configuration)
        configuration.refresh_api_key_hook = None  # `Session` renews credentials.
        return _connect(configuration, _tls(authority, certificate, key, verify=verify), expires, headers)


def _pem(entry: ConfigNode, key: str) -> bytes:
    data = field(entry.value, f"{key}-data", str, "")
    try:
        return base64.b64decode(FileOrData(entry, key, file_base_path=folder_of(entry)).as_data() or "")
    except OSError as error:  # The path is not shown, since a key may have been pasted in its place.
        raise WrongShape(f'the file that "{key}" names cannot be read: {error.strerror}') from None
    except (ValueError, TypeError):
        raise WrongShape(
            f'"{key}-data" must be base64' if data else f'"{key}" must name a PEM file'
        ) from None


def _stored_token(user: ConfigNode) -> tuple[str, float]:
    """The token that the kubeconfig gives, if any, and when to read it again."""
    token = field(user.value, "token", str, "").strip()
    # The package would prefer `token`, read the file once, and send its last newline.
    if "tokenFile" in user:
        try:
            token = read_text(folder_of(user) / field(user.value, "tokenFile", str), MIB).strip() or token
        except BadInput:
            if not token:  # As in kubectl, `token` stands in for a file that cannot be read.
                raise
        if not token:
            raise WrongShape("its tokenFile is empty")
        return token, time.time() + _TOKEN_FILE_SECONDS
    if token:
        return token, inf
    if "auth-provider" in user:
        # The package would spend the refresh token. An issuer may accept that only once, which logs kubectl out.
        provider = field(user.value, "auth-provider", dict)
        if field(provider, "name", str) != "oidc":
            raise WrongShape("of the auth-providers, only oidc is supported, so use an exec plugin")
        if not (token := field(field(provider, "config", dict, {}), "id-token", str, "")):
            raise ApiFailure("the kubeconfig has no OIDC token. Run `kubectl get nodes` once, and try again.")
        return token, inf
    return "", inf


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    """The package ignores `as`, and so would act with more rights than the context was meant to have."""
    headers = [
        ("Impersonate-User", field(user, "as", str, "")),
        ("Impersonate-Uid", field(user, "as-uid", str, "")),
    ]
    headers += [("Impersonate-Group", str(group)) for group in field(user, "as-groups", list, [])]
    extra = field(user, "as-user-extra", dict, {})
    for key in extra:
        name = f"Impersonate-Extra-{percent_encoded(str(key), safe='')}"
        headers += [(name, str(value)) for value in field(extra, key, list)]
    return tuple((name, value.encode().decode("latin-1")) for name, value in headers if value)


def _connect(
    configuration: Configuration,
    tls: ssl.SSLContext,
    expires: float = inf,
    headers: tuple[tuple[str, str], ...] = (),
) -> Login:
    if not is_url(configuration.host):
        raise WrongShape('"server" must be a URL such as https://HOST:6443')
    proxy = proxy_for(configuration.host, configuration.proxy)
    # A private name may resolve only at the proxy.
    configuration.proxy = proxy.replace("socks5://", "socks5h://")
    configuration.no_proxy = ""  # The package would let NO_PROXY override a kubeconfig's `proxy-url`.
    if proxy.startswith("http") and any(account := get_auth_from_url(proxy)):  # The package ignores these.
        configuration.proxy_headers = make_headers(proxy_basic_auth=":".join(account))
    # We repeat requests ourselves, in `with_retries`. This also keeps urllib3 from following a redirect.
    configuration.retries = False
    configuration.connection_pool_maxsize = _POOL_SIZE
    client = ApiClient(configuration)
    client.user_agent = f"labelprop/{__version__}"
    if configuration.host.lower().startswith("https:"):
        client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = tls
    return Login(client, route(configuration.host, proxy), expires, headers)


def _tls(
    authority: bytes, certificate: bytes = b"", key: bytes = b"", *, verify: bool = True
) -> ssl.SSLContext:
    # From Python 3.13, the default flags refuse a CA with no key usage or key identifiers. kubectl accepts it.
    context = create_urllib3_context(
        cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE, verify_flags=ssl.VERIFY_X509_PARTIAL_CHAIN
    )
    try:
        if authority:  # Bundles have comments in any language, and `ssl` takes ASCII alone.
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        elif verify:
            context.load_default_certs()
        if certificate or key:
            # One file may hold both. Without a password, OpenSSL would prompt for one.
            with _piped(certificate) as certificate_path, _piped(key or certificate) as key_path:
                context.load_cert_chain(certificate_path, key_path, password="")
    except (OSError, ValueError):
        raise WrongShape(
            "certificates must be PEM, and the client's key must match and have no passphrase"
        ) from None
    return context


@contextmanager
def _piped(data: bytes) -> Iterator[str]:
    """A path to read `data` from. `ssl` takes keys only by path, and a file would outlive a killed process."""
    reader, writer = os.pipe()

    def feed() -> None:
        with suppress(BrokenPipeError), os.fdopen(writer, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed, daemon=True).start()  # A long chain may not fit in the pipe.
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
