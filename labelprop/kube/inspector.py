"""Questions about labelprop's own installation: its rights, its objects, and whether it is running."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from loguru import logger

from labelprop.kube.api import Api, Query, Resource, checked_shapes
from labelprop.kube.installation import OURS
from labelprop.kube.lease import LEASES, parse_lease
from labelprop.kube.parsing import object_name
from labelprop.kube.pod_specs import parse_pod_spec
from labelprop.kube.workloads import KINDS, pod_template
from labelprop.model.installation import DEFAULT_NAME, AdmissionPolicy, Installation, Right
from labelprop.model.objects import LEASE_NAME
from labelprop.model.problems import ApiFailure
from labelprop.model.workloads import Pods, Workload, WorkloadName
from labelprop.transport.retry import unless_missing
from labelprop.transport.shapes import Json, field

_REVIEWS = Resource("subjectaccessreviews", "authorization.k8s.io")
_OWN_REVIEWS = Resource("selfsubjectaccessreviews", _REVIEWS.group)
_BINDINGS = Resource("clusterrolebindings", "rbac.authorization.k8s.io")
_POLICIES = Resource("validatingadmissionpolicies", "admissionregistration.k8s.io")
_POLICY_BINDINGS = Resource("validatingadmissionpolicybindings", _POLICIES.group)
_GROUPS = {resource.plural: resource.group for resource in (LEASES, _REVIEWS, _BINDINGS)} | dict(
    KINDS.values()
)
DEPLOYMENTS = Resource(*KINDS["Deployment"])
CRON_JOBS = Resource(*KINDS["CronJob"])
_CLOCK_SKEW = 30


class _Forbidden(Exception):
    pass


class Inspector:
    def __init__(self, api: Api, namespace: str = "") -> None:
        self._api = api
        self._namespace = namespace

    def may(self, verb: str, right: Right) -> bool:
        return self._review(_OWN_REVIEWS, {}, verb, right)

    def account_may(self, namespace: str, account: str, verb: str, right: Right) -> bool:
        """The API server does not look up a subject's groups, so we name those that every service account has."""
        subject = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [
                "system:authenticated",
                "system:serviceaccounts",
                f"system:serviceaccounts:{namespace}",
            ],
        }
        return self._review(_REVIEWS, subject, verb, right)

    def signs_of_life(self) -> Iterator[str]:
        for raw in self._list(LEASES, {"fieldSelector": f"metadata.name={LEASE_NAME}"}):
            lease = parse_lease(raw)
            if (
                lease.holder
                and time.time() + self._api.clock_offset < lease.renewed + lease.seconds + _CLOCK_SKEW
            ):
                yield f"a controller holds the Lease {object_name(raw)}"
        for raw in self._list(DEPLOYMENTS, OURS):
            if raw["spec"].get("replicas"):
                yield f"the Deployment {object_name(raw)} is still there"
        for raw in self._list(CRON_JOBS, OURS):
            if not raw["spec"].get("suspend"):
                yield f"the CronJob {object_name(raw)} is still there"

    def cron_schedule(self, installation: Installation) -> str | None:
        """None when no CronJob of ours is running, or we may not look."""
        for name in installation.names or [DEFAULT_NAME]:
            with suppress(_Forbidden), checked_shapes():
                spec = field(self._get(CRON_JOBS, f"{installation.namespace}/{name}"), "spec", dict, {})
                if spec and not spec.get("suspend"):
                    return field(spec, "schedule", str)
        return None

    def own_workloads(self, installation: Installation) -> Iterator[Workload]:
        """labelprop's own Deployment or CronJob, as far as we may read it."""
        namespace = installation.namespace
        for name, kind in product(installation.names, ("Deployment", "CronJob")):
            with suppress(_Forbidden), checked_shapes():
                if raw := self._get(Resource(*KINDS[kind]), f"{namespace}/{name}"):
                    spec = parse_pod_spec(pod_template(raw), namespace, dict)
                    yield Workload(
                        WorkloadName(kind, namespace, name), remade=(Pods(spec, ""),), is_ours=True
                    )

    def admission_policy(self, installation: Installation) -> AdmissionPolicy | None:
        """None when we may not look."""
        name = installation.names[0]
        with suppress(_Forbidden), checked_shapes():
            policy = field(self._get(_POLICIES, name), "spec", dict, {})
            binding = field(self._get(_POLICY_BINDINGS, name), "spec", dict, {})
            return AdmissionPolicy(
                name,
                exists=bool(policy),
                denies=binding.get("policyName") == name
                and "Deny" in field(binding, "validationActions", list, []),
                conditions=tuple(
                    field(c, "expression", str) for c in field(policy, "matchConditions", list, [])
                ),
            )
        return None

    def _review(self, reviews: Resource, subject: Json, verb: str, right: Right) -> bool:
        """A review is a question: the API server stores nothing."""
        asked = {"verb": verb, "resource": right.resource, "group": _GROUPS.get(right.resource, "")}
        if right.name:  # RBAC cannot narrow "create" by name.
            asked |= {
                "namespace": right.namespace or self._namespace,
                "name": "" if verb == "create" else right.name,
            }
        with checked_shapes():
            review = self._api.request(
                "create", reviews, body={"spec": {**subject, "resourceAttributes": asked}}
            )
            return field(field(review, "status", dict), "allowed", bool, False)

    def _get(self, resource: Resource, name: str) -> Json:
        """Empty when there is no such object."""
        try:
            return unless_missing(lambda: self._api.request("get", resource, name)) or {}
        except ApiFailure as failure:
            raise _Forbidden if failure.status == 403 else failure from None

    def _list(self, resource: Resource, query: Query) -> list[Json]:
        try:
            with checked_shapes():
                return [
                    raw
                    for page in self._api.pages(resource, query=query)
                    for raw in field(page, "items", list)
                ]
        except ApiFailure as failure:
            if failure.status != 403:
                raise
            logger.warning(
                f"we may not list {resource.plural}, so check yourself that no labelprop is running."
            )
            return []
