"""Whether a DaemonSet is harmed by the Nodes that it loses."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from labelprop.model.objects import Node
from labelprop.model.text import count
from labelprop.model.workloads import Edit, Harm, Pods, Workloads
from labelprop.safety.workloads.arrivals import Arrivals
from labelprop.safety.workloads.difference import Difference, new_taint
from labelprop.safety.workloads.effect import Edits, Effect, made_on
from labelprop.safety.workloads.fit import NodeSet, node_set, tolerates_by_key, union
from labelprop.safety.workloads.service_lb import allowed_by_k3s
from labelprop.safety.workloads.wording import new_pods_stuck

_UNREACHABLE = "node.kubernetes.io/unreachable"


class Losses(NamedTuple):
    costing: Edits
    """The edits that take a Node from it."""
    stopping: Edits
    """The edits that have one of its pods deleted or evicted."""
    stopped: NodeSet
    """The Nodes of those pods."""


class DaemonSets:
    def __init__(self, workloads: Workloads, difference: Difference, arrivals: Arrivals) -> None:
        self._workloads = workloads
        self._before = difference.before
        self._after = difference.after
        self._arrivals = arrivals
        self._up = node_set(number for number, node in enumerate(self._after.nodes) if _is_up(node))
        """A cordoned Node is among them, since it still starts a DaemonSet's pods."""

    def judge(self, effect: Effect, losses: Losses) -> None:
        template = effect.workload.template
        costing, stopping, stopped = losses
        if not template or self._only_moves(effect, effect.lost | stopped):
            return
        stuck = self._why_new_pods_are_stuck(effect)
        effect.add_harm(Harm.STOPPED, stopping, stuck)
        if not effect.after or (effect.before & self._up and not effect.after & self._up):
            why = "no Node that is up would be left to it" if effect.after else "no Node would be left to it"
            effect.add_harm(Harm.STRANDED, costing, "" if stopping else why)
        # Its controller still wants a pod on these Nodes, but admission gives that pod a selector which they fail.
        wanted = self._after.fitting(template) & allowed_by_k3s(effect.workload, self._after)
        if unfit := effect.lost & wanted & self._after.may_serve:
            why = f"its pod could not start again on {count(unfit.bit_count(), 'Node')}"
            effect.add_harm(Harm.STRANDED, made_on(unfit, costing), why)
        # A NoSchedule taint is the usual way to close a Node. It does harm only where other pods are to stay.
        for edit, nodes in made_on(effect.lost & ~stopped, costing).items():
            if edit.key.is_taint and edit.new is not None and (in_use := nodes & self._kept_in_use(edit)):
                why = f"its pod could not start again on {count(in_use.bit_count(), 'Node')} in use"
                effect.add_harm(Harm.STRANDED, {edit: in_use}, why)

    def _only_moves(self, effect: Effect, left: NodeSet) -> bool:
        """Judges twice: on the Nodes that are up, and as if the others had come back."""
        arrivals = self._arrivals.of[effect.workload.name]
        starting = union(self._after.only(arrival.pod.node) for arrival in arrivals if not arrival.obstacle)
        views = (self._up, self._after.every)
        return all((starting & nodes).bit_count() >= (left & nodes).bit_count() for nodes in views)

    def _why_new_pods_are_stuck(self, effect: Effect) -> str:
        reasons = {}
        for arrival in self._arrivals.of[effect.workload.name]:
            if not self._after.has(self._up, arrival.pod.node):
                reasons[arrival.pod.node] = "it is not ready"
            elif arrival.obstacle:
                reasons[arrival.pod.node] = arrival.obstacle
        return new_pods_stuck(reasons) if reasons else ""

    def _kept_in_use(self, edit: Edit) -> NodeSet:
        """The Nodes with a pod that is meant for this taint."""
        meant = self._tolerating_by_key.get(edit.key.name, ())
        return union(self._before.only(p.node) for p in meant if tolerates_by_key(p.spec, new_taint(edit)))

    @cached_property
    def _tolerating_by_key(self) -> Mapping[str, list[Pods]]:
        """DaemonSets are left out, since they only serve the other pods."""
        index = defaultdict(list)
        for workload in self._workloads.all:
            for pods in () if workload.template or workload.is_ours else workload.pods:
                for key in {toleration.key for toleration in pods.spec.tolerations}:
                    index[key].append(pods)
        return index


def _is_up(node: Node) -> bool:
    return node.ready and all(taint.key.name != _UNREACHABLE for taint in node.taints)
