"""The load balancers' part of one pass: compare the targets, prompt HCCM, and confirm."""

import time
from collections.abc import Mapping
from dataclasses import replace

from labelprop.core.balancers.prompts import Verdict, judge, parse_record, pending, postponed, sharers
from labelprop.core.balancers.targets import expected_targets, hccm_notices, match_balancers
from labelprop.core.budget import HOUR, JOIN_SHARE, PROMPT_COST, Budget, Quota, pages
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import LoadBalancer, Observed
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.ports import Cloud, Cluster

_WAITS = (0.5, 1, 2)
"""Between looks at targets that HCCM should be about to change."""


def follow_targets(
    cloud: Cloud, cluster: Cluster, config: Config, plan: Plan, seen: Observed, *, dry_run: bool
) -> Plan:
    if not seen.services or seen.fleet.failure or not plan.matched:
        return plan
    changed = (p.node for p in plan.nodes if p.applied or (dry_run and p.writes))
    hccm_is_on_it = any(hccm_notices(node, seen.nodes.get(node.name)) for node in changed)
    verdicts: dict[str, Verdict] = {}
    try:
        found = judge_all(seen, read_balancers(cloud, seen))
        if hccm_is_on_it and dry_run:
            found = {name: replace(verdict, prompt=None) for name, verdict in found.items()}
        elif hccm_is_on_it:
            found = _await(cloud, seen, found, {name for name, verdict in found.items() if verdict.prompt})
        verdicts = _within_budget(found, _affordable(cloud.quota, config, seen))
        if not dry_run:
            verdicts = {name: send_prompt(cluster, verdict) for name, verdict in verdicts.items()}
            sent = {name for name, verdict in verdicts.items() if verdict.prompt}
            latest = _await(cloud, seen, verdicts, sent)
            unconfirmed = [s for s in seen.services if s.name in sent and not latest[s.name].confirmed]
            plan = plan.amend(problems=map(pending, unconfirmed))
    except ApiFailure as failure:
        plan = plan.amend(problems=[Problem(Reason.HETZNER_FAILED, str(failure))])
    plan = plan.amend(problems=[problem for verdict in verdicts.values() for problem in verdict.problems])
    return replace(plan, prompts=tuple(verdict.prompt for verdict in verdicts.values() if verdict.prompt))


def send_prompt(cluster: Cluster, verdict: Verdict) -> Verdict:
    """The verdict with its prompt applied, or else without one."""
    if not (prompt := verdict.prompt):
        return verdict
    try:
        service = cluster.annotate_service(prompt.service, prompt.annotation)
    except ApiFailure as failure:
        # The Service is gone or has changed, so the verdict is out of date.
        raced = failure.status in (404, 409)
        problems = () if raced else (Problem(Reason.WRITE_FAILED, str(failure), service=prompt.service.name),)
        return Verdict(problems=(*verdict.problems, *problems))
    return replace(verdict, prompt=replace(prompt, service=service, applied=True))


def read_balancers(cloud: Cloud, seen: Observed) -> dict[str, LoadBalancer]:
    return match_balancers(seen.services or (), cloud.balancers().values())


def judge_all(seen: Observed, balancers: Mapping[str, LoadBalancer]) -> dict[str, Verdict]:
    services, now = seen.services or (), time.time()
    shared = sharers(services, balancers)
    return {
        service.name: judge(
            service,
            expected_targets(service, seen.nodes.values()),
            balancers.get(service.name),
            now,
            shared_with=shared.get(service.name, ()),
            servers=seen.fleet.servers.values(),
        )
        for service in services
    }


def _await(cloud: Cloud, seen: Observed, verdicts: dict[str, Verdict], names: set[str]) -> dict[str, Verdict]:
    for wait in _WAITS:
        if all(verdicts[name].confirmed for name in names):
            break
        time.sleep(wait)
        verdicts = judge_all(seen, read_balancers(cloud, seen))
    return verdicts


def _within_budget(verdicts: Mapping[str, Verdict], affordable: int) -> dict[str, Verdict]:
    waiting = [name for name, verdict in verdicts.items() if verdict.prompt][affordable:]
    return {**verdicts, **{name: postponed(verdicts[name], name) for name in waiting}}


def _affordable(quota: Quota | None, config: Config, seen: Observed) -> int:
    """How many prompts fit. The annotations are all that one run knows of what earlier runs spent."""
    budget = Budget.of(config.budget, quota)
    records = [parse_record(service.prompted) for service in seen.services or ()]
    earlier = sum(max(record.attempt, 0) for record in records if abs(time.time() - record.time) < HOUR)
    room = int(budget.hourly * (1 - JOIN_SHARE)) - pages(len(seen.fleet.servers)) - earlier * PROMPT_COST
    if quota:
        room = min(room, quota.above_reserve)
    return max(0, room // PROMPT_COST)
