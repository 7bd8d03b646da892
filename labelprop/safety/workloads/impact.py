"""Compares the Nodes before and after some edits, and says what that does to each workload."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from labelprop.model.keys import NO_EXECUTE
from labelprop.model.objects import Taint
from labelprop.model.policy import approval_for
from labelprop.model.text import count, some
from labelprop.model.workloads import (
    DAEMON_SET,
    Edit,
    Harm,
    Impact,
    Pods,
    PodSpec,
    Workload,
    WorkloadName,
    Workloads,
)
from labelprop.safety.workloads.fit import (
    Layout,
    NodeSet,
    is_evicted_by,
    keeps_pods_off,
    tolerates_by_key,
    toleration_of,
    union,
)
from labelprop.safety.workloads.scheduling import restart

Edits = Mapping[Edit, NodeSet]
"""Each edit, with the Nodes that it is made on."""


@dataclass
class Effect:
    """What the edits do to one workload, and which of them do it."""

    workload: Workload
    before: NodeSet = 0
    """The Nodes that its pods fit today. `after` is the same once the edits are made."""
    after: NodeSet = 0
    lost: NodeSet = 0
    """The Nodes that one of its pods fits now, and then no longer."""
    stopped: Counter[str] = field(default_factory=Counter)
    """Its stopped pods, by Node."""
    at_risk: int = 0
    involved: dict[Edit, NodeSet] = field(default_factory=dict)
    """The edits that take a Node from it, give it one, or stop one of its pods."""
    harm: Harm | None = None
    harmful: dict[Edit, NodeSet] = field(default_factory=dict)
    """The edits to hold, on the Nodes where they cost it something."""
    why: str = ""
    unknown: str = ""

    @property
    def gained(self) -> NodeSet:
        return self.after & ~self.before

    @property
    def impact(self) -> Impact:
        return Impact(
            self.workload.name,
            self.before.bit_count(),
            self.after.bit_count(),
            self.stopped.total(),
            self.at_risk,
            self.harm,
            tuple(sorted(self.harmful or self.involved, key=str)),
            self.why,
            self.gained.bit_count() if self.workload.template else 0,
            self.unknown,
        )

    def add_harm(self, harm: Harm, edits: Edits, why: str = "") -> None:
        """If it is harmed in several ways, the first one is reported."""
        if not edits:
            return
        self.harm = self.harm or harm
        self.why = self.why or why
        _merge(self.harmful, edits)


def effects(workloads: Workloads, before: Layout, after: Layout, edits: Edits) -> dict[WorkloadName, Effect]:
    """`edits` is what differs between the two layouts. Workloads that they leave alone are left out."""
    comparison = _Comparison(workloads, before, after, edits)
    found = {workload.name: comparison.effect_on(workload) for workload in workloads.all}
    comparison.find_stranded(found)
    for effect in found.values():
        comparison.find_exposed(effect)
    return {name: effect for name, effect in found.items() if effect.involved or effect.harm}


class _Comparison:
    def __init__(self, workloads: Workloads, before: Layout, after: Layout, edits: Edits) -> None:
        self._workloads = workloads
        self._before = before
        self._after = after
        self._labels: dict[str, dict[Edit, NodeSet]] = defaultdict(dict)
        self._set_taints: dict[Edit, NodeSet] = {}
        self._old_taints: dict[str, dict[Edit, NodeSet]] = defaultdict(dict)
        """The taints that are lifted or get a new value, by their key's name."""
        for edit, nodes in edits.items():
            if not edit.key.effect:
                self._labels[edit.key.name][edit] = nodes
            elif keeps_pods_off(edit.key):
                if edit.new is not None:
                    self._set_taints[edit] = nodes
                if edit.old is not None:
                    self._old_taints[edit.key.name][edit] = nodes
        self._evicting = {e: nodes for e, nodes in self._set_taints.items() if e.key.effect == NO_EXECUTE}
        self._changed = union(edits.values())

    def effect_on(self, workload: Workload) -> Effect:
        effect = Effect(workload)
        before = self._before
        after = self._after
        for spec in dict.fromkeys(pods.spec for pods in workload.remade):
            if spec.unknown:
                return self._effect_on_unknown(workload, spec)
            was = before.fitting(spec) & before.may_serve
            now = after.fitting(spec) & after.may_serve
            effect.before |= was
            effect.after |= now
            effect.lost |= was & ~now
            _merge(effect.involved, self._against(spec, was & ~now))
            if workload.template and (gained := now & ~was):
                _merge(effect.involved, _on(gained, self._mentioned_by(spec), *self._old_taints.values()))
        stopping = self._find_stopped(effect)
        if effect.lost:
            running = (pods for pods in workload.pods if pods.node not in effect.stopped)
            effect.at_risk = sum(pods.number for pods in running if before.has(effect.lost, pods.node))
        if workload.template:
            self._judge_daemon_set(effect, workload.template, stopping)
        else:
            effect.add_harm(Harm.STOPPED, stopping)
            effect.before &= before.serving
            effect.after &= after.serving
        return effect

    def find_stranded(self, found: Mapping[WorkloadName, Effect]) -> None:
        """Judges twice: without the Nodes that take no pods just now, and as if those had come back."""
        suspects = {name: edits for name, effect in found.items() if (edits := self._may_strand(effect))}
        suspects |= dict(self._followers(found, suspects))
        restarted = [found[name].workload for name in suspects]
        arriving = [
            Pods(pods.spec, node.name)
            for effect in found.values()
            if effect.workload.template and restarted
            for pods in effect.workload.remade
            for node in self._after.members(effect.gained)
        ]
        views = [(self._before.serving, self._after.serving), (self._before.may_serve, self._after.may_serve)]
        for open_before, open_after in dict.fromkeys(views) if restarted else ():
            could = restart(restarted, self._workloads, self._before, open_before)
            would = restart(restarted, self._workloads, self._after, open_after, arriving)
            for workload in restarted:
                name = workload.name
                has_no_node = any(
                    self._before.fitting(spec) & open_before and not self._after.fitting(spec) & open_after
                    for spec in {pods.spec for pods in workload.remade}
                )
                if has_no_node or would[name].number < could[name].number:
                    why = _could_not_start(workload, would[name].number, would[name].reason)
                    found[name].add_harm(Harm.STRANDED, suspects[name], why)

    def find_exposed(self, effect: Effect) -> None:
        workload = effect.workload
        if workload.template or workload.is_ours or not self._old_taints:
            return
        unscheduled = () if workload.is_idle else (pods for pods in workload.remade if not pods.node)
        for spec, name, _, _ in (*workload.pods, *unscheduled):
            for key in {toleration.key for toleration in spec.tolerations} & self._old_taints.keys():
                there = self._before.only(name) if name else self._before.fitting(spec)
                for edit, nodes in self._old_taints[key].items():
                    is_lifted_there = edit.new is None and nodes & there
                    if is_lifted_there and tolerates_by_key(spec, Taint(edit.key, edit.old or "")):
                        effect.add_harm(Harm.EXPOSED, {edit: nodes}, "other pods could start on its Nodes")

    def _find_stopped(self, effect: Effect) -> Edits:
        """Eviction goes by a pod's own tolerations. A DaemonSet's controller also deletes pods, by its template."""
        template = effect.workload.template
        deselected = self._before.selected(template) & ~self._after.selected(template) if template else 0
        stopping: dict[Edit, NodeSet] = {}
        if not (deselected or self._evicting):
            return stopping
        evicting: dict[PodSpec, Edits] = {}
        deleting = self._against(template, deselected, taints=False) if template else {}
        for spec, name, number, is_terminating in effect.workload.pods:
            if is_terminating or not self._before.has(self._changed, name):
                continue
            if spec not in evicting:
                evicting[spec] = {
                    edit: nodes for edit, nodes in self._evicting.items() if _evicts(edit, spec, template)
                }
            if causes := _on(self._before.only(name), deleting, evicting[spec]):
                effect.stopped[name] += number
                _merge(stopping, causes)
        _merge(effect.involved, stopping)
        return stopping

    def _judge_daemon_set(self, effect: Effect, template: PodSpec, stopping: Edits) -> None:
        stopped = union(stopping.values())
        if effect.gained.bit_count() >= (effect.lost | stopped).bit_count():
            return  # It only moves.
        effect.add_harm(Harm.STOPPED, stopping)
        if not effect.after:
            why = "" if stopping else "no Node would be left to it"
            effect.add_harm(Harm.STRANDED, _on(effect.lost, effect.involved), why)
        # Its controller still wants a pod on these Nodes, but admission gives that pod a selector which they fail.
        if unfit := effect.lost & self._after.fitting(template) & self._after.may_serve:
            why = f"its pod could not start again on {count(unfit.bit_count(), 'Node')}"
            effect.add_harm(Harm.STRANDED, _on(unfit, effect.involved), why)
        # A NoSchedule taint is the usual way to close a Node. It does harm only where other pods are to stay.
        for edit, nodes in _on(effect.lost & ~stopped, effect.involved).items():
            if edit.key.is_taint and edit.new is not None and (in_use := nodes & self._kept_in_use(edit)):
                why = f"its pod could not start again on {count(in_use.bit_count(), 'Node')} in use"
                effect.add_harm(Harm.STRANDED, {edit: in_use}, why)

    def _kept_in_use(self, edit: Edit) -> NodeSet:
        """The Nodes with a pod that is meant for this taint."""
        taint = Taint(edit.key, edit.new or "")
        meant = self._tolerating_by_key.get(edit.key.name, ())
        return union(self._before.only(pods.node) for pods in meant if tolerates_by_key(pods.spec, taint))

    @cached_property
    def _tolerating_by_key(self) -> Mapping[str, list[Pods]]:
        """DaemonSets are left out, since they only serve the other pods."""
        index = defaultdict(list)
        for workload in self._workloads.all:
            for pods in () if workload.template or workload.is_ours else workload.pods:
                for key in {toleration.key for toleration in pods.spec.tolerations}:
                    index[key].append(pods)
        return index

    def _effect_on_unknown(self, workload: Workload, spec: PodSpec) -> Effect:
        effect = Effect(workload, unknown=spec.unknown)
        running_on = union(self._before.only(pods.node) for pods in workload.pods)
        effect.add_harm(Harm.STRANDED, {**self._mentioned_by(spec), **_on(running_on, self._set_taints)})
        return effect

    def _may_strand(self, effect: Effect) -> Edits:
        """The edits that would be the cause, if it turns out that fewer of its pods can start."""
        workload = effect.workload
        if workload.template or effect.unknown:
            return {}
        if effect.lost:
            return _on(effect.lost, effect.involved)
        # A spread constraint, for one, can break with no Node lost.
        suspects: dict[Edit, NodeSet] = {}
        for spec in {pods.spec for pods in workload.remade if pods.spec.depends_on_other_pods}:
            _merge(suspects, self._mentioned_by(spec))
            if any(spread.honours_taints for spread in spec.spread):
                _merge(suspects, _on(self._changed, *self._old_taints.values()))
        return suspects

    def _followers(
        self, found: Mapping[WorkloadName, Effect], suspects: Mapping[WorkloadName, Edits]
    ) -> Iterator[tuple[WorkloadName, Edits]]:
        """Workloads that must run near pods which the edits may move."""
        for name, effect in found.items():
            terms = {term for pods in effect.workload.remade for term in pods.spec.affinity}
            if not terms or name in suspects or effect.workload.template or effect.unknown:
                continue
            edits: dict[Edit, NodeSet] = {}
            for other, of_other in suspects.items():
                if any(term.selects(pods.spec) for term in terms for pods in found[other].workload.remade):
                    _merge(edits, of_other)
            if edits:
                yield name, edits

    def _against(self, spec: PodSpec, lost: NodeSet, *, taints: bool = True) -> Edits:
        """The edits that cost such a pod these Nodes."""
        if not lost:
            return {}
        labels = {edit: nodes for edit, nodes in self._mentioned_by(spec).items() if _rules_out(edit, spec)}
        there = _on(lost, self._set_taints) if taints else {}
        untolerated = {
            e: nodes for e, nodes in there.items() if not toleration_of(spec, Taint(e.key, e.new or ""))
        }
        return _on(lost, labels, untolerated)

    def _mentioned_by(self, spec: PodSpec) -> Edits:
        """The edits of the labels that it selects, or uses as a topology key."""
        keys = {requirement.key for requirement in spec.requirements} | spec.topology_keys
        keys.update(term.topology_key for term in spec.anti_affinity)
        return {
            edit: nodes for key in keys & self._labels.keys() for edit, nodes in self._labels[key].items()
        }


def _evicts(edit: Edit, spec: PodSpec, template: PodSpec | None) -> bool:
    taint = Taint(edit.key, edit.new or "")
    return is_evicted_by(spec, taint) or (template is not None and not toleration_of(template, taint))


def _rules_out(edit: Edit, spec: PodSpec) -> bool:
    if edit.new is None and edit.key.name in spec.topology_keys:
        return True
    on_key = (requirement for requirement in spec.requirements if requirement.key == edit.key.name)
    return any(requirement.accepts(edit.old) and not requirement.accepts(edit.new) for requirement in on_key)


def _could_not_start(workload: Workload, started: int, reason: str) -> str:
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


def _on(nodes: NodeSet, *edits: Edits) -> dict[Edit, NodeSet]:
    """These edits, each narrowed to these Nodes. An edit that is made on none of them is left out."""
    return {edit: there for each in edits for edit, made_on in each.items() if (there := made_on & nodes)}


def _merge(into: dict[Edit, NodeSet], edits: Edits) -> None:
    for edit, nodes in edits.items():
        into[edit] = into.get(edit, 0) | nodes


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
    if impact.nodes_gained:
        parts.append(f"would also run on {count(impact.nodes_gained, 'more Node')}")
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
