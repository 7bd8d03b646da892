"""Compares the Nodes before and after some edits, and says what that does to each workload.

First come the Nodes that each workload loses and gains, and the pods that are deleted or evicted. Then `arrivals`
places the DaemonSets' new pods. With those in place, `daemon_sets` and `stranding` judge what could start. Last,
`waiting` places the pods that had no Node and gain one.
"""

from labelprop.model.workloads import Edit, Harm, PodSpec, WorkloadName, Workloads
from labelprop.safety.workloads.arrivals import Arrivals
from labelprop.safety.workloads.daemon_sets import DaemonSets, Losses
from labelprop.safety.workloads.difference import Difference, new_taint, old_taint
from labelprop.safety.workloads.effect import Edits, Effect, made_on, merge
from labelprop.safety.workloads.fit import (
    Layout,
    NodeSet,
    is_evicted_by,
    tolerates_by_key,
    toleration_of,
    union,
)
from labelprop.safety.workloads.service_lb import allowed_by_k3s, switching_on
from labelprop.safety.workloads.stranding import Stranding
from labelprop.safety.workloads.waiting import WaitingPods


def effects(workloads: Workloads, before: Layout, after: Layout, edits: Edits) -> dict[WorkloadName, Effect]:
    """`edits` is what differs between the two layouts. Workloads that they leave alone are left out."""
    difference = Difference(before, after, edits)
    found = {}
    losses = {}
    for workload in workloads.all:
        effect = found[workload.name] = Effect(workload)
        if spec := next((pods.spec for pods in workload.remade if pods.spec.unknown), None):
            _judge_unknown(effect, spec, difference)
            continue
        costing = _compare_nodes(effect, difference)
        stopping = _find_stopped(effect, difference)
        if workload.template:
            losses[workload.name] = Losses(costing, stopping, union(map(before.only, effect.stopped)))
        else:
            effect.add_harm(Harm.STOPPED, stopping)
            effect.before &= before.serving
            effect.after &= after.serving

    arrivals = Arrivals(workloads, difference, found)
    arrivals.add_harm()
    daemon_sets = DaemonSets(workloads, difference, arrivals)
    for name, lost in losses.items():
        daemon_sets.judge(found[name], lost)
    Stranding(workloads, difference, arrivals, found).add_harm()
    WaitingPods(difference, arrivals, found).add_harm()
    for effect in found.values():
        _find_exposed(effect, difference)
        _count_at_risk(effect, before)
    return {name: effect for name, effect in found.items() if effect.involved or effect.harm}


def _judge_unknown(effect: Effect, spec: PodSpec, difference: Difference) -> None:
    """It is harmed by any edit of a label that it mentions, and by a taint that it does not tolerate where it runs."""
    workload = effect.workload
    effect.unknown = spec.unknown
    harmful = dict(difference.mentioned_by(spec))
    for pods in workload.pods:
        for edit, nodes in made_on(difference.before.only(pods.node), difference.set_taints).items():
            if is_evicted_by(pods.spec, new_taint(edit)) or not toleration_of(spec, new_taint(edit)):
                merge(harmful, {edit: nodes})
    effect.add_harm(Harm.STRANDED, harmful)
    if workload.template:  # On the Nodes that we can tell it gains, its pods still take room from others.
        _compare_nodes(effect, difference)


def _compare_nodes(effect: Effect, difference: Difference) -> Edits:
    """Notes the Nodes that its pods fit, before and after. Returns the edits that cost it some."""
    workload = effect.workload
    before = difference.before
    after = difference.after
    costing = dict(switching_on(workload, difference))
    for spec in dict.fromkeys(pods.spec for pods in workload.remade):
        was = before.fitting(spec) & before.may_serve & allowed_by_k3s(workload, before)
        now = after.fitting(spec) & after.may_serve & allowed_by_k3s(workload, after)
        effect.before |= was
        effect.after |= now
        effect.lost |= was & ~now
        merge(costing, difference.against(spec, was & ~now))
        if workload.template:
            merge(effect.involved, difference.bringing(spec, now & ~was))
    merge(effect.involved, costing)
    return costing


def _find_stopped(effect: Effect, difference: Difference) -> Edits:
    """Eviction goes by a pod's own tolerations. A DaemonSet's controller also deletes pods, by its template."""
    workload = effect.workload
    template = workload.template
    before = difference.before
    deselected = before.selected(template) & ~difference.after.selected(template) if template else 0
    switched_off = allowed_by_k3s(workload, before) & ~allowed_by_k3s(workload, difference.after)
    stopping: dict[Edit, NodeSet] = {}
    if not (deselected or switched_off or difference.evicting):
        return stopping
    evicting: dict[PodSpec, Edits] = {}
    deleting = difference.against(template, deselected, taints=False) if template else {}
    switching = switching_on(workload, difference)
    for spec, name, number, is_terminating in workload.pods:
        if is_terminating or not before.has(difference.changed | switched_off, name):
            continue
        if spec not in evicting:
            evicting[spec] = {
                e: nodes for e, nodes in difference.evicting.items() if _evicts(e, spec, template)
            }
        causes = made_on(before.only(name), deleting, evicting[spec])
        if before.has(switched_off, name):
            merge(causes, switching)
        if causes:
            effect.stopped[name] += number
            merge(stopping, causes)
    merge(effect.involved, stopping)
    return stopping


def _evicts(edit: Edit, spec: PodSpec, template: PodSpec | None) -> bool:
    taint = new_taint(edit)
    return is_evicted_by(spec, taint) or (template is not None and not toleration_of(template, taint))


def _find_exposed(effect: Effect, difference: Difference) -> None:
    workload = effect.workload
    before = difference.before
    if workload.template or workload.is_ours or not difference.old_taints:
        return
    unscheduled = () if workload.is_idle else (pods for pods in workload.remade if not pods.node)
    for spec, name, _, _ in (*workload.pods, *unscheduled):
        for key in {toleration.key for toleration in spec.tolerations} & difference.old_taints.keys():
            there = before.only(name) if name else before.fitting(spec)
            for edit, nodes in difference.old_taints[key].items():
                is_lifted_there = edit.new is None and nodes & there
                if not (is_lifted_there and tolerates_by_key(spec, old_taint(edit))):
                    continue
                if (opened := nodes & ~_newly_reserved_for(spec, difference)) & there:
                    effect.add_harm(Harm.EXPOSED, {edit: opened}, "other pods could start on its Nodes")


def _newly_reserved_for(spec: PodSpec, difference: Difference) -> NodeSet:
    """The Nodes that get a taint which such a pod is meant for. The new taint can replace a lifted taint."""
    return union(
        nodes for edit, nodes in difference.set_taints.items() if tolerates_by_key(spec, new_taint(edit))
    )


def _count_at_risk(effect: Effect, before: Layout) -> None:
    if effect.lost:
        running = (pods for pods in effect.workload.pods if pods.node not in effect.stopped)
        effect.at_risk = sum(pods.number for pods in running if before.has(effect.lost, pods.node))
