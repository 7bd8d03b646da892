"""The Nodes before and after some edits, and which of those edits cost a pod a Node or bring it to one."""

from collections import defaultdict
from collections.abc import Iterable

from labelprop.model.keys import NO_EXECUTE
from labelprop.model.objects import Taint
from labelprop.model.workloads import Edit, PodSpec
from labelprop.safety.workloads.effect import Edits, made_on
from labelprop.safety.workloads.fit import Layout, NodeSet, keeps_pods_off, toleration_of, union


class Difference:
    def __init__(self, before: Layout, after: Layout, edits: Edits) -> None:
        self.before = before
        self.after = after
        self.changed = union(edits.values())
        self._labels: dict[str, dict[Edit, NodeSet]] = defaultdict(dict)
        self.set_taints: dict[Edit, NodeSet] = {}
        self.old_taints: dict[str, dict[Edit, NodeSet]] = defaultdict(dict)
        """The taints that are lifted or get a new value, by their key's name."""
        for edit, nodes in edits.items():
            if not edit.key.effect:
                self._labels[edit.key.name][edit] = nodes
            elif keeps_pods_off(edit.key):
                if edit.new is not None:
                    self.set_taints[edit] = nodes
                if edit.old is not None:
                    self.old_taints[edit.key.name][edit] = nodes
        self.evicting = {e: nodes for e, nodes in self.set_taints.items() if e.key.effect == NO_EXECUTE}

    def against(self, spec: PodSpec, lost: NodeSet, *, taints: bool = True) -> Edits:
        """The edits that cost such a pod these Nodes."""
        if not lost:
            return {}
        labels = {e: nodes for e, nodes in self.mentioned_by(spec).items() if _rules_out(spec, e)}
        there = made_on(lost, self.set_taints) if taints else {}
        untolerated = {e: nodes for e, nodes in there.items() if not toleration_of(spec, new_taint(e))}
        return made_on(lost, labels, untolerated)

    def bringing(self, spec: PodSpec, gained: NodeSet) -> Edits:
        """The edits that let such a pod onto these Nodes. Undoing any of them would rule it out."""
        if not gained:
            return {}
        labels = {
            edit: nodes
            for edit, nodes in self.mentioned_by(spec).items()
            if _rules_out(spec, Edit(edit.key, edit.new, edit.old))
        }
        there = made_on(gained, *self.old_taints.values())
        untolerated = {e: nodes for e, nodes in there.items() if not toleration_of(spec, old_taint(e))}
        return made_on(gained, labels, untolerated)

    def mentioned_by(self, spec: PodSpec) -> Edits:
        """The edits of the labels that it selects, or uses as a topology key."""
        keys = {requirement.key for requirement in spec.requirements} | spec.topology_keys
        keys.update(term.topology_key for term in spec.anti_affinity)
        return self.of_labels(keys)

    def of_labels(self, keys: Iterable[str]) -> Edits:
        return {edit: nodes for key in keys for edit, nodes in self._labels.get(key, {}).items()}


def old_taint(edit: Edit) -> Taint:
    return Taint(edit.key, edit.old or "")


def new_taint(edit: Edit) -> Taint:
    return Taint(edit.key, edit.new or "")


def _rules_out(spec: PodSpec, edit: Edit) -> bool:
    if edit.new is None and edit.key.name in spec.topology_keys:
        return True
    on_key = (requirement for requirement in spec.requirements if requirement.key == edit.key.name)
    return any(requirement.accepts(edit.old) and not requirement.accepts(edit.new) for requirement in on_key)
