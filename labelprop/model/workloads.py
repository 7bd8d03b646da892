"""What we keep of workloads: who owns each pod, where it runs, and where it may run. Nothing else of a pod is kept."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from labelprop.model.keys import Key
from labelprop.model.selector import Requirement

DAEMON_SET = "DaemonSet"


class Workload(NamedTuple):
    """A DaemonSet, the pods of one owner, or a bare pod."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Term(NamedTuple):
    """Requirements that must all hold: some on a Node's labels, and some on its name."""

    labels: tuple[Requirement, ...] = ()
    name: tuple[Requirement, ...] = ()


Choice = tuple[Term, ...]
"""A Node must satisfy at least one of these terms."""


class Toleration(NamedTuple):
    key: str = ""
    """Empty for any key. The same goes for `effect`."""
    value: str | None = None
    """None for any value."""
    effect: str = ""
    expires: bool = False
    """With `tolerationSeconds`, a NoExecute taint only evicts the pod later."""


class Placement(NamedTuple):
    """Where a pod may run. Resources and pod affinity are left out."""

    selection: tuple[Choice, ...] = ()
    """Its node selector and its required node affinity."""
    tolerations: tuple[Toleration, ...] = ()
    topology_keys: tuple[str, ...] = ()
    """Of its DoNotSchedule spread constraints. A Node must have each as a label."""
    volumes: tuple[Choice, ...] = ()
    """The node affinity of its volumes."""
    unknown: str = ""
    """What it has that we cannot interpret, if anything."""


class Pods(NamedTuple):
    """The pods of one workload that are alike, and on the same Node."""

    workload: Workload
    node: str
    """Empty for pods that have not been scheduled."""
    placement: Placement


class Edit(NamedTuple):
    """A change to a label or a taint, on any Node. None stands for an absent value."""

    key: Key
    old: str | None
    new: str | None


@dataclass(frozen=True, slots=True)
class Workloads:
    pods: Mapping[Pods, int] = field(default_factory=dict)
    """How many there are of each. A DaemonSet's pods have the placement of its template."""
    daemon_sets: Mapping[Workload, Placement] = field(default_factory=dict)
    failure: str = ""
    gap: str = ""
    """What a saved file lacks, and how to save one that has it."""


class Impact(NamedTuple):
    """What a plan does to one workload."""

    workload: Workload
    nodes_before: int
    nodes_after: int
    pods_stopped: int
    """Kubernetes will delete or evict these."""
    pods_at_risk: int
    """These go on running, but could not start again where they are."""
    harmed: bool
    causes: tuple[Edit, ...]
    unknown: str = ""
    """Why we cannot tell. The workload then counts as harmed, and the figures mean nothing."""


def harmed_first(impact: Impact) -> tuple[bool, Workload]:
    """A key to sort by."""
    return not impact.harmed, impact.workload
