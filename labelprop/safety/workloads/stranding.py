"""Finds the workloads of which fewer pods could start, if all were made again. DaemonSets are judged elsewhere."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from labelprop.model.workloads import Edit, Harm, Pods, PodSpec, PodTerm, Workload, WorkloadName, Workloads
from labelprop.safety.workloads.arrivals import Arrival, Arrivals, missing_pods, taking_its_place
from labelprop.safety.workloads.difference import Difference
from labelprop.safety.workloads.effect import Edits, Effect, made_on, merge
from labelprop.safety.workloads.fit import NodeSet, union
from labelprop.safety.workloads.placed import PodIndex
from labelprop.safety.workloads.scheduling import Started, restart
from labelprop.safety.workloads.spread import counted_nodes
from labelprop.safety.workloads.wording import could_not_start

_REVISION = "pod-template-hash"


class _Outcome(NamedTuple):
    """How one workload starts again."""

    today: Started
    without_arrivals: Started
    """After the edits, if the DaemonSets that they bring took no room."""
    afterwards: Started


class Stranding:
    def __init__(
        self,
        workloads: Workloads,
        difference: Difference,
        arrivals: Arrivals,
        found: Mapping[WorkloadName, Effect],
    ) -> None:
        self._workloads = workloads
        self._difference = difference
        self._arrivals = arrivals
        self._found = found
        self._movable = {n: e for n, e in found.items() if not (e.workload.template or e.unknown)}
        self._suspects = {
            n: edits for n, e in self._movable.items() if (edits := self._may_strand(e) or self._may_start(e))
        }
        """For each workload that the edits may move or strand by themselves, the edits that would be the cause."""
        self._suspects |= dict(self._followers())
        self._suspects |= dict(self._bystanders())

    def add_harm(self) -> None:
        """First what the edits do by themselves, and then what the DaemonSets that they bring add to that."""
        movable = [effect.workload for effect in self._movable.values()]
        self._judge_together([w for w in movable if w.name in self._suspects], [])
        if arriving := [arrival.pod for arrival in self._arrivals.all]:
            near = (w for w in movable if w.name in self._suspects or self._fitting(w) & self._arrivals.nodes)
            self._judge_together(sorted(near, key=self._keeps_its_place_first), arriving)

    def _judge_together(self, restarted: Sequence[Workload], arriving: Sequence[Pods]) -> None:
        """Judges twice: without the Nodes that take no pods just now, and as if those had come back."""
        if not restarted:
            return
        before = self._difference.before
        after = self._difference.after
        extras = {workload.name: _extra_pod(workload) for workload in restarted if workload.surges}
        views = [(before.serving, after.serving), (before.may_serve, after.may_serve)]
        for open_before, open_after in dict.fromkeys(views):
            outcomes = self._restart([*restarted, *extras.values()], arriving, open_before, open_after)
            for workload in restarted:
                has_no_node = any(
                    before.fitting(spec) & open_before and not after.fitting(spec) & open_after
                    for spec in {pods.spec for pods in workload.remade}
                )
                self._judge(workload, outcomes[workload.name], has_no_node=has_no_node)
            for name, extra in extras.items():
                self._report_rollout(self._found[name], outcomes[extra.name])

    def _restart(
        self,
        restarted: Sequence[Workload],
        arriving: Sequence[Pods],
        open_before: NodeSet,
        open_after: NodeSet,
    ) -> dict[WorkloadName, _Outcome]:
        """A DaemonSet's pod that already waits for a place gets it first, so harm that comes in steps is seen too."""
        before = self._difference.before
        after = self._difference.after
        effects = self._found.values()
        waiting = [pod for e in effects for pod in missing_pods(e.workload, before, e.before)]
        still_waiting = [pod for e in effects for pod in missing_pods(e.workload, after, e.before & e.after)]
        waiting = _not_outranked(waiting, restarted)
        still_waiting = _not_outranked(still_waiting, restarted)
        remaining = self._arrivals.remaining()
        today = restart(restarted, self._workloads, before, open_before, waiting)
        without = afterwards = restart(restarted, remaining, after, open_after, still_waiting)
        if arriving:
            afterwards = restart(restarted, remaining, after, open_after, chain(arriving, still_waiting))
        return {name: _Outcome(today[name], without[name], afterwards[name]) for name in today}

    def _judge(self, workload: Workload, outcome: _Outcome, *, has_no_node: bool) -> None:
        started = outcome.afterwards
        if has_no_node or started.number < outcome.today.number:
            edits, reason = self._cause(workload, outcome)
            why = could_not_start(workload, started.number, reason)
            self._found[workload.name].add_harm(Harm.STRANDED, edits, why)

    def _report_rollout(self, effect: Effect, extra: _Outcome) -> None:
        """Its pods still run, and can be made again, so this holds nothing."""
        if extra.today.number and not extra.afterwards.number and not effect.harm:
            edits, reason = self._cause(effect.workload, extra)
            merge(effect.involved, edits)
            effect.why = f"its next rolling update would have no place for its extra pod: {reason}"

    def _cause(self, workload: Workload, outcome: _Outcome) -> tuple[Edits, str]:
        edits = dict(self._suspects.get(workload.name, {}))
        reason = outcome.afterwards.reason
        if outcome.afterwards.number < outcome.without_arrivals.number:
            rivals = self._rivals(workload, outcome)
            merge(edits, self._arrivals.causes(rivals))
            reason += f", since {taking_its_place(rivals)}"
        return edits, reason

    def _rivals(self, workload: Workload, outcome: _Outcome) -> list[Arrival]:
        """The new pods on the Nodes where fewer of its own start.

        If there are none, they take its place by displacing other pods, and we cannot tell which of them does.
        """
        fewer = outcome.without_arrivals.places - outcome.afterwards.places
        arrivals = self._arrivals
        return arrivals.on(fewer) or [a for a in arrivals.all if a.obstacle or a.preempted] or arrivals.all

    def _keeps_its_place_first(self, workload: Workload) -> tuple[int, int]:
        """Pods of equal priority restart in any order. At worst, the one with the fewest other Nodes comes last."""
        priority = max((pods.spec.priority for pods in workload.remade), default=0)
        return -priority, -self._fitting(workload).bit_count()

    def _fitting(self, workload: Workload) -> NodeSet:
        return union(map(self._difference.after.fitting, {pods.spec for pods in workload.remade}))

    def _may_strand(self, effect: Effect) -> Edits:
        difference = self._difference
        if effect.lost:
            return made_on(effect.lost, effect.involved)
        # A spread constraint, for one, can break with no Node lost.
        suspects: dict[Edit, NodeSet] = {}
        for spec in {pods.spec for pods in effect.workload.remade if pods.spec.depends_on_other_pods}:
            merge(suspects, difference.mentioned_by(spec))
            for spread in (spread for spread in spec.spread if spread.honours_taints):
                was = counted_nodes(spread, spec, difference.before)
                now = counted_nodes(spread, spec, difference.after)
                merge(suspects, difference.against(spec, was & ~now))
                merge(suspects, difference.bringing(spec, now & ~was))
        return suspects

    def _may_start(self, effect: Effect) -> Edits:
        """The edits that give a Node to its pods that wait, which then share the room with those that are displaced."""
        difference = self._difference
        edits: dict[Edit, NodeSet] = {}
        if not effect.workload.is_idle:
            for spec in {pods.spec for pods in effect.workload.remade if not pods.node}:
                gained = difference.after.fitting(spec) & ~difference.before.fitting(spec)
                merge(edits, difference.bringing(spec, gained))
        return edits

    def _bystanders(self) -> Iterator[tuple[WorkloadName, Edits]]:
        """Workloads that sleep or have a pod with no Node. The edits may put other pods in the place that they need."""
        causes: dict[Edit, NodeSet] = {}
        filled: dict[Edit, NodeSet] = {}
        for name, edits in self._suspects.items():
            if not (workload := self._found[name].workload).is_idle:
                merge(causes, edits)
                merge(filled, dict.fromkeys(edits, self._fitting(workload)))
        for name, effect in self._movable.items():
            needs_a_place = effect.workload.is_idle or any(not pods.node for pods in effect.workload.remade)
            is_bystander = needs_a_place and name not in self._suspects
            if is_bystander and (near := made_on(self._fitting(effect.workload), filled)):
                yield name, {edit: causes[edit] for edit in near}

    def _followers(self) -> Iterator[tuple[WorkloadName, Edits]]:
        """Workloads that must run near pods which the edits may move."""
        moving: dict[PodSpec, dict[Edit, NodeSet]] = defaultdict(dict)
        for name, edits in self._suspects.items():
            for spec in {pods.spec for pods in self._found[name].workload.remade}:
                merge(moving[spec], edits)
        index = PodIndex()
        for spec in moving:
            index.add(Pods(spec, ""))
        for name, effect in self._movable.items():
            causes: dict[Edit, NodeSet] = {}
            for term in {term for pods in effect.workload.remade for term in pods.spec.affinity}:
                for companion in index.selected_by(term):
                    merge(causes, moving[companion.spec])
            if causes and name not in self._suspects:
                yield name, causes


def _not_outranked(waiting: Sequence[Pods], restarted: Sequence[Workload]) -> list[Pods]:
    """A pod that would preempt the waiting one keeps its place. To count that place as lost would hide new harm."""
    highest: dict[str, int] = {}
    for spec, node, _, _ in (pods for workload in restarted for pods in workload.pods if pods.spec.preempts):
        highest[node] = max(spec.priority, highest.get(node, spec.priority))
    return [pod for pod in waiting if pod.spec.priority >= highest.get(pod.node, pod.spec.priority)]


def _extra_pod(workload: Workload) -> Workload:
    """The first pod of a rolling update. Like a workload with no pod, it needs a place and takes none from others.

    It is of a new revision, so a term that looks only at its own revision finds no pod.
    """
    spec = workload.remade[0].spec
    spec = spec._replace(
        labels=tuple(label for label in spec.labels if label[0] != _REVISION),
        anti_affinity=tuple(term for term in spec.anti_affinity if not _is_by_revision(term)),
        spread=tuple(spread for spread in spec.spread if not _is_by_revision(spread.term)),
    )
    return Workload(workload.name._replace(kind=""), remade=(Pods(spec, ""),), is_idle=True)


def _is_by_revision(term: PodTerm) -> bool:
    return any(requirement.key == _REVISION for requirement in term.selector or ())
