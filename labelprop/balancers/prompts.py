"""Decides when to have HCCM look at a Service again (a "prompt"), and when to give up and say so.

Prompting is on by default, so a prompt must destroy nothing. The `would_...` checks say when one may not be sent.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from labelprop.balancers.compare import (
    compare,
    is_full,
    manual_changes_at_risk,
    no_targets,
    sharers,
    still_selected,
    still_targeted,
    too_many,
    unusable,
)
from labelprop.balancers.landing import is_on_its_way, unlanded_prompt, unsettled_nodes
from labelprop.balancers.record import (
    FIRST_BACKOFF,
    MOST_ATTEMPTS,
    Record,
    digest,
    format_record,
    last_prompt,
    new_record,
    targets_digest,
)
from labelprop.balancers.targets import health, hides_its_target, is_healthy, own_target, unexplained_ips
from labelprop.model.budget import HOUR, update_cost
from labelprop.model.memory import BUSY_FOR, Attempt, Stillness
from labelprop.model.objects import TARGETS_ANNOTATION, Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import Difference, Plan, Prompt
from labelprop.model.problems import Problem, Reason
from labelprop.model.rotation import expected_targets
from labelprop.model.text import count, some
from labelprop.planning.snapshot import Snapshot

_WHILE_UNSETTLED = 3
"""While HCCM may still act by itself, we look again after this many seconds."""
LOOK_AGAIN = 30
"""A prompt that was held back is judged again after this many seconds."""
_BECAUSE = "we do not ask HCCM to update its targets, because HCCM would"
_GAP = "remove its last healthy target before any new one serves"


@dataclass(frozen=True, slots=True)
class Verdict:
    prompt: Prompt | None = None
    problems: tuple[Problem, ...] = ()
    look_again: float | None = None
    """When an attempt that is still under way will have had its time."""
    confirmed: bool = False
    attempt: Attempt | None = None
    """What to store in the memory for the Service. If there is a prompt, it is stored after the prompt is sent."""


def spent_in_last_hour(seen: Snapshot) -> int:
    """The Hetzner requests that recent prompts have cost."""
    records = ((service, last_prompt(service, seen.memory, seen.now)) for service in seen.services)
    return sum(
        min(record.attempt, MOST_ATTEMPTS) * update_cost(len(service.ports))
        for service, record in records
        if seen.now - record.time < HOUR
    )


def judge_all(seen: Snapshot) -> dict[str, Verdict]:
    """A verdict for each Service. The load balancers must have been read."""
    shared = sharers(seen.services, seen.balancers or Balancers())
    return {service.name: judge(service, seen, shared.get(service.name, ())) for service in seen.services}


def judge(service: Service, seen: Snapshot, shared_with: Collection[str]) -> Verdict:
    now = seen.now
    balancers = seen.balancers or Balancers()
    nodes = seen.nodes.values()
    selected = seen.expected(service)
    expected = [node for node in selected if node.server_id not in seen.deleted_servers]
    found = balancers.of(service)
    excluded = (node for node in nodes if node.excluded)
    problems = tuple(still_targeted(excluded, {service.name: found}, seen.config.codec))
    problems += tuple(still_selected(nodes, service, found))
    if obstacle := unusable(service, balancers) or _obstacle(service, expected, seen, shared_with):
        return Verdict(problems=(*problems, obstacle))
    if not (found and service.provisioned):
        return Verdict()

    [balancer] = found
    difference = compare(expected, balancer, nodes)
    problems += tuple(filter(None, [too_many(service, balancer, difference)]))
    waiting = Verdict(problems=(*problems, pending(service)), look_again=now + _WHILE_UNSETTLED)
    record = last_prompt(service, seen.memory, now)
    current = digest(expected)
    is_right = is_full(balancer, difference) or not any(difference)
    if is_right and not _robots_moved(service, record, current, nodes):
        return waiting if unsettled_nodes(service, seen) else Verdict(problems=problems, confirmed=True)
    if not is_right and _is_all_on_its_way(difference, service, seen):
        return waiting  # A prompt would only double HCCM's work.
    if held := would_delete_what_is_not_ours(service, balancer, seen):
        return Verdict(problems=(*problems, held))
    if _would_lose_every_healthy_target(expected, balancer, seen):
        return Verdict(problems=(*problems, _held_for_the_gap(service, seen)), look_again=now + LOOK_AGAIN)
    if record.digest != current:
        record = Record()
    if now < record.patience_ends:
        return replace(waiting, look_again=min(record.patience_ends, now + max(1, now - record.time)))
    if record.attempt >= MOST_ATTEMPTS:
        return Verdict(problems=(*problems, _stuck(service, difference, seen)))
    others = Stillness(_others_digest(service, balancers), math.ceil(now))
    # HCCM takes one Service at a time. While other load balancers change, our last prompt may still be in its queue.
    if (last := seen.memory.attempts.get(service.short_id)) and now < record.time + BUSY_FOR:
        if last.others.targets != others.targets:
            return replace(waiting, look_again=now + FIRST_BACKOFF, attempt=last._replace(others=others))
        if last.at < last.others.since and now < last.others.since + FIRST_BACKOFF:
            return replace(waiting, look_again=last.others.since + FIRST_BACKOFF)

    record = new_record(expected, record.attempt + 1, now, unlanded_prompt(service, seen))
    prompt = Prompt(service, format_record(record), record.attempt, difference)
    attempt = Attempt(current, record.attempt, int(now), others._replace(since=int(now)))
    return Verdict(prompt, problems + _gap(service, expected, balancer), look_again=now + 1, attempt=attempt)


def _others_digest(service: Service, balancers: Balancers) -> str:
    return targets_digest(
        b for name, found in balancers.by_service.items() if name != service.name for b in found
    )


def _is_all_on_its_way(difference: Difference, service: Service, seen: Snapshot) -> bool:
    """Whether HCCM is about to correct every wrong target by itself, because it has seen those Nodes change."""
    wrong = set().union(*difference)
    for node in seen.nodes.values():
        if (targets := wrong & {node.server_id, *node.addresses}) and is_on_its_way(node, service, seen):
            wrong -= targets
    return not wrong


def pending(service: Service) -> Problem:
    return Problem(Reason.TARGETS_PENDING, "HCCM has not updated its targets yet.", service=service.name)


def postponed(verdict: Verdict, problem: Problem, until: float) -> Verdict:
    """The verdict without its prompt, and without the warning about what that prompt would do."""
    problems = (p for p in verdict.problems if p.reason is not Reason.TARGETS_GAP)
    return replace(verdict, prompt=None, attempt=None, problems=(*problems, problem), look_again=until)


def _obstacle(
    service: Service, expected: Collection[Node], seen: Snapshot, shared_with: Collection[str]
) -> Problem | None:
    """A reason not to prompt HCCM at all."""
    if service.selector_fault:
        message = f"HCCM cannot use its node-selector. {service.selector_fault}"
        return Problem(Reason.BAD_SELECTOR, message, service=service.name)
    if shared_with:
        message = (
            f"it names the same load balancer as {some(shared_with)}, so they overwrite each other's targets. "
            "Give each its own load-balancer.hetzner.cloud/name."
        )
        return Problem(Reason.BALANCER_SHARED, message, service=service.name)
    # HCCM cannot add a Robot server whose address it does not know.
    if not any(node.addresses or not node.is_robot for node in expected):
        return no_targets(service, seen.fleet.servers.values())
    return None


def _robots_moved(service: Service, record: Record, current: str, nodes: Iterable[Node]) -> bool:
    """A Robot Node that hides its address cannot be compared with the IP targets, so the digest stands in."""
    if not service.selector.requirements or record.digest.partition("+")[2] == current.partition("+")[2]:
        return False
    return any(map(hides_its_target, nodes))


def _gap(service: Service, expected: Iterable[Node], balancer: LoadBalancer) -> tuple[Problem, ...]:
    stays = balancer.selected or any(own_target(balancer, n) is not None for n in expected)
    if stays or not balancer.own_health:
        return ()
    message = (
        "all of its targets are being replaced at once. HCCM removes the old ones before it adds the new, so "
        "there is a gap with no target. Next time, label the new Nodes first."
    )
    return (Problem(Reason.TARGETS_GAP, message, service=service.name),)


def _stuck(service: Service, difference: Difference, seen: Snapshot) -> Problem:
    words = ("lacks server", "still has server", "lacks the IP target", "still has the IP target")
    wrong = [f"{word} {some(ids)}" for word, ids in zip(words, difference, strict=True) if ids]
    message = (
        f"its load balancer {' and '.join(wrong) or 'is not confirmed'} after {count(MOST_ATTEMPTS, 'attempt')}. "
        f"Check HCCM's log; to try once more: {annotate_command(service, seen)}"
    )
    return Problem(Reason.TARGETS_STUCK, message, service=service.name)


def would_delete_what_is_not_ours(service: Service, balancer: LoadBalancer, seen: Snapshot) -> Problem | None:
    if not (undone := manual_changes_at_risk(service, balancer, seen.nodes.values())):
        return None
    message = f"{_BECAUSE} also {undone}. To accept that, run `{annotate_command(service, seen)}`."
    return Problem(Reason.PROMPT_HELD, message, "manual changes", service=service.name)


def _held_for_the_gap(service: Service, seen: Snapshot) -> Problem:
    message = (
        f"{_BECAUSE} {_GAP}. Give one of the old Nodes its label back until a new one is healthy. "
        f"To accept the gap, run `{annotate_command(service, seen)}`."
    )
    return Problem(Reason.PROMPT_HELD, message, service=service.name)


def against_any_prompt(service: Service, seen: Snapshot) -> str:
    """Why the Service's annotation must not change, even if its targets are right. Empty if it may change."""
    balancers = seen.balancers or Balancers()
    expected = [node for node in seen.expected(service) if node.server_id not in seen.deleted_servers]
    shared_with = sharers(seen.services, balancers).get(service.name, ())
    if not (expected or service.selector_fault):
        return "HCCM would empty its load balancer, since no Node fits it."
    if obstacle := unusable(service, balancers) or _obstacle(service, expected, seen, shared_with):
        return obstacle.message
    for balancer in balancers.of(service):
        if undone := manual_changes_at_risk(service, balancer, seen.nodes.values()):
            return f"HCCM would {undone}."
        if _would_lose_every_healthy_target(expected, balancer, seen):
            return f"HCCM would {_GAP}."
    return ""


def _would_lose_every_healthy_target(
    expected: Collection[Node], balancer: LoadBalancer, seen: Snapshot
) -> bool:
    """HCCM removes old targets before it adds new ones. So a healthy one must stay throughout."""
    if not any(map(is_healthy, balancer.own_health)) or any(map(is_healthy, balancer.selected_health)):
        return False
    if any(is_healthy(own_target(balancer, node) or {}) for node in expected):
        return False
    return not (any(map(hides_its_target, expected)) and unexplained_ips(balancer, seen.nodes.values()))


def annotate_command(service: Service, seen: Snapshot, *, remove: bool = False) -> str:
    """The kubectl command that sets or removes our annotation. Either one prompts HCCM."""
    namespace, _, name = service.name.partition("/")
    place = ("-n", namespace, "service", name)
    if remove:
        return seen.installation.kubectl("annotate", *place, f"{TARGETS_ANNOTATION}-")
    return seen.installation.kubectl(
        "annotate", "--overwrite", *place, f"{TARGETS_ANNOTATION}={int(seen.now)}"
    )


def awaits_targets(service: Service, plan: Plan, seen: Snapshot) -> bool:
    """Whether the Service, after this plan, selects some Node that is not a target yet."""
    expected = expected_targets(service, plan.nodes_after(seen.nodes).values())
    existing = [node for node in expected if node.server_id not in seen.deleted_servers]
    found = seen.balancers.of(service) if seen.balancers else ()
    return any(health(balancer, node) is None for balancer in found for node in existing)


def how_to_prompt(service: Service, seen: Snapshot) -> str:
    why = "does not notice label changes" if service.selector.requirements else "has missed a Node"
    return (
        f"HCCM {why}. To make it add the new targets of {service.name}, set "
        f"loadBalancers.enabled, or run `{annotate_command(service, seen)}`."
    )
