"""Says in words what would happen to a workload, and which edits cause it."""

from collections.abc import Iterable

from labelprop.model.policy import approval_for
from labelprop.model.text import count, some
from labelprop.model.workloads import DAEMON_SET, Edit, Harm, Impact, Workload, WorkloadName

_NAMED = 3
"""A message names this many DaemonSets, and this many Nodes."""


def describe_impact(impact: Impact) -> str:
    """What would happen to the workload, to follow its name."""
    if impact.unknown:
        return f"unknown: we cannot interpret {impact.unknown}"
    parts = []
    if impact.pods_stopped:
        verb = "deleted" if impact.workload.kind == DAEMON_SET else "evicted"
        parts.append(f"{count(impact.pods_stopped, 'pod')} would be {verb}")
    if impact.why:
        parts.append(impact.why)
    if impact.pods_at_risk:
        parts.append(_at_risk(impact))
    if impact.nodes_lost:
        parts.append(f"would lose {count(impact.nodes_lost, 'Node')}")
    if impact.nodes_gained and impact.workload.kind == DAEMON_SET:
        parts.append(f"would also run on {count(impact.nodes_gained, 'more Node')}")
    elif impact.nodes_gained:
        parts.append(f"would gain {count(impact.nodes_gained, 'Node')}")
    return "; ".join(parts)


def _at_risk(impact: Impact) -> str:
    """A kubelet that restarts checks its pods against the Node's labels, but not against NoSchedule taints."""
    is_one = impact.pods_at_risk == 1
    by_label = any(not edit.key.is_taint for edit in impact.causes)
    if by_label:
        until = "it or its kubelet restarts" if is_one else "they or their kubelet restart"
    else:
        until = "it restarts" if is_one else "they restart"
    text = f"{count(impact.pods_at_risk, 'pod')} would run on until {until}"
    if impact.harm is Harm.STRANDED or impact.workload.kind == DAEMON_SET:
        return text
    return f"{text}, and then move"


def spell_causes(causes: Iterable[Edit]) -> str:
    def spell(edit: Edit) -> str:
        change = str(approval_for(edit.key, edit.new))
        return change if None in (edit.old, edit.new) else f"{change} (was {edit.old or 'empty'})"

    return some(set(map(spell, causes)))


def could_not_start(workload: Workload, started: int, reason: str) -> str:
    wanted = sum(pods.number for pods in workload.remade)
    if started:
        what = f"only {started} of {wanted} pods could start again"
    elif workload.is_idle and workload.name.kind == "CronJob":
        what = "its next run could not start"
    elif workload.is_idle:
        what = "no pod of it could start"
    elif wanted == 1:
        what = "its pod could not start again"
    else:
        what = f"none of its {wanted} pods could start again"
    return f"{what}: {reason or 'no Node is left to it'}"


def place_taken(takers: Iterable[WorkloadName], nodes: Iterable[str]) -> str:
    return f"{some(set(takers), _NAMED)} would take its place on {some(set(nodes), _NAMED)}"


def new_pods_stuck(reasons: dict[str, str]) -> str:
    """`reasons` says what keeps a DaemonSet's new pod from starting, by Node."""
    where = some([f"{node} ({reason})" for node, reason in reasons.items()], _NAMED)
    return f"its new pod could not start on {where}"
