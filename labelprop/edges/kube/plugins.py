"""Credentials that a kubeconfig gets from elsewhere: an `exec` plugin, or the older `auth-provider`."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from math import inf
from pathlib import Path
from typing import Any

from labelprop.core.errors import ApiFailure, BadInput
from labelprop.core.text import printable, quote
from labelprop.edges.kube.access import REREAD_SECONDS, Identity, bearer
from labelprop.edges.shapes import Json, WrongShape, field

UNATTENDED_SECONDS = 120
"""How long a plugin may take with no terminal. It leaves time for a login in the browser."""
_MARGIN = 10
"""Credentials are renewed this long before they expire. They also last this long, even by a wrong clock."""


class ExecPlugin:
    def __init__(self, settings: Json, kubeconfig: Path, cluster_info: Callable[[], Json]) -> None:
        command = field(settings, "command", str)
        self._name = f"the kubeconfig's credential plugin {quote(command)}"
        self._command = [
            str(kubeconfig.absolute().parent / command) if "/" in command else command,
            *map(str, field(settings, "args", list, [])),
        ]
        self._variables = {
            field(entry, "name", str): field(entry, "value", str, "")
            for entry in field(settings, "env", list, [])
        }
        self._version = field(settings, "apiVersion", str)
        self._mode = field(settings, "interactiveMode", str, "IfAvailable")
        self._hint = field(settings, "installHint", str, "") or "Install it, or correct its path."
        self._spec = {"cluster": cluster_info()} if field(settings, "provideClusterInfo", bool, False) else {}

    def run(self, identity: Identity) -> Identity:
        output = self._output()
        try:
            return self._parse(json.loads(output), identity)
        except (ValueError, RecursionError) as error:  # The output is never quoted: it may hold a credential.
            cause = error if isinstance(error, WrongShape) else "its output is not JSON"
            raise ApiFailure(f"{self._name} gave no credentials: {cause}. Try `kubectl get nodes`.") from None

    def _output(self) -> bytes:
        interactive = self._mode != "Never" and os.isatty(0)
        if self._mode == "Always" and not interactive:
            raise ApiFailure(f"{self._name} needs a terminal (interactiveMode: Always). Run this from one.")
        request = {
            "apiVersion": self._version,
            "kind": "ExecCredential",
            "spec": {"interactive": interactive, **self._spec},
        }
        # A person must see a login prompt at once. A log gets one line, in its format.
        watched = os.isatty(2)
        try:
            done = subprocess.run(
                self._command,
                env={
                    **os.environ,
                    **self._variables,
                    "KUBERNETES_EXEC_INFO": json.dumps(request, default=str),
                },
                stdin=None if interactive else subprocess.DEVNULL,  # It must not eat the input of `-f -`.
                stdout=subprocess.PIPE,
                stderr=None if watched else subprocess.PIPE,
                timeout=None if watched else UNATTENDED_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired as late:
            raise self._failure(f"gave no answer in {UNATTENDED_SECONDS} s", late.stderr) from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ApiFailure(f"cannot run {self._name}: {cause}. {_one_line(self._hint)}") from None
        if done.returncode:
            raise self._failure(f"failed with exit code {done.returncode}", done.stderr)
        return done.stdout

    def _failure(self, what: str, stderr: bytes | None) -> ApiFailure:
        words = _one_line((stderr or b"").decode(errors="replace")).rstrip(".")
        return ApiFailure(
            f"{self._name} {what}{f': {words}' if words else ''}. Log in again, or fix the plugin."
        )

    def _parse(self, reply: object, identity: Identity) -> Identity:
        if field(reply, "apiVersion", str) != self._version:
            raise WrongShape(f'"apiVersion" must be {quote(self._version)}, as in the kubeconfig')
        status = field(reply, "status", dict)
        token = field(status, "token", str, "").strip()
        if certificate := field(status, "clientCertificateData", str, ""):
            identity = replace(identity, certificate=certificate, key=field(status, "clientKeyData", str))
        elif not token:
            raise WrongShape('it has neither "token" nor "clientCertificateData"')
        stamp = field(status, "expirationTimestamp", str, "")
        try:
            expires = datetime.fromisoformat(stamp).timestamp() if stamp else inf
        except ValueError:
            raise WrongShape('"expirationTimestamp" is not a time') from None
        return replace(
            identity,
            authorization=bearer(token, self._name) if token else "",
            expires=max(expires - _MARGIN, time.time() + _MARGIN),
        )


def from_auth_provider(provider: Json, identity: Identity, place: str) -> Callable[[], Identity]:
    """The `kubernetes` package renews OIDC and Google tokens. It is given no key, so it writes none to disk."""
    from kubernetes.client.configuration import Configuration
    from kubernetes.config import kube_config

    document = {
        "contexts": [{"name": "ours", "context": {"cluster": "ours", "user": "ours"}}],
        "clusters": [{"name": "ours", "cluster": {"insecure-skip-tls-verify": False}}],
        "users": [{"name": "ours", "user": {"auth-provider": provider}}],
    }
    name = quote(field(provider, "name", str))
    loader: Any = kube_config.KubeConfigLoader(document, "ours")  # type: ignore[no-untyped-call]

    def identify() -> Identity:
        configuration = Configuration()
        try:
            loader.load_and_set(configuration)
        except Exception as error:  # It fails in many ways, and its words may quote a credential.
            raise ApiFailure(
                f"{place}: the auth-provider {name} could not renew its token ({type(error).__name__}). "
                "Log in again with `kubectl get nodes`."
            ) from None
        if not (authorization := configuration.api_key.get("BearerToken")):
            raise BadInput(f"{place}: the auth-provider {name} gave no token. Use its exec plugin instead.")
        return replace(identity, authorization=authorization, expires=time.time() + REREAD_SECONDS)

    return identify


def _one_line(text: str) -> str:
    return printable(" ".join(text.split())[-1000:])
