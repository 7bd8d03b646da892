"""Reads everything that `status` shows."""

from labelprop.core.balancers.prompts import judge_all
from labelprop.core.plan import Plan
from labelprop.core.planning.planner import make_plan
from labelprop.core.planning.snapshot import Snapshot
from labelprop.core.problems import Problem, Reason
from labelprop.reconcile.world import World


def survey(world: World, seen: Snapshot) -> tuple[Plan, Snapshot]:
    """What a pass would do, with the problems of every load balancer, whether or not targets are followed."""
    if seen.services and not seen.fleet.failure:
        seen = world.read_balancers(seen)
    plan, seen = world.plan(make_plan, seen)
    # With no server found, the token may be another project's, and its load balancers say nothing about ours.
    if not (seen.balancers and (plan.matched or plan.named)):
        return plan, seen
    if seen.balancers.failure:
        return plan.amend(problems=[Problem(Reason.HETZNER_FAILED, seen.balancers.failure)]), seen
    return plan.amend(problems=[p for verdict in judge_all(seen).values() for p in verdict.problems]), seen
