"""Finds labelprop's installation, and answers questions about it: its config, its rights, and whether it runs."""

from collections.abc import Callable
from typing import TypeVar

from loguru import logger

from labelprop.kube.api import LEASES, Api, Query, Resource, checked_shapes
from labelprop.kube.parsing import object_name, parse_lease
from labelprop.kube.workloads import KINDS
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.installation import (
    CONFIG_KEY,
    DEFAULT_NAME,
    LEADER_LEASE,
    NAME_LABEL,
    AdmissionPolicy,
    Installation,
    Right,
)
from labelprop.model.text import some
from labelprop.shapes import Json, field, inner

_OURS = {"labelSelector": f"{NAME_LABEL}=labelprop"}
_CONFIG_MAPS = Resource("configmaps")
_BINDINGS = Resource("clusterrolebindings", "rbac.authorization.k8s.io")
_REVIEWS = Resource("subjectaccessreviews", "authorization.k8s.io")
_OWN_REVIEWS = Resource("selfsubjectaccessreviews", _REVIEWS.group)
_POLICIES = Resource("validatingadmissionpolicies", "admissionregistration.k8s.io")
_POLICY_BINDINGS = Resource("validatingadmissionpolicybindings", _POLICIES.group)
_DEPLOYMENTS = Resource(*KINDS["Deployment"])
_CRON_JOBS = Resource(*KINDS["CronJob"])
_API_GROUPS = dict(KINDS.values()) | {r.plural: r.group for r in (LEASES, _REVIEWS, _BINDINGS)}
_CLOCK_SKEW = 30

Found = TypeVar("Found")


@checked_shapes()
def find_installation(api: Api, namespace: str | None = None) -> Installation:
    """Only a cluster-wide object can name the installation, since a tenant could plant any namespaced one."""
    bindings = unless_forbidden(lambda: list(api.items(_BINDINGS, _OURS)))
    if bindings is None and not namespace:
        return Installation(found_by="assumed, since we may not list ClusterRoleBindings")
    bound = [
        (object_name(binding), field(subject, "namespace", str), field(subject, "name", str))
        for binding in bindings or ()
        for subject in field(binding, "subjects", list, [])
        if field(subject, "kind", str) == "ServiceAccount"
    ]
    installed = {place for _, place, _ in bound}
    if namespace and installed and namespace not in installed:
        raise BadInput(
            f"labelprop is installed in {some(installed)}, and not in {namespace}. Correct --namespace or "
            "LABELPROP_NAMESPACE, or leave it out."
        )
    if not namespace and len(installed) > 1:
        raise BadInput(
            f"labelprop is installed in several namespaces ({some(installed)}). Choose one with --namespace."
        )
    if not (chosen := namespace or next(iter(installed), None)):
        return Installation(found_by="the default, since no ClusterRoleBinding of labelprop's names one")
    names = tuple(sorted({name for name, place, _ in bound if place == chosen}))
    accounts = tuple(sorted({account for _, place, account in bound if place == chosen}))
    found_by = "as given" if namespace else f"from the ClusterRoleBinding {some(names)}"
    return Installation(chosen, names, accounts, found_by)


@checked_shapes()
def read_installed_config(api: Api, installation: Installation) -> tuple[str, str]:
    """The ConfigMap's `namespace/name`, and the config's text. Both are empty if none is installed."""
    found = {}
    for name in installation.names or [installation.config_map or DEFAULT_NAME]:
        place = f"{installation.namespace}/{name}"
        if CONFIG_KEY in (data := inner(api.get(_CONFIG_MAPS, place), "data")):
            found[place] = field(data, CONFIG_KEY, str)
    if len(set(found.values())) > 1:
        raise BadInput(f"several configs are installed ({some(found)}). Give the one to use with --config.")
    return next(iter(found.items()), ("", ""))


@checked_shapes()
def may(api: Api, verb: str, right: Right, account: str = "") -> bool:
    """Whether we have the right, or whether the service account `namespace/name` has. A review stores nothing."""
    plural, _, group = right.resource.partition(".")
    asked = {"verb": verb, "resource": plural, "group": group or _API_GROUPS.get(plural, "")}
    if right.name:  # RBAC cannot narrow "create" by name.
        asked |= {"namespace": right.namespace, "name": "" if verb == "create" else right.name}
    spec: Json = {"resourceAttributes": asked}
    if account:
        namespace, _, name = account.partition("/")
        spec["user"] = f"system:serviceaccount:{namespace}:{name}"
        # The API server does not look up a subject's groups, so we name those that every service account has.
        groups = ("authenticated", "serviceaccounts", f"serviceaccounts:{namespace}")
        spec["groups"] = [f"system:{group}" for group in groups]
    review = api.request("create", _REVIEWS if account else _OWN_REVIEWS, body={"spec": spec})
    return field(field(review, "status", dict), "allowed", bool, False)


@checked_shapes()
def signs_of_life(api: Api) -> list[str]:
    """What shows that a labelprop is still running, in any namespace."""

    def listed(resource: Resource, query: Query) -> list[Json]:
        found = unless_forbidden(lambda: list(api.items(resource, query)))
        if found is None:
            logger.warning(
                f"we may not list {resource.plural}, so check yourself that no labelprop is running."
            )
        return found or []

    signs = []
    for raw in listed(LEASES, {"fieldSelector": f"metadata.name={LEADER_LEASE}"}):
        lease = parse_lease(raw)
        if lease.holder and api.now() < lease.renewed + lease.seconds + _CLOCK_SKEW:
            signs.append(f"a controller holds the Lease {object_name(raw)}")
    for raw in listed(_DEPLOYMENTS, _OURS):
        if raw["spec"].get("replicas"):
            signs.append(f"the Deployment {object_name(raw)} is still there")
    for raw in listed(_CRON_JOBS, _OURS):
        if not raw["spec"].get("suspend"):
            signs.append(f"the CronJob {object_name(raw)} is still there")
    return signs


@checked_shapes()
def admission_policy(api: Api, name: str) -> AdmissionPolicy | None:
    """None when we may not look."""
    specs = unless_forbidden(lambda: [inner(api.get(r, name), "spec") for r in (_POLICIES, _POLICY_BINDINGS)])
    if specs is None:
        return None
    policy, binding = specs
    denies = binding.get("policyName") == name and "Deny" in field(binding, "validationActions", list, [])
    conditions = tuple(field(c, "expression", str) for c in field(policy, "matchConditions", list, []))
    return AdmissionPolicy(name, bool(policy), denies, conditions)


def unless_forbidden(request: Callable[[], Found]) -> Found | None:
    try:
        return request()
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        return None
