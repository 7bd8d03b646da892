"""Logs in as a kubeconfig's context, with the credentials that kubectl would choose."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from urllib.parse import quote as percent_encoded

from labelprop.files.text import MIB, file_name, read_text
from labelprop.kube.login import oidc
from labelprop.kube.login.client import (
    Access,
    Certificates,
    Login,
    checked_token,
    environment_proxy,
    load_configuration,
    new_client,
)
from labelprop.kube.login.kubeconfig import CHECK, Entry, read_context
from labelprop.kube.login.plugins import ExecPlugin
from labelprop.model.problems import ApiFailure, BadInput
from labelprop.model.text import printable, quote
from labelprop.transport.settings import checked_proxy, is_url
from labelprop.transport.shapes import Json, WrongShape, field

REREAD_SECONDS = 60
"""The package reads a `tokenFile` only once, and kubectl every minute."""


def access_by_kubeconfig(paths: str, context: str | None, environ: Mapping[str, str]) -> Access:
    place = printable(paths)
    with _checked_shapes(place):
        cluster, user = read_context(paths, context)
        certificates = Certificates(
            cluster.pem("certificate-authority"), user.pem("client-certificate"), user.pem("client-key")
        )
        connection = _connection(cluster, certificates)
        server = connection["server"]
        own_proxy = cluster.text("proxy-url")
        proxy = (
            checked_proxy(own_proxy, f"{place}: proxy-url")
            if own_proxy
            else environment_proxy(server, environ)
        )
        headers = _impersonation(user)
    # The package would send a token over plain HTTP. kubectl sends none, and runs no plugin to get one.
    if server.startswith("http:"):
        user = replace(user, settings={})

    def log_in() -> Login:
        with _checked_shapes(place):
            credentials, presented, expires = _credentials(user, cluster, certificates)
        try:
            configuration = load_configuration(connection, credentials)
        except (
            Exception
        ) as error:  # An auth-provider fails in many ways, and its words may quote a credential.
            raise ApiFailure(
                f"{place}: the auth-provider could not renew its token ({type(error).__name__}). "
                "Log in again with `kubectl get nodes`."
            ) from None
        return Login(new_client(configuration, presented, proxy, place), expires, headers)

    return Access(server, proxy, log_in)


@contextmanager
def _checked_shapes(place: str) -> Iterator[None]:
    try:
        yield
    except WrongShape as error:
        raise BadInput(f"{place}: this is not a valid kubeconfig: {error}. {CHECK}") from None


def _connection(cluster: Entry, certificates: Certificates) -> Json:
    """The cluster's settings, for the loader. kubectl also takes a server with no scheme."""
    insecure = field(cluster.settings, "insecure-skip-tls-verify", bool, False)
    scheme, _, address = cluster.text("server").strip().rpartition("://")
    uses_tls = insecure or certificates.authority or certificates.certificate
    server = f"{scheme.lower() or ('https' if uses_tls else 'http')}://{address}"
    if not is_url(server):
        raise WrongShape('"server" must be a URL such as https://HOST:6443')
    return {
        "server": server,
        "insecure-skip-tls-verify": insecure,
        "tls-server-name": cluster.text("tls-server-name"),
    }


def _credentials(user: Entry, cluster: Entry, certificates: Certificates) -> tuple[Json, Certificates, float]:
    """The user's settings for the loader, the certificates to present, and when to ask again."""
    token = user.text("token")
    place = file_name(user.file)
    if user.text("tokenFile") and (not token or os.access(user.path("tokenFile"), os.R_OK)):
        path = user.path("tokenFile")
        token = checked_token(read_text(path, MIB), file_name(path))
        return {"token": token}, certificates, time.time() + REREAD_SECONDS
    if token:
        return {"token": checked_token(token, place)}, certificates, inf
    if provider := field(user.settings, "auth-provider", dict, {}):
        name = field(provider, "name", str)
        if name == "oidc":
            token, expires = oidc.current_token(user)
            return {"token": checked_token(token, place)}, certificates, expires
        if name != "gcp":
            raise BadInput(f"{place}: the auth-provider {quote(name)} is not supported. Use its exec plugin.")
        return {"auth-provider": provider}, certificates, time.time() + REREAD_SECONDS
    if user.text("username"):
        return {"username": user.text("username"), "password": user.text("password")}, certificates, inf
    # Beside a client certificate the package would run the plugin. kubectl skips it.
    if user.settings.get("exec") and not certificates.certificate:
        given = ExecPlugin(user, cluster).run()
        presented = replace(certificates, certificate=given.certificate, key=given.key)
        return {"token": given.token}, presented, given.expires
    return {}, certificates, inf


def _impersonation(user: Entry) -> tuple[tuple[str, str], ...]:
    """The package ignores `as`, and so would act with more rights than the context was meant to have."""
    headers = [("Impersonate-User", user.text("as")), ("Impersonate-Uid", user.text("as-uid"))]
    headers += [("Impersonate-Group", str(group)) for group in field(user.settings, "as-groups", list, [])]
    extra = field(user.settings, "as-user-extra", dict, {})
    for key in extra:
        name = f"Impersonate-Extra-{percent_encoded(str(key), safe='')}"
        headers += [(name, str(value)) for value in field(extra, key, list)]
    return tuple((name, value.encode().decode("latin-1")) for name, value in headers if value)
