"""When `sync` compares load balancers' targets: once, and again for a few seconds if HCCM is at work."""

from collections.abc import Collection
from dataclasses import replace
from itertools import starmap

from labelprop.core.balancers.prompts import pending, prompts_in_last_hour
from labelprop.core.balancers.targets import expected_targets, hccm_notices, missed_by_hccm
from labelprop.core.budget import PROMPT_COST, Purpose
from labelprop.core.plan import Plan
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.engine import Engine
from labelprop.usecases.once import read_balancers_now, rest
from labelprop.usecases.prompts import Prompter

_UNTIL_STILL = (0.5, 1, 1.5, 2.1)
"""The waits between looks at targets that HCCM may be changing. Together they are longer than `STILL_FOR`."""
_UNTIL_CONFIRMED = (0.5, 1, 2)


def follow(engine: Engine, plan: Plan) -> Plan:
    services = engine.services.objects
    if (
        not services
        or engine.servers.fleet.failure
        or not (plan.matched or plan.named)
        or engine.stop.is_set()
    ):
        return plan
    moves = [(p.node, p.after()) for p in plan.nodes if p.applied or (engine.dry_run and p.writes)]
    for _, node in moves if engine.dry_run else ():
        engine.nodes.store(node.name, node, ours=True)
    missed = missed_by_hccm(services.values(), moves)
    engine.limiter.charge(Purpose.SPARE, PROMPT_COST * prompts_in_last_hour(services.values(), engine.now()))

    prompter = Prompter(engine)
    failure = look(prompter, engine, services, missed)
    for wait in _UNTIL_STILL:
        if not failure and prompter.waiting_since and rest(engine, wait):
            failure = look(prompter, engine, list(prompter.waiting_since))
    verdicts = dict(prompter.verdicts)
    unconfirmed = [name for name, verdict in verdicts.items() if verdict.prompt and verdict.prompt.applied]
    for wait in _UNTIL_CONFIRMED:
        if not failure and unconfirmed and rest(engine, wait):
            failure = look(prompter, engine, unconfirmed)
            unconfirmed = [name for name in unconfirmed if not prompter.verdicts[name].confirmed]

    problems = [problem for verdict in verdicts.values() for problem in verdict.problems]
    plan = plan.amend(problems=[*problems, *(pending(services[name]) for name in unconfirmed), *failure])
    prompts = (
        ()
        if engine.dry_run and any(starmap(hccm_notices, moves))
        else (v.prompt for v in verdicts.values() if v.prompt)
    )
    return replace(plan, prompts=tuple(prompts))


def look(
    prompter: Prompter, engine: Engine, names: Collection[str], missed: Collection[str] = ()
) -> list[Problem]:
    """Reads the load balancers, and judges these Services. Returns the problem, if they cannot be read."""
    if failure := read_balancers_now(engine):
        return [Problem(Reason.HETZNER_FAILED, str(failure))]
    nodes = engine.nodes.objects.values()
    expected = {name: expected_targets(engine.services.objects[name], nodes) for name in names}
    for _ in prompter.settle(expected, missed):
        pass
    return []
