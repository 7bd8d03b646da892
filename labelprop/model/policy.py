"""What the operator allows us to write: protected keys, the brake's limit, and approvals.

An approval names one change. That change may then pass the brake on any Node, and harm the workloads that it names.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from labelprop.model import kops
from labelprop.model.errors import BadInput
from labelprop.model.keys import (
    ANNOTATION,
    EXCLUDE,
    GATES,
    NO_EXECUTE,
    RESERVED,
    Key,
    check_node_key,
    check_value,
    excludes,
    parse_taint,
)
from labelprop.model.objects import AUTOSCALER_TAINT
from labelprop.model.text import quote
from labelprop.model.workloads import WorkloadName

ANY_WORKLOAD = "*/*/*"
_EXAMPLES = "team-, team=data, gpu=true:NoSchedule, gpu:NoSchedule- or annotation:KEY-"


class Approval(NamedTuple):
    key: Key
    value: str | None
    """None for the key's removal."""
    until: date | None = None
    """Its last day, in UTC. One from the command line has none."""
    harms: tuple[str, ...] = ()
    """Shell patterns for KIND/NAMESPACE/NAME."""

    def __str__(self) -> str:
        """The change, as kubectl spells it."""
        if self.key.is_annotation:
            return f"{ANNOTATION}:{self.key.name}-"
        return f"{self.key}-" if self.value is None else self.key.spell(self.value)

    def has_expired(self, now: float) -> bool:
        return self.until is not None and day_of(now) > self.until


def approval_for(key: Key, new: str | None) -> Approval:
    """The approval that a change needs. It has no value for an annotation, and always "true" for an exclusion."""
    if key.is_annotation:
        return Approval(key, None)
    return Approval(key, "true" if key == EXCLUDE and excludes(new) else new)


def in_force(approvals: Iterable[Approval], now: float) -> dict[Approval, tuple[str, ...]]:
    """The approvals that have not expired, as `approval_for` gives them, each with the workloads that it may harm."""
    harms: dict[Approval, tuple[str, ...]] = {}
    for approval in approvals:
        if not approval.has_expired(now):
            change = approval_for(approval.key, approval.value)
            harms[change] = harms.get(change, ()) + approval.harms
    return harms


def may_harm(harms: Collection[str], workload: WorkloadName | None) -> bool:
    """None stands for a workload that we cannot name."""
    if workload is None:
        return ANY_WORKLOAD in harms
    return matches_any(workload.path, harms)


def parse_workload_pattern(text: str) -> str:
    parts = text.split("/")
    if len(parts) != 3 or not all(parts):
        raise BadInput(
            f"{quote(text)} names no workload. Write KIND/NAMESPACE/NAME, as in DaemonSet/pci/agent or */shop/*."
        )
    if parts[0].isalpha() and parts[0].islower():
        raise BadInput(f"{quote(text)}: write the kind as Kubernetes does, such as Deployment or DaemonSet.")
    return text


def day_of(now: float) -> date:
    return datetime.fromtimestamp(now, UTC).date()


def parse_approval(text: str) -> Approval:
    try:
        key, value = _parse_change(text)
        check_node_key(key.name)
        check_value(value or "")
    except BadInput as error:
        raise BadInput(f"{error} Name one change as kubectl spells it: {_EXAMPLES}.") from None
    return Approval(key, value)


def parse_approvals(changes: Iterable[str] | None) -> list[Approval]:
    """The values of `--approve`. They last for one run, so they may harm any workload."""
    try:
        return [parse_approval(change)._replace(harms=(ANY_WORKLOAD,)) for change in changes or ()]
    except BadInput as error:
        raise BadInput(f"--approve: {error}") from None


def parse_day(text: str) -> date:
    # A tool that rewrites YAML may have turned the day into midnight of that day.
    if found := re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(T00:00:00Z)?", text):
        with suppress(ValueError):
            return date.fromisoformat(found[1])
    raise BadInput(f"{quote(text)} is not a day. Write it as in `until: 2027-01-31`.")


def _parse_change(text: str) -> tuple[Key, str | None]:
    if text.endswith("-"):
        removed = text.removesuffix("-")
        kind, colon, name = removed.partition(":")
        if colon and kind == ANNOTATION:
            return Key(name, ANNOTATION), None
        # As in kubectl, a value is ignored when a taint is removed.
        return parse_taint(removed)[0] if colon else Key(removed), None
    if ":" in text:
        return parse_taint(text)
    name, equals, value = text.partition("=")
    if not equals:
        raise BadInput(f"{quote(text)} neither sets a key nor removes one.")
    return Key(name), value


PROTECTED_LABELS = (
    # The kubelet's and the cloud controller's.
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/*",
    "node.kubernetes.io/instance-type",
    "node.kubernetes.io/windows-build",
    "topology.kubernetes.io/*",
    "failure-domain.beta.kubernetes.io/*",
    "hetzner.cloud/*",
    "*.hetzner.cloud/*",
    # Those that grant trust.
    *kops.CONTROL_PLANE_LABELS,
    "node-restriction.kubernetes.io/*",
    "*.node-restriction.kubernetes.io/*",
    kops.PKI,
)
STARTUP_TAINTS = (
    # Their owners lift them only once, so a Node that got one back would never take a pod again.
    "*/agent-not-ready",
    "cni.istio.io/not-ready",
    "node.cluster.x-k8s.io/uninitialized",
    "readiness.k8s.io/*",
    "startup-taint.cluster-autoscaler.kubernetes.io/*",
    "ignore-taint.cluster-autoscaler.kubernetes.io/*",
)
PROTECTED_TAINTS = (
    "node.kubernetes.io/*",
    "node.cloudprovider.kubernetes.io/*",
    *kops.CONTROL_PLANE_LABELS,
    AUTOSCALER_TAINT,
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/*",
    *STARTUP_TAINTS,
)
_CONDITIONS = ("not-ready", "unreachable", "unschedulable", "network-unavailable", "*-pressure")
SHORT_LIVED_TAINTS = (
    # These say what is happening to a Node just now, and not what the Node is for.
    *(f"node.kubernetes.io/{condition}" for condition in (*_CONDITIONS, "out-of-service")),
    "node.cloudprovider.kubernetes.io/*",
    AUTOSCALER_TAINT,
    "DeletionCandidateOfClusterAutoscaler",
    "status-taint.cluster-autoscaler.kubernetes.io/*",
    "karpenter.sh/*",
    "kops.k8s.io/scheduled-for-update",
    "node.cluster.x-k8s.io/outdated-revision",
    "weave.works/kured-*",
    "kured.dev/*",
    "drbd.linbit.com/*",
    "medik8s.io/*",
    "*.medik8s.io/*",
    *STARTUP_TAINTS,
)
_ROLE_TAINT = "node.kubernetes.io/role"
"""Kubernetes does not manage this one, in spite of its name. kube-hetzner gives it to pools."""


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@lru_cache(maxsize=4096)
def is_startup_taint(key: Key) -> bool:
    """Whether a Node registers with this taint, for some program to lift. Our own gate is one."""
    return key.is_gate or (key.is_taint and matches_any(key.name, STARTUP_TAINTS))


@lru_cache(maxsize=4096)
def is_short_lived_taint(key: Key) -> bool:
    return key.is_gate or (key.is_taint and matches_any(key.name, SHORT_LIVED_TAINTS))


@lru_cache(maxsize=4096)
def _is_sensitive(key: Key) -> bool:
    if key.is_taint:
        return key.name != _ROLE_TAINT and matches_any(key.name, PROTECTED_TAINTS)
    return not key.is_annotation and matches_any(key.name, PROTECTED_LABELS)


def how_to_allow(key: Key) -> str:
    return f"{key.name} is a protected {key.kind}. To manage it anyway, add it to policy.allow."


@dataclass(frozen=True, slots=True)
class MaxDisrupted:
    amount: float = 30
    percent: bool = True

    def of(self, matched: int) -> int:
        # A percentage of a small cluster would stop every ordinary edit.
        return max(5, int(matched * self.amount / 100)) if self.percent else int(self.amount)


class WorkloadMode(StrEnum):
    """What becomes of a change that harms a workload."""

    WARN = "warn"
    HOLD = "hold"
    IGNORE = "ignore"


@dataclass(frozen=True, slots=True)
class Policy:
    adopt: bool = True
    allow: tuple[str, ...] = ()
    no_execute: bool = False
    max_disrupted: MaxDisrupted = MaxDisrupted()
    workloads: WorkloadMode = WorkloadMode.HOLD
    approvals: tuple[Approval, ...] = ()

    @property
    def holds_harm(self) -> bool:
        return self.workloads is WorkloadMode.HOLD

    def protects(self, key: Key) -> bool:
        """Whether we may neither set, change nor remove this key."""
        if key.name.startswith(RESERVED) or key.name in GATES:
            return True
        return _is_sensitive(key) and not matches_any(key.name, self.allow)

    def refusal(self, key: Key) -> str | None:
        """Why we may not set this key, with the fix."""
        if self.protects(key) and is_startup_taint(key):
            return (
                f"{key.name} is a start-up taint, which its owner lifts only once. Let the kubelet register "
                "the Node with it instead."
            )
        if self.protects(key):
            return how_to_allow(key)
        if key.effect == NO_EXECUTE and not self.no_execute:
            return f"the taint {key} would evict pods. To permit that, set policy.noExecute: true."
        return None
