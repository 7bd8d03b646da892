"""Converts between Kubernetes' JSON and our own types, and turns a Node's changes into one patch."""

import math
import sys
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from labelprop.kube.listed_keys import listed_keys
from labelprop.model.errors import BadInput
from labelprop.model.installation import NAME_LABEL
from labelprop.model.keys import Key, excludes
from labelprop.model.objects import (
    CHANGES_ANNOTATION,
    MEMORY_ANNOTATION,
    OWNED_ANNOTATION,
    PAUSED_ANNOTATION,
    TARGETS_ANNOTATION,
    Lease,
    Node,
    Service,
    Taint,
)
from labelprop.model.ownership import claimed_annotations
from labelprop.model.selector import Selector, parse_selector
from labelprop.model.text import quote
from labelprop.shapes import Json, WrongShape, field, inner, shared_strings

_HCCM = "load-balancer.hetzner.cloud/"
_NO_ANNOTATIONS: Mapping[str, str] = {}


def parse_node(raw: object, annotation_keys: Collection[str] = ()) -> Node:
    """Keeps only the annotations that we manage, and those in `annotation_keys`."""
    metadata = field(raw, "metadata", dict)
    spec = inner(raw, "spec")
    everything = inner(metadata, "annotations")
    status = inner(raw, "status")
    annotations = shared_strings({k: v for k, v in everything.items() if k.startswith("labelprop/")})
    managed = (*annotation_keys, *claimed_annotations(annotations.get(OWNED_ANNOTATION)))
    conditions = field(status, "conditions", list, [])
    return Node(
        name=field(metadata, "name", str),
        provider_id=field(spec, "providerID", str, ""),
        labels=shared_strings(inner(metadata, "labels")),
        taints=tuple(map(_parse_taint, field(spec, "taints", list, []))),
        owned=annotations.get(OWNED_ANNOTATION),
        history=annotations.get(CHANGES_ANNOTATION),
        listed_taints=frozenset(name for (name, is_taint), _ in listed_keys(everything) if is_taint),
        # In an incident "True" or "yes" must work too, so anything but false pauses.
        paused=excludes(annotations.get(PAUSED_ANNOTATION)),
        ready=any(field(c, "type", str, "") == "Ready" and c.get("status") == "True" for c in conditions),
        cordoned=field(spec, "unschedulable", bool, False),
        deleting=bool(metadata.get("deletionTimestamp")),
        created=parse_time(field(metadata, "creationTimestamp", str, "")),
        uid=field(metadata, "uid", str, ""),
        version=field(metadata, "resourceVersion", str, ""),
        annotations=shared_strings({k: everything[k] for k in managed if k in everything}) or _NO_ANNOTATIONS,
        allocatable=parse_resources(inner(status, "allocatable")),
        addresses=tuple(
            field(address, "address", str)
            for address in field(status, "addresses", list, [])
            if field(address, "type", str, "") in ("ExternalIP", "InternalIP")
        ),
    )


def parse_service(raw: object) -> Service | None:
    """None unless HCCM serves it."""
    metadata = field(raw, "metadata", dict)
    spec = inner(raw, "spec")
    is_for_hccm = spec.get("type") == "LoadBalancer" and not spec.get("loadBalancerClass")
    if not is_for_hccm or metadata.get("deletionTimestamp"):
        return None
    annotations = inner(metadata, "annotations")
    uid = field(metadata, "uid", str, "")
    try:
        selector = parse_selector(field(annotations, _HCCM + "node-selector", str, ""))
        fault = ""
    except BadInput as error:
        selector = Selector()
        fault = str(error)
    return Service(
        name=object_name(raw),
        selector=selector,
        selector_fault=fault,
        balancer_name=field(annotations, _HCCM + "name", str, ("a" + uid.replace("-", ""))[:32]),
        balancer_type=field(annotations, _HCCM + "type", str, ""),
        provisioned=bool(inner(raw, "status", "loadBalancer").get("ingress")),
        ports=frozenset(field(port, "port", int, 0) for port in field(spec, "ports", list, [])),
        prompted=annotations.get(TARGETS_ANNOTATION),
        created=parse_time(field(metadata, "creationTimestamp", str, "")),
        uid=uid,
        version=field(metadata, "resourceVersion", str, ""),
    )


def parse_lease(raw: object) -> Lease:
    spec = inner(raw, "spec")
    return Lease(
        field(spec, "holderIdentity", str, ""),
        field(spec, "leaseDurationSeconds", int, 0),
        parse_time(field(spec, "acquireTime", str, "")),
        parse_time(field(spec, "renewTime", str, "")),
        field(spec, "leaseTransitions", int, 0),
        object_version(raw),
        field(inner(raw, "metadata"), "uid", str, ""),
        inner(raw, "metadata", "annotations").get(MEMORY_ANNOTATION),
    )


def format_lease(name: str, lease: Lease) -> Json:
    def micro_time(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    return {
        "metadata": {
            "name": name,
            "resourceVersion": lease.version,
            "uid": lease.uid,  # Without it, the API server would create a deleted Lease again.
            "labels": {NAME_LABEL: "labelprop"},
            "annotations": {} if lease.memory is None else {MEMORY_ANNOTATION: lease.memory},
        },
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": lease.seconds or None,
            "acquireTime": micro_time(lease.acquired),
            "renewTime": micro_time(lease.renewed),
            "leaseTransitions": lease.transitions,
        },
    }


def object_name(raw: object) -> str:
    metadata = field(raw, "metadata", dict)
    name = field(metadata, "name", str)
    namespace = field(metadata, "namespace", str, "")
    return f"{namespace}/{name}" if namespace else name


def object_version(raw: object) -> str:
    return field(field(raw, "metadata", dict), "resourceVersion", str)


def parse_time(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp() if text else 0
    except ValueError:
        raise WrongShape("a timestamp must read like 2026-01-31T12:00:00Z") from None


def parse_resources(amounts: Json) -> dict[str, int]:
    """In thousandths of each resource's unit."""
    return {sys.intern(name): _thousandths(str(amount)) for name, amount in amounts.items()}


@lru_cache(maxsize=4096)  # A cluster repeats the same few amounts.
def _thousandths(quantity: str) -> int:
    # This import takes half a second, which most offline commands can save.
    from kubernetes.utils import parse_quantity

    try:
        amount: Decimal = parse_quantity(quantity)  # type: ignore[no-untyped-call]
        return math.ceil(amount.max(0).min(10**20) * 1000)
    except (ValueError, ArithmeticError):
        raise WrongShape(f"{quote(quantity)} is not a quantity") from None


def node_patch(before: Node, after: Node) -> Json:
    """A merge patch. `spec.taints` is replaced whole, so without the version we could lose someone's taint."""
    changed = before.labels.items() ^ after.labels.items()
    patch: Json = {"metadata": {"resourceVersion": before.version}}
    if changed:
        patch["metadata"]["labels"] = {name: after.labels.get(name) for name, _ in changed}
    changed = before.annotations.items() ^ after.annotations.items()
    annotations = {name: after.annotations.get(name) for name, _ in changed}
    if after.owned != before.owned:
        annotations[OWNED_ANNOTATION] = after.owned
    if after.history != before.history:
        annotations[CHANGES_ANNOTATION] = after.history
    if annotations:
        patch["metadata"]["annotations"] = annotations
    if after.taints != before.taints:
        patch["spec"] = {"taints": [_format_taint(taint) for taint in after.taints] or None}
    return patch


def _parse_taint(raw: object) -> Taint:
    key = Key(sys.intern(field(raw, "key", str)), sys.intern(field(raw, "effect", str)))
    return Taint(key, sys.intern(field(raw, "value", str, "")), field(raw, "timeAdded", str, "") or None)


def _format_taint(taint: Taint) -> Json:
    optional = {"value": taint.value, "timeAdded": taint.added}
    return {"key": taint.key.name, "effect": taint.key.effect} | {k: v for k, v in optional.items() if v}
