"""Takes Nodes out of load balancers by hand, and puts them back. Only the drain's own part of the claim changes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from labelprop.core.balancers.targets import expected_targets, server_ids
from labelprop.core.config import Config
from labelprop.core.labels import kops
from labelprop.core.labels.keys import EXCLUDE
from labelprop.core.labels.ownership import (
    DRAIN,
    Claim,
    CorruptOwnership,
    NewerOwnership,
    parse_claims,
    readable_claims,
)
from labelprop.core.model import PAUSED_ANNOTATION, LoadBalancer, Node, Observed, Server, Service
from labelprop.core.plan import Change, NodePlan, problem_on
from labelprop.core.planning.desired import desired_by
from labelprop.core.planning.diff import is_control_plane, newer_ownership
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import some


def why_untouchable(node: Node) -> str | None:
    if node.paused:
        return f"it is paused, so it is left alone. Remove its annotation {PAUSED_ANNOTATION} first."
    try:
        parse_claims(node.owned)
    except NewerOwnership as version:
        return newer_ownership(version)
    except CorruptOwnership:
        pass
    return None


def plan_drain(node: Node) -> NodePlan:
    claim, current = readable_claims(node.owned).get(EXCLUDE), node.get(EXCLUDE)
    if node.excluded and claim is None:
        message = "it was already excluded by someone else. That stays theirs to lift; undrain will not."
        return NodePlan(node).report(Reason.KEPT, message)
    sources = claim.sources if claim else ()
    if node.excluded and DRAIN in sources:
        return NodePlan(node)
    ours = Claim("true", tuple(sorted({*sources, DRAIN})))
    return NodePlan(node, (Change(EXCLUDE, current, current if node.excluded else "true", ours, "drain"),))


def plan_undrain(node: Node, server: Server, config: Config) -> NodePlan:
    claim, current = readable_claims(node.owned).get(EXCLUDE), node.get(EXCLUDE)
    sources = set(claim.sources) if claim else set()
    changes: tuple[Change, ...] = ()
    if DRAIN in sources:
        # The server is read now, since no pass may have run after it started to ask for the exclusion.
        ask = desired_by(server.labels, config).wanted.get(EXCLUDE)
        sources = (sources - {DRAIN}) | set(ask.sources if ask else ())
        is_kops = (
            ask
            and ask.spelled_by_kops
            and kops.depends_on(EXCLUDE, control_plane=is_control_plane(node, server))
        )
        rest = Claim("true", tuple(sorted(sources))) if sources and not is_kops else None
        changes = (Change(EXCLUDE, current, current if sources else None, rest, "undrain"),)
    node_plan = NodePlan(node, changes)
    if node_plan.after().excluded:
        whose = f"for {', '.join(sorted(sources))}" if sources else "since someone else set the label"
        return node_plan.report(
            Reason.STILL_EXCLUDED, f"it stays excluded, {whose}. undrain lifts only a drain."
        )
    return node_plan


def last_healthy(
    names: Collection[str], seen: Observed, balancers: Mapping[str, LoadBalancer]
) -> Iterator[Problem]:
    """Under externalTrafficPolicy: Local, only the Nodes with one of the Service's pods are healthy."""
    leaving = {seen.nodes[name].server_id: seen.nodes[name] for name in names}
    for service in seen.services or ():
        if not (balancer := balancers.get(service.name)):
            continue
        health = {
            i: balancer.targets.get(i, {}) for i in server_ids(expected_targets(service, seen.nodes.values()))
        }
        for port in sorted({port for ports in health.values() for port in ports}):
            healthy = [i for i, ports in health.items() if ports.get(port) == "healthy"]
            if healthy and all(i in leaving for i in healthy):
                message = (
                    f"Service {service.name} would have no healthy target on port {port}. Move one of its pods to "
                    "another Node first. If you really mean it: "
                    f"kubectl label --overwrite node {leaving[healthy[0]].name} {EXCLUDE.spell('true')}"
                )
                yield problem_on(leaving[healthy[0]], Reason.LAST_TARGET, message, service.name)
                break


def holding(node: Node, balancers: Collection[LoadBalancer]) -> set[str]:
    """The load balancers that send this Node's server traffic, in any way."""
    return {b.name for b in balancers if node.server_id in b.targets or node.server_id in b.selected}


def unfinished(
    nodes: Sequence[Node], seen: Observed, balancers: Mapping[str, LoadBalancer], *, draining: bool
) -> Iterator[Problem]:
    """Where Hetzner does not yet show what the drain or the undrain is for."""

    def lags(node: Node, service: Service, balancer: LoadBalancer) -> bool:
        if draining:
            return bool(holding(node, [balancer]))
        return bool(expected_targets(service, [node])) and node.server_id not in balancer.targets

    served = [
        (service, balancers[service.name]) for service in seen.services or () if service.name in balancers
    ]
    for node in nodes:
        waiting = [f"{b.name} (Service {service.name})" for service, b in served if lags(node, service, b)]
        if waiting:
            state = "still a target of" if draining else "not yet a target of"
            message = f"{state} {some(waiting, 50)}. Check HCCM's log, and run again to go on waiting."
            yield problem_on(node, Reason.TIMED_OUT, message)
