"""What `doctor` looks for in the Nodes, their servers and the load balancers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from labelprop.balancers.targets import expected_targets, is_healthy
from labelprop.commands.doctor.installation import Check, Result
from labelprop.model.config import Config
from labelprop.model.keys import EXCLUDE, GATE
from labelprop.model.objects import PAUSED_ANNOTATION, LoadBalancer, Node, Provider, Service
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count, some
from labelprop.planning.diff import is_control_plane
from labelprop.planning.match import Match, Unmatched
from labelprop.planning.snapshot import Snapshot

NOTHING_MANAGED = (
    "labelprop manages no key on any Node yet. To take over the labels and taints that they have, "
    "start with `labelprop export`."
)


def check_cluster(seen: Snapshot, plan: Plan) -> Iterator[Check]:
    nodes = seen.nodes.values()
    config = seen.config
    yield _check_provider_ids(nodes, seen.matches, config)
    if not seen.fleet.failure:
        yield _from_plan("servers", plan, f"{plan.matched} of {count(plan.total, 'Node')} matched")
        yield _from_plan("server labels", plan, "all are valid and allowed")
        if config.groups:
            yield _from_plan("groups", plan, "each reaches a Node")
        is_in_use = any(node.owned for node in nodes) or any(plan.all_changes())
        yield _from_plan("ownership", plan, "every annotation is readable" if is_in_use else NOTHING_MANAGED)
    yield _from_plan("held changes", plan, "none")
    yield _check_gate(nodes, plan, seen.matches, config)
    paused = [node.name for node in nodes if node.paused]
    fix = f"{{}} left alone. Remove {PAUSED_ANNOTATION} when you are done."
    yield _about("paused", paused, Result.WARN, fix, "no Node is paused")
    yield from _check_services(seen, plan)


def _from_plan(topic: str, plan: Plan, otherwise: str) -> Check:
    """The plan's first problem on this topic."""
    return _first(
        topic, [problem for problem in plan.all_problems() if problem.reason.topic == topic], otherwise
    )


def _first(name: str, problems: Sequence[Problem], otherwise: str) -> Check:
    if not problems:
        return Check(name, Result.OK, otherwise)
    more = f" (`labelprop status` shows {len(problems) - 1} more.)" if len(problems) > 1 else ""
    is_notice = problems[0].reason.severity is Severity.NOTICE
    return Check(name, Result.WARN if is_notice else Result.FAIL, f"{problems[0]}{more}")


def _check_provider_ids(nodes: Collection[Node], matches: Mapping[str, Match], config: Config) -> Check:
    def without_server(provider: Provider) -> list[str]:
        return [n.name for n in nodes if n.provider is provider and isinstance(matches[n.name], Unmatched)]

    if (unset := without_server(Provider.UNSET)) and not config.match_names:
        message = (
            f"no providerID on {some(unset)}. Check that HCCM runs, and that kubelets have "
            "--cloud-provider=external."
        )
        return Check("providerID", Result.FAIL, message)
    if foreign := without_server(Provider.OTHER):
        fix = (
            "No server has that name"
            if config.match_names
            else "Unless you set hetzner.match: name, it has no server"
        )
        message = f"the providerID of {some(foreign)} is not Hetzner's. {fix}, so only a group with `names` reaches it."
        return Check("providerID", Result.WARN, message)
    message = "Nodes without one of Hetzner's match by name" if config.match_names else "every Node has one"
    if robots := without_server(Provider.ROBOT):
        message += f"; Robot servers have no labels, so only a group with `names` reaches {some(robots)}"
    return Check("providerID", Result.OK, message)


def _check_gate(nodes: Collection[Node], plan: Plan, matches: Mapping[str, Match], config: Config) -> Check:
    hosts = [node for node in nodes if is_control_plane(node, None)] or nodes
    if (
        hosts
        and all(node.gated and node.provider is Provider.UNSET for node in hosts)
        and not config.match_names
    ):
        message = (
            f"{some([node.name for node in hosts])} gated with no providerID, and HCCM, which would set it, does not "
            f"tolerate the gate as it comes. Give HCCM a toleration for {GATE}, or gate workers only."
        )
        return Check("gate", Result.FAIL, message)
    if (stuck := _from_plan("gate", plan, "")).result is Result.FAIL:
        return stuck
    gated = {node.name for node in nodes if node.gated}
    lifting = {p.node.name for p in plan.nodes if any(change.key.is_gate for change in p.writes)}
    if staying := gated - lifting:
        match = matches[min(staying)]
        why = match.message if isinstance(match, Unmatched) else "`labelprop status` says why."
        return Check("gate", Result.WARN, f"{some(staying)} still gated, and no pass will lift it yet: {why}")
    return _about(
        "gate", gated, Result.WARN, "{} still gated. The next pass should lift it.", "no Node is gated"
    )


def _check_services(seen: Snapshot, plan: Plan) -> Iterator[Check]:
    services = seen.services
    config = seen.config
    foreign = seen.balancers.foreign if seen.balancers else frozenset()
    yield _about(
        "load balancers",
        [
            s.name
            for s in services
            if s.selector.requirements and not (config.follow_targets or s.name in foreign)
        ],
        Result.FAIL,
        "HCCM misses label changes for the node-selector of {}. Set loadBalancers.enabled: true.",
        "targets follow labels" if config.follow_targets else "no Service of Hetzner's has a node-selector",
    )
    faulty = [service.name for service in services if service.selector_fault]
    fix = "the node-selector of {} does not parse. `labelprop status` says why."
    yield _about("selectors", faulty, Result.FAIL, fix, "all parse")
    found = seen.balancers.by_service if seen.balancers else {}
    # kube-hetzner, for one, serves its ingress by a label-selector target on purpose.
    by_selector = {name for name, balancers in found.items() if any(b.selected for b in balancers)}
    by_hccm = [service for service in services if service.name not in by_selector]
    if message := next(filter(None, (_why_empty(service, seen) for service in by_hccm)), None):
        yield Check("targets", Result.FAIL, message)
    elif services and seen.balancers:
        fine = (
            f"nothing is wrong with them{f'; not Hetzner load balancers: {some(foreign)}' if foreign else ''}"
        )
        empty = [
            p
            for p in plan.problems
            if p.reason is Reason.NO_TARGETS and p.service in found.keys() - by_selector
        ]
        check = _first("targets", empty, "") if empty else _from_plan("targets", plan, fine)
        still = [problem for problem in plan.all_problems() if problem.reason is Reason.STILL_TARGETED]
        yield (
            replace(_first("targets", still, ""), result=Result.WARN)
            if still and check.result is Result.OK
            else check
        )
    if sick := [
        name for name, balancers in found.items() if any(map(_has_only_unhealthy_targets, balancers))
    ]:
        message = f"no target of Service {some(sick)} is healthy. Check its pods, and the Nodes' firewall."
        yield Check("health", Result.WARN, message)


def _has_only_unhealthy_targets(balancer: LoadBalancer) -> bool:
    by_selector = (ports for target in balancer.selectors for ports in target.servers.values())
    checked = [ports for ports in (*balancer.targets.values(), *balancer.ips.values(), *by_selector) if ports]
    return bool(checked) and not any(map(is_healthy, checked))


def _why_empty(service: Service, seen: Snapshot) -> str | None:
    nodes = seen.nodes.values()
    if nodes and all(node.excluded for node in nodes):
        return f"every Node is excluded, so no load balancer has a target. Remove {EXCLUDE} from one, or add a Node."
    expected = expected_targets(service, nodes)
    found = seen.balancers.of(service) if seen.balancers else ()
    is_empty = found and not any(balancer.targets or balancer.ips for balancer in found)
    if is_empty and (false := [node.name for node in expected if EXCLUDE.name in node.labels]):
        return (
            f"Service {service.name} has no target, and {EXCLUDE} is false on {some(false)}. HCCM before 1.27, and "
            "Syself's fork, exclude a Node whatever that label's value. Remove the label, or upgrade HCCM."
        )
    return None


def _about(name: str, subjects: Collection[str], result: Result, template: str, otherwise: str) -> Check:
    return (
        Check(name, result, template.format(some(subjects)))
        if subjects
        else Check(name, Result.OK, otherwise)
    )
