"""Finds the installation. Only a cluster-wide object can name it: a tenant could plant any namespaced one."""

from functools import partial

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.parsing import object_name
from labelprop.model.installation import CONFIG_KEY, DEFAULT_NAME, NAME_LABEL, Installation
from labelprop.model.problems import ApiFailure, BadInput
from labelprop.model.text import some
from labelprop.transport.retry import unless_missing
from labelprop.transport.shapes import field

OURS = {"labelSelector": f"{NAME_LABEL}=labelprop"}

_BINDINGS = Resource("clusterrolebindings", "rbac.authorization.k8s.io")
_CONFIG_MAPS = Resource("configmaps")


def find_installation(api: Api, namespace: str | None = None) -> Installation:
    try:
        bound = _bound_accounts(api)
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        if not namespace:
            return Installation(found_by="assumed, since we may not list ClusterRoleBindings")
        bound = []
    installed = {place for _, place, _ in bound}
    if namespace and installed and namespace not in installed:
        raise BadInput(
            f"labelprop is installed in {some(installed)}, and not in {namespace}. Correct --namespace or "
            "LABELPROP_NAMESPACE, or leave it out."
        )
    namespaces = {namespace} if namespace else installed
    if len(namespaces) > 1:
        raise BadInput(
            f"labelprop is installed in several namespaces ({some(namespaces)}). Choose one with --namespace."
        )
    if not namespaces:
        return Installation(found_by="the default, since no ClusterRoleBinding of labelprop's names one")
    [chosen] = namespaces
    names = tuple(sorted({name for name, place, _ in bound if place == chosen}))
    accounts = tuple(sorted({account for _, place, account in bound if place == chosen}))
    return Installation(
        chosen,
        names,
        accounts,
        "as given" if namespace else f"from the ClusterRoleBinding {some(names)}",
    )


def read_installed_config(api: Api, installation: Installation) -> tuple[str, str] | None:
    found = {}
    for name in installation.names or [installation.config_map or DEFAULT_NAME]:
        place = f"{installation.namespace}/{name}"
        with checked_shapes():
            config_map = unless_missing(partial(api.request, "get", _CONFIG_MAPS, place))
            if config_map and CONFIG_KEY in (data := field(config_map, "data", dict, {})):
                found[place] = field(data, CONFIG_KEY, str)
    if len(set(found.values())) > 1:
        raise BadInput(f"several configs are installed ({some(found)}). Give the one to use with --config.")
    return next(iter(found.items()), None)


def _bound_accounts(api: Api) -> list[tuple[str, str, str]]:
    """Each binding's name, with the namespace and name of each service account in it."""
    with checked_shapes():
        return [
            (object_name(binding), field(subject, "namespace", str), field(subject, "name", str))
            for page in api.pages(_BINDINGS, query=OURS)
            for binding in field(page, "items", list)
            for subject in field(binding, "subjects", list, [])
            if field(subject, "kind", str) == "ServiceAccount"
        ]
