"""The load balancers' part of one pass: compare the targets, prompt HCCM, and confirm."""

import time
from collections.abc import Mapping
from dataclasses import replace

from labelprop.core.budget import JOIN_SHARE, PROMPT_COST, Budget
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import LoadBalancer, Observed, Service
from labelprop.core.plan import Plan, Prompt
from labelprop.core.problems import Problem, Reason
from labelprop.core.prompts import Verdict, judge, parse_record, pending, postponed, sharers
from labelprop.core.quota import DEFAULT_LIMIT, HOUR, Quota, pages
from labelprop.core.targets import expected_targets, hccm_notices, match_balancers
from labelprop.usecases.ports import Cloud, Cluster

_WAITS = (0.5, 1, 2)
"""Between looks at targets that HCCM should be about to change."""


def follow_targets(
    cloud: Cloud, cluster: Cluster, config: Config, plan: Plan, seen: Observed, *, dry_run: bool
) -> Plan:
    if not seen.services or seen.fleet.failure or not plan.matched:
        return plan
    hccm_is_on_it = any(
        hccm_notices(p.node, seen.nodes.get(p.node.name))
        for p in plan.nodes
        if p.applied or (dry_run and p.writes)
    )
    prompts: list[Prompt] = []
    problems: list[Problem] = []
    try:
        verdicts = judge_all(seen, read_balancers(cloud, seen))
        if hccm_is_on_it and dry_run:
            verdicts = {name: replace(verdict, prompt=None) for name, verdict in verdicts.items()}
        elif hccm_is_on_it:
            verdicts = _await(cloud, seen, verdicts, {name for name, v in verdicts.items() if v.prompt})

        affordable = _affordable(cloud.quota, config, seen)
        for name, verdict in verdicts.items():
            if verdict.prompt and len(prompts) >= affordable:
                verdicts[name] = postponed(verdict, verdict.prompt.service)
            elif verdict.prompt and dry_run:
                prompts.append(verdict.prompt)
            elif verdict.prompt:
                try:
                    cluster.annotate_service(verdict.prompt.service, verdict.prompt.annotation)
                    prompts.append(replace(verdict.prompt, applied=True))
                except ApiFailure as failure:
                    if failure.status not in (404, 409):  # A changed Service has prompted HCCM by itself.
                        problems.append(Problem(Reason.WRITE_FAILED, str(failure), service=name))
        problems += [problem for verdict in verdicts.values() for problem in verdict.problems]

        if sent := {prompt.service.name: prompt.service for prompt in prompts if prompt.applied}:
            after = replace(seen, services=[_prompted(service, prompts) for service in seen.services])
            confirmations = _await(cloud, after, verdicts, set(sent))
            problems += [
                pending(service) for name, service in sent.items() if not confirmations[name].confirmed
            ]
    except ApiFailure as failure:
        problems.append(Problem(Reason.HETZNER_FAILED, str(failure)))
    return replace(plan.amend(problems=problems), prompts=tuple(prompts))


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


def _prompted(service: Service, prompts: list[Prompt]) -> Service:
    return next((replace(service, prompted=p.annotation) for p in prompts if p.service is service), service)


def _affordable(quota: Quota | None, config: Config, seen: Observed) -> int:
    """How many prompts fit. The annotations are all that one run knows of what earlier runs spent."""
    budget = Budget(config.budget, quota.limit if quota else DEFAULT_LIMIT)
    records = [parse_record(service.prompted) for service in seen.services or ()]
    earlier = sum(max(record.attempt, 0) for record in records if abs(time.time() - record.time) < HOUR)
    room = int(budget.hourly * (1 - JOIN_SHARE)) - pages(len(seen.fleet.servers)) - earlier * PROMPT_COST
    if quota:
        room = min(room, quota.above_reserve)
    return max(0, room // PROMPT_COST)
