"""What some edits do to other programs' objects that select Nodes. `OTHER_KINDS` says what harms each kind."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from labelprop.model.keys import EXCLUDE
from labelprop.model.other_kinds import HarmedWhen
from labelprop.model.selector import Requirement
from labelprop.model.workloads import (
    Edit,
    Harm,
    Impact,
    OtherObject,
    PodSpec,
    Workload,
    WorkloadName,
    Workloads,
)
from labelprop.safety.workloads.effect import Edits, Effect
from labelprop.safety.workloads.fit import Layout, NodeSet, union


class _OtherEffect(Effect):
    """Unlike a workload's, its impact says how many Nodes are gained and lost."""

    @property
    def impact(self) -> Impact:
        return super().impact._replace(nodes_gained=self.gained.bit_count(), nodes_lost=self.lost.bit_count())


def with_other_objects(
    found: Mapping[WorkloadName, Effect], workloads: Workloads, before: Layout, after: Layout, edits: Edits
) -> dict[WorkloadName, Effect]:
    """`found` are the effects on workloads. An object with a pod template has been judged there already."""
    comparison = _Comparison(before, after, edits)
    by_name = {workload.name: workload for workload in workloads.all}
    effects = dict(found)
    for other in workloads.others:
        if other.harmed_when is HarmedWhen.KEY_CHANGES:
            effect = comparison.on_expression(other)
        elif other.harmed_when is not HarmedWhen.POD_HAS_NO_PLACE:
            effect = comparison.on_selectors(other)
        elif workload := by_name.get(other.name):
            effect = comparison.on_template(found.get(other.name) or Effect(workload))
        else:
            continue  # Its template could not be parsed.
        if effect.involved or effect.harm:
            effects[other.name] = effect
    return effects


class _Comparison:
    def __init__(self, before: Layout, after: Layout, edits: Edits) -> None:
        self._before = before
        self._after = after
        self._of_taints = {edit: nodes for edit, nodes in edits.items() if edit.key.is_taint}
        self._of_label: dict[str, dict[Edit, NodeSet]] = defaultdict(dict)
        for edit, nodes in edits.items():
            if not edit.key.effect:
                self._of_label[edit.key.name][edit] = nodes

    def on_expression(self, other: OtherObject) -> Effect:
        effect = _OtherEffect(Workload(other.name), unknown="its selector")
        for key in other.named_keys & self._of_label.keys():
            changed = {edit: nodes for edit, nodes in self._of_label[key].items() if edit.old is not None}
            effect.involved |= changed
            effect.add_harm(Harm.STRANDED, _without_exclusions(changed))
        return effect

    def on_selectors(self, other: OtherObject) -> Effect:
        effect = _OtherEffect(Workload(other.name))
        for selector in other.selectors:
            spec = PodSpec(selector)
            was = self._before.selected(spec)
            now = self._after.selected(spec)
            causes = self._flipping(spec.requirements, was ^ now)
            effect.before |= was
            effect.after |= now
            effect.lost |= was & ~now
            for edit, nodes in causes.items():
                effect.involved[edit] = effect.involved.get(edit, 0) | nodes
            if other.harmed_when is HarmedWhen.NODES_CHANGE:
                effect.add_harm(Harm.STRANDED, _without_exclusions(causes), "its Nodes must stay the same")
            elif other.harmed_when is HarmedWhen.LAST_NODE_LOST:
                self._keep_last_node(effect, was, now, causes)
        return effect

    def on_template(self, judged: Effect) -> Effect:
        """Keeps the verdict on its pod template, and adds the Nodes that it gains, which a CronJob's effect lacks."""
        effect = _OtherEffect(**vars(judged))
        spec = effect.workload.remade[0].spec
        if spec.unknown:
            return effect
        effect.before = self._before.fitting(spec) & self._before.may_serve
        effect.after = self._after.fitting(spec) & self._after.may_serve
        of_taints = {
            e: nodes & effect.gained for e, nodes in self._of_taints.items() if nodes & effect.gained
        }
        effect.involved = of_taints | self._flipping(spec.requirements, effect.gained) | effect.involved
        return effect

    def _keep_last_node(self, effect: Effect, was: NodeSet, now: NodeSet, causes: Edits) -> None:
        """Judges twice, as for a workload: without the Nodes that are out of service, and as if they were back."""
        before = self._before
        after = self._after
        # An exclusion is written whatever we find, so a Node that it takes away cannot be kept.
        excluded = union(nodes for edit, nodes in causes.items() if edit.key == EXCLUDE)
        keepable = was & ~now & ~excluded
        for open_before, open_after in ((before.serving, after.serving), (before.may_serve, after.may_serve)):
            if was & open_before and not now & open_after:
                effect.why = (
                    "no Node in service would be left to it" if now else "no Node would be left to it"
                )
                if keepable & open_before:
                    harmful = {edit: nodes & keepable for edit, nodes in causes.items() if nodes & keepable}
                    effect.add_harm(Harm.STRANDED, harmful)

    def _flipping(self, requirements: Iterable[Requirement], nodes: NodeSet) -> dict[Edit, NodeSet]:
        """The edits that change the answer to one of these requirements, on these Nodes."""
        return {
            edit: made_on & nodes
            for requirement in requirements
            for edit, made_on in self._of_label.get(requirement.key, {}).items()
            if made_on & nodes and requirement.accepts(edit.old) != requirement.accepts(edit.new)
        }


def _without_exclusions(edits: Edits) -> Edits:
    """A preview shows what exclusions do, but they are never held."""
    return {edit: nodes for edit, nodes in edits.items() if edit.key != EXCLUDE}
