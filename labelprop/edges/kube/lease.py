"""The Lease object."""

from datetime import UTC, datetime
from functools import partial

from labelprop.core.model import LEASE_NAME, Lease
from labelprop.edges.kube.api import Api, Resource, checked_shapes
from labelprop.edges.kube_json import parse_time
from labelprop.edges.retry import unless_missing
from labelprop.edges.shapes import field

LEASES = Resource("leases", "coordination.k8s.io")
_TIMEOUT = 3
"""Short, and with no retries: the election tries again by itself, and must do so within its deadline."""


class Leases:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace

    def read(self) -> Lease:
        get = partial(self._api.request, "get", LEASES, f"{self._namespace}/{LEASE_NAME}")
        return unless_missing(lambda: parse_lease(get(attempts=1, timeout=_TIMEOUT))) or Lease()

    def write(self, lease: Lease) -> Lease:
        """Raises with status 409 when someone else wrote first."""
        body = {
            "metadata": {"name": LEASE_NAME, "resourceVersion": lease.version},
            "spec": {
                "holderIdentity": lease.holder,
                "leaseDurationSeconds": lease.seconds,
                "acquireTime": _micro_time(lease.acquired),
                "renewTime": _micro_time(lease.renewed),
                "leaseTransitions": lease.transitions,
            },
        }
        verb, name = ("update", LEASE_NAME) if lease.version else ("create", "")
        return parse_lease(
            self._api.request(verb, LEASES, f"{self._namespace}/{name}", body, attempts=1, timeout=_TIMEOUT)
        )


def parse_lease(raw: object) -> Lease:
    with checked_shapes():
        spec = field(raw, "spec", dict, {})
        return Lease(
            field(spec, "holderIdentity", str, ""),
            field(spec, "leaseDurationSeconds", int, 0),
            parse_time(field(spec, "acquireTime", str, "")),
            parse_time(field(spec, "renewTime", str, "")),
            field(spec, "leaseTransitions", int, 0),
            field(field(raw, "metadata", dict), "resourceVersion", str),
        )


def _micro_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
