"""Questions about labelprop's own installation: its rights, and whether it is running."""

import time
from collections.abc import Iterator

from loguru import logger

from labelprop.core.errors import ApiFailure
from labelprop.core.model import LEASE_NAME
from labelprop.core.reports.doctor import Right
from labelprop.edges.kube.api import Api, Query, Resource, checked_shapes
from labelprop.edges.kube.lease import LEASES, parse_lease
from labelprop.edges.kube_json import object_name
from labelprop.edges.shapes import Json, field

_REVIEWS = Resource("selfsubjectaccessreviews", "authorization.k8s.io")
_OURS = {"labelSelector": "app.kubernetes.io/name=labelprop"}
_CLOCK_SKEW = 30


class Inspector:
    def __init__(self, api: Api, namespace: str = "") -> None:
        self._api, self._namespace = api, namespace

    def may(self, verb: str, right: Right) -> bool:
        """A review is a question: the API server stores nothing."""
        asked = {"verb": verb, "resource": right.resource}
        if right.resource == LEASES.plural:
            asked |= {
                "group": LEASES.group,
                "namespace": self._namespace,
                "name": LEASE_NAME * (verb != "create"),
            }
        with checked_shapes():
            review = self._api.request("create", _REVIEWS, body={"spec": {"resourceAttributes": asked}})
            return field(field(review, "status", dict), "allowed", bool, False)

    def signs_of_life(self) -> Iterator[str]:
        for raw in self._list(LEASES, {"fieldSelector": f"metadata.name={LEASE_NAME}"}):
            lease = parse_lease(raw)
            if lease.holder and time.time() < lease.renewed + lease.seconds + _CLOCK_SKEW:
                yield f"a controller holds the Lease {object_name(raw)}"
        for raw in self._list(Resource("deployments", "apps"), _OURS):
            if raw["spec"].get("replicas"):
                yield f"the Deployment {object_name(raw)} is still there"
        for raw in self._list(Resource("cronjobs", "batch"), _OURS):
            if not raw["spec"].get("suspend"):
                yield f"the CronJob {object_name(raw)} is still there"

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
