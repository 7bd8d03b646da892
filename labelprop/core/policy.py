"""What the operator allows us to write."""

import fnmatch
import re
from dataclasses import dataclass
from functools import lru_cache

from labelprop.core import kops
from labelprop.core.keys import NO_EXECUTE, RESERVED, Key
from labelprop.core.model import AUTOSCALER_TAINT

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
PROTECTED_TAINTS = (
    "node.kubernetes.io/*",
    "node.cloudprovider.kubernetes.io/*",
    *kops.CONTROL_PLANE_LABELS,
    AUTOSCALER_TAINT,
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/*",
)
_PROTECTED = {
    kind: re.compile("|".join(map(fnmatch.translate, patterns)))
    for kind, patterns in (("label", PROTECTED_LABELS), ("taint", PROTECTED_TAINTS))
}


@lru_cache(maxsize=4096)
def _is_sensitive(key: Key) -> bool:
    return bool(_PROTECTED[key.kind].match(key.name))


@dataclass(frozen=True, slots=True)
class MaxDisrupted:
    amount: float = 30
    percent: bool = True

    def of(self, matched: int) -> int:
        # A percentage of a small cluster would stop every ordinary edit.
        return max(5, int(matched * self.amount / 100)) if self.percent else int(self.amount)


@dataclass(frozen=True, slots=True)
class Policy:
    adopt: bool = True
    allow: tuple[str, ...] = ()
    no_execute: bool = False
    max_disrupted: MaxDisrupted = MaxDisrupted()

    def protects(self, key: Key) -> bool:
        """Whether we may neither set, change nor remove this key."""
        if key.name.startswith(RESERVED):
            return True
        return _is_sensitive(key) and not any(
            fnmatch.fnmatchcase(key.name, pattern) for pattern in self.allow
        )

    def refusal(self, key: Key) -> str | None:
        """Why we may not set this key, with the fix."""
        if self.protects(key):
            return f"{key.name} is a protected {key.kind}. To manage it anyway, add it to policy.allow."
        if key.effect == NO_EXECUTE and not self.no_execute:
            return f"the taint {key} would evict pods. To permit that, set policy.noExecute: true."
        return None
