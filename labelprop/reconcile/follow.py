"""The last step of a pass: compares each load balancer's targets with its Nodes, and prompts HCCM if they differ."""

from dataclasses import replace

from labelprop.balancers.prompts import Verdict, judge_all, pending, postponed, spent_in_last_hour
from labelprop.model.budget import Purpose
from labelprop.model.errors import ApiFailure
from labelprop.model.plan import Plan, Prompt
from labelprop.model.problems import Problem, Reason
from labelprop.model.rotation import is_expected
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.round import Round

_RETRY = 30


def follow(this_round: Round, *, always: bool = False) -> None:
    """Checks the targets if the pass has moved a Node in or out of a Service's selector, or if `always` is set."""
    world = this_round.world
    journal = this_round.journal
    seen = this_round.seen
    plan = journal.plan
    can_look = seen.services and world.spending.has_token and not (seen.fleet.failure or world.stop.is_set())
    if not (seen.config.follow_targets and can_look and (always or _moves_a_target(plan, seen))):
        return
    # HCCM may have acted on our writes already, so targets that were read before them prove nothing.
    if seen.balancers is None or any(node_plan.applied for node_plan in plan.nodes):
        seen = this_round.seen = world.read_balancers(seen, Purpose.SPARE)
    if seen.balancers and seen.balancers.failure:
        failure = Problem(Reason.HETZNER_FAILED, seen.balancers.failure, "load balancers", of_balancers=True)
        journal.report([failure])
        return
    if seen.may_be_another_project:
        return
    if world.dry_run:
        journal.verdicts = _previewed(plan, seen)
        return

    verdicts = judge_all(seen)
    if unread := _unread_missing_nodes(verdicts, seen):  # A deleted server can never become a target.
        this_round.seen = world.read_servers(seen, [seen.nodes[name] for name in unread])
        verdicts = judge_all(this_round.seen)
    # A CronJob knows only from the records of their prompts what its earlier runs have spent.
    earlier = 0 if world.spending.is_long_lived else spent_in_last_hour(seen)
    try:
        for name, verdict in verdicts.items():
            if verdict.prompt:
                verdicts[name] = _send(this_round, verdict, verdict.prompt, earlier)
            _remember(this_round, name, verdicts[name])
    finally:  # A prompt that was sent is pending, however the round ends.
        journal.verdicts = {n: v for n, v in verdicts.items() if not v.prompt or v.prompt.applied}


def _remember(this_round: Round, name: str, verdict: Verdict) -> None:
    """Stores the attempt in the memory, where it survives a revert of the Service's annotation."""
    seen = this_round.seen
    if verdict.attempt:
        [key] = (service.short_id for service in seen.services if service.name == name)
        memory = replace(seen.memory, attempts={**seen.memory.attempts, key: verdict.attempt})
        this_round.journal.report(filter(None, [this_round.take_lock(memory)]))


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


def _previewed(plan: Plan, seen: Snapshot) -> dict[str, Verdict] | None:
    if any(change.moves_exclusion for node_plan in plan.nodes for change in node_plan.writes):
        return None  # HCCM will look at every Service by itself.
    return judge_all(replace(seen, nodes=plan.nodes_after(seen.nodes)))


def _unread_missing_nodes(verdicts: dict[str, Verdict], seen: Snapshot) -> list[str]:
    missing = {
        i for verdict in verdicts.values() if verdict.prompt for i in verdict.prompt.difference.missing
    }
    unread = {i for i in missing if i not in seen.fleet.servers and not seen.fleet.lacks(i)}
    return [node.name for node in seen.nodes.values() if node.server_id in unread]


def _send(this_round: Round, verdict: Verdict, prompt: Prompt, earlier: int) -> Verdict:
    """The verdict, once its prompt has been sent or put off. `earlier` is what other runs have spent on prompts."""
    world = this_round.world
    seen = this_round.seen
    service = prompt.service

    def put_off(seconds: float, problem: Problem) -> Verdict:
        return postponed(verdict, problem, seen.now + seconds)

    if world.spending.refusal(Purpose.SPARE, earlier + prompt.cost, seen.config):
        message = (
            "its targets need an update, which must wait for our share of the request limit (hetzner.budget)."
        )
        return put_off(_RETRY, Problem(Reason.BUDGET_SPENT, message, service=service.name))
    if no_lock := this_round.take_lock():
        return put_off(_RETRY, no_lock)
    try:
        # Since our list, kubectl may have taken out every Node that we expect.
        witness = seen.expected(service)[0]
        if world.cluster.node(witness.name) != witness:
            return put_off(1, pending(service))
        service = world.cluster.annotate_service(service, prompt.annotation, this_round.fence)
    except ApiFailure as failure:
        if failure.status in (404, 409):  # The Service is gone, or has changed.
            return put_off(1, pending(service))
        return put_off(_RETRY, Problem(Reason.WRITE_FAILED, str(failure), service=service.name))
    prompt = replace(prompt, service=service, applied=True)
    this_round.journal.prompted(prompt)
    world.spending.charge(Purpose.SPARE, prompt.cost)
    world.on_write(prompt)
    return replace(verdict, prompt=prompt, problems=(*verdict.problems, pending(service)))
