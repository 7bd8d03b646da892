"""Topology spread constraints, as the scheduler counts them."""

from collections import Counter

from labelprop.model.objects import Node
from labelprop.model.workloads import PodSpec, Spread
from labelprop.safety.workloads.fit import Layout, NodeSet
from labelprop.safety.workloads.placed import PodIndex


def counted_nodes(spread: Spread, spec: PodSpec, layout: Layout) -> NodeSet:
    """The Nodes that make up the constraint's domains. The pod need not fit them."""
    nodes = layout.selected(spec) if spread.honours_affinity else layout.every
    if spread.honours_taints:
        nodes &= layout.tolerated(spec)
    for each in spec.spread:
        nodes &= layout.having(each.term.topology_key)
    return nodes


class Domains:
    """The pods that one spread constraint counts, for each value of its topology key."""

    def __init__(
        self, spread: Spread, spec: PodSpec, layout: Layout, open_nodes: NodeSet, placed: PodIndex
    ) -> None:
        eligible = counted_nodes(spread, spec, layout)
        if spread.honours_taints:
            eligible &= open_nodes
        self.spread = spread
        self.counts_itself = int(spread.term.selects(spec))
        self.counts: Counter[str] = Counter()
        for pods in placed.selected_by(spread.term):
            if layout.has(eligible, pods.node) and not pods.is_terminating:
                self.counts[self.of(layout.node(pods.node))] += pods.number
        self._domains = layout.count_values(spread.term.topology_key, eligible)
        self._domains_by_count = Counter(self.counts.values())
        self._domains_by_count[0] = self._domains - len(self.counts)

    def of(self, node: Node) -> str:
        return node.labels[self.spread.term.topology_key]

    def allows(self, node: Node) -> bool:
        least = min(+self._domains_by_count, default=0) if self._domains >= self.spread.min_domains else 0
        return self.counts[self.of(node)] + self.counts_itself - least <= self.spread.max_skew

    def add(self, node: Node) -> None:
        count = self.counts[self.of(node)]
        self._domains_by_count[count] -= 1
        self._domains_by_count[count + self.counts_itself] += 1
        self.counts[self.of(node)] = count + self.counts_itself
