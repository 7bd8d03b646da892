"""Finds the cluster: a kubeconfig, or else the pod's service account."""

import os
from collections.abc import Mapping
from pathlib import Path

from kubernetes.client.configuration import Configuration
from kubernetes.config import ConfigException, incluster_config

from labelprop.kube.login.client import (
    Access,
    Certificates,
    Login,
    environment_proxy,
    new_client,
    read_pem,
)
from labelprop.kube.login.context import access_by_kubeconfig
from labelprop.model.problems import BadInput
from labelprop.transport.settings import is_url

_POD = "the pod's service account"


def load_credentials(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> Access:
    if paths := kubeconfig or environ.get("KUBECONFIG") or _home_kubeconfig(environ):
        return access_by_kubeconfig(paths, context, environ)
    if context or "KUBERNETES_SERVICE_HOST" not in environ:
        raise BadInput(
            "there is no kubeconfig, and this is not a pod. Pass --kubeconfig FILE, or set KUBECONFIG."
        )
    return _access_by_service_account(environ)


def _home_kubeconfig(environ: Mapping[str, str]) -> str | None:
    path = Path(environ.get("HOME", "/"), ".kube", "config")
    return str(path) if os.access(path, os.F_OK) else None


def _access_by_service_account(environ: Mapping[str, str]) -> Access:
    """The package reads the token file again every minute, so this login never expires."""
    token = incluster_config.SERVICE_TOKEN_FILENAME
    authority = incluster_config.SERVICE_CERT_FILENAME
    if not os.access(token, os.F_OK):
        raise BadInput(f"cannot use {_POD}: it has no token file. Set automountServiceAccountToken.")
    configuration = Configuration(proxy="")
    loader = incluster_config.InClusterConfigLoader(token, authority, environ=environ)  # type: ignore[no-untyped-call]
    try:
        loader.load_and_set(configuration)  # type: ignore[no-untyped-call]
    except (ConfigException, OSError, ValueError) as error:
        raise BadInput(
            f"cannot use {_POD}: {str(error).rstrip('.')}. Correct that, or set KUBECONFIG."
        ) from None
    if not is_url(configuration.host):
        raise BadInput(
            "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT do not give an address. "
            "Correct them, or set KUBECONFIG."
        )
    proxy = environment_proxy(configuration.host, environ)
    certificates = Certificates(read_pem(Path(authority)))
    return Access(
        configuration.host, proxy, lambda: Login(new_client(configuration, certificates, proxy, _POD))
    )
