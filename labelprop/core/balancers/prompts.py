"""Decides when to have HCCM look at a Service again, and when to give up and say so."""

import hashlib
import json
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from labelprop.core.balancers.compare import (
    Difference,
    compare,
    is_full,
    no_targets,
    still_targeted,
    too_many,
    unusable,
)
from labelprop.core.balancers.targets import own_target
from labelprop.core.budget import HOUR
from labelprop.core.config import Config
from labelprop.core.model import TARGETS_ANNOTATION, Balancers, LoadBalancer, Node, Observed, Service
from labelprop.core.plan import Prompt
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count, some

MOST_ATTEMPTS = 5
FIRST_BACKOFF = 10
FORGET_AFTER = 24 * 3600
"""Clearing the count on success would itself prompt HCCM, so old attempts lapse instead."""
_CLOCK_SKEW = 5


class Record(NamedTuple):
    """The `labelprop/targets` annotation."""

    digest: str = ""
    attempt: int = 0
    time: float = 0

    @property
    def patience_ends(self) -> float:
        return self.time + (FIRST_BACKOFF << min(max(self.attempt - 1, 0), MOST_ATTEMPTS))


@dataclass(frozen=True, slots=True)
class Verdict:
    prompt: Prompt | None = None
    problems: tuple[Problem, ...] = ()
    look_again: float | None = None
    """When an attempt that is still under way will have had its time."""
    confirmed: bool = False


def parse_record(annotation: str | None, now: float) -> Record:
    """The annotation only ever holds back a prompt. So one that is unreadable, or from the future, is as none."""
    try:
        match json.loads(annotation or "null"):
            case {"digest": str(digest), "attempt": int(attempt), "time": str(time)}:
                record = Record(digest, max(attempt, 0), datetime.fromisoformat(time).timestamp())
                return record if -_CLOCK_SKEW < now - record.time < FORGET_AFTER else Record()
    except (ValueError, RecursionError, OverflowError):
        pass
    return Record()


def format_record(record: Record) -> str:
    time = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"version": 1, "digest": record.digest, "attempt": record.attempt, "time": time}
    return json.dumps(fields, separators=(",", ":"))


def digest(expected: Collection[Node]) -> str:
    """Of the Cloud servers and, after a `+`, of any Robot servers."""

    def of(nodes: Iterable[Node]) -> str:
        return hashlib.sha256(" ".join(sorted(node.provider_id for node in nodes)).encode()).hexdigest()[:16]

    robots = [node for node in expected if node.is_robot]
    return of(node for node in expected if not node.is_robot) + (f"+{of(robots)}" if robots else "")


def prompts_in_last_hour(services: Iterable[Service], now: float) -> int:
    """As far as the annotations tell. They are all that one `sync` knows of what earlier ones spent."""
    records = (parse_record(service.prompted, now) for service in services)
    return sum(min(record.attempt, MOST_ATTEMPTS) for record in records if now - record.time < HOUR)


def judge(
    service: Service,
    expected: Collection[Node],
    seen: Observed,
    config: Config,
    now: float,
    *,
    shared_with: Collection[str] = (),
    was_confirmed: bool = False,
) -> Verdict:
    """`was_confirmed` says that the recorded attempt was seen to work, so it is not held against the next."""
    balancers = seen.balancers or Balancers()
    nodes = seen.nodes.values()
    found = balancers.of(service)
    excluded = (node for node in nodes if node.excluded)
    problems = tuple(still_targeted(excluded, {service.name: found}, config.codec))
    if obstacle := unusable(service, balancers) or _obstacle(service, expected, seen, shared_with):
        return Verdict(problems=(*problems, obstacle))
    if not found:
        return Verdict()

    [balancer] = found
    difference = compare(expected, balancer, nodes)
    problems += tuple(filter(None, [too_many(service, balancer, difference)]))
    record = parse_record(service.prompted, now)
    current = digest(expected)
    if (is_full(balancer, difference) or not any(difference)) and not _robots_moved(
        service, record, current, nodes
    ):
        return Verdict(problems=problems, confirmed=True)
    if record.digest != current or was_confirmed:
        record = Record()

    if now < record.patience_ends:
        return Verdict(problems=(*problems, pending(service)), look_again=record.patience_ends)
    if record.attempt >= MOST_ATTEMPTS:
        return Verdict(problems=(*problems, _stuck(service, difference)))
    record = Record(current, record.attempt + 1, now)
    missing, extra, missing_ips, extra_ips = difference
    prompt = Prompt(
        service, format_record(record), record.attempt, missing, extra, False, missing_ips, extra_ips
    )
    return Verdict(prompt, problems + _gap(service, expected, balancer), look_again=record.patience_ends)


def pending(service: Service) -> Problem:
    return Problem(Reason.TARGETS_PENDING, "HCCM has not updated its targets yet.", service=service.name)


def forget_command(service: Service) -> str:
    namespace, _, name = service.name.partition("/")
    return shlex.join(["kubectl", "annotate", "-n", namespace, "service", name, f"{TARGETS_ANNOTATION}-"])


def postponed(verdict: Verdict, problem: Problem) -> Verdict:
    """Without its prompt, and without the warning about what that prompt would do."""
    problems = (p for p in verdict.problems if p.reason is not Reason.TARGETS_GAP)
    return replace(verdict, prompt=None, problems=(*problems, problem))


def _obstacle(
    service: Service, expected: Collection[Node], seen: Observed, shared_with: Collection[str]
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
    """A Robot Node that shows no address cannot be compared with the IP targets, so the digest stands in."""
    if not service.selector.requirements or record.digest.partition("+")[2] == current.partition("+")[2]:
        return False
    return any(node.is_robot and not node.addresses for node in nodes)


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
