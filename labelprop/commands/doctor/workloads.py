"""What `doctor` looks for in the workloads, and in the rule that guards them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from labelprop.commands.doctor.installation import Check, Result
from labelprop.kube.workloads import KINDS
from labelprop.model.installation import Right
from labelprop.model.keys import Key
from labelprop.model.objects import Node, Taint
from labelprop.model.ownership import readable_claims
from labelprop.model.policy import Policy, WorkloadMode
from labelprop.model.text import some
from labelprop.model.workloads import PodSpec, Workload
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import Layout, keeps_pods_off, toleration_of

WORKLOAD_RIGHTS = tuple(Right(resource, ("list",)) for resource, _ in KINDS.values())


def check_workload_rule(policy: Policy, denied: Sequence[Right]) -> Check:
    """`denied` are the rights that we lack."""
    if policy.workloads is WorkloadMode.IGNORE:
        return Check("workloads", Result.OK, "not looked at, since policy.workloads is ignore")
    if not denied and policy.holds_harm:
        return Check("workloads", Result.OK, "a change that would harm one is held")
    if not denied:
        return Check("workloads", Result.OK, "harm is only reported, since policy.workloads is warn")
    lack = f"may not list {', '.join(right.resource for right in denied)}"
    loss = (
        "changes that could harm a workload wait"
        if policy.holds_harm
        else "no plan says what it does to pods"
    )
    message = f"{lack}, so {loss}. Grant it in the role; the chart does so for you."
    return Check("workloads", Result.FAIL if policy.holds_harm else Result.WARN, message)


def check_approvals(policy: Policy, now: float) -> Iterator[Check]:
    if expired := [f"{a} (until {a.until})" for a in policy.approvals if a.has_expired(now)]:
        yield Check("approvals", Result.WARN, f"expired: {some(expired)}. Remove it from policy.approve.")
    elif policy.approvals:
        yield Check("approvals", Result.OK, some([f"{a} (until {a.until})" for a in policy.approvals]))


def check_own_pod(own: Iterable[Workload], seen: Snapshot) -> Iterator[Check]:
    """Once a taint of ours keeps our own pod off every Node, nothing is left running to take it off again."""
    nodes = _Nodes(seen)
    for workload in own:
        spec = workload.remade[0].spec
        if nodes.today.fitting(spec):
            yield Check("own pod", Result.OK, f"{workload.name} fits a Node")
        elif found := nodes.closed_by_us(spec):
            name, taints = found
            command = seen.installation.kubectl("taint", "node", name, *(f"{t.key}-" for t in taints))
            message = (
                f"{workload.name} fits no Node, because of our own taint {_spell(taints)}. "
                f"To let it start: `{command}`. "
                "Then undo that taint at its source, or add it to the chart's tolerations, "
                "or the next pass puts it back."
            )
            yield Check("own pod", Result.FAIL, message)


def check_placement(workloads: Iterable[Workload], seen: Snapshot) -> Check:
    """A hold protects only the Nodes that are there. Those that replace them arrive with the mistake."""
    nodes = _Nodes(seen)
    homeless = {}
    for workload in workloads:
        for spec in dict.fromkeys(pods.spec for pods in workload.remade):
            if workload.is_ours or spec.unknown or nodes.today.fitting(spec):
                continue
            if found := nodes.closed_by_us(spec):
                homeless[workload.name] = f"because of our taint {_spell(found[1])}"
            elif keys := nodes.lacking_labels(spec):
                homeless[workload.name] = f"for want of the label {some(keys)}"
    if not homeless:
        return Check(
            "placement", Result.OK, "no workload lacks a Node because of a label, or a taint of ours"
        )
    named = some([f"{name} fits no Node, {why}" for name, why in homeless.items()], 3)
    return Check(
        "placement", Result.WARN, f"{named}. Unless its pool is empty on purpose, check the servers' labels."
    )


class _Nodes:
    def __init__(self, seen: Snapshot) -> None:
        nodes = [node for node in seen.nodes.values() if not node.departing]
        self._policy = seen.config.policy
        self.today = Layout(nodes)
        self._without_ours = Layout(
            [replace(n, taints=tuple(set(n.taints) - set(_our_taints(n)))) for n in nodes]
        )

    def closed_by_us(self, spec: PodSpec) -> tuple[str, list[Taint]] | None:
        """The Node that such a pod would fit but for the fewest taints of ours, with those taints."""
        nodes = self.today.members(self._without_ours.fitting(spec))
        obstacles = ((n.name, [t for t in _our_taints(n) if not toleration_of(spec, t)]) for n in nodes)
        return min(obstacles, key=lambda found: (len(found[1]), found[0]), default=None)

    def lacking_labels(self, spec: PodSpec) -> set[str]:
        """The labels that it asks for and no Node has. One for another OS, say, is none of our business."""
        terms = (term for choice in (*spec.selection, *spec.volumes) for term in choice)
        asked = [r for term in terms for r in term.labels if not self._policy.protects(Key(r.key))]
        if self.today.selected(spec) & self.today.reaching_volumes(spec):
            return set()
        unmet = [r for r in asked if not self.today.meeting(r)]
        return {
            f"{r.key}={r.values[0]}" if r.operator == "in" and len(r.values) == 1 else r.key for r in unmet
        }


def _our_taints(node: Node) -> list[Taint]:
    claims = readable_claims(node.owned)
    return [taint for taint in node.taints if taint.key in claims and keeps_pods_off(taint.key)]


def _spell(taints: Iterable[Taint]) -> str:
    return some([taint.key.spell(taint.value) for taint in taints])
