"""What `doctor` looks for in the Nodes, their servers, the load balancers and the workloads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from labelprop.balancers.targets import is_healthy
from labelprop.cli.render import NOTHING_MANAGED
from labelprop.commands.doctor.installation import Check, fail, ok, warn
from labelprop.model.keys import EXCLUDE, GATE, Key
from labelprop.model.objects import PAUSED_ANNOTATION, Balancers, LoadBalancer, Node, Provider, Service, Taint
from labelprop.model.ownership import readable_claims
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count, some
from labelprop.model.workloads import PodSpec, WorkloadName, Workloads
from labelprop.planning.diff import is_control_plane
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import Layout, keeps_pods_off, toleration_of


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


def check_own_pod(own: Mapping[WorkloadName, PodSpec], seen: Snapshot) -> Iterator[Check]:
    """Once a taint of ours keeps our own pod off every Node, nothing is left running to take it off again."""
    nodes = _Nodes(seen)
    for workload, spec in own.items():
        if nodes.today.fitting(spec):
            yield ok("own pod", f"{workload} fits a Node")
        elif found := nodes.closed_by_us(spec):
            name, taints = found
            command = seen.installation.kubectl("taint", "node", name, *(f"{t.key}-" for t in taints))
            yield fail(
                "own pod",
                f"{workload} fits no Node, because of our own taint {_spell(taints)}. To let it start: `{command}`. "
                "Then undo that taint at its source, or add it to the chart's tolerations, "
                "or the next pass puts it back.",
            )


def check_placement(workloads: Workloads, seen: Snapshot) -> Iterator[Check]:
    """A hold protects only the Nodes that exist. The Nodes that replace them join with the wrong label."""
    nodes = _Nodes(seen)
    homeless = {}
    for workload in workloads.all:
        for spec in dict.fromkeys(pods.spec for pods in workload.remade):
            if workload.is_ours or spec.unknown or nodes.today.fitting(spec):
                continue
            if found := nodes.closed_by_us(spec):
                homeless[workload.name] = f"because of our taint {_spell(found[1])}"
            elif keys := nodes.lacking_labels(spec):
                homeless[workload.name] = f"for want of the label {some(keys)}"
    if named := some([f"{name} fits no Node, {why}" for name, why in homeless.items()], 3):
        yield warn("placement", f"{named}. Unless its pool is empty on purpose, check the servers' labels.")
    elif not workloads.failure:  # The check of our rights reports that failure.
        yield ok("placement", "no workload lacks a Node because of a label, or a taint of ours")


class _Nodes:
    def __init__(self, seen: Snapshot) -> None:
        nodes = [node for node in seen.nodes.values() if not node.departing]
        self._policy = seen.config.policy
        self.today = Layout(nodes)
        untainted = [replace(n, taints=tuple(set(n.taints) - set(_our_taints(n)))) for n in nodes]
        self._without_ours = Layout(untainted)

    def closed_by_us(self, spec: PodSpec) -> tuple[str, list[Taint]] | None:
        """A Node that only our taints keep such a pod off, and those taints. It picks the Node with the fewest."""
        nodes = self.today.members(self._without_ours.fitting(spec))
        obstacles = ((n.name, [t for t in _our_taints(n) if not toleration_of(spec, t)]) for n in nodes)
        return min(obstacles, key=lambda found: (len(found[1]), found[0]), default=None)

    def lacking_labels(self, spec: PodSpec) -> set[str]:
        """The labels that it asks for and no Node has. Protected ones, such as the OS, are left out."""
        asked = [r for r in spec.requirements if not self._policy.protects(Key(r.key))]
        if self.today.selected(spec) & self.today.reaching_volumes(spec):
            return set()
        unmet = [r for r in asked if not self.today.meeting(r)]
        return {"=".join(r.label) if r.label else r.key for r in unmet}


def _our_taints(node: Node) -> list[Taint]:
    claims = readable_claims(node.owned)
    return [taint for taint in node.taints if taint.key in claims and keeps_pods_off(taint.key)]


def _spell(taints: Iterable[Taint]) -> str:
    return some([taint.key.spell(taint.value) for taint in taints])
