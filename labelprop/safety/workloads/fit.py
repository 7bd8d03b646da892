"""Which Nodes a pod fits by their labels and taints, as the scheduler and the controllers judge it.

A set of Nodes is an integer with one bit for each. So a selector costs a few operations on integers, and not a look
at every Node, and a large cluster with many kinds of pod stays quick.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_

from labelprop.model.keys import NO_EXECUTE, Key
from labelprop.model.objects import Node, Taint
from labelprop.model.ownership import readable_claims
from labelprop.model.policy import is_short_lived_taint
from labelprop.model.selector import Requirement
from labelprop.model.workloads import Choice, PodSpec, Term, Toleration

NodeSet = int


class Layout:
    """The cluster's Nodes at one moment. Layouts that are compared must list the same Nodes in the same order."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.number = {node.name: number for number, node in enumerate(nodes)}
        self.every: NodeSet = (1 << len(nodes)) - 1
        self.may_serve = node_set(n for n, node in enumerate(nodes) if not (node.departing or node.gated))
        """The Nodes that take new pods, or will once they are back from maintenance or an outage."""
        self.serving = self.may_serve & node_set(n for n, node in enumerate(nodes) if _takes_pods_now(node))
        by_label: dict[str, dict[str, NodeSet]] = defaultdict(lambda: defaultdict(int))
        by_taints: dict[tuple[Taint, ...], list[int]] = defaultdict(list)
        for number, node in enumerate(nodes):
            for key, value in node.labels.items():
                by_label[key][value] |= 1 << number
            by_taints[_lasting_taints(node)].append(number)
        self._by_label = by_label
        self._untainted = node_set(by_taints.pop((), ()))
        self._by_taint_key: dict[str, list[tuple[tuple[Taint, ...], NodeSet]]] = defaultdict(list)
        for taints, numbers in by_taints.items():
            self._by_taint_key[taints[0].key.name].append((taints, node_set(numbers)))
        self._meeting: dict[Requirement, NodeSet] = {}

    def fitting(self, spec: PodSpec) -> NodeSet:
        """Where such a pod could start, whatever other pods there are."""
        fitting = self.selected(spec) & self.reaching_volumes(spec) & self.tolerated(spec)
        for key in spec.topology_keys:
            fitting &= self.having(key)
        return fitting

    def selected(self, spec: PodSpec) -> NodeSet:
        named = self.only(spec.node_name) if spec.node_name else self.every
        return named & self._satisfying(spec.selection)

    def reaching_volumes(self, spec: PodSpec) -> NodeSet:
        return self._satisfying(spec.volumes)

    def tolerated(self, spec: PodSpec) -> NodeSet:
        keys = {toleration.key for toleration in spec.tolerations}
        if spec.node_name or "" in keys:
            keys = set(self._by_taint_key)
        groups = (group for key in keys for group in self._by_taint_key.get(key, ()))
        return (
            union(nodes for taints, nodes in groups if all(_admits(spec, t) for t in taints))
            | self._untainted
        )

    def having(self, key: str) -> NodeSet:
        return self.meeting(Requirement(key, "exists"))

    def count_values(self, key: str, nodes: NodeSet) -> int:
        """How many different values this label has on these Nodes."""
        return sum(1 for having in self._by_label.get(key, {}).values() if having & nodes)

    def node(self, name: str) -> Node:
        return self.nodes[self.number[name]]

    def only(self, name: str) -> NodeSet:
        return 1 << self.number[name] if name in self.number else 0

    def has(self, nodes: NodeSet, name: str) -> bool:
        return name in self.number and bool(nodes >> self.number[name] & 1)

    def members(self, nodes: NodeSet) -> Iterator[Node]:
        while nodes:
            lowest = nodes & -nodes
            yield self.nodes[lowest.bit_length() - 1]
            nodes ^= lowest

    def _satisfying(self, choices: Iterable[Choice]) -> NodeSet:
        nodes = self.every
        for choice in choices:
            nodes &= union(map(self._meeting_term, choice))
        return nodes

    def _meeting_term(self, term: Term) -> NodeSet:
        nodes = self.every
        for requirement in term.labels:
            nodes &= self.meeting(requirement)
        for _, operator, names in term.name:
            named = union(map(self.only, names))
            nodes &= named if operator == "in" else ~named
        return nodes

    def meeting(self, requirement: Requirement) -> NodeSet:
        key, operator, values = requirement
        if operator in ("notin", "absent"):
            opposite = requirement._replace(operator="in" if operator == "notin" else "exists")
            return self.every & ~self.meeting(opposite)
        if requirement not in self._meeting:
            by_value: Mapping[str, NodeSet] = self._by_label.get(key, {})
            accepted = values if operator == "in" else filter(requirement.accepts, by_value)
            self._meeting[requirement] = union(by_value.get(value, 0) for value in accepted)
        return self._meeting[requirement]


def node_set(numbers: Iterable[int]) -> NodeSet:
    return union(1 << number for number in numbers)


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


def keeps_pods_off(taint: Key) -> bool:
    return taint.effect in ("NoSchedule", NO_EXECUTE)


def _lasting_taints(node: Node) -> tuple[Taint, ...]:
    """Short-lived taints say nothing about where a pod belongs, unless it is we who set them."""
    return tuple(
        Taint(key, value)
        for key, value, _ in node.taints
        if keeps_pods_off(key) and (not is_short_lived_taint(key) or key in readable_claims(node.owned))
    )


def toleration_of(spec: PodSpec, taint: Taint) -> Toleration | None:
    """The first that matches, which is the one that Kubernetes goes by."""
    return next((toleration for toleration in spec.tolerations if _matches(toleration, taint)), None)


def tolerates_by_key(spec: PodSpec, taint: Taint) -> bool:
    """A pod that names a taint is meant for the Nodes that have it. One that tolerates everything is not."""
    return any(toleration.key and _matches(toleration, taint) for toleration in spec.tolerations)


def is_evicted_by(spec: PodSpec, taint: Taint) -> bool:
    if taint.key.effect != NO_EXECUTE:
        return False
    toleration = toleration_of(spec, taint)
    return toleration is None or toleration.expires


def _admits(spec: PodSpec, taint: Taint) -> bool:
    """A pod with `nodeName` never meets the scheduler, so only an eviction keeps it off."""
    is_bypassed = bool(spec.node_name) and taint.key.effect != NO_EXECUTE
    return is_bypassed or toleration_of(spec, taint) is not None


def _matches(toleration: Toleration, taint: Taint) -> bool:
    return (
        toleration.key in ("", taint.key.name)
        and toleration.effect in ("", taint.key.effect)
        and toleration.value in (None, taint.value)
    )


def _takes_pods_now(node: Node) -> bool:
    """The taint not-ready only follows the Node's condition, so we go by the condition."""
    keys = (
        t.key for t in node.taints if keeps_pods_off(t.key) and t.key.name != "node.kubernetes.io/not-ready"
    )
    is_troubled = any(is_short_lived_taint(key) and key not in readable_claims(node.owned) for key in keys)
    return node.ready and not (node.cordoned or is_troubled)
