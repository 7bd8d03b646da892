"""`drain` and `undrain`: change the exclusion, then wait until Hetzner shows it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from labelprop.core.balancers.confirm import held_elsewhere, hopeless, unfinished, unidentified, unproven
from labelprop.core.choice import NodeChoice
from labelprop.core.errors import ApiFailure, Failure
from labelprop.core.model import Balancers, Node
from labelprop.core.plan import Plan, Prompt
from labelprop.core.planning.drain import plan_drains
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.reconcile.events import publish_outcome
from labelprop.reconcile.follow import looks_until
from labelprop.reconcile.one_pass import reconcile
from labelprop.reconcile.world import World
from labelprop.reconcile.write import INTERRUPTED
from labelprop.signals import deferring_signals


def drain(world: World, choice: NodeChoice, *, draining: bool, timeout: float | None) -> Plan:
    """With `draining` false it is undrain. With no timeout it does not wait."""
    world.scope = choice.pick
    seen = world.read()
    nodes = choice.pick(seen.nodes)
    seen = _of_this_project(world, seen, nodes)
    with deferring_signals(world.stop):
        plan, seen = reconcile(
            world, partial(plan_drains, [node.name for node in nodes], draining=draining), seen
        )
        if plan.nodes:  # A refusal leaves no trace.
            publish_outcome(world.cluster, plan, seen)
        if timeout is None or plan.has(Severity.ERROR):
            return plan
        watched = [p.after() for p in plan.nodes if draining or p.node.server_id not in seen.deleted_servers]
        problems = hopeless(
            watched, seen, seen.balancers or Balancers(), seen.config.codec, draining=draining
        )
        if not (problems or world.dry_run):
            problems, prompts = _wait(world, seen, watched, timeout, draining=draining)
            plan = replace(plan, prompts=prompts)
    return plan.amend(problems=problems)


def _of_this_project(world: World, seen: Snapshot, nodes: Sequence[Node]) -> Snapshot:
    """Raises unless the token is seen to be for this cluster's project: another's would confirm anything."""
    for node in nodes:
        if node.server_id is None and not node.is_robot:
            raise Failure(
                f"{node.name} has no hcloud:// providerID, so Hetzner cannot confirm anything about it."
            )
    if not seen.fleet.failure:
        seen = world.read_balancers(seen)
    if seen.may_be_another_project and not (seen.fleet.listed or seen.fleet.failure):
        seen = world.list_servers(seen)
    if failure := seen.fleet.failure or (seen.balancers and seen.balancers.failure):
        raise Failure(failure)
    if seen.may_be_another_project:
        raise Failure(
            "this cluster's servers and load balancers are not in this Hetzner project. Check that the token "
            "belongs to the cluster's project."
        )
    return seen


def _wait(
    world: World, seen: Snapshot, nodes: Sequence[Node], timeout: float, *, draining: bool
) -> tuple[list[Problem], tuple[Prompt, ...]]:
    """What is still wrong when the waiting ends, and the prompts that it took."""
    problems: list[Problem] = []
    prompts: tuple[Prompt, ...] = ()
    balancers = Balancers()
    try:
        for look, seen in looks_until(world, seen, timeout):  # noqa: B020
            prompts += look.prompts
            balancers = seen.balancers or Balancers()
            if balancers.failure:
                problems = [Problem(Reason.HETZNER_FAILED, balancers.failure)]
                continue
            problems = list(unfinished(nodes, seen, balancers, draining=draining))
            if problems and (
                causes := hopeless(nodes, seen, balancers, seen.config.codec, draining=draining)
            ):
                return causes, prompts
            world.progress("Waiting for Hetzner", len(nodes) - len(problems), len(nodes))
            if not (problems := problems or list(unproven(nodes, seen, balancers))):
                break
    except ApiFailure as failure:
        problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))]
    if problems and world.stop.is_set():
        problems.append(INTERRUPTED)
    if draining:
        problems = problems or list(unidentified(nodes, seen, balancers))
        problems += held_elsewhere(nodes, balancers.others)
    return problems, prompts
