"""What the workload rules say."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from labelprop.model.plan import Change, Plan
from labelprop.model.problems import Problem, Reason, with_ways_out
from labelprop.model.text import count, some
from labelprop.model.workloads import DAEMON_SET, Edit, Impact, Workload, Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.advice import how_to_approve
from labelprop.safety.workloads.impact import Effect

_NAMED = 3


def describe(impact: Impact) -> str:
    """What happens to the workload, to follow its name."""
    if impact.unknown:
        return f"unknown: we cannot interpret {impact.unknown}"
    stopped = count(impact.pods_stopped, "pod") + (" is" if impact.pods_stopped == 1 else " are")
    at_risk = count(impact.pods_at_risk, "pod")
    verb = "runs until it next restarts" if impact.pods_at_risk == 1 else "run until they next restart"
    runs_on = f"{at_risk} {verb}"
    parts = []
    if impact.workload.kind == DAEMON_SET:
        if impact.pods_stopped:
            parts.append(f"{stopped} deleted now")
        if impact.pods_at_risk:
            parts.append(runs_on)
        keeps = f"it keeps {impact.nodes_after} of {count(impact.nodes_before, 'Node')}"
        return ", and ".join([*parts, keeps])
    if not impact.harmed:
        parts.append(f"fits {count(impact.nodes_after, 'Node')} (was {impact.nodes_before})")
    else:
        parts.append("has a pod that fits no Node" if impact.nodes_after else "fits no Node")
    if impact.pods_stopped:
        parts.append(f"{stopped} evicted")
    if impact.pods_at_risk:
        parts.append(
            f"its {runs_on}" if impact.harmed else f"{at_risk} could not start again in the same place"
        )
    return "; ".join(parts)


def spell_causes(causes: Iterable[Edit]) -> str:
    """The label that a workload loses, or the label or taint that now keeps it off."""

    def spell(edit: Edit) -> str:
        value = edit.new if edit.key.is_taint or edit.old is None else edit.old
        return edit.key.spell(value or "")

    return some(set(map(spell, causes)))


def affected(workloads: Collection[Workload]) -> str:
    return f"this change harms {some([str(workload) for workload in workloads], _NAMED)}."


def harm_held(harms: Iterable[Effect], plan: Plan, seen: Snapshot) -> Iterator[Problem]:
    """One problem for all the workloads that the same keys harm."""
    by_causes = defaultdict(list)
    for effect in harms:
        by_causes[spell_causes(effect.impact.causes)].append(effect)
    for causes, alike in sorted(by_causes.items()):
        lost = frozenset().union(*(effect.lost for effect in alike))
        held = [change for p in plan.nodes if p.node.name in lost for change in p.changes if _is_ours(change)]
        impacts = sorted(effect.impact for effect in alike)
        named = [f"{impact.workload} ({describe(impact)})" for impact in impacts[:_NAMED]]
        more = f" and {len(impacts) - _NAMED} more" if len(impacts) > _NAMED else ""
        message = with_ways_out(
            f"changes to {count(len(lost), 'Node')} {seen.are_held}, because they would harm "
            f"{', '.join(named)}{more}. The cause is {causes}.",
            "Move the workload: change its node selector, affinity or tolerations. The hold then ends by itself.",
            "Undo the change, on the servers or in the config.",
            *how_to_approve(held, seen),
        )
        yield Problem(Reason.HARMS_WORKLOAD, message, causes, nodes=lost)


def impact_unknown(workloads: Workloads) -> Problem:
    return Problem(Reason.IMPACT_UNKNOWN, f"what this does to pods is unknown: {workloads.failure}")


def unreadable(workloads: Workloads, held: Mapping[str, Collection[Change]], seen: Snapshot) -> Problem:
    message = with_ways_out(
        f"changes that could harm a workload wait until the pods can be read: {workloads.failure}",
        *how_to_approve((change for changes in held.values() for change in changes), seen),
    )
    return Problem(Reason.WORKLOADS_UNREADABLE, message, nodes=frozenset(held))


def _is_ours(change: Change) -> bool:
    """Whether an approval would release it."""
    return change.held in (Reason.HARMS_WORKLOAD, Reason.BRAKED)
