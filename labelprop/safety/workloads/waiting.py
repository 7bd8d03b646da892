"""What a pod that waits for a Node does to pods of lower priority, once the edits give it a Node that is full.

It preempts them. If it may not preempt, it is still first in the queue, and takes the place of the next that restarts.
Pods of its own priority are safe from it, so more Nodes for a workload that is short of room are no harm.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from labelprop.model.workloads import Harm, Pods, PodSpec, Workload, WorkloadName
from labelprop.safety.workloads.arrivals import Arrival, Arrivals, Resident, taking_its_place
from labelprop.safety.workloads.difference import Difference
from labelprop.safety.workloads.effect import Effect
from labelprop.safety.workloads.fit import NodeSet
from labelprop.safety.workloads.scheduling import Started, restart


class WaitingPods:
    """It goes on placing pods where `arrivals` left off."""

    def __init__(
        self, difference: Difference, arrivals: Arrivals, found: Mapping[WorkloadName, Effect]
    ) -> None:
        self._before = difference.before
        self._after = difference.after
        self._arrivals = arrivals
        self._found = found
        self._placed = [arrival.pod for arrival in arrivals.all]

    def add_harm(self) -> None:
        displacing: list[Arrival] = []
        for _, equals in groupby(sorted(self._with_a_new_node(), key=_priority, reverse=True), _priority):
            for owner, pods in self._left_without_room(list(equals)):
                displacing += self._displace(owner, pods)
        self._arrivals.add_stopped(arrival for arrival in displacing if arrival.pod.spec.preempts)
        self._add_stranded(displacing)

    def _with_a_new_node(self) -> Iterator[Resident]:
        every = (pods for effect in self._found.values() for pods in effect.workload.pods)
        lowest = min((pods.spec.priority for pods in every), default=0)
        for name, effect in self._found.items():
            if not (effect.workload.template or effect.workload.is_idle):
                for pods in effect.workload.remade:
                    if not pods.node and pods.spec.priority > lowest and self._gained_by(pods.spec):
                        yield Resident(name, pods)

    def _gained_by(self, spec: PodSpec) -> NodeSet:
        """Those that are cordoned or down count too, since they may come back."""
        return self._after.fitting(spec) & self._after.may_serve & ~self._before.fitting(spec)

    def _left_without_room(self, waiting: Sequence[Resident]) -> Iterator[Resident]:
        """Places those that find room anywhere, and gives the others."""
        tries = self._start([pods for _, pods in waiting], self._after.serving)
        for (owner, pods), started in zip(waiting, tries, strict=True):
            for node in started.places.elements():
                self._settle(Arrival(owner, Pods(pods.spec, node)))
            if started.number < pods.number:
                yield Resident(owner, pods._replace(number=pods.number - started.number))

    def _displace(self, owner: WorkloadName, pods: Pods) -> Iterator[Arrival]:
        """Like the scheduler, it chooses the Node whose victims matter least."""

        def on(node: str) -> Arrival:
            pod = Pods(pods.spec, node)
            return Arrival(owner, pod, preempted=self._arrivals.victims(pod))

        choices = {node: on(node) for node in self._worth_clearing(pods.spec)}
        for _ in range(pods.number):
            if not (arrival := min((a for a in choices.values() if a.preempted), key=_cost, default=None)):
                return
            self._settle(arrival)
            choices[arrival.pod.node] = on(arrival.pod.node)
            yield arrival

    def _worth_clearing(self, spec: PodSpec) -> list[str]:
        """Its new Nodes, but for those that its pod affinity or its spread rules out however much room they have."""
        nodes = [node.name for node in self._after.members(self._gained_by(spec))]
        if not (spec.affinity or spec.spread):
            return nodes
        small = spec._replace(requests=(), ports=(), attachments=(), anti_affinity=())
        tries = self._start([Pods(small, node) for node in nodes], self._after.may_serve, takes_room=False)
        return [node for node, started in zip(nodes, tries, strict=True) if node in started.places]

    def _settle(self, arrival: Arrival) -> None:
        self._arrivals.settle(arrival)
        self._placed.append(arrival.pod)

    def _add_stranded(self, displacing: Sequence[Arrival]) -> None:
        displaced = [
            (a, victim) for a in displacing for victim in a.preempted if not victim.pod.is_terminating
        ]
        tries = self._start([victim.pod for _, victim in displaced], self._after.serving)
        for (arrival, victim), started in zip(displaced, tries, strict=True):
            effect = self._found[victim.owner]
            if effect.workload.remade and (self._arrivals.has_no_other_node(victim) or not started.number):
                why = f"its pod could not start again: {taking_its_place([arrival])}"
                effect.add_harm(Harm.STRANDED, self._arrivals.causes([arrival]), why)

    def _start(self, new: Sequence[Pods], open_nodes: NodeSet, *, takes_room: bool = True) -> list[Started]:
        """Beside all the pods that stay where they are."""
        if not new:
            return []
        each = [
            Workload(WorkloadName("", "", str(number)), remade=(pods,), is_idle=not takes_room)
            for number, pods in enumerate(new)
        ]
        started = restart(each, self._arrivals.remaining(), self._after, open_nodes, self._placed)
        return [started[workload.name] for workload in each]


def _priority(resident: Resident) -> int:
    return resident.pod.spec.priority


def _cost(arrival: Arrival) -> tuple[int, int]:
    return max(map(_priority, arrival.preempted)), len(arrival.preempted)
