"""Whether a pod fits a Node, as the scheduler and the controllers judge it."""

from collections.abc import Iterable
from functools import lru_cache

from labelprop.model.keys import NO_EXECUTE, Key
from labelprop.model.objects import DEPARTURE_TAINTS, Node, Taint
from labelprop.model.policy import is_short_lived_taint
from labelprop.model.workloads import Choice, Edit, Placement, Term, Toleration

_KEEP_PODS_OFF = ("NoSchedule", NO_EXECUTE)


def fits(placement: Placement, node: Node) -> bool:
    """Whether such a pod could start on this Node."""
    return (
        satisfies(node, placement.selection)
        and satisfies(node, placement.volumes)
        and all(key in node.labels for key in placement.topology_keys)
        and all(_toleration(placement, taint) for taint in node.taints if keeps_pods_off(taint.key))
    )


def is_stopped(placement: Placement, before: Node, after: Node, *, of_daemon_set: bool) -> bool:
    """Whether Kubernetes will delete or evict such a pod, because its Node has changed in this way."""
    if of_daemon_set and satisfies(before, placement.selection) and not satisfies(after, placement.selection):
        return True
    return _is_evicted(placement, after.taints) and not _is_evicted(placement, before.taints)


def can_affect(edit: Edit, placement: Placement) -> bool:
    """Whether this edit could cost such a pod a Node."""
    key = edit.key
    if key.is_taint:
        if edit.new is None or not keeps_pods_off(key):
            return False
        taint = Taint(key, edit.new)
        return not _toleration(placement, taint) or _is_evicted(placement, [taint])
    if edit.new is None and key.name in placement.topology_keys:
        return True
    terms = (term for choice in (*placement.selection, *placement.volumes) for term in choice)
    on_key = [requirement for term in terms for requirement in term.labels if requirement.key == key.name]
    if placement.unknown:
        return bool(on_key)
    return any(requirement.accepts(edit.old) and not requirement.accepts(edit.new) for requirement in on_key)


def satisfies(node: Node, choices: Iterable[Choice]) -> bool:
    return all(any(_meets(node, term) for term in choice) for choice in choices)


@lru_cache(maxsize=4096)
def keeps_pods_off(taint: Key) -> bool:
    """Taints that come and go by themselves say nothing about where a pod belongs."""
    return taint.effect in _KEEP_PODS_OFF and not (
        is_short_lived_taint(taint) or taint.name in DEPARTURE_TAINTS
    )


def _meets(node: Node, term: Term) -> bool:
    has_labels = all(requirement.accepts(node.labels.get(requirement.key)) for requirement in term.labels)
    return has_labels and all(requirement.accepts(node.name) for requirement in term.name)


def _is_evicted(placement: Placement, taints: Iterable[Taint]) -> bool:
    for taint in taints:
        if taint.key.effect == NO_EXECUTE and keeps_pods_off(taint.key):
            toleration = _toleration(placement, taint)
            if toleration is None or toleration.expires:
                return True
    return False


def _toleration(placement: Placement, taint: Taint) -> Toleration | None:
    """The first that matches, which is the one that Kubernetes goes by."""
    for toleration in placement.tolerations:
        if (
            toleration.key in ("", taint.key.name)
            and toleration.effect in ("", taint.key.effect)
            and toleration.value in (None, taint.value)
        ):
            return toleration
    return None
