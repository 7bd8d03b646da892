"""What we keep of workloads: who owns each pod, where it runs, and where it may run. Nothing else of a pod is kept."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from labelprop.model.keys import Key
from labelprop.model.other_kinds import HarmedWhen
from labelprop.model.selector import Requirement

DAEMON_SET = "DaemonSet"
NO_NAMESPACE = "-"


class WorkloadName(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        place = "" if self.namespace == NO_NAMESPACE else f"{self.namespace}/"
        return f"{self.kind} {place}{self.name}"

    @property
    def path(self) -> str:
        """KIND/NAMESPACE/NAME, as an approval names it."""
        return "/".join(self)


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


class HostPort(NamedTuple):
    number: int
    protocol: str
    address: str
    """Empty for every address."""


class Attachment(NamedTuple):
    """A volume that counts towards the number that a Node can attach."""

    driver: str
    claim: str
    """`namespace/name`. Empty for an ephemeral volume, of which each pod has its own."""


class PodTerm(NamedTuple):
    """Some other pods, and the Node label that says which Nodes count as being in the same place as they are."""

    topology_key: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod."""
    namespaces: frozenset[str] | None
    """None for all."""

    def selects(self, pod: "PodSpec") -> bool:
        if self.selector is None or not (self.namespaces is None or pod.namespace in self.namespaces):
            return False
        labels = dict(pod.labels)
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.selector)


class Spread(NamedTuple):
    """A topology spread constraint that must be met."""

    term: PodTerm
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class PodSpec(NamedTuple):
    """Everything that decides where a pod can start."""

    selection: tuple[Choice, ...] = ()
    """Its node selector and its required node affinity."""
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Choice, ...] = ()
    """The node affinity of its volumes."""
    node_name: str = ""
    """Set by a template that bypasses the scheduler."""
    requests: tuple[tuple[str, int], ...] = ()
    """In thousandths of each resource's unit."""
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    unknown: str = ""
    """What it has that we cannot interpret, if anything."""
    priority: int = 0
    preempts: bool = True
    """Whether the scheduler deletes pods of lower priority to make a place for it."""
    attachments: tuple[Attachment, ...] = ()

    @property
    def requirements(self) -> Iterator[Requirement]:
        """All that it and its volumes ask of a Node's labels."""
        terms = (term for choice in (*self.selection, *self.volumes) for term in choice)
        return (requirement for term in terms for requirement in term.labels)

    @property
    def topology_keys(self) -> set[str]:
        """The labels that a Node must have, for its pod affinity and its spread constraints."""
        return {term.topology_key for term in (*self.affinity, *(spread.term for spread in self.spread))}

    @property
    def pod_terms(self) -> tuple[PodTerm, ...]:
        return (*self.affinity, *self.anti_affinity, *(spread.term for spread in self.spread))

    @property
    def depends_on_other_pods(self) -> bool:
        return bool(self.affinity or self.anti_affinity or self.spread)


class Pods(NamedTuple):
    """Some of one workload's pods that are alike, and on the same Node."""

    spec: PodSpec
    node: str
    """Empty for pods that have not been scheduled."""
    number: int = 1
    is_terminating: bool = False


@dataclass(frozen=True, slots=True)
class Workload:
    """A Deployment, StatefulSet, DaemonSet or CronJob, the pods of any other owner, or a bare pod."""

    name: WorkloadName
    pods: tuple[Pods, ...] = ()
    """The pods that exist. Eviction goes by these."""
    remade: tuple[Pods, ...] = ()
    """The pods that it would have if all were made again, each with the Node that it is on today."""
    template: PodSpec | None = None
    """Only a DaemonSet has this. Its controller goes by it, and ignores what admission adds to the pods."""
    is_idle: bool = False
    """It wants no pod just now, and `remade` has the one that it would start with."""
    is_ours: bool = False
    surges: bool = False
    """It is a Deployment whose rolling update cannot go on without a place for one extra pod."""
    awaits_enablelb: bool = False
    """It is a DaemonSet of k3s's ServiceLB, which k3s gives a node selector once any Node has the label `enablelb`."""


class OtherObject(NamedTuple):
    """An object of another program that selects Nodes. One with a pod template is also a `Workload`."""

    name: WorkloadName
    harmed_when: HarmedWhen
    selectors: tuple[tuple[Choice, ...], ...] = ()
    """Each is judged by itself, and has the form of a pod's `selection`."""
    named_keys: frozenset[str] = frozenset()
    """The label keys in an expression that we do not interpret."""


@dataclass(frozen=True, slots=True)
class Workloads:
    all: tuple[Workload, ...] = ()
    static_pods: tuple[Pods, ...] = ()
    """They belong to no workload, but they take room."""
    unreadable: Mapping[str, str] = field(default_factory=dict)
    """Objects that were left out, each with the reason."""
    failure: str = ""
    gap: str = ""
    """What a saved file lacks, and how to save one that has it."""
    others: tuple[OtherObject, ...] = ()
    lacking: frozenset[str] = frozenset()
    """The kinds that something refers to, and of which no object was found."""
    volume_limits: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """How many volumes a Node can attach, by driver and then by Node. A Node that is not listed has no limit."""


class Edit(NamedTuple):
    """A change to a label or a taint, on any Node. None stands for an absent value."""

    key: Key
    old: str | None
    new: str | None


class Harm(StrEnum):
    STOPPED = "stopped"
    """Kubernetes would delete or evict one of its pods."""
    STRANDED = "stranded"
    """Fewer of its pods could start again."""
    EXPOSED = "exposed"
    """A taint that keeps other pods off its Node would go."""


class Impact(NamedTuple):
    """What a plan does to one workload."""

    workload: WorkloadName
    nodes_before: int
    nodes_after: int
    pods_stopped: int
    pods_at_risk: int
    """These go on running, but could not start again where they are."""
    harm: Harm | None
    causes: tuple[Edit, ...]
    why: str = ""
    """For a workload that is stranded or exposed: what would happen to it."""
    nodes_gained: int = 0
    unknown: str = ""
    """Why we cannot tell. The workload then counts as harmed, and the figures mean nothing."""
    nodes_lost: int | None = None
    """None for a workload. It is counted only for another program's object."""

    @property
    def harmed(self) -> bool:
        return self.harm is not None


def harmed_first(impact: Impact) -> tuple[bool, WorkloadName]:
    """A key to sort by."""
    return not impact.harmed, impact.workload
