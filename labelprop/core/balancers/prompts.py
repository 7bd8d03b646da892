"""Decides when to have HCCM look at a Service again, and when to give up and say so."""

import hashlib
import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

from labelprop.core.balancers.targets import server_ids
from labelprop.core.model import TARGETS_ANNOTATION, LoadBalancer, Node, Server, Service
from labelprop.core.plan import Prompt
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count, printable, quote, some

MOST_ATTEMPTS = 5
FIRST_BACKOFF = 10
FORGET_AFTER = 24 * 3600
"""Clearing the count on success would itself prompt HCCM, so old attempts lapse instead."""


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


def parse_record(annotation: str | None) -> Record:
    """An unreadable annotation is as good as none: it only ever holds back a prompt."""
    try:
        match json.loads(annotation or "null"):
            case {"digest": str(digest), "attempt": int(attempt), "time": str(time)}:
                return Record(digest, attempt, datetime.fromisoformat(time).timestamp())
    except (ValueError, RecursionError, OverflowError):
        pass
    return Record()


def format_record(record: Record) -> str:
    time = datetime.fromtimestamp(record.time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    fields = {"version": 1, "digest": record.digest, "attempt": record.attempt, "time": time}
    return json.dumps(fields, separators=(",", ":"))


def digest(expected: Collection[Node]) -> str:
    """Of the Cloud servers and, after a `+`, of any Robot servers."""

    def of(provider_ids: Iterable[str]) -> str:
        return hashlib.sha256(" ".join(sorted(provider_ids)).encode()).hexdigest()[:16]

    robots = [node.provider_id for node in expected if node.is_robot]
    return of(n.provider_id for n in expected if not n.is_robot) + (f"+{of(robots)}" if robots else "")


def sharers(services: Sequence[Service], balancers: Mapping[str, LoadBalancer]) -> dict[str, set[str]]:
    """For each Service, the others that name the same load balancer."""
    users = defaultdict(set)
    for service in services:
        balancer = balancers.get(service.name)
        for name in {service.balancer_name, balancer.name if balancer else ""} - {""}:
            users[name].add(service.name)
    return {name: names - {name} for names in users.values() if len(names) > 1 for name in names}


def judge(
    service: Service,
    expected: Collection[Node],
    balancer: LoadBalancer | None,
    now: float,
    *,
    shared_with: Collection[str] = (),
    servers: Iterable[Server] = (),
    was_confirmed: bool = False,
) -> Verdict:
    """`was_confirmed` says that the recorded attempt was seen to work, so it is not held against the next."""
    wanted = server_ids(expected)
    if obstacles := tuple(_obstacles(service, expected, balancer, shared_with, servers)):
        return Verdict(problems=obstacles)
    if balancer is None:
        return Verdict()

    problems: tuple[Problem, ...] = ()
    missing, extra = wanted - balancer.targets.keys(), frozenset(balancer.targets.keys() - wanted)
    if len(wanted) > balancer.max_targets:
        message = (
            f"it should have {len(wanted)} targets, but its load balancer's type holds {balancer.max_targets}, "
            "so HCCM leaves some out. Choose a larger type, or narrow the node-selector."
        )
        problems = (Problem(Reason.TOO_MANY_TARGETS, message, service=service.name),)
        if len(balancer.targets) >= balancer.max_targets and not extra:
            missing = frozenset()

    record, current = parse_record(service.prompted), digest(expected)
    # Robot servers are IP targets, which we cannot compare. The digest stands in for them.
    robots_moved = (
        bool(service.selector.requirements) and record.digest.partition("+")[2] != current.partition("+")[2]
    )
    if not (missing or extra or robots_moved):
        return Verdict(problems=problems, confirmed=True)
    if record.digest != current or was_confirmed or abs(now - record.time) > FORGET_AFTER:
        record = Record()

    if now < record.patience_ends:
        return Verdict(problems=(*problems, pending(service)), look_again=record.patience_ends)
    if record.attempt >= MOST_ATTEMPTS:
        return Verdict(problems=(*problems, _stuck(service, missing, extra)))
    record = Record(current, max(record.attempt, 0) + 1, now)
    prompt = Prompt(service, format_record(record), record.attempt, frozenset(missing), extra)
    return Verdict(prompt, problems, look_again=record.patience_ends)


def pending(service: Service) -> Problem:
    return Problem(Reason.TARGETS_PENDING, "HCCM has not updated its targets yet.", service=service.name)


def missing_balancer(service: Service) -> str:
    return (
        "it has an address, but the project has no load balancer with its UID or the name "
        f"{quote(service.balancer_name)}. Check the token's project, and whether someone deleted it."
    )


def forget_command(service: Service) -> str:
    namespace, _, name = service.name.partition("/")
    return shlex.join(["kubectl", "annotate", "-n", namespace, "service", name, f"{TARGETS_ANNOTATION}-"])


def postponed(verdict: Verdict, service: str) -> Verdict:
    message = (
        "its targets need an update, which must wait for our share of the request limit (hetzner.budget)."
    )
    problem = Problem(Reason.BUDGET_SPENT, message, service=service)
    return replace(verdict, prompt=None, problems=(*verdict.problems, problem))


def _obstacles(
    service: Service,
    expected: Collection[Node],
    balancer: LoadBalancer | None,
    shared_with: Collection[str],
    servers: Iterable[Server],
) -> Iterator[Problem]:
    """Reasons not to prompt HCCM at all."""
    if service.selector_fault:
        reason, message = Reason.BAD_SELECTOR, f"HCCM cannot use its node-selector. {service.selector_fault}"
    elif shared_with:
        reason = Reason.BALANCER_SHARED
        message = (
            f"it names the same load balancer as {some(shared_with)}, so they overwrite each other's targets. "
            "Give each its own load-balancer.hetzner.cloud/name."
        )
    elif not server_ids(expected) and not (expected and balancer and balancer.has_ip_targets):
        reason, message = Reason.NO_TARGETS, _why_no_targets(service, servers)
    elif balancer is None and service.provisioned:
        reason, message = Reason.BALANCER_MISSING, missing_balancer(service)
    else:
        return
    yield Problem(reason, message, service=service.name)


def _why_no_targets(service: Service, servers: Iterable[Server]) -> str:
    selector, consequence = service.selector, "so we do not prompt HCCM, which would empty its load balancer"
    if not selector.requirements:
        return f"every Node is excluded or leaving, {consequence}. Lift an exclusion, or add a Node."
    hint = "Correct the selector, or label a Node."
    for server in servers:
        keys = [term.key for term in selector.requirements if term.key in server.labels]
        if keys and selector.matches(server.labels):
            hint = (
                f"It does match server {printable(server.name)}, but {quote(keys[0])} lacks our prefix there and "
                "so never reaches the Node. Add the prefix, or a `copy` rule."
            )
            break
    return f"its node-selector {quote(selector.text)} matches no Node that can be a target, {consequence}. {hint}"


def _stuck(service: Service, missing: Collection[int], extra: Collection[int]) -> Problem:
    wrong = [
        f"{word} server {some([str(i) for i in ids])}"
        for word, ids in (("lacks", missing), ("still has", extra))
        if ids
    ]
    message = (
        f"its load balancer {' and '.join(wrong)} after {count(MOST_ATTEMPTS, 'attempt')}. Check HCCM's log; to "
        f"try again: {forget_command(service)}"
    )
    return Problem(Reason.TARGETS_STUCK, message, service=service.name)
