"""Finds the cluster: a kubeconfig, or else the pod's service account."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from labelprop.core.errors import BadInput
from labelprop.edges.connection import is_url, proxy_for
from labelprop.edges.kube.access import Access, Identity, read_pem, token_from_file

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def load_credentials(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> Access:
    if paths := kubeconfig or environ.get("KUBECONFIG") or _home_kubeconfig(environ):
        from labelprop.edges.kube.kubeconfig import read_kubeconfig

        return read_kubeconfig(paths, context, environ)
    if context or "KUBERNETES_SERVICE_HOST" not in environ:
        raise BadInput(
            "there is no kubeconfig, and this is not a pod. Pass --kubeconfig FILE, or set KUBECONFIG."
        )
    return _service_account(environ)


def own_namespace(environ: Mapping[str, str], otherwise: str = "kube-system") -> str:
    if namespace := environ.get("POD_NAMESPACE"):
        return namespace
    path = SERVICE_ACCOUNT / "namespace"
    return path.read_text().strip() if path.is_file() else otherwise


def _home_kubeconfig(environ: Mapping[str, str]) -> str | None:
    path = Path(environ.get("HOME", "/"), ".kube", "config")
    return str(path) if os.access(path, os.F_OK) else None


def _service_account(environ: Mapping[str, str]) -> Access:
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT", "")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    if not (port and is_url(server)):
        raise BadInput(
            "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT do not give an address. "
            "Correct them, or set KUBECONFIG."
        )
    # A program that embeds us may have told the `kubernetes` package where its files are mounted.
    told = sys.modules.get("kubernetes.config.incluster_config")
    token = Path(getattr(told, "SERVICE_TOKEN_FILENAME", SERVICE_ACCOUNT / "token"))
    authority = Path(getattr(told, "SERVICE_CERT_FILENAME", SERVICE_ACCOUNT / "ca.crt"))
    place = "the pod's service account"
    if not os.access(token, os.F_OK):
        raise BadInput(f"cannot use {place}: it has no token file. Set automountServiceAccountToken.")
    identify = partial(token_from_file, token, Identity())
    return Access(place, server, identify, read_pem(authority), proxy=proxy_for(server, environ))
