"""Whether Hetzner shows what a `drain` or an `undrain` is for."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from labelprop.balancers.compare import compare, is_full, still_targeted, too_many
from labelprop.balancers.landing import unsettled_nodes
from labelprop.balancers.targets import expected_targets, health, hides_its_target, unexplained_ips
from labelprop.model.codec import Codec
from labelprop.model.objects import Balancers, LoadBalancer, Node, Service
from labelprop.model.plan import problem_on
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import printable, some
from labelprop.planning.snapshot import Snapshot


def unfinished(
    nodes: Sequence[Node], seen: Snapshot, balancers: Balancers, *, draining: bool
) -> Iterator[Problem]:
    """Where HCCM has yet to act."""
    for node in nodes:
        if waiting := [
            f"{printable(b.name)} (Service {s.name})" for s, b in _lagging(node, seen, balancers, draining)
        ]:
            state = "still a target of" if draining else "not yet a target of"
            message = f"{state} {some(waiting, 50)}. Check HCCM's log, and run again to go on waiting."
            yield problem_on(node, Reason.TIMED_OUT, message)


def unproven(nodes: Sequence[Node], seen: Snapshot, balancers: Balancers) -> Iterator[Problem]:
    """Where the targets are right, but prove nothing yet."""
    unsettled = {s.name: unsettled_nodes(s, seen) for s in seen.services if balancers.of(s)}
    for node in nodes:
        if services := [service for service, names in unsettled.items() if node.name in names]:
            message = (
                f"unconfirmed: HCCM may still update the targets of Service {some(services)} from an earlier state "
                "of this Node. Run again to go on waiting."
            )
            yield problem_on(node, Reason.TIMED_OUT, message)


def unidentified(nodes: Sequence[Node], seen: Snapshot, balancers: Balancers) -> Iterator[Problem]:
    """For drained Robot Nodes: IP targets that are left, and that could be theirs as well as another Node's."""
    for node in filter(hides_its_target, nodes):
        for service in seen.services:
            for balancer in balancers.of(service):
                if service.selector.matches(node.labels) and (
                    ips := unexplained_ips(balancer, seen.nodes.values())
                ):
                    message = (
                        "it is excluded, but does not show its IPv4 address, so Hetzner cannot confirm it. Check "
                        f"that none of these targets of {printable(balancer.name)} is its server: "
                        f"{printable(some(ips))}."
                    )
                    yield problem_on(node, Reason.UNCONFIRMED, message, balancer.name)


def why_waiting_is_useless(
    nodes: Sequence[Node], seen: Snapshot, balancers: Balancers, codec: Codec, *, draining: bool
) -> list[Problem]:
    """Why waiting would not help. Each is an error here, whatever it is to a pass."""
    causes = list(still_targeted(nodes, balancers.by_service, codec)) if draining else []
    stuck = {problem.node for problem in causes}
    lagging = defaultdict(set)
    for node in nodes:
        for service, _ in _lagging(node, seen, balancers, draining):
            lagging[service].add(node.name)
    for service, names in lagging.items():
        if len(found := balancers.of(service)) > 1:  # The plan has named this problem already.
            stuck |= names
        elif not draining and (full := _full(service, found[0], seen)):
            causes.append(full)
            stuck |= names
    message = f"until that is fixed, it {'goes on getting' if draining else 'gets no'} traffic from that load balancer."
    return causes + [problem_on(node, Reason.UNCONFIRMED, message) for node in nodes if node.name in stuck]


def held_elsewhere(nodes: Sequence[Node], others: Collection[LoadBalancer]) -> Iterator[Problem]:
    for node in nodes:
        if names := [printable(balancer.name) for balancer in others if health(balancer, node) is not None]:
            message = (
                f"it is also a target of {some(names, 50)}, which HCCM does not manage for this cluster."
            )
            yield problem_on(node, Reason.OTHER_BALANCER, message)


def _lagging(
    node: Node, seen: Snapshot, balancers: Balancers, draining: bool
) -> Iterator[tuple[Service, LoadBalancer]]:
    for service in seen.services:
        for balancer in balancers.of(service):
            if hides_its_target(node) and health(balancer, node) is None:
                unexplained, expected = _hidden_targets(service, balancer, seen)
                is_expected = bool(expected_targets(service, [node]))
                lags = unexplained > expected if draining else is_expected and unexplained < expected
            elif draining:
                lags = health(balancer, node) is not None
            else:
                lags = bool(expected_targets(service, [node])) and health(balancer, node) is None
            if lags:
                yield service, balancer


def _hidden_targets(service: Service, balancer: LoadBalancer, seen: Snapshot) -> tuple[int, int]:
    """How many IP targets are no Node's address, and how many expected Nodes could account for them."""
    nodes = seen.nodes.values()
    hiding = (node for node in expected_targets(service, nodes) if hides_its_target(node))
    return len(unexplained_ips(balancer, nodes)), sum(health(balancer, node) is None for node in hiding)


def _full(service: Service, balancer: LoadBalancer, seen: Snapshot) -> Problem | None:
    difference = compare(expected_targets(service, seen.nodes.values()), balancer, seen.nodes.values())
    return too_many(service, balancer, difference) if is_full(balancer, difference) else None
