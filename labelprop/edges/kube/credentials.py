"""Finds the cluster: a kubeconfig, or else the pod's service account."""

import os
from collections.abc import Mapping
from pathlib import Path

from kubernetes.client.configuration import Configuration
from kubernetes.config import incluster_config, kube_config
from kubernetes.config.config_exception import ConfigException

from labelprop.core.errors import BadInput
from labelprop.core.text import printable

_POD_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")


def load_credentials(
    kubeconfig: str | None, context: str | None, environ: Mapping[str, str]
) -> Configuration:
    paths = kubeconfig or environ.get("KUBECONFIG") or _home_kubeconfig(environ)
    configuration = Configuration()
    if paths:
        _load_kubeconfig(paths, context, configuration)
    elif context or "KUBERNETES_SERVICE_HOST" not in environ:
        raise BadInput(
            "there is no kubeconfig, and this is not a pod. Pass --kubeconfig FILE, or set KUBECONFIG."
        )
    else:
        try:
            incluster_config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        except (ConfigException, OSError) as error:
            raise BadInput(
                f"cannot use the pod's service account: {error} Set automountServiceAccountToken."
            ) from None
    return configuration


def own_namespace(environ: Mapping[str, str]) -> str:
    if namespace := environ.get("POD_NAMESPACE"):
        return namespace
    return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.is_file() else "kube-system"


def _home_kubeconfig(environ: Mapping[str, str]) -> str | None:
    path = Path(environ.get("HOME", "/"), ".kube", "config")
    return str(path) if os.access(path, os.F_OK) else None


def _load_kubeconfig(paths: str, context: str | None, configuration: Configuration) -> None:
    place = printable(paths)
    if not any(os.access(Path(path).expanduser(), os.F_OK) for path in paths.split(os.pathsep) if path):
        raise BadInput(f"{place}: there is no such kubeconfig. Check --kubeconfig or KUBECONFIG.")
    try:
        kube_config.load_kube_config(paths, context, configuration, persist_config=False)  # type: ignore[no-untyped-call]
    except ConfigException as error:
        raise BadInput(
            f"{place}: {printable(str(error))}. Check it with `kubectl config get-contexts`."
        ) from None
    except UnicodeError:
        raise BadInput(f"{place}: the kubeconfig is not UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"{place}: cannot read the kubeconfig: {error.strerror}.") from None
    except Exception as error:
        # The loader fails in many ways on a file of the wrong shape, and its words may quote a credential.
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise BadInput(
            f"{place}{line}: this is not a valid kubeconfig. Check it with `kubectl config view`."
        ) from None
