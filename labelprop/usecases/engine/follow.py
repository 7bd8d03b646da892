"""When a command compares load balancers' targets with the Nodes."""

from collections.abc import Collection
from dataclasses import replace
from itertools import starmap

from labelprop.core.balancers.prompts import Verdict, pending, prompts_in_last_hour
from labelprop.core.balancers.targets import expected_targets, hccm_notices, missed_by_hccm
from labelprop.core.budget import PROMPT_COST, Purpose
from labelprop.core.plan import Plan
from labelprop.core.planning.freshness import are_balancers_fresh
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.targets import Prompter

_UNTIL_STILL = (0.5, 1, 1.5, 2.1)
"""The waits between looks at targets that HCCM may be changing. Together they are longer than `STILL_FOR`."""
_UNTIL_CONFIRMED = (0.5, 1, 2)


def follow_all(command: Command, plan: Plan) -> Plan:
    """For `sync`: looks at every Service once, and again for a few seconds while HCCM is at work."""
    state = command.state
    services = state.services.objects
    if not services or state.servers.failure or not (plan.matched or plan.named) or command.stop.is_set():
        return plan
    moves = [(p.node, p.after()) for p in plan.nodes if p.applied or (command.dry_run and p.writes)]
    if command.dry_run:
        for _, node in moves:
            state.nodes.store(node.name, node, ours=True)
    command.limiter.charge(Purpose.SPARE, PROMPT_COST * prompts_in_last_hour(services.values(), state.now()))

    targets = _Targets(command)
    targets.look(services, missed_by_hccm(services.values(), moves))
    for wait in _UNTIL_STILL:
        targets.look_after(wait, list(targets.prompter.waiting_since))
    verdicts = dict(targets.prompter.verdicts)
    unconfirmed = [name for name, verdict in verdicts.items() if verdict.prompt and verdict.prompt.applied]
    for wait in _UNTIL_CONFIRMED:
        targets.look_after(wait, unconfirmed)
        unconfirmed = [name for name in unconfirmed if not targets.prompter.verdicts[name].confirmed]

    plan = _with_verdicts(plan, verdicts.values())
    plan = plan.amend(problems=[*(pending(services[name]) for name in unconfirmed), *targets.failures])
    hccm_will_look = command.dry_run and any(starmap(hccm_notices, moves))
    return replace(plan, prompts=()) if hccm_will_look else plan


def follow_changed(command: Command, plan: Plan) -> Plan:
    """For `label`: looks only at the Services that its changes concern, and spends no request on confirming."""
    state = command.state
    moves = [(p.node, p.after()) for p in plan.nodes if p.applied]
    if not (missed := missed_by_hccm(state.services.objects.values(), moves)):
        return plan
    targets = _Targets(command)
    targets.look(missed, missed, read=not are_balancers_fresh(state.stamps()))
    plan = _with_verdicts(plan, targets.prompter.verdicts.values())
    return plan.amend(problems=[*(pending(prompt.service) for prompt in plan.prompts), *targets.failures])


def target_problems(command: Command) -> list[Problem]:
    """For `status` and `doctor`, whose engine is a dry run: what is wrong with any load balancer."""
    state = command.state
    targets = _Targets(command)
    if state.services.objects and not state.servers.failure:
        targets.look(state.services.objects)
    verdicts = targets.prompter.verdicts.values()
    return [*targets.failures, *(problem for verdict in verdicts for problem in verdict.problems)]


class _Targets:
    """Reads the load balancers, and judges Services by them. After a read has failed, it looks no more."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self.prompter = Prompter(command)
        self.failures: list[Problem] = []

    def look(self, names: Collection[str], missed: Collection[str] = (), *, read: bool = True) -> None:
        if read and (failure := self._command.reader.read_balancers()):
            self.failures.append(Problem(Reason.HETZNER_FAILED, str(failure)))
            return
        state = self._command.state
        nodes = state.nodes.objects.values()
        expected = {name: expected_targets(state.services.objects[name], nodes) for name in names}
        self.prompter.compare(expected, missed)

    def look_after(self, seconds: float, names: Collection[str]) -> None:
        if names and not self.failures and self._command.rest(seconds):
            self.look(names)


def _with_verdicts(plan: Plan, verdicts: Collection[Verdict]) -> Plan:
    prompts = tuple(verdict.prompt for verdict in verdicts if verdict.prompt)
    return replace(plan, prompts=prompts).amend(problems=[p for v in verdicts for p in v.problems])
