"""Compares the Nodes before and after some changes, and says what that does to each workload."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

from labelprop.model.objects import Node
from labelprop.model.workloads import Edit, Impact, Placement, Workload, Workloads
from labelprop.safety.workloads.fit import can_affect, fits, is_stopped

Names = frozenset[str]
Item = TypeVar("Item")


class Layout:
    """The cluster's Nodes at one moment. A departing Node, or one that still awaits its labels, is no refuge."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes
        self._fitting: dict[Placement, Names] = {}
        self._distinct: dict[Names, Names] = {}

    def fitting(self, placement: Placement) -> Names:
        if placement not in self._fitting:
            names = frozenset(node.name for node in self._candidates(placement) if fits(placement, node))
            self._fitting[placement] = self._distinct.setdefault(names, names)  # Most are one of a few pools.
        return self._fitting[placement]

    def _candidates(self, placement: Placement) -> Collection[Node]:
        """Saves trying every Node for each of many pods that are tied to a few, as by a local volume."""
        candidates = self._refuges
        for choice in (*placement.selection, *placement.volumes):
            requirements = choice[0].labels if len(choice) == 1 else ()
            for key, operator, values in requirements:
                if operator == "in":
                    having = [node for value in set(values) for node in self._by_label.get((key, value), ())]
                    candidates = min(candidates, having, key=len)
        return candidates

    @cached_property
    def _refuges(self) -> list[Node]:
        return [node for node in self.nodes.values() if not (node.departing or node.joining)]

    @cached_property
    def _by_label(self) -> Mapping[tuple[str, str], list[Node]]:
        index = defaultdict(list)
        for node in self._refuges:
            for label in node.labels.items():
                index[label].append(node)
        return index


@dataclass(frozen=True, slots=True)
class Effect:
    """An impact, with the Nodes behind its figures."""

    impact: Impact
    lost: Names
    """The Nodes that the workload fits now, and then no longer."""
    stopped: Mapping[str, int]
    """Its stopped pods, by Node."""
    needs: Names
    """The Nodes that it gains, if it would be harmed without them."""


class _Move(NamedTuple):
    """What the changes do to pods of one placement."""

    before: Names
    after: Names
    lost: Names
    gained: Names
    causes: frozenset[Edit]


def effects(
    workloads: Workloads, before: Layout, after: Layout, edits: Mapping[str, Collection[Edit]]
) -> dict[Workload, Effect]:
    """`edits` has what differs between the two layouts, by Node. Workloads that they leave alone are left out."""
    nodes_by_edit = defaultdict(set)
    for name, of_node in edits.items():
        for edit in of_node:
            nodes_by_edit[edit].add(name)

    @cache
    def difference(these: Names, those: Names) -> Names:
        return these - those

    @cache
    def move(placement: Placement) -> _Move:
        was = before.fitting(placement)
        now = after.fitting(placement)
        causes = frozenset(edit for edit in nodes_by_edit if can_affect(edit, placement))
        if placement.unknown:  # Any Node with such an edit may be one that it needs.
            lost = frozenset(name for edit in causes for name in nodes_by_edit[edit])
            return _Move(was, now, lost, frozenset(), causes)
        return _Move(was, now, difference(was, now), difference(now, was), causes)

    pods: dict[Workload, dict[Placement, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for workload, placement in workloads.daemon_sets.items():
        pods[workload][placement] = Counter()
    for (workload, node, placement), count in workloads.pods.items():
        pods[workload][placement][node] += count

    found = {}
    for workload, by_placement in pods.items():
        moves = {placement: move(placement) for placement in by_placement}
        if not any(move.causes for move in moves.values()):
            continue
        is_daemon_set = workload in workloads.daemon_sets
        stopped, at_risk = _disturbed_pods(by_placement, before, after, edits.keys(), is_daemon_set)
        lost = _union(move.lost for move in moves.values())
        unknown = next((p.unknown for p, move in moves.items() if p.unknown and move.causes), "")
        is_harmed = any(_is_harm(len(m.before), len(m.after), is_daemon_set) for m in moves.values())
        needy = (
            m for m in moves.values() if _is_harm(len(m.before), len(m.before) - len(m.lost), is_daemon_set)
        )
        causes = (
            edit
            for edit in _union(move.causes for move in moves.values())
            if not (
                nodes_by_edit[edit].isdisjoint(lost) and nodes_by_edit[edit].isdisjoint(stopped + at_risk)
            )
        )
        impact = Impact(
            workload,
            nodes_before=len(_union(move.before for move in moves.values())),
            nodes_after=len(_union(move.after for move in moves.values())),
            pods_stopped=stopped.total(),
            pods_at_risk=at_risk.total(),
            harmed=is_harmed or bool(unknown),
            causes=tuple(sorted(causes, key=str)),
            unknown=unknown,
        )
        found[workload] = Effect(impact, lost, stopped, _union(move.gained for move in needy))
    return found


def _is_harm(nodes_before: int, nodes_after: int, is_daemon_set: bool) -> bool:
    if is_daemon_set:
        return 2 * nodes_after < nodes_before
    return nodes_before > 0 and nodes_after == 0


def _disturbed_pods(
    pods: Mapping[Placement, Counter[str]],
    before: Layout,
    after: Layout,
    changed: Collection[str],
    is_daemon_set: bool,
) -> tuple[Counter[str], Counter[str]]:
    """One workload's pods that are stopped, and those that are at risk, each by Node."""
    stopped: Counter[str] = Counter()
    at_risk: Counter[str] = Counter()
    for placement, by_node in pods.items():
        for name, count in by_node.items():
            if name not in changed or placement.unknown:
                continue
            old = before.nodes[name]
            new = after.nodes[name]
            if is_stopped(placement, old, new, of_daemon_set=is_daemon_set):
                stopped[name] += count
            elif fits(placement, old) and not fits(placement, new):
                at_risk[name] += count
    return stopped, at_risk


def _union(sets: Iterable[frozenset[Item]]) -> frozenset[Item]:
    """Most workloads have one placement, and then share its set."""
    first, *others = [*sets] or [frozenset()]
    return first.union(*others) if others else first
