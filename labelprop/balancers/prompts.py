"""Decides when to have HCCM look at a Service again, and when to give up and say so."""

import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from labelprop.balancers.compare import (
    Difference,
    compare,
    is_full,
    no_targets,
    sharers,
    still_selected,
    still_targeted,
    too_many,
    unusable,
)
from labelprop.balancers.guards import would_delete_what_is_not_ours, would_lose_every_healthy_target
from labelprop.balancers.landing import is_on_its_way, unlanded_prompt, unsettled_nodes
from labelprop.balancers.record import (
    MOST_ATTEMPTS,
    Record,
    digest,
    format_record,
    new_record,
    parse_record,
)
from labelprop.balancers.targets import (
    expected_targets,
    hides_its_target,
    own_target,
)
from labelprop.model.budget import HOUR, update_cost
from labelprop.model.objects import TARGETS_ANNOTATION, Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import Prompt
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import count, some
from labelprop.planning.snapshot import Snapshot

_WHILE_UNSETTLED = 3
LOOK_AGAIN = 30
"""After this long, a prompt that was held back is thought about again."""


@dataclass(frozen=True, slots=True)
class Verdict:
    prompt: Prompt | None = None
    problems: tuple[Problem, ...] = ()
    look_again: float | None = None
    """When an attempt that is still under way will have had its time."""
    confirmed: bool = False


def spent_in_last_hour(services: Iterable[Service], now: float) -> int:
    """On prompts, as far as the annotations tell. They are all that one `sync` knows of the earlier ones."""
    records = ((service, parse_record(service.prompted, now)) for service in services)
    return sum(
        min(record.attempt, MOST_ATTEMPTS) * update_cost(len(service.ports))
        for service, record in records
        if now - record.time < HOUR
    )


def judge_all(seen: Snapshot) -> dict[str, Verdict]:
    """By Service. The load balancers must have been read."""
    shared = sharers(seen.services, seen.balancers or Balancers())
    return {service.name: judge(service, seen, shared.get(service.name, ())) for service in seen.services}


def judge(service: Service, seen: Snapshot, shared_with: Collection[str]) -> Verdict:
    now = seen.now
    balancers = seen.balancers or Balancers()
    nodes = seen.nodes.values()
    selected = expected_targets(service, seen.matching(service.selector))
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
    record = parse_record(service.prompted, now)
    current = digest(expected)
    is_right = is_full(balancer, difference) or not any(difference)
    if is_right and not _robots_moved(service, record, current, nodes):
        return waiting if unsettled_nodes(service, seen) else Verdict(problems=problems, confirmed=True)
    if not is_right and _is_all_on_its_way(difference, service, seen):
        return waiting  # A prompt would only double HCCM's work.
    if held := would_delete_what_is_not_ours(service, balancer, seen):
        return Verdict(problems=(*problems, held))
    if held := would_lose_every_healthy_target(service, expected, balancer, seen):
        return Verdict(problems=(*problems, held), look_again=now + LOOK_AGAIN)
    if record.digest != current:
        record = Record()
    if now < record.patience_ends:
        return replace(waiting, look_again=min(record.patience_ends, now + max(1, now - record.time)))
    if record.attempt >= MOST_ATTEMPTS:
        return Verdict(problems=(*problems, _stuck(service, difference)))

    record = new_record(expected, record.attempt + 1, now, unlanded_prompt(service, seen))
    missing, extra, missing_ips, extra_ips = difference
    prompt = Prompt(
        service, format_record(record), record.attempt, missing, extra, False, missing_ips, extra_ips
    )
    return Verdict(prompt, problems + _gap(service, expected, balancer), look_again=now + 1)


def _is_all_on_its_way(difference: Difference, service: Service, seen: Snapshot) -> bool:
    """Whether HCCM has its own reason to mend everything that is wrong."""
    wrong = set().union(*difference)
    for node in seen.nodes.values():
        if (targets := wrong & {node.server_id, *node.addresses}) and is_on_its_way(node, service, seen):
            wrong -= targets
    return not wrong


def pending(service: Service) -> Problem:
    return Problem(Reason.TARGETS_PENDING, "HCCM has not updated its targets yet.", service=service.name)


def forget_command(service: Service) -> str:
    namespace, _, name = service.name.partition("/")
    return shlex.join(["kubectl", "annotate", "-n", namespace, "service", name, f"{TARGETS_ANNOTATION}-"])


def postponed(verdict: Verdict, problem: Problem, until: float) -> Verdict:
    """Without its prompt, and without the warning about what that prompt would do."""
    problems = (p for p in verdict.problems if p.reason is not Reason.TARGETS_GAP)
    return replace(verdict, prompt=None, problems=(*problems, problem), look_again=until)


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
    if stays or not (balancer.targets or balancer.has_ip_targets):
        return ()
    message = (
        "all of its targets are being replaced at once. HCCM removes the old ones before it adds the new, so "
        "there is a gap with no target. Next time, label the new Nodes first."
    )
    return (Problem(Reason.TARGETS_GAP, message, service=service.name),)


def _stuck(service: Service, difference: Difference) -> Problem:
    words = ("lacks server", "still has server", "lacks the IP target", "still has the IP target")
    wrong = [
        f"{word} {some([str(i) for i in ids])}" for word, ids in zip(words, difference, strict=True) if ids
    ]
    message = (
        f"its load balancer {' and '.join(wrong) or 'is not confirmed'} after {count(MOST_ATTEMPTS, 'attempt')}. "
        f"Check HCCM's log; to try again: {forget_command(service)}"
    )
    return Problem(Reason.TARGETS_STUCK, message, service=service.name)
