"""Kubernetes' JSON as our own types, and a Node's changes as one patch."""

import math
import sys
from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

from labelprop.model.keys import Key, excludes
from labelprop.model.objects import (
    OWNED_ANNOTATION,
    PAUSED_ANNOTATION,
    TARGETS_ANNOTATION,
    Node,
    Service,
    Taint,
)
from labelprop.model.ownership import claimed_annotations
from labelprop.model.problems import BadInput
from labelprop.model.selector import Selector, parse_selector
from labelprop.model.text import quote
from labelprop.transport.shapes import Json, WrongShape, field, shared_strings

_HCCM = "load-balancer.hetzner.cloud/"
_NO_ANNOTATIONS: Mapping[str, str] = {}


def parse_node(raw: object, annotation_keys: Collection[str] = ()) -> Node:
    """Of other annotations than our own, it keeps only these and those that we manage."""
    metadata = field(raw, "metadata", dict)
    spec = field(raw, "spec", dict, {})
    everything = field(metadata, "annotations", dict, {})
    status = field(raw, "status", dict, {})
    annotations = shared_strings({k: v for k, v in everything.items() if k.startswith("labelprop/")})
    managed = (*annotation_keys, *claimed_annotations(annotations.get(OWNED_ANNOTATION)))
    conditions = field(status, "conditions", list, [])
    return Node(
        name=field(metadata, "name", str),
        provider_id=field(spec, "providerID", str, ""),
        labels=shared_strings(field(metadata, "labels", dict, {})),
        taints=tuple(map(_parse_taint, field(spec, "taints", list, []))),
        owned=annotations.get(OWNED_ANNOTATION),
        # In an incident "True" or "yes" must work too, so anything but false pauses.
        paused=excludes(annotations.get(PAUSED_ANNOTATION)),
        ready=any(field(c, "type", str, "") == "Ready" and c.get("status") == "True" for c in conditions),
        cordoned=field(spec, "unschedulable", bool, False),
        deleting=bool(metadata.get("deletionTimestamp")),
        created=parse_time(field(metadata, "creationTimestamp", str, "")),
        uid=field(metadata, "uid", str, ""),
        version=field(metadata, "resourceVersion", str, ""),
        annotations=shared_strings({k: everything[k] for k in managed if k in everything}) or _NO_ANNOTATIONS,
        allocatable=parse_resources(field(status, "allocatable", dict, {})),
        addresses=tuple(
            field(address, "address", str)
            for address in field(status, "addresses", list, [])
            if field(address, "type", str, "") in ("ExternalIP", "InternalIP")
        ),
    )


def parse_service(raw: object) -> Service | None:
    """None unless HCCM serves it."""
    metadata = field(raw, "metadata", dict)
    spec = field(raw, "spec", dict, {})
    if (
        spec.get("type") != "LoadBalancer"
        or spec.get("loadBalancerClass")
        or metadata.get("deletionTimestamp")
    ):
        return None
    annotations = field(metadata, "annotations", dict, {})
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
        provisioned=bool(field(field(raw, "status", dict, {}), "loadBalancer", dict, {}).get("ingress")),
        ports=frozenset(field(port, "port", int, 0) for port in field(spec, "ports", list, [])),
        prompted=annotations.get(TARGETS_ANNOTATION),
        created=parse_time(field(metadata, "creationTimestamp", str, "")),
        uid=uid,
        version=field(metadata, "resourceVersion", str, ""),
    )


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
    from kubernetes.utils import (
        parse_quantity,
    )  # It takes half a second, which most offline commands can save.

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
    annotations = {
        name: after.annotations.get(name)
        for name, _ in before.annotations.items() ^ after.annotations.items()
    }
    if after.owned != before.owned:
        annotations[OWNED_ANNOTATION] = after.owned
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
