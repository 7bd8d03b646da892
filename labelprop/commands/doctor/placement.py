"""What `doctor` looks for in the workloads: pods that a missing label, or a taint of ours, keeps from starting."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from labelprop.commands.doctor.installation import Check, fail, ok, warn
from labelprop.model.keys import Key
from labelprop.model.objects import Node, Taint
from labelprop.model.ownership import readable_claims
from labelprop.model.selector import Requirement
from labelprop.model.text import count, some
from labelprop.model.workloads import DAEMON_SET, Choice, PodSpec, Workload, WorkloadName, Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import Layout, keeps_pods_off, toleration_of
from labelprop.safety.workloads.scheduling import restart


def check_own_pod(own: Mapping[WorkloadName, PodSpec], seen: Snapshot) -> Iterator[Check]:
    """If a taint of ours keeps our own pod off every Node, no labelprop is left running to remove the taint."""
    nodes = _Nodes(seen)
    for workload, spec in own.items():
        if nodes.today.fitting(spec):
            yield ok("own pod", f"{workload} fits a Node")
        elif found := nodes.closed_by_us(spec):
            name, taints = found
            command = seen.installation.kubectl("taint", "node", name, *(f"{t.key}-" for t in taints))
            yield fail(
                "own pod",
                f"{workload} fits no Node, because of our own taint {_spell(taints)}. To let it start: `{command}`. "
                "Then undo that taint at its source, or add it to the chart's tolerations, "
                "or the next pass puts it back.",
            )


def check_placement(workloads: Workloads, seen: Snapshot) -> Iterator[Check]:
    """A hold protects only today's Nodes. A replacement Node gets its server's labels, even if they are wrong."""
    if workloads.failure:
        yield warn("placement", f"not checked: {workloads.failure}")
        return
    nodes = _Nodes(seen)
    homeless = nodes.pending(workloads)
    for workload in workloads.all:
        for spec in dict.fromkeys(pods.spec for pods in workload.remade):
            if workload.is_ours or spec.unknown or nodes.today.fitting(spec):
                continue
            if found := nodes.closed_by_us(spec):
                homeless[workload.name] = f"fits no Node, because of our taint {_spell(found[1])}"
            elif keys := nodes.lacking_labels(spec):
                homeless[workload.name] = f"fits no Node, for want of the label {some(keys)}"
    if named := some([f"{name} {why}" for name, why in homeless.items()], 3):
        yield warn(
            "placement", f"{named}. Unless its pool is that small on purpose, check the servers' labels."
        )
    else:
        yield ok("placement", "no workload lacks a Node because of a label, or a taint of ours")


class _Nodes:
    def __init__(self, seen: Snapshot) -> None:
        nodes = [node for node in seen.nodes.values() if not node.departing]
        self._policy = seen.config.policy
        self.today = Layout(nodes)
        untainted = [replace(n, taints=tuple(set(n.taints) - set(_our_taints(n)))) for n in nodes]
        self._without_ours = Layout(untainted)

    def closed_by_us(self, spec: PodSpec) -> tuple[str, list[Taint]] | None:
        """A Node that the pod would fit without our taints, and those taints. Picks the Node with the fewest."""
        nodes = self.today.members(self._without_ours.fitting(spec))
        obstacles = ((n.name, [t for t in _our_taints(n) if not toleration_of(spec, t)]) for n in nodes)
        return min(obstacles, key=lambda found: (len(found[1]), found[0]), default=None)

    def lacking_labels(self, spec: PodSpec) -> set[str]:
        """The labels that the pod asks for and no Node has. Protected labels, such as the OS, are left out."""
        asked = [r for r in spec.requirements if not self._policy.protects(Key(r.key))]
        if self.today.selected(spec) & self.today.reaching_volumes(spec):
            return set()
        unmet = [r for r in asked if not self.today.meeting(r)]
        return set(map(_spell_label, unmet))

    def pending(self, workloads: Workloads) -> dict[WorkloadName, str]:
        """The workloads with a pending pod that a missing label, or a taint of ours, keeps from starting."""
        waiting = [workload for workload in workloads.all if _has_pending_pod(workload)]
        if not waiting:
            return {}
        eased = [
            replace(workload, remade=tuple(p._replace(spec=self._eased(p.spec)) for p in workload.remade))
            for workload in waiting
        ]
        today = restart(waiting, workloads, self.today, self.today.may_serve)
        at_best = restart(eased, workloads, self._without_ours, self.today.may_serve)
        found = {}
        for workload in waiting:
            name = workload.name
            if at_best[name].number > today[name].number and (why := self._nearest_miss(workload)):
                wanted = count(sum(pods.number for pods in workload.remade), "pod")
                found[name] = f"has a Node for only {today[name].number} of {wanted}, {why}"
        return found

    def _could_be_given(self, requirement: Requirement) -> bool:
        return not (requirement.accepts(None) or self._policy.protects(Key(requirement.key)))

    def _eased(self, spec: PodSpec) -> PodSpec:
        """The same pod, but asking for no label that a server could give."""

        def ease(choices: Iterable[Choice]) -> tuple[Choice, ...]:
            return tuple(
                tuple(
                    t._replace(labels=tuple(r for r in t.labels if not self._could_be_given(r)))
                    for t in choice
                )
                for choice in choices
            )

        spread = tuple(s for s in spec.spread if self._policy.protects(Key(s.term.topology_key)))
        return spec._replace(selection=ease(spec.selection), volumes=ease(spec.volumes), spread=spread)

    def _nearest_miss(self, workload: Workload) -> str:
        """What keeps a pending pod off the Node that comes closest to fitting it."""
        misses = []
        for spec in {pods.spec for pods in workload.remade if not pods.node}:
            asked = {*spec.requirements, *(Requirement(key, "exists") for key in spec.topology_keys)}
            near = self._without_ours.fitting(self._eased(spec)) & ~self.today.fitting(spec)
            for node in self.today.members(near & self.today.may_serve):
                unmet = [
                    r for r in asked if self._could_be_given(r) and not r.accepts(node.labels.get(r.key))
                ]
                taints = [taint for taint in _our_taints(node) if not toleration_of(spec, taint)]
                faults = [f"lacks the label {some(set(map(_spell_label, unmet)))}"] if unmet else []
                faults += [f"has our taint {_spell(taints)}"] if taints else []
                # If several Nodes come equally close, name the youngest, which is likeliest to be a replacement.
                misses.append(
                    (len(unmet) + len(taints), -node.created, f"and {node.name} {' and '.join(faults)}")
                )
        return min(misses)[-1] if misses else ""


def _has_pending_pod(workload: Workload) -> bool:
    if workload.is_ours or workload.name.kind == DAEMON_SET or any(p.spec.unknown for p in workload.remade):
        return False
    return any(not (pods.node or pods.is_terminating) for pods in workload.pods)


def _spell_label(requirement: Requirement) -> str:
    return "=".join(requirement.label) if requirement.label else requirement.key


def _our_taints(node: Node) -> list[Taint]:
    claims = readable_claims(node.owned)
    return [taint for taint in node.taints if taint.key in claims and keeps_pods_off(taint.key)]


def _spell(taints: Iterable[Taint]) -> str:
    return some([taint.key.spell(taint.value) for taint in taints])
