"""How many of a workload's pods could start, if they were all made again.

Each pod goes back to its own Node if it can, and otherwise to the first Node that passes every check. The scheduler
may choose otherwise, so where room is very tight it can start fewer. We count on no preemption and no autoscaler.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from labelprop.model.objects import Node
from labelprop.model.selector import Requirement
from labelprop.model.text import quote
from labelprop.model.workloads import (
    Pods,
    PodSpec,
    PodTerm,
    Workload,
    WorkloadName,
    Workloads,
)
from labelprop.safety.workloads.fit import Layout, NodeSet, union
from labelprop.safety.workloads.placed import PodIndex, Usage
from labelprop.safety.workloads.spread import Domains


class Started(NamedTuple):
    places: Counter[str]
    """How many of its pods start on each Node."""
    reason: str = ""
    """What keeps the other pods from starting."""

    @property
    def number(self) -> int:
        return self.places.total()


@dataclass
class _Waiting:
    """Pods that are alike and have no place yet."""

    workload: WorkloadName
    spec: PodSpec
    homes: list[str]
    reason: str = ""


def restart(
    restarted: Collection[Workload],
    workloads: Workloads,
    layout: Layout,
    open_nodes: NodeSet,
    arriving: Iterable[Pods] = (),
) -> dict[WorkloadName, Started]:
    """These workloads share the room that all others leave on the open Nodes.

    `arriving` are new DaemonSet pods, which are placed first.
    """
    names = {workload.name for workload in restarted}
    others = (pods for workload in workloads.all if workload.name not in names for pods in workload.pods)
    cluster = _Cluster(layout, open_nodes, workloads.volume_limits)
    for pods in chain(others, workloads.static_pods):
        cluster.add(pods)
    for pods in arriving:
        _Turn(pods.spec, cluster).go_home([pods.node])

    places: dict[WorkloadName, Counter[str]] = defaultdict(Counter)
    waiting: list[_Waiting] = []
    idle: list[_Waiting] = []
    for workload in restarted:
        for spec, homes in _homes_by_spec(workload).items():
            left = homes
            # A pod that can simply stay must not lose its room to one that is displaced.
            if not (spec.depends_on_other_pods or workload.is_idle):
                turn = _Turn(spec, cluster)
                left = turn.go_home(homes)
                places[workload.name].update(turn.places)
            if left:
                (idle if workload.is_idle else waiting).append(_Waiting(workload.name, spec, left))

    def place(pods: _Waiting, *, takes_room: bool = True) -> bool:
        turn = _Turn(pods.spec, cluster, takes_room=takes_room)
        pods.homes = turn.place(pods.homes)
        pods.reason = turn.why_not() if pods.homes else ""
        places[pods.workload].update(turn.places)
        return bool(turn.places)

    queue = sorted(waiting, key=_place_in_queue)
    # A pod that starts may be the companion that an earlier one needs, or may even out its spread.
    while sum(map(place, queue)):
        queue = [pods for pods in queue if pods.homes and (pods.spec.affinity or pods.spec.spread)]
    for pods_of_idle in idle:
        place(pods_of_idle, takes_room=False)
    reasons = {each.workload: each.reason for each in (*waiting, *idle) if each.reason}
    return {name: Started(places[name], reasons.get(name, "")) for name in names}


def _homes_by_spec(workload: Workload) -> dict[PodSpec, list[str]]:
    homes: dict[PodSpec, list[str]] = defaultdict(list)
    for spec, node, count, _ in workload.remade:
        homes[spec] += [node] * count
    return homes


def _place_in_queue(pods: _Waiting) -> tuple[int, ...]:
    """By priority, as in the scheduler, and then by size. One that must be near its equals comes after them."""
    requests = dict(pods.spec.requests)
    size = -len(requests), -requests.get("cpu", 0), -requests.get("memory", 0)
    return -pods.spec.priority, bool(pods.spec.affinity), *size


class _Cluster:
    """The pods that have a Node."""

    def __init__(
        self, layout: Layout, open_nodes: NodeSet, volume_limits: Mapping[str, Mapping[str, int]]
    ) -> None:
        self.layout = layout
        self.open_nodes = open_nodes
        self.volume_limits = volume_limits
        self.pods = PodIndex()
        self.used: dict[str, Usage] = defaultdict(Usage)
        self.too_full: dict[tuple[tuple[str, int], ...], NodeSet] = defaultdict(int)
        """The Nodes that have turned these requests away. Room only shrinks, so they need no second look."""

    def add(self, pods: Pods) -> None:
        if pods.node in self.layout.number:
            self.used[pods.node].add(pods.spec, pods.number)
            self.pods.add(pods)


class _Turn:
    """Places pods that are alike, one after another."""

    def __init__(self, spec: PodSpec, cluster: _Cluster, *, takes_room: bool = True) -> None:
        self.spec = spec
        self.cluster = cluster
        self.places: Counter[str] = Counter()
        self._takes_room = takes_room
        self._fitting = cluster.layout.fitting(spec) & cluster.open_nodes
        self.domains = [
            Domains(spread, spec, cluster.layout, cluster.open_nodes, cluster.pods) for spread in spec.spread
        ]
        self.barred: dict[str, set[str | None]] = defaultdict(set)
        """For each topology key, the values that this pod's anti-affinity, or another pod's, rules out."""
        for term, name in cluster.pods.repelling(spec):
            self._bar(term, cluster.layout.node(name))
        for term in spec.anti_affinity:
            for pods in cluster.pods.selected_by(term):
                self._bar(term, cluster.layout.node(pods.node))
        self.companions: set[tuple[str, str]] = set()
        """The topology labels of the Nodes with a pod that all its affinity terms select."""
        if spec.affinity:
            for pods in cluster.pods.selected_by(spec.affinity[0]):
                self._note_companion(pods.spec, cluster.layout.node(pods.node))

    def go_home(self, homes: Iterable[str]) -> list[str]:
        """Puts each pod back on its own Node. Returns the homes of those that cannot go there."""
        fits = partial(self.cluster.layout.has, self._fitting)
        return [home for home in homes if not (fits(home) and self._take(self.cluster.layout.node(home)))]

    def place(self, homes: Sequence[str]) -> list[str]:
        """Returns the homes of the pods that find no Node."""
        left = list(homes)
        while left:
            before = len(left)
            left = self.go_home(left)
            if len(left) < before and self.spec.spread:
                continue  # Filling one domain can open another.
            for node in self.cluster.layout.members(self._with_room() & self._worth_trying()):
                while left and self._take(node):
                    left.pop()
                if not left:
                    break
            if len(left) == before or not self.spec.spread:
                break
        return left

    def why_not(self) -> str:
        """Why the first Node turns the pod away. A Node with room gives a more useful reason than a full one."""
        node = next(self.cluster.layout.members(self._with_room() or self._fitting), None)
        return self._obstacle(node) if node else "no Node is left to it"

    def _with_room(self) -> NodeSet:
        return self._fitting & ~self.cluster.too_full[self.spec.requests]

    def _worth_trying(self) -> NodeSet:
        """A pod that has companions can start only near them."""
        layout = self.cluster.layout
        near = (layout.meeting(Requirement(key, "in", (value,))) for key, value in self.companions)
        return union(near) if self.companions else layout.every

    def _obstacle(self, node: Node) -> str:
        return next((reason for check in CHECKS if (reason := check(self, node))), "")

    def _take(self, node: Node) -> bool:
        if self._obstacle(node):
            if lacks_room(self, node):
                self.cluster.too_full[self.spec.requests] |= self.cluster.layout.only(node.name)
            return False
        self.places[node.name] += 1
        if self._takes_room:
            self.cluster.add(Pods(self.spec, node.name))
        for domains in self.domains:
            domains.add(node)
        for term in self.spec.anti_affinity:
            if term.selects(self.spec):
                self._bar(term, node)
        self._note_companion(self.spec, node)
        return True

    def _bar(self, term: PodTerm, node: Node) -> None:
        if term.topology_key in node.labels:  # A Node without the key never conflicts.
            self.barred[term.topology_key].add(node.labels[term.topology_key])

    def _note_companion(self, spec: PodSpec, node: Node) -> None:
        if self.spec.affinity and all(term.selects(spec) for term in self.spec.affinity):
            keys = (term.topology_key for term in self.spec.affinity)
            self.companions.update((key, node.labels[key]) for key in keys if key in node.labels)


def lacks_room(turn: _Turn, node: Node) -> str:
    """Only what a pod requests is checked, and the number of pods. An exact fit passes."""
    if not node.allocatable:
        return ""
    used = turn.cluster.used[node.name].resources
    for resource, amount in (("pods", 1000), *turn.spec.requests):
        if used[resource] + amount > node.allocatable.get(resource, 0):
            is_count = resource == "pods"
            return (
                "the Nodes that are left take no more pods" if is_count else f"too little {resource} is left"
            )
    return ""


def port_is_taken(turn: _Turn, node: Node) -> str:
    for ours in turn.spec.ports:
        for theirs in turn.cluster.used[node.name].ports:
            share_an_address = ours.address == theirs.address or not (ours.address and theirs.address)
            if share_an_address and (ours.number, ours.protocol) == (theirs.number, theirs.protocol):
                return f"the host port {ours.number} is taken on the Nodes that are left"
    return ""


def attaches_no_more(turn: _Turn, node: Node) -> str:
    if not turn.spec.attachments:
        return ""
    used = turn.cluster.used[node.name]
    for driver, more in used.to_attach(turn.spec).items():
        limit = turn.cluster.volume_limits[driver].get(node.name)
        if limit is not None and used.volumes[driver] + more > limit:
            return f"the Nodes that are left can attach no more volumes of {quote(driver)}"
    return ""


def is_repelled(turn: _Turn, node: Node) -> str:
    for key, values in turn.barred.items():
        if node.labels.get(key) in values:
            is_own = any(
                term.topology_key == key and term.selects(turn.spec) for term in turn.spec.anti_affinity
            )
            place = "Node" if key == "kubernetes.io/hostname" else key
            return f"they need a {place} each" if is_own else "pod anti-affinity bars the Nodes that are left"
    return ""


def lacks_companion(turn: _Turn, node: Node) -> str:
    terms = turn.spec.affinity
    # The first of a set of pods that attract each other may start anywhere.
    if not turn.companions and all(term.selects(turn.spec) for term in terms):
        return ""
    if all((term.topology_key, node.labels[term.topology_key]) in turn.companions for term in terms):
        return ""
    return "no Node that is left is near the pods that its affinity asks for"


def is_too_uneven(turn: _Turn, node: Node) -> str:
    for domains in turn.domains:
        if not domains.allows(node):
            return f"its spread over {domains.spread.term.topology_key} allows no more"
    return ""


CHECKS: tuple[Callable[[_Turn, Node], str], ...] = (
    lacks_room,
    port_is_taken,
    attaches_no_more,
    is_repelled,
    lacks_companion,
    is_too_uneven,
)
"""Each says why a Node that fits by its labels and taints still cannot take a pod, or says nothing."""
