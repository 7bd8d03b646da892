"""What the operator allows us to write."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from labelprop.model import kops
from labelprop.model.approvals import Approval
from labelprop.model.keys import GATES, NO_EXECUTE, RESERVED, Key
from labelprop.model.objects import AUTOSCALER_TAINT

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


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


@lru_cache(maxsize=4096)
def is_startup_taint(key: Key) -> bool:
    """Whether a Node registers with this taint, for some program to lift. Our own gate is one."""
    return key.is_gate or (key.is_taint and bool(_any_of(STARTUP_TAINTS).match(key.name)))


@lru_cache(maxsize=4096)
def is_short_lived_taint(key: Key) -> bool:
    return key.is_gate or (key.is_taint and bool(_any_of(SHORT_LIVED_TAINTS).match(key.name)))


@lru_cache(maxsize=4096)
def _is_sensitive(key: Key) -> bool:
    if key.is_taint:
        return key.name != _ROLE_TAINT and bool(_any_of(PROTECTED_TAINTS).match(key.name))
    return not key.is_annotation and bool(_any_of(PROTECTED_LABELS).match(key.name))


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
        return _is_sensitive(key) and not any(
            fnmatch.fnmatchcase(key.name, pattern) for pattern in self.allow
        )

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
