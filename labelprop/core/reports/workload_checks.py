"""What `doctor` looks for in the workload rule, the approvals, and labelprop's own pod."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from labelprop.core.labels.ownership import readable_claims
from labelprop.core.model import Node, Taint
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.planning.workloads.fit import can_affect, fits
from labelprop.core.pods import Edit, Placement, Workload
from labelprop.core.policy import Policy, WorkloadMode
from labelprop.core.reports.doctor import Check, Result, Right
from labelprop.core.text import some

WORKLOAD_RIGHTS = tuple(
    Right(resource, ("list",)) for resource in ("pods", "daemonsets", "persistentvolumes")
)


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


def check_own_pod(own: Collection[tuple[Workload, Placement]], seen: Snapshot) -> Iterator[Check]:
    """Once a taint of ours keeps our own pod off every Node, nothing is left running to take it off again."""
    for workload, placement in own:
        nodes = [node for node in seen.nodes.values() if not node.departing]
        if any(fits(placement, node) for node in nodes):
            yield Check("own pod", Result.OK, f"{workload} fits a Node")
            continue
        obstacles = {node.name: taints for node in nodes if (taints := _our_obstacles(placement, node))}
        if not obstacles:
            continue
        name = min(obstacles, key=lambda name: (len(obstacles[name]), name))
        spelled = some([taint.key.spell(taint.value) for taint in obstacles[name]])
        command = seen.installation.kubectl("taint", "node", name, *(f"{t.key}-" for t in obstacles[name]))
        message = (
            f"{workload} fits no Node, because of our own taint {spelled}. To let it start: `{command}`. "
            "Then undo that taint at its source, or add it to the chart's tolerations, or the next pass puts it back."
        )
        yield Check("own pod", Result.FAIL, message)


def _our_obstacles(placement: Placement, node: Node) -> list[Taint]:
    """Our taints that keep the pod off this Node, if it would fit without them."""
    claims = readable_claims(node.owned)
    ours = [t for t in node.taints if t.key in claims and can_affect(Edit(t.key, None, t.value), placement)]
    freed = replace(node, taints=tuple(taint for taint in node.taints if taint not in ours))
    return ours if fits(placement, freed) else []
