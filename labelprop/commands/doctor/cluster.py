"""What `doctor` looks for in the Nodes, their servers and the load balancers."""

from collections.abc import Iterator, Sequence

from labelprop.balancers.targets import is_healthy
from labelprop.cli.render import NOTHING_MANAGED
from labelprop.commands.doctor.installation import Check, fail, ok, warn
from labelprop.model.keys import EXCLUDE, GATE
from labelprop.model.objects import PAUSED_ANNOTATION, Balancers, LoadBalancer, Provider, Service
from labelprop.model.ownership import CORDON, rank, readable_claims, server_sources
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count, some
from labelprop.planning.diff import is_control_plane
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot


def check_cluster(seen: Snapshot, plan: Plan) -> Iterator[Check]:
    nodes = seen.nodes.values()
    yield _check_provider_ids(seen)
    if not seen.fleet.failure:
        yield _from_plan("servers", plan, f"{plan.matched} of {count(plan.total, 'Node')} matched")
        yield _from_plan("server labels", plan, "all are valid and allowed")
        if seen.config.groups:
            yield _from_plan("groups", plan, "each reaches a Node")
        is_in_use = any(node.owned for node in nodes) or any(plan.all_changes())
        yield _from_plan("ownership", plan, "every annotation is readable" if is_in_use else NOTHING_MANAGED)
    yield _from_plan("held changes", plan, "none")
    yield _check_gate(seen, plan)
    if paused := [node.name for node in nodes if node.paused]:
        yield warn("paused", f"{some(paused)} left alone. Remove {PAUSED_ANNOTATION} when you are done.")
    else:
        yield ok("paused", "no Node is paused")
    yield from _check_selectors(seen)
    yield from _check_targets(seen, plan)
    approvals = {f"{a} (until {a.until})": a.has_expired(seen.now) for a in seen.config.policy.approvals}
    if expired := [text for text, has_expired in approvals.items() if has_expired]:
        yield warn("approvals", f"expired: {some(expired)}. Remove it from policy.approve.")
    elif approvals:
        yield ok("approvals", some(approvals))


def check_keys_without_config(seen: Snapshot) -> Iterator[Check]:
    """Finds keys that a config made, when no config is installed.

    An upgrade that left the config out looks healthy in every other way.
    """
    made = [
        (node.name, str(key))
        for node in seen.nodes.values()
        for key, claim in readable_claims(node.owned).items()
        if rank(server_sources(claim)) or CORDON in claim.sources
    ]
    if made:
        nodes, keys = map(set, zip(*made, strict=True))
        yield fail(
            "config",
            f"none is installed, but a config made {some(keys)} on {some(nodes)}. Those keys stay, and new Nodes do "
            "not get them. Install that config, as with the chart's --set-file config=labelprop.yaml. "
            "To remove them, install one whose text is {}.",
        )


def _from_plan(topic: str, plan: Plan, otherwise: str) -> Check:
    """The plan's first problem on this topic."""
    problems = [problem for problem in plan.all_problems() if problem.reason.topic == topic]
    if not problems:
        return ok(topic, otherwise)
    return (warn if problems[0].reason.severity is Severity.NOTICE else fail)(topic, _first(problems))


def _first(problems: Sequence[Problem]) -> str:
    more = f" (`labelprop status` shows {len(problems) - 1} more.)" if len(problems) > 1 else ""
    return f"{problems[0]}{more}"


def _check_provider_ids(seen: Snapshot) -> Check:
    def without_server(provider: Provider) -> str:
        return some([n.name for n in seen.nodes.values() if n.provider is provider and not seen.server_of(n)])

    by_name = seen.config.match_names
    if (unset := without_server(Provider.UNSET)) and not by_name:
        fix = "Check that HCCM runs, and that kubelets have --cloud-provider=external."
        return fail("providerID", f"no providerID on {unset}. {fix}")
    if foreign := without_server(Provider.OTHER):
        why = "No server has that name" if by_name else "Unless you set hetzner.match: name, it has no server"
        message = (
            f"the providerID of {foreign} is not Hetzner's. {why}, so only a group with `names` reaches it."
        )
        return warn("providerID", message)
    message = "Nodes without one of Hetzner's match by name" if by_name else "every Node has one"
    if robots := without_server(Provider.ROBOT):
        message += f"; Robot servers have no labels, so only a group with `names` reaches {robots}"
    return ok("providerID", message)


def _check_gate(seen: Snapshot, plan: Plan) -> Check:
    nodes = seen.nodes.values()
    hosts = [node for node in nodes if is_control_plane(node, None)] or nodes  # Where HCCM can run.
    all_wait_for_hccm = all(node.gated and node.provider is Provider.UNSET for node in hosts)
    if hosts and all_wait_for_hccm and not seen.config.match_names:
        return fail(
            "gate",
            f"{some([node.name for node in hosts])} gated with no providerID, and HCCM, which would set it, does not "
            f"tolerate the gate as it comes. Give HCCM a toleration for {GATE}, or gate workers only.",
        )
    if (stuck := _from_plan("gate", plan, "")).result == "fail":
        return stuck
    if not (gated := {node.name for node in nodes if node.gated}):
        return ok("gate", "no Node is gated")
    lifting = {p.node.name for p in plan.nodes if any(change.key.is_gate for change in p.writes)}
    if staying := gated - lifting:
        match = seen.matches[min(staying)]
        why = match.message if isinstance(match, Unmatched) else "`labelprop status` says why."
        return warn("gate", f"{some(staying)} still gated, and no pass will lift it yet: {why}")
    return warn("gate", f"{some(gated)} still gated. The next pass should lift it.")


def _check_selectors(seen: Snapshot) -> Iterator[Check]:
    foreign = (seen.balancers or Balancers()).foreign
    if seen.config.follow_targets:
        yield ok("load balancers", "targets follow labels")
    elif missed := [s.name for s in seen.services if s.selector.requirements and s.name not in foreign]:
        fix = "Set loadBalancers.enabled: true."
        yield fail(
            "load balancers", f"HCCM misses label changes for the node-selector of {some(missed)}. {fix}"
        )
    else:
        yield ok("load balancers", "no Service of Hetzner's has a node-selector")
    if faulty := [service.name for service in seen.services if service.selector_fault]:
        yield fail(
            "selectors", f"the node-selector of {some(faulty)} does not parse. `labelprop status` says why."
        )
    else:
        yield ok("selectors", "all parse")


def _check_targets(seen: Snapshot, plan: Plan) -> Iterator[Check]:
    balancers = seen.balancers or Balancers()
    # kube-hetzner, for one, serves its ingress by a label-selector target on purpose.
    by_hccm = [s for s in seen.services if not any(balancer.selected for balancer in balancers.of(s))]
    names = {service.name for service in by_hccm if balancers.of(service)}
    empty = [p for p in plan.problems if p.reason is Reason.NO_TARGETS and p.service in names]
    still = [problem for problem in plan.all_problems() if problem.reason is Reason.STILL_TARGETED]
    if message := next(filter(None, (_why_empty(service, seen) for service in by_hccm)), None):
        yield fail("targets", message)
    elif empty:
        yield fail("targets", _first(empty))
    elif seen.services and seen.balancers:
        others = f"; not Hetzner load balancers: {some(balancers.foreign)}" if balancers.foreign else ""
        check = _from_plan("targets", plan, f"nothing is wrong with them{others}")
        yield warn("targets", _first(still)) if still and check.result == "ok" else check
    if sick := [s.name for s in seen.services if any(map(_has_only_unhealthy_targets, balancers.of(s)))]:
        yield warn(
            "health",
            f"no target of Service {some(sick)} is healthy. Check its pods, and the Nodes' firewall.",
        )


def _has_only_unhealthy_targets(balancer: LoadBalancer) -> bool:
    checked = [ports for ports in (*balancer.own_health, *balancer.selected_health) if ports]
    return bool(checked) and not any(map(is_healthy, checked))


def _why_empty(service: Service, seen: Snapshot) -> str | None:
    nodes = seen.nodes.values()
    if nodes and all(node.excluded for node in nodes):
        return f"every Node is excluded, so no load balancer has a target. Remove {EXCLUDE} from one, or add a Node."
    expected = seen.expected(service)
    found = seen.balancers.of(service) if seen.balancers else ()
    is_empty = found and not any(balancer.targets or balancer.ips for balancer in found)
    if is_empty and (false := [node.name for node in expected if EXCLUDE.name in node.labels]):
        return (
            f"Service {service.name} has no target, and {EXCLUDE} is false on {some(false)}. HCCM before 1.27, and "
            "Syself's fork, exclude a Node whatever that label's value. Remove the label, or upgrade HCCM."
        )
    return None
