"""Runs a kubeconfig's `exec` plugin.

The package's own runner cannot stop a plugin that hangs, and goes on anonymously when one fails. It also runs the
plugin again for every request in a token's last five minutes.
"""

import base64
import json
import os
import subprocess
import time
from dataclasses import dataclass
from datetime import datetime
from math import inf

from labelprop.kube.login.client import checked_token
from labelprop.kube.login.kubeconfig import Entry
from labelprop.model.problems import ApiFailure
from labelprop.model.text import printable, quote
from labelprop.transport.shapes import Json, WrongShape, field

UNATTENDED_SECONDS = 120
"""How long a plugin may take with no terminal. It leaves time for a login in the browser."""
_MARGIN = 10
"""Credentials are renewed this long before they expire. They also last this long, even by a wrong clock."""
_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True, repr=False)
class ExecCredential:
    token: str
    certificate: str
    key: str
    expires: float


class ExecPlugin:
    def __init__(self, user: Entry, cluster: Entry) -> None:
        settings = field(user.settings, "exec", dict)
        command = field(settings, "command", str)
        self._name = f"the kubeconfig's credential plugin {quote(command)}"
        self._command = [
            str(user.file.absolute().parent / command) if "/" in command else command,
            *map(str, field(settings, "args", list, [])),
        ]
        self._variables = {
            field(entry, "name", str): field(entry, "value", str, "")
            for entry in field(settings, "env", list, [])
        }
        self._version = field(settings, "apiVersion", str)
        self._mode = field(settings, "interactiveMode", str, "IfAvailable")
        self._hint = field(settings, "installHint", str, "") or "Install it, or correct its path."
        self._spec = (
            {"cluster": _cluster_info(cluster)} if field(settings, "provideClusterInfo", bool, False) else {}
        )

    def run(self) -> ExecCredential:
        output = self._output()
        try:
            return self._parse(json.loads(output))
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

    def _parse(self, reply: object) -> ExecCredential:
        if field(reply, "apiVersion", str) != self._version:
            raise WrongShape(f'"apiVersion" must be {quote(self._version)}, as in the kubeconfig')
        status = field(reply, "status", dict)
        token = field(status, "token", str, "").strip()
        certificate = field(status, "clientCertificateData", str, "")
        if not (token or certificate):
            raise WrongShape('it has neither "token" nor "clientCertificateData"')
        stamp = field(status, "expirationTimestamp", str, "")
        try:
            expires = datetime.fromisoformat(stamp).timestamp() if stamp else inf
        except ValueError:
            raise WrongShape('"expirationTimestamp" is not a time') from None
        return ExecCredential(
            token and checked_token(token, self._name),
            certificate,
            certificate and field(status, "clientKeyData", str),
            expires=max(expires - _MARGIN, time.time() + _MARGIN),
        )


def _cluster_info(cluster: Entry) -> Json:
    """What a plugin is told under `provideClusterInfo`."""
    keys = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster.settings[key] for key in keys if cluster.settings.get(key)}
    if authority := cluster.pem("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in field(cluster.settings, "extensions", list, []):
        if field(extension, "name", str, "") == _EXTENSION:
            info["config"] = extension.get("extension")
    return info


def _one_line(text: str) -> str:
    return printable(" ".join(text.split())[-1000:])
