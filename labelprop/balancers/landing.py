"""Whether an update of HCCM's may still land.

HCCM works from the Nodes as they were when it began, and may change the targets many seconds later. It begins when
we prompt it, when a Node is created, and when an exclusion is set or lifted. The times of all three are stored in
the cluster, so every process reaches the same answer. Other people's edits are not foreseen.
"""

import math
from collections.abc import Collection, Iterable

from labelprop.balancers.record import Record, digest, last_prompt, word_for
from labelprop.balancers.targets import own_target
from labelprop.model.keys import Key
from labelprop.model.memory import LANDS_WITHIN, Stillness
from labelprop.model.objects import LoadBalancer, Node, Service
from labelprop.model.ownership import readable_claims
from labelprop.model.rotation import is_expected
from labelprop.planning.snapshot import Snapshot


def unsettled_nodes(service: Service, seen: Snapshot) -> set[str]:
    """The Nodes whose target HCCM may still add or remove, although the Service now expects otherwise.

    Until that is over, no command confirms anything by such a target, or relies on it.
    """
    unsettled = seen.memory.unsettled
    names = {node.name for node in seen.nodes.values() if node.short_id in unsettled} if unsettled else set()
    if not (prompt := _recent_prompt(service, seen)):
        return names
    if prompt.kept is None and prompt.digest == digest(seen.expected(service)):
        return names
    nodes = _unchanged_since(prompt, seen)
    return names.union(
        n.name for n in nodes if not prompt.leaves(n, is_target=is_expected(service.selector, n))
    )


def unsettled_until(moving: Collection[Node], seen: Snapshot) -> dict[str, int]:
    """We are about to set or lift these Nodes' exclusions. Says until when an earlier update may still undo each.

    This has to be worked out now. Afterwards, an update that has landed looks the same as one that has not.
    """
    if not moving:
        return {}
    newest_node = max(node.created for node in seen.nodes.values())
    last_move = max(seen.memory.moved.values(), default=0)
    began = dict.fromkeys((node.short_id for node in moving), 0.0)
    for service in seen.services:
        prompt = unlanded_prompt(service, seen)
        woken = max(last_move, newest_node if newest_node > service.created else 0)
        for node in moving:
            times = [began[node.short_id], prompt.time if prompt else 0]
            if not _is_shown_as_expected(node, service, seen):
                times.append(woken)
            began[node.short_id] = max(times)
    return {node: math.ceil(time + LANDS_WITHIN) for node, time in began.items() if _is_recent(time, seen)}


def unlanded_prompt(service: Service, seen: Snapshot) -> Record | None:
    """The Service's last prompt, if HCCM may still be working on it: it is recent, and the targets do not show it."""
    prompt = _recent_prompt(service, seen)
    # Targets can be right for this prompt by chance, while an earlier one is still to come.
    if not prompt or prompt.kept is not None or (balancers := _read_balancers(service, seen)) is None:
        return prompt
    is_shown = all(
        (own_target(balancer, node) is not None) == (word_for(node) in (prompt.nodes or ()))
        for balancer in balancers
        for node in _unchanged_since(prompt, seen)
    )
    return None if is_shown else prompt


def is_on_its_way(node: Node, service: Service, seen: Snapshot) -> bool:
    """Whether HCCM has just been given a reason of its own to add or remove this Node's target."""
    is_expected_now = is_expected(service.selector, node)
    if _is_recent(seen.memory.moved.get(node.short_id, 0), seen) and (node.excluded or is_expected_now):
        return True
    if not is_expected_now or node.created <= service.created or not _is_recent(node.created, seen):
        return False
    # HCCM looks at a new Node at once, which may be before it has our labels.
    ours = readable_claims(node.owned)
    return not any(Key(term.key) in ours for term in service.selector.requirements)


def may_be_added_as_new(node: Node, service: Service, seen: Snapshot) -> bool:
    """Whether HCCM may have seen this new Node before its join excluded it. A gated join leaves no memory of that."""
    is_new = node.created > service.created and _is_recent(node.created, seen)
    return is_new and node.short_id not in seen.memory.moved and service.selector.matches(node.labels)


def has_stood_still(still: Stillness, seen: Snapshot) -> bool:
    """Whether the targets have been unchanged for so long that no update can still be under way."""
    return not _is_recent(still.since, seen)


def _recent_prompt(service: Service, seen: Snapshot) -> Record | None:
    record = last_prompt(service, seen.memory, seen.now)
    return record if record.digest and _is_recent(record.time, seen) else None


def _unchanged_since(prompt: Record, seen: Snapshot) -> Iterable[Node]:
    """Leaves out the Nodes that have joined since, or whose exclusion has changed. HCCM updates those anyway."""
    moved = seen.memory.moved
    return (n for n in seen.nodes.values() if max(n.created, moved.get(n.short_id, 0)) <= prompt.time)


def _read_balancers(service: Service, seen: Snapshot) -> Collection[LoadBalancer] | None:
    """The Service's load balancers. None if they are unknown, because the read failed or there is no token."""
    if seen.balancers is None or seen.balancers.failure:
        return None
    found = seen.balancers.of(service)
    return found if found or not service.provisioned or service.name in seen.balancers.foreign else None


def _is_shown_as_expected(node: Node, service: Service, seen: Snapshot) -> bool:
    if (balancers := _read_balancers(service, seen)) is None:
        return False
    expected = is_expected(service.selector, node)
    return all((own_target(balancer, node) is not None) == expected for balancer in balancers)


def _is_recent(time: float, seen: Snapshot) -> bool:
    return seen.now < time + LANDS_WITHIN
