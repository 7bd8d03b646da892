"""What `doctor` looks for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from labelprop.core.budget import SLOW_DOWN_AT, Budget, Quota, pages, running_low
from labelprop.core.config import Config
from labelprop.core.labels.keys import GATE
from labelprop.core.model import PAUSED_ANNOTATION, Node, Observed
from labelprop.core.plan import Plan
from labelprop.core.planning.diff import is_control_plane
from labelprop.core.problems import Problem, Reason
from labelprop.core.schedule import format_duration
from labelprop.core.text import count, some

_BAD_LABELS = (
    Reason.UNKNOWN_ALIAS,
    Reason.INVALID_LABEL,
    Reason.CLASH,
    Reason.REFUSED,
    Reason.STRANDED,
    Reason.NEAR_MISS,
)


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    result: Result
    message: str


class Right(NamedTuple):
    resource: str
    verbs: tuple[str, ...]
    only_for: str = ""
    """The command that needs it, when `sync` does not."""


def needed_rights(config: Config) -> list[Right]:
    return [
        Right("nodes", ("get", "list", "patch")),
        Right("services", ("list", "patch") if config.follow_targets else ("list",)),
        Right("events", ("create",)),
        Right("nodes", ("watch",), "run"),
        Right("services", ("watch",), "run"),
        Right("leases", ("get", "create", "update"), "run --leader-elect"),
    ]


def check_right(right: Right, denied: Sequence[str]) -> Check:
    purpose = f" (only `{right.only_for}` needs this)" if right.only_for else ""
    if not denied:
        return Check("rights", Result.OK, f"may {', '.join(right.verbs)} {right.resource}")
    message = f"may not {', '.join(denied)} {right.resource}{purpose}. Grant it in the role; the chart does so for you."
    return Check("rights", Result.WARN if right.only_for else Result.FAIL, message)


def check_quota(quota: Quota) -> Check:
    if quota.above_reserve < 0:
        return Check("request limit", Result.FAIL, str(running_low(quota)))
    message = f"{quota.remaining} of {quota.limit} hourly requests left"
    if quota.remaining < quota.limit * SLOW_DOWN_AT:
        return Check("request limit", Result.WARN, f"{message}, so passes slow down. Find what spends them.")
    return Check("request limit", Result.OK, message)


def check_budget(servers: int, quota: Quota | None, config: Config) -> Check:
    cost, budget = pages(servers), Budget.of(config.budget, quota)
    asked, least = config.schedule.seconds, budget.shortest_interval(cost)
    message = f"a pass costs {count(cost, 'request')}, and one every {format_duration(asked)}"
    if least <= asked:
        return Check("budget", Result.OK, f"{message} fits our {budget.hourly} an hour")
    fix = f"`run` stretches it to {format_duration(least)}. Lengthen the schedule, or raise hetzner.budget."
    return Check("budget", Result.WARN, f"{message} does not fit our {budget.hourly} an hour: {fix}")


def check_cluster(seen: Observed, plan: Plan, config: Config) -> Iterator[Check]:
    nodes, problems = seen.nodes.values(), list(plan.all_problems())
    yield _about(
        "providerID",
        [node.name for node in nodes if not node.provider_id],
        Result.FAIL,
        "no providerID on {}. Check that HCCM runs, and that kubelets have --cloud-provider=external.",
        "every Node has one",
    )
    if not seen.fleet.failure:
        unmatched = (Reason.NOTHING_MATCHED, Reason.SERVER_MISSING, Reason.SERVER_SHARED)
        yield _first_of(
            "servers", problems, unmatched, f"{plan.matched} of {count(plan.total, 'Node')} matched"
        )
        yield _first_of("server labels", problems, _BAD_LABELS, "all are valid and allowed")
        yield _first_of("ownership", problems, [Reason.OWNERSHIP_UNREADABLE], "every annotation is readable")
        yield _first_of("held changes", problems, [Reason.BRAKED, Reason.LAST_TARGET], "none")
    yield _check_gate(nodes, problems)
    paused = [node.name for node in nodes if node.paused]
    yield _about(
        "paused",
        paused,
        Result.WARN,
        f"{{}} left alone. Remove {PAUSED_ANNOTATION} when you are done.",
        "no Node is",
    )
    if seen.services is not None:
        yield _about(
            "load balancers",
            [] if config.follow_targets else [s.name for s in seen.services if s.selector.requirements],
            Result.FAIL,
            "HCCM misses label changes for the node-selector of {}. Set loadBalancers.enabled: true.",
            "targets follow labels" if config.follow_targets else "no Service has a node-selector",
        )
        faulty = [service.name for service in seen.services if service.selector_fault]
        fix = "the node-selector of {} does not parse. `labelprop status` says why."
        yield _about("selectors", faulty, Result.FAIL, fix, "all parse")


def _check_gate(nodes: Collection[Node], problems: Iterable[Problem]) -> Check:
    hosts = [node for node in nodes if is_control_plane(node, None)] or nodes
    if hosts and all(node.gated and not node.provider_id for node in hosts):
        message = (
            f"{some([node.name for node in hosts])} gated with no providerID, and HCCM, which would set it, does not "
            f"tolerate the gate as it comes. Give HCCM a toleration for {GATE}, or gate workers only."
        )
        return Check("gate", Result.FAIL, message)
    stuck = _first_of("gate", problems, [Reason.GATE_STUCK], "")
    gated = [node.name for node in nodes if node.gated]
    waiting = _about(
        "gate", gated, Result.WARN, "{} still gated. The next pass should lift it.", "no Node is gated"
    )
    return stuck if stuck.result is Result.FAIL else waiting


def _about(name: str, subjects: Collection[str], result: Result, template: str, otherwise: str) -> Check:
    return (
        Check(name, result, template.format(some(subjects)))
        if subjects
        else Check(name, Result.OK, otherwise)
    )


def _first_of(name: str, problems: Iterable[Problem], reasons: Collection[Reason], otherwise: str) -> Check:
    if not (found := [problem for problem in problems if problem.reason in reasons]):
        return Check(name, Result.OK, otherwise)
    more = f" (`labelprop plan` shows {len(found) - 1} more.)" if len(found) > 1 else ""
    return Check(name, Result.FAIL, f"{found[0]}{more}")
