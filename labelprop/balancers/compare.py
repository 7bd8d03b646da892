"""Compares a load balancer with the Nodes that its Service expects, and says what stands in the way."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from labelprop.balancers.targets import (
    hides_its_target,
    own_target,
    places_used,
    selectors_holding,
    server_ids,
    unexplained_ips,
)
from labelprop.model.codec import Codec
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Balancers, LoadBalancer, Node, Server, Service
from labelprop.model.plan import Difference, problem_on
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import count, printable, quote, some


def compare(expected: Collection[Node], balancer: LoadBalancer, nodes: Iterable[Node]) -> Difference:
    wanted = server_ids(expected)
    robots = [node for node in expected if node.is_robot]
    known_ips = {ip for node in nodes if node.is_robot for ip in node.addresses} if balancer.ips else set()
    missing_robots = [n for n in robots if not hides_its_target(n) and own_target(balancer, n) is None]
    return Difference(
        wanted - balancer.targets.keys(),
        frozenset(balancer.targets.keys() - wanted),
        frozenset(node.addresses[0] for node in missing_robots),
        frozenset(known_ips.intersection(balancer.ips).difference(*(node.addresses for node in robots))),
    )


def too_many(service: Service, balancer: LoadBalancer, difference: Difference) -> Problem | None:
    missing, extra, missing_ips, extra_ips = map(len, difference)
    needed = places_used(balancer) + missing + missing_ips - extra - extra_ips
    if needed <= balancer.max_targets or not (missing or missing_ips):
        return None
    others = ", with its IP and label-selector targets" if balancer.ips or balancer.selectors else ""
    message = (
        f"its load balancer is full: it should have {needed} targets{others}, but its type holds "
        f"{balancer.max_targets}, so HCCM leaves some out. Choose a larger type, or narrow the node-selector."
    )
    return Problem(Reason.TOO_MANY_TARGETS, message, service=service.name)


def is_full(balancer: LoadBalancer, difference: Difference) -> bool:
    """Whether HCCM could add nothing, even after it has removed what it should."""
    return places_used(balancer) >= balancer.max_targets and not (difference.extra or difference.extra_ips)


def manual_changes_at_risk(service: Service, balancer: LoadBalancer, nodes: Collection[Node]) -> str:
    """What any update by HCCM would undo on the load balancer, such as "delete the port 22". Empty if nothing."""
    robots = [node for node in nodes if node.is_robot]
    ips = unexplained_ips(balancer, robots)
    if len(ips) <= sum(map(hides_its_target, robots)):
        ips = set()
    found: dict[str, Collection[object]] = {
        "the server target": balancer.targets.keys() - server_ids(nodes),
        "the IP target": ips,
        "the port": balancer.ports - service.ports,
    }
    effects = []
    if named := [f"{kind} {printable(some(items))}" for kind, items in found.items() if items]:
        effects.append(f"delete {' and '.join(named)}, which no Node or port of the Service accounts for")
    if 0 < _size(service.balancer_type) < _size(balancer.type):
        effects.append(
            f"shrink the load balancer from {balancer.type} to {service.balancer_type}, which the Service's "
            "annotation load-balancer.hetzner.cloud/type names"
        )
    return ", and ".join(effects)


def _size(balancer_type: str) -> int:
    """Hetzner numbers its types by size: lb11, lb21, lb31. Any other name gives 0."""
    match = re.fullmatch(r"lb([0-9]{1,9})", balancer_type)
    return int(match[1]) if match else 0


def sharers(services: Iterable[Service], balancers: Balancers) -> dict[str, set[str]]:
    """For each Service, the others that name the same load balancer."""
    users = defaultdict(set)
    for service in services:
        for name in {service.balancer_name, *(balancer.name for balancer in balancers.of(service))} - {""}:
            users[name].add(service.name)
    return {name: names - {name} for names in users.values() if len(names) > 1 for name in names}


def unusable(service: Service, balancers: Balancers) -> Problem | None:
    """Why a Service has not exactly one load balancer of Hetzner's, unless it is just waiting for it."""
    if len(found := balancers.of(service)) > 1:
        reason = Reason.BALANCER_AMBIGUOUS
        message = (
            f"{count(len(found), 'load balancer')} carry its UID ({some([printable(b.name) for b in found])}), "
            "so neither HCCM nor labelprop can tell which is its own. Remove the label hcloud-ccm/service-uid "
            "from the others."
        )
    elif service.name not in balancers.foreign:
        return None
    elif service.prompted:
        reason = Reason.BALANCER_MISSING
        message = (
            "it has an address, but the project no longer has a load balancer with its UID or the name "
            f"{quote(service.balancer_name)}. Check whether someone deleted it."
        )
    else:
        reason = Reason.NOT_HETZNERS
        message = (
            "its load balancer is not Hetzner's: it has an address, and none in this project. Something else "
            "serves it, such as MetalLB or k3s's ServiceLB, so its targets are not checked."
        )
    return Problem(reason, message, service=service.name)


def no_targets(service: Service, servers: Iterable[Server]) -> Problem:
    selector = service.selector
    consequence = "so we do not prompt HCCM, which would empty its load balancer"
    message = f"every Node is excluded or leaving, {consequence}. Lift an exclusion, or add a Node."
    if selector.requirements:
        hint = "Correct the selector, or label a Node."
        for server in servers:
            keys = [term.key for term in selector.requirements if term.key in server.labels]
            if keys and selector.matches(server.labels):
                hint = (
                    f"It does match server {printable(server.name)}, but {quote(keys[0])} lacks our prefix there "
                    "and so never reaches the Node. Add the prefix, or a `copy` rule."
                )
                break
        message = (
            f"its node-selector {quote(selector.text)} matches no Node that can be a target, "
            f"{consequence}. {hint}"
        )
    return Problem(Reason.NO_TARGETS, message, service=service.name)


def still_targeted(
    nodes: Iterable[Node], by_service: Mapping[str, Iterable[LoadBalancer]], codec: Codec
) -> Iterator[Problem]:
    """Warns of the excluded Nodes that still get traffic, because a label-selector target holds their server."""
    selecting = [(name, b) for name, balancers in by_service.items() for b in balancers if b.selectors]
    if not selecting:
        return
    key = codec.encode(EXCLUDE)
    for node in nodes:
        for service, balancer in selecting:
            if selectors := selectors_holding(balancer, node):
                has_term = f"!{key}" in selectors[0].replace(" ", "").split(",")
                fix = "Set" if has_term else f"Add !{key} to that selector, and set"
                message = (
                    f"{_held_by(balancer, service, selectors[0])} Excluding the Node does not change that. "
                    f"{fix} the server label {key}=true."
                )
                yield problem_on(node, Reason.STILL_TARGETED, message, balancer.name)


def still_selected(
    nodes: Iterable[Node], service: Service, found: Iterable[LoadBalancer]
) -> Iterator[Problem]:
    """Like `still_targeted`, for the Nodes that the Service's node-selector does not match."""
    selecting = [balancer for balancer in found if balancer.selectors]
    if not selecting or service.selector_fault:
        return
    for node in nodes:
        if node.excluded or service.selector.matches(node.labels):
            continue
        for balancer in selecting:
            if selectors := selectors_holding(balancer, node):
                message = (
                    f"{_held_by(balancer, service.name, selectors[0])} That target goes by server labels, and "
                    "not by the Service's node-selector, which this Node does not match."
                )
                yield problem_on(node, Reason.STILL_SELECTED, message, balancer.name)


def _held_by(balancer: LoadBalancer, service: str, selector: str) -> str:
    return (
        f"it still gets traffic from the load balancer {printable(balancer.name)} (Service {service}), "
        f"whose label-selector target {quote(selector)} holds its server."
    )
