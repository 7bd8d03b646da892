"""The last step of a pass: compares each load balancer's targets with its Nodes, and prompts HCCM if they differ."""

import time
from collections.abc import Iterator
from dataclasses import replace

from labelprop.balancers.prompts import Verdict, judge_all, pending, postponed, spent_in_last_hour
from labelprop.balancers.targets import is_expected
from labelprop.model.budget import Purpose
from labelprop.model.plan import Plan, Prompt
from labelprop.model.problems import ApiFailure, Overtaken, Problem, Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World

_RETRY = 30
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 5


def follow(world: World, plan: Plan, seen: Snapshot) -> tuple[Plan, Snapshot]:
    is_called_for = world.checks_targets or _moves_a_target(plan, seen)
    can_look = seen.services and world.spending.has_token and not (seen.fleet.failure or world.stop.is_set())
    if not (seen.config.follow_targets and is_called_for and can_look):
        return plan, seen
    # HCCM may have acted on our writes already, so targets that were read before them prove nothing.
    if seen.balancers is None or any(node_plan.applied for node_plan in plan.nodes):
        seen = world.read_balancers(seen, Purpose.SPARE)
    if seen.balancers and seen.balancers.failure:
        problem = Problem(Reason.HETZNER_FAILED, seen.balancers.failure, "load balancers")
        return plan.amend(problems=[problem]), seen
    if seen.may_be_another_project:
        return plan, seen
    if world.dry_run:
        return _previewed(plan, seen), seen

    verdicts = judge_all(seen)
    if unread := _unread_missing_nodes(verdicts, seen):  # A deleted server can never become a target.
        seen = world.read_servers(seen, [seen.nodes[name] for name in unread])
        verdicts = judge_all(seen)
    return _with_verdicts(plan, _prompted(world, verdicts, seen)), seen


def looks_until(world: World, seen: Snapshot, seconds: float) -> Iterator[tuple[Plan, Snapshot]]:
    """For a command that waits for HCCM: looks at the targets at once, and then ever less often.

    It holds the lock only to prompt. It ends when the time is up, or the command is told to stop.
    """
    ends_at = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while True:
        with world.lock.released_afterwards():
            seen = world.read_balancers(world.read_cluster(seen.fleet))
            looked = follow(replace(world, checks_targets=True), Plan(), seen)
        yield looked
        left = ends_at - time.monotonic()
        if left <= 0 or world.stop.wait(min(pause, left)):
            return
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _moves_a_target(plan: Plan, seen: Snapshot) -> bool:
    """Whether the plan moves a Node in or out of a Service's selector. HCCM does not notice that by itself."""
    selectors = {service.selector for service in seen.services if service.selector.requirements}
    moved = (p for p in plan.writes if (p.applied or seen.is_preview) and selectors)
    return any(
        is_expected(selector, p.node) != is_expected(selector, after)
        for p in moved
        if (after := p.after()).excluded == p.node.excluded
        for selector in selectors
    )


def _previewed(plan: Plan, seen: Snapshot) -> Plan:
    if any(change.moves_exclusion for node_plan in plan.nodes for change in node_plan.writes):
        return plan  # HCCM will look at every Service by itself.
    return _with_verdicts(plan, judge_all(replace(seen, nodes=plan.nodes_after(seen.nodes))))


def _unread_missing_nodes(verdicts: dict[str, Verdict], seen: Snapshot) -> list[str]:
    missing = {
        i for verdict in verdicts.values() if verdict.prompt for i in verdict.prompt.difference.missing
    }
    unread = {i for i in missing if i not in seen.fleet.servers and not seen.fleet.lacks(i)}
    return [node.name for node in seen.nodes.values() if node.server_id in unread]


def _prompted(world: World, verdicts: dict[str, Verdict], seen: Snapshot) -> dict[str, Verdict]:
    """The verdicts, once their prompts have been sent or put off."""
    if not (due := {name: verdict.prompt for name, verdict in verdicts.items() if verdict.prompt}):
        return verdicts
    if world.lock.take_and_store(seen.memory):
        return verdicts | {name: _send(world, verdicts[name], prompt, seen) for name, prompt in due.items()}
    for name, prompt in due.items():
        if fault := world.lock.fault:
            verdicts[name] = postponed(
                verdicts[name], Problem(Reason.MEMORY_UNREADABLE, fault), seen.now + _RETRY
            )
        else:  # Another labelprop has written since our reads.
            verdicts[name] = postponed(verdicts[name], pending(prompt.service), seen.now + 1)
    return verdicts


def _send(world: World, verdict: Verdict, prompt: Prompt, seen: Snapshot) -> Verdict:
    service = prompt.service

    def put_off(seconds: float, problem: Problem) -> Verdict:
        return postponed(verdict, problem, seen.now + seconds)

    # A CronJob knows only from the Services' annotations what its earlier runs have spent.
    earlier = 0 if world.spending.is_long_lived else spent_in_last_hour(seen.services, seen.now)
    if world.spending.refusal(Purpose.SPARE, earlier + prompt.cost, seen.config):
        message = (
            "its targets need an update, which must wait for our share of the request limit (hetzner.budget)."
        )
        return put_off(_RETRY, Problem(Reason.BUDGET_SPENT, message, service=service.name))
    try:
        # Since our list, kubectl may have taken out every Node that we expect.
        witness = seen.expected(service)[0]
        if world.cluster.node(witness.name) != witness:
            return put_off(1, pending(service))
        service = world.cluster.annotate_service(service, prompt.annotation, world.lock.check)
    except ApiFailure as failure:
        if isinstance(failure, Overtaken) or failure.status in (
            404,
            409,
        ):  # The Service is gone, or has changed.
            return put_off(1, pending(service))
        return put_off(_RETRY, Problem(Reason.WRITE_FAILED, str(failure), service=service.name))
    prompt = replace(prompt, service=service, applied=True)
    world.spending.charge(Purpose.SPARE, prompt.cost)
    world.on_write(prompt)
    return replace(verdict, prompt=prompt, problems=(*verdict.problems, pending(service)))


def _with_verdicts(plan: Plan, verdicts: dict[str, Verdict]) -> Plan:
    times = [verdict.look_again for verdict in verdicts.values() if verdict.look_again]
    followed = replace(
        plan,
        prompts=tuple(verdict.prompt for verdict in verdicts.values() if verdict.prompt),
        services_in_step=sum(verdict.confirmed for verdict in verdicts.values()),
        look_again=min(times, default=None),
    )
    return followed.amend(problems=[problem for verdict in verdicts.values() for problem in verdict.problems])
