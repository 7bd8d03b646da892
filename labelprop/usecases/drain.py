"""`drain` and `undrain`: change the exclusion, then wait until Hetzner shows it."""

import time
from collections.abc import Sequence
from dataclasses import replace

from labelprop.core.balancers.prompts import missing_balancer
from labelprop.core.balancers.targets import match_balancers
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, Failure
from labelprop.core.model import Fleet, LoadBalancer, Node, Observed, Server
from labelprop.core.plan import NodePlan, Plan, problem_on
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.drain import (
    holding,
    last_healthy,
    plan_drain,
    plan_undrain,
    unfinished,
    why_untouchable,
)
from labelprop.core.planning.last_target import keep_last_target
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.text import some
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.announce import announce
from labelprop.usecases.apply import converge
from labelprop.usecases.observe import pick_nodes
from labelprop.usecases.ports import Cloud, Cluster

_LONGEST_POLL = 5


def drain(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    names: Sequence[str],
    *,
    draining: bool,
    timeout: float | None,
    progress: Progress = no_progress,
) -> Plan:
    """With `draining` false it is undrain. With no timeout it does not wait."""
    nodes = cluster.nodes(progress)
    names = [node.name for node in pick_nodes(nodes, names)]
    servers = {name: _server_of(cloud, nodes[name]) for name in names}
    seen = Observed(nodes, Fleet(), list(cluster.services().values()))
    balancers, _ = _read_balancers(cloud, seen)
    targets = {name: balancer.targets for name, balancer in balancers.items()}

    def plan_node(node: Node) -> NodePlan:
        if why := why_untouchable(node):
            return NodePlan(node).report(Reason.LEFT_ALONE, why)
        return plan_drain(node) if draining else plan_undrain(node, servers[node.name], config)

    def planner(seen: Observed, recent: Recent) -> Plan:
        draft = Plan(
            tuple(plan_node(seen.nodes[n]) for n in names if n in seen.nodes),
            total=len(names),
            matched=len(names),
        )
        return keep_last_target(
            draft, GuardContext(seen, config.policy, time.time(), replace(recent, targets=targets))
        )

    plan = planner(seen, Recent())
    if draining and not plan.has(Severity.ERROR):
        plan = plan.amend(problems=last_healthy(names, seen, balancers))
    # All or nothing: a script that asked for several Nodes cannot go on from half of them.
    if plan.has(Severity.ERROR):
        refusals = (p for p in plan.all_problems() if p.reason.severity is Severity.ERROR)
        return Plan(problems=tuple(refusals), total=len(names))

    plan, after = converge(cluster, seen, planner)
    announce(cluster, plan, after)
    if timeout is None or plan.has(Severity.ERROR):
        return plan
    watched = [after.nodes.get(name, nodes[name]) for name in names]
    return plan.amend(problems=_wait(cloud, watched, after, draining, timeout, progress))


def _server_of(cloud: Cloud, node: Node) -> Server:
    if node.server_id is None:
        raise Failure(
            f"{node.name} has no hcloud:// providerID, so Hetzner cannot confirm anything about it."
        )
    if server := cloud.server(node.server_id):
        return server
    raise Failure(f"{node.name}: server {node.server_id} is not in this Hetzner project. Check the token.")


def _read_balancers(cloud: Cloud, seen: Observed) -> tuple[dict[str, LoadBalancer], list[LoadBalancer]]:
    """The cluster's by Service, and the project's others."""
    everything = cloud.balancers()
    ours = match_balancers(seen.services or (), everything.values())
    for service in seen.services or ():
        if service.provisioned and service.name not in ours:
            raise Failure(f"Service {service.name}: {missing_balancer(service)}")
    taken = {balancer.id for balancer in ours.values()}
    return ours, [balancer for balancer in everything.values() if balancer.id not in taken]


def _wait(
    cloud: Cloud, nodes: Sequence[Node], seen: Observed, draining: bool, timeout: float, progress: Progress
) -> list[Problem]:
    deadline, pause = time.monotonic() + timeout, 0.5
    while True:
        others: list[LoadBalancer] = []
        try:
            ours, others = _read_balancers(cloud, seen)
            problems = list(unfinished(nodes, seen, ours, draining=draining))
            progress("Waiting for Hetzner", len(nodes) - len(problems), len(nodes))
        except Failure as failure:
            problems = [Problem(Reason.HETZNER_FAILED, str(failure))]
            if not (isinstance(failure, ApiFailure) and failure.transient):
                return problems
        if not problems or (left := deadline - time.monotonic()) <= 0:
            break
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_POLL)
    for node in nodes if draining else ():
        if held := holding(node, others):
            message = f"its server is also a target of {some(held, 50)}, which HCCM does not manage for this cluster."
            problems.append(problem_on(node, Reason.OTHER_BALANCER, message))
    return problems
