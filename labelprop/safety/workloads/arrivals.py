"""What happens on a Node when a DaemonSet gains it.

The new pod can run nowhere else. If the room or a host port is taken, the scheduler deletes pods of lower priority.
If that does not help, the pod waits, and takes the place of the next pod that restarts there.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from labelprop.model.workloads import Edit, Harm, Pods, Workload, WorkloadName, Workloads
from labelprop.safety.workloads.difference import Difference
from labelprop.safety.workloads.effect import Edits, Effect, merge
from labelprop.safety.workloads.fit import Layout, NodeSet, union
from labelprop.safety.workloads.scheduling import restart
from labelprop.safety.workloads.wording import place_taken


class Resident(NamedTuple):
    """One pod on a Node."""

    owner: WorkloadName
    pod: Pods


class Arrival(NamedTuple):
    """A pod that comes to a Node because of the edits."""

    owner: WorkloadName
    pod: Pods
    obstacle: str = ""
    """What keeps it from starting at once."""
    preempted: tuple[Resident, ...] = ()
    crowded_out: tuple[Resident, ...] = ()
    """The pods that could not start again beside it, and have no other Node."""


class Arrivals:
    """The DaemonSet pods that the edits bring, each placed on its Node, in the order of their priority."""

    def __init__(
        self, workloads: Workloads, difference: Difference, found: Mapping[WorkloadName, Effect]
    ) -> None:
        self._workloads = workloads
        self._difference = difference
        self._found = found
        self._static: dict[str, list[Pods]] = defaultdict(list)
        for pods in workloads.static_pods:
            self._static[pods.node].append(pods)
        self._residents: dict[str, list[Resident]] = defaultdict(list)
        """The pods that stay, on the Nodes with an edit."""
        self._gone: Counter[Resident] = Counter()
        self._find_residents()
        coming = [
            Resident(name, pod)
            for name, effect in found.items()
            for pod in missing_pods(effect.workload, difference.after, effect.gained)
        ]
        self.all = [self._place(*new) for new in sorted(coming, key=_most_important_first)]
        self.nodes = union(difference.after.only(arrival.pod.node) for arrival in self.all)
        self.of: dict[WorkloadName, list[Arrival]] = defaultdict(list)
        self._on: dict[str, list[Arrival]] = defaultdict(list)
        for arrival in self.all:
            self.of[arrival.owner].append(arrival)
            self._on[arrival.pod.node].append(arrival)

    def on(self, nodes: Iterable[str]) -> list[Arrival]:
        return [arrival for node in nodes for arrival in self._on.get(node, ())]

    def causes(self, arrivals: Iterable[Arrival]) -> Edits:
        """The edits that bring these pods to their Nodes."""
        edits: dict[Edit, NodeSet] = {}
        for arrival in arrivals:
            node = self._difference.after.only(arrival.pod.node)
            merge(edits, self._difference.bringing(arrival.pod.spec, node))
        return edits

    def remaining(self) -> Workloads:
        """The workloads, without the pods that a DaemonSet's controller deletes and those that are preempted."""
        losing = {resident.owner for resident in self._gone}

        def left_of(workload: Workload) -> Iterator[Pods]:
            for pods in workload.pods:
                gone = self._gone[Resident(workload.name, pods._replace(number=1))]
                if pods.number > gone:
                    yield pods._replace(number=pods.number - gone)

        every = (replace(w, pods=tuple(left_of(w))) if w.name in losing else w for w in self._workloads.all)
        return replace(self._workloads, all=tuple(every))

    def add_harm(self) -> None:
        self.add_stopped(self.all)
        stranding: dict[WorkloadName, list[Arrival]] = defaultdict(list)
        for arrival in self.all:
            for owner, _ in arrival.crowded_out:
                stranding[owner].append(arrival)
        for owner, arrivals in stranding.items():
            why = f"its pod could not start again: {taking_its_place(arrivals)}"
            self._found[owner].add_harm(Harm.STRANDED, self.causes(arrivals), why)

    def add_stopped(self, preempting: Iterable[Arrival]) -> None:
        """A pod with a priority below zero is there to be preempted, so it does not count as stopped."""
        stopping: dict[WorkloadName, list[Arrival]] = defaultdict(list)
        for arrival in preempting:
            for owner, pod in arrival.preempted:
                if pod.spec.priority >= 0 and not pod.is_terminating:
                    stopping[owner].append(arrival)
        for owner, arrivals in stopping.items():
            effect = self._found[owner]
            effect.stopped |= Counter(arrival.pod.node for arrival in arrivals)
            effect.add_harm(Harm.STOPPED, self.causes(arrivals), taking_its_place(arrivals))

    def victims(self, pod: Pods) -> tuple[Resident, ...]:
        """As the scheduler chooses: it takes all pods of lower priority away, and puts back as many as it can."""
        residents = self._residents[pod.node]
        lower = [resident for resident in residents if resident.pod.spec.priority < pod.spec.priority]
        staying = [resident for resident in residents if resident.pod.spec.priority >= pod.spec.priority]
        if not lower or self._obstacle(_alone(pod), staying):
            return ()
        return self._left_over(_alone(pod), staying, lower)

    def settle(self, arrival: Arrival) -> None:
        """Its pod takes the place of those that it preempts."""
        residents = self._residents[arrival.pod.node]
        for victim in arrival.preempted:
            residents.remove(victim)
        self._gone.update(arrival.preempted)
        residents.append(Resident(arrival.owner, arrival.pod))

    def _find_residents(self) -> None:
        after = self._difference.after
        changed = self._difference.changed
        for resident in _residents(self._workloads, after, changed):
            effect = self._found[resident.owner]
            if effect.workload.template and resident.pod.node in effect.stopped:
                self._gone[resident] += 1
            else:
                self._residents[resident.pod.node].append(resident)
        # A DaemonSet's pod that is being made again is about to be back, so its place is not free.
        for name, effect in self._found.items():
            for pod in missing_pods(effect.workload, after, effect.before & effect.after & changed):
                if not self._obstacle(pod, self._residents[pod.node]):
                    self._residents[pod.node].append(Resident(name, pod))

    def _place(self, owner: WorkloadName, pod: Pods) -> Arrival:
        residents = self._residents[pod.node]
        arrival = Arrival(owner, pod)
        if obstacle := self._obstacle(pod, residents):
            if not (pod.spec.preempts and (victims := self.victims(pod))):
                return Arrival(owner, pod, obstacle, crowded_out=self._crowded_out(_alone(pod), residents))
            obstacle = self._obstacle(pod, (Counter(residents) - Counter(victims)).elements())
            arrival = Arrival(owner, pod, obstacle, victims, tuple(filter(self.has_no_other_node, victims)))
        self.settle(arrival)
        return arrival

    def _crowded_out(self, pod: Pods, residents: Sequence[Resident]) -> tuple[Resident, ...]:
        if self._obstacle(pod, ()):
            return ()
        return self._left_over(pod, (), filter(self.has_no_other_node, residents))

    def has_no_other_node(self, resident: Resident) -> bool:
        """True of a DaemonSet's pod, and assumed of a pod that we cannot interpret. `stranding` judges other pods."""
        effect = self._found[resident.owner]
        if effect.workload.template:
            return self._difference.after.has(effect.before & effect.after, resident.pod.node)
        return bool(effect.unknown)

    def _left_over(
        self, pod: Pods, staying: Iterable[Resident], others: Iterable[Resident]
    ) -> tuple[Resident, ...]:
        """Adds the others, the most important first, as long as the pod still fits. Returns the rest."""
        kept = list(staying)
        left_over = []
        for resident in sorted(others, key=_most_important_first):
            if self._obstacle(pod, [*kept, resident]):
                left_over.append(resident)
            else:
                kept.append(resident)
        return tuple(left_over)

    def _obstacle(self, pod: Pods, residents: Iterable[Resident]) -> str:
        """Why the pod cannot start beside these pods and its Node's static ones, or nothing if it can."""
        layout = self._difference.after
        neighbours = (*self._static[pod.node], *(resident.pod for resident in residents))
        one_node = replace(self._workloads, all=(), static_pods=neighbours)
        new = Workload(WorkloadName("Pod", pod.spec.namespace, "new"), remade=(pod,))
        return restart([new], one_node, layout, layout.only(pod.node))[new.name].reason


def taking_its_place(arrivals: Sequence[Arrival]) -> str:
    return place_taken((arrival.owner for arrival in arrivals), (arrival.pod.node for arrival in arrivals))


def missing_pods(workload: Workload, layout: Layout, nodes: NodeSet) -> Iterator[Pods]:
    """The pods that a DaemonSet lacks on these Nodes. One that outlasted a NoSchedule taint is not made twice."""
    if not (workload.template and nodes):
        return
    missing = nodes & ~union(layout.only(pods.node) for pods in workload.pods)
    for pods in workload.remade:
        for node in layout.members(missing):
            yield Pods(pods.spec, node.name)


def _alone(pod: Pods) -> Pods:
    """We look at one Node, so we cannot tell that the pod's affinity or spread keeps it away. Assume it does not."""
    return pod._replace(spec=pod.spec._replace(affinity=(), spread=()))


def _residents(workloads: Workloads, layout: Layout, nodes: NodeSet) -> Iterator[Resident]:
    for workload in workloads.all:
        for pods in workload.pods:
            if layout.has(nodes, pods.node):
                yield from [Resident(workload.name, pods._replace(number=1))] * pods.number


def _most_important_first(resident: Resident) -> tuple[int, bool]:
    """Among pods of equal priority the scheduler spares the oldest, but we do not know their ages.

    A pod that is leaving anyway comes last.
    """
    return -resident.pod.spec.priority, resident.pod.is_terminating
