"""Where the API server is and who we are to it, and the TLS settings that follow from that."""

import os
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path

from labelprop.core.errors import BadInput
from labelprop.edges.connection import Connection, new_tls
from labelprop.edges.files.text import MIB, file_name, read_text
from labelprop.parallel import in_background

REREAD_SECONDS = 60
"""The kubelet replaces a pod's token minutes before it expires."""


@dataclass(frozen=True, slots=True, repr=False)
class Identity:
    authorization: str = ""
    certificate: str = ""
    key: str = ""
    expires: float = inf
    """In seconds since the epoch, since a monotonic clock stops while a laptop sleeps."""


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    place: str
    """Where these settings came from, for messages."""
    server: str
    identify: Callable[[], Identity]
    """Called again when its last answer has expired."""
    authority: str = ""
    verify: bool = True
    server_name: str = ""
    proxy: str = ""
    headers: list[tuple[str, str]] = field(default_factory=list)

    def connect(self, identity: Identity) -> Connection:
        tls = self._tls(identity) if self.server.startswith("https:") else None
        return Connection(self.server, tls, self.proxy, self.server_name)

    def _tls(self, identity: Identity) -> ssl.SSLContext:
        context = new_tls()
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif not self.authority:
            context.load_default_certs()
        else:
            try:  # Bundles have comments in any language, and `ssl` takes ASCII alone.
                context.load_verify_locations(cadata=self.authority.encode("ascii", "ignore").decode())
            except (ssl.SSLError, ValueError):
                raise BadInput(
                    f"{self.place}: the certificate authority is not a PEM certificate. Get the kubeconfig again."
                ) from None
        if identity.certificate or identity.key:
            try:
                key_text = identity.key or identity.certificate  # One file may hold both.
                with _piped(identity.certificate) as certificate, _piped(key_text) as key:
                    # Without a password, OpenSSL would prompt for one.
                    context.load_cert_chain(certificate, key, password="")
            except OSError:
                raise BadInput(
                    f"{self.place}: the client certificate and key must be a matching pair, in PEM, with no "
                    "passphrase. Get the kubeconfig again."
                ) from None
        return context


def bearer(token: str, place: str) -> str:
    token = token.strip()
    if not token:
        raise BadInput(f"{place}: the token is empty. Put the Kubernetes token there.")
    if not (token.isascii() and token.isprintable()):
        raise BadInput(f"{place}: the token has a character that cannot be sent. Give it alone, on one line.")
    return f"Bearer {token}"


def token_from_file(path: Path, identity: Identity) -> Identity:
    authorization = bearer(read_text(path, MIB), file_name(path))
    return replace(identity, authorization=authorization, expires=time.time() + REREAD_SECONDS)


def read_pem(path: Path) -> str:
    if not (text := read_text(path, 4 * MIB)).strip():
        raise BadInput(f"{file_name(path)}: the file is empty. It should hold a PEM certificate or key.")
    return text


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
