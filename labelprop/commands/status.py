"""`status`: why a Node has or lacks each label, and whether it gets traffic."""

from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, NamedTuple

from typer import Argument, Exit, Option

from labelprop.balancers.prompts import judge_all
from labelprop.balancers.targets import health, own_target, selectors_holding
from labelprop.cli.connection import Connection, connected
from labelprop.cli.options import AllNodes, NodeSelector, Output, choose_nodes
from labelprop.cli.output import show, show_json, styled
from labelprop.cli.render import change_json, change_row, problem_json, table
from labelprop.model.keys import Key
from labelprop.model.objects import Balancers, Health, LoadBalancer, Node, Service
from labelprop.model.ownership import readable_claims
from labelprop.model.plan import NodePlan, Plan
from labelprop.model.problems import Problem, Reason
from labelprop.model.rotation import can_be_target
from labelprop.model.text import shorten
from labelprop.planning.match import Unmatched
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World
from labelprop.safety.planner import make_plan

Row = tuple[str, ...]
_BY_SELECTOR = ", through a label selector"


@connected
def status(
    connection: Connection,
    names: Annotated[
        list[str] | None,
        Argument(metavar="NODE", help="Default: every Node. Name just one to see it in full."),
    ] = None,
    selector: NodeSelector = None,
    everything: AllNodes = False,
    drift: Annotated[
        bool, Option("--drift", help="Show only the Nodes and targets that are not as they should be.")
    ] = False,
    output: Output = "text",
) -> None:
    """Show where labels came from, and which Nodes get traffic.

    \b
    Examples:
      labelprop status
      labelprop status --drift
      labelprop status worker-1   # why it has or lacks a label, and whether it gets traffic
    """
    choice = choose_nodes(names or (), selector, everything, optional=True)
    with connection.world(dry_run=True) as world:
        seen = world.read()
        chosen = choice.pick(seen.nodes)
        plan, seen = survey(world, seen)
    plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
    nodes = [plans.get(node.name) or NodePlan(node) for node in chosen]
    balancers = [_Balancer(service, seen) for service in seen.services]
    if drift:
        nodes = [node_plan for node_plan in nodes if node_plan.changes]
        balancers = [balancer for balancer in balancers if balancer.drifts]
    shown = {"", *(node.name for node in chosen)}
    problems = [problem for problem in plan.problems if problem.node in shown]
    is_unread = any(problem.reason is Reason.HETZNER_FAILED for problem in problems)
    if output == "json":
        show_json(
            {
                "nodes": [_node_json(node_plan, seen) for node_plan in nodes],
                "loadBalancers": [balancer.json() for balancer in balancers],
                "problems": [problem_json(problem) for problem in problems],
            }
        )
    else:
        balancers = [] if is_unread else balancers  # A table of targets would say that there are none.
        in_full = len(choice.names) == 1 and not drift
        sections = _one_node(nodes[0], balancers, seen) if in_full else _overview(nodes, balancers, seen)
        problems[:0] = (problem for node_plan in nodes for problem in node_plan.problems)
        sections.append(table(("PROBLEM", "DETAIL"), [(p.reason, str(p)) for p in problems]))
        show(["\n\n".join("\n".join(lines) for lines in sections if lines) or "No drift."])
    raise Exit(1 if is_unread else 0)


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


class _Target(NamedTuple):
    """Something that a load balancer sends traffic to."""

    node: Node | None
    server_id: int | None
    health: str
    ip: str | None = None
    selector: str | None = None
    """The label-selector target that holds the server, if it is no target by itself."""

    def json(self) -> dict[str, object]:
        others = {name: value for name, value in (("ip", self.ip), ("selector", self.selector)) if value}
        return {
            "server": self.server_id,
            "node": self.node and self.node.name,
            "health": self.health,
            **others,
        }


class _Balancer:
    """One Service's load balancer: the Nodes that it should have, and the targets that it has."""

    def __init__(self, service: Service, seen: Snapshot) -> None:
        balancers = seen.balancers or Balancers()
        found = balancers.of(service)
        self.service = service
        self.balancer = found[0] if len(found) == 1 else None
        self.is_unknown = len(found) > 1 or service.name in balancers.foreign
        self.name = self.balancer.name if self.balancer else "unknown" if self.is_unknown else "none"
        self.expected = seen.expected(service)
        self.targets = list(_targets(self.balancer, seen.nodes.values())) if self.balancer else []

    @property
    def drifts(self) -> bool:
        """Whether traffic goes to other Nodes than the expected ones."""
        reached = {t.node and t.node.name for t in self.targets if t.node or not (t.ip or t.selector)}
        return self.balancer is not None and reached != {node.name for node in self.expected}

    def traffic(self, node: Node) -> str:
        """Whether the Node is a target, in a few words."""
        if self.balancer is None:
            return "unknown" if self.is_unknown else "no"
        if (ports := health(self.balancer, node)) is None:
            return "no"
        by_selector = selectors_holding(self.balancer, node) and own_target(self.balancer, node) is None
        return _in_a_word(ports) + (_BY_SELECTOR if by_selector else "")

    def rows(self) -> list[Row]:
        rows = {node.name: ("yes", self.traffic(node)) for node in self.expected}
        for target in self.targets:
            name = target.node.name if target.node else target.ip or f"server {target.server_id}"
            rows.setdefault(name, ("no", target.health + (_BY_SELECTOR if target.selector else "")))
        cells = [(name, *rest) for name, rest in sorted(rows.items())]
        return _under((self.service.name, self.name), cells or [("-", "-", "-")])

    def json(self) -> dict[str, object]:
        return {
            "service": self.service.name,
            "loadBalancer": self.balancer and {"id": self.balancer.id, "name": self.balancer.name},
            "selector": self.service.selector.text,
            "expected": sorted(node.name for node in self.expected),
            "targets": self.balancer and [t.json() for t in self.targets if not (t.ip or t.selector)],
            "otherTargets": [t.json() for t in self.targets if t.ip or t.selector],
        }


def _targets(balancer: LoadBalancer, nodes: Collection[Node]) -> Iterator[_Target]:
    by_server = {node.server_id: node for node in nodes}
    by_ip = {ip: node for node in nodes for ip in node.addresses}
    for server_id, ports in balancer.targets.items():
        yield _Target(by_server.get(server_id), server_id, _in_a_word(ports))
    for ip, ports in balancer.ips.items():
        yield _Target(by_ip.get(ip), None, _in_a_word(ports), ip=ip)
    for selector, servers in balancer.selectors:
        for server_id in sorted(servers.keys() - balancer.targets.keys()):
            yield _Target(by_server.get(server_id), server_id, _in_a_word(servers[server_id]), None, selector)


def _in_a_word(ports: Health) -> str:
    states = set(ports.values())
    return "unknown" if not states else "mixed" if len(states) > 1 else states.pop()


def _overview(plans: Sequence[NodePlan], balancers: Sequence[_Balancer], seen: Snapshot) -> list[list[str]]:
    rows = []
    for node in (node_plan.node for node_plan in plans):
        managed = [(_spell(key, node), ", ".join(sources)) for key, sources in _keys(node) if sources]
        rows += _under((node.name, _server(node, seen), ",".join(_states(node))), managed or [("-", "-")])
    targets = [row for balancer in balancers for row in balancer.rows()]
    return [
        table(("NODE", "SERVER", "STATE", "MANAGED", "FROM"), rows),
        _drift(plans),
        table(("SERVICE", "LOAD BALANCER", "NODE", "EXPECTED", "TARGET"), targets),
    ]


def _one_node(plan: NodePlan, balancers: Sequence[_Balancer], seen: Snapshot) -> list[list[str]]:
    node = plan.node
    match = seen.matches[node.name]
    keys = [
        (
            _spell(key, node),
            ", ".join(sources) or ("labelprop's start-up gate" if key.is_gate else "someone else"),
        )
        for key, sources in _keys(node)
    ]
    unused, skipped = _unused_labels(node, seen)
    unused_rows = [(label, skipped.get(label.partition("=")[0], "")) for label in unused]
    traffic = [(b.service.name, b.name, _is_expected(node, b.service), b.traffic(node)) for b in balancers]
    return [
        [
            styled(node.name, bold=True)
            + styled(f"  (server {_server(node, seen)}; {', '.join(_states(node))})")
        ],
        [styled(f"No server is matched: {match.message}")] if isinstance(match, Unmatched) else [],
        table(("ON THE NODE", "FROM"), keys),
        _drift([plan]),
        table(("SERVER LABELS THAT ASK FOR NOTHING", "WHY" if skipped else ""), unused_rows),
        table(("SERVICE", "LOAD BALANCER", "EXPECTED", "TARGET"), traffic),
    ]


def _node_json(plan: NodePlan, seen: Snapshot) -> dict[str, object]:
    node = plan.node
    server = seen.server_of(node)
    match = seen.matches[node.name]
    unused, skipped = _unused_labels(node, seen)
    keys = [
        {
            "kind": key.kind,
            "key": key.name,
            "effect": key.effect if key.is_taint else None,
            "value": node.get(key),
            "sources": sources,
        }
        for key, sources in _keys(node)
    ]
    return {
        "name": node.name,
        "server": server and {"id": server.id, "name": server.name},
        "whyNoServer": match.message if isinstance(match, Unmatched) else None,
        "states": _states(node),
        "managed": [key for key in keys if key["sources"]],
        "unmanaged": [key for key in keys if not key["sources"]],
        "unusedServerLabels": unused,
        "skippedServerLabels": skipped,
        "drift": [change_json(plan, change) for change in plan.changes],
        "problems": [problem_json(problem) for problem in plan.problems],
    }


def _keys(node: Node) -> Iterator[tuple[Key, tuple[str, ...]]]:
    """The Node's keys, ours first, each with its sources. Someone else's key has none."""
    claims = readable_claims(node.owned)
    keys = {*claims, *map(Key, node.labels), *(taint.key for taint in node.taints)}
    for key in sorted(keys, key=lambda key: (key not in claims, key.effect, key.name)):
        yield key, claims[key].sources if key in claims else ()


def _unused_labels(node: Node, seen: Snapshot) -> tuple[list[str], dict[str, str]]:
    """The server labels that ask for nothing and select no group, and why a wildcard has skipped some of them."""
    server = seen.server_of(node)
    labels = server.labels if server else {}
    desired = seen.desired(node)
    groups = [group for group in seen.config.groups if group.name in desired.groups]
    used = desired.used | {term.key for g in groups if g.selector for term in g.selector.requirements}
    unused = [f"{key}={labels[key]}" for key in sorted(labels.keys() - used)]
    return unused, {key: why for key, why in desired.skipped if key not in used}


def _is_expected(node: Node, service: Service) -> str:
    if service.selector_fault:
        return "no: the node-selector does not parse"
    if node.excluded:
        return "no: it has the exclude label"
    if not can_be_target(node):
        return "no: it is departing" if node.departing else "no: it has no Hetzner providerID"
    failing = [r.key for r in service.selector.requirements if not r.accepts(node.labels.get(r.key))]
    return f"no: its label {failing[0]} does not fit the node-selector" if failing else "yes"


def _states(node: Node) -> list[str]:
    flags = [name for name in ("cordoned", "departing", "excluded", "gated", "paused") if getattr(node, name)]
    return ["Ready" if node.ready else "NotReady", *flags]


def _server(node: Node, seen: Snapshot) -> str:
    if server := seen.server_of(node):
        return str(server.id)
    return "none" if node.server_id is None else f"{node.server_id}, not found"


def _spell(key: Key, node: Node) -> str:
    value = node.get(key)
    return f"{key} (absent)" if value is None else key.spell(shorten(value))


def _drift(plans: Sequence[NodePlan]) -> list[str]:
    rows = [(plan.node.name, *change_row(change)) for plan in plans for change in plan.changes]
    return table(("NODE", "DRIFT", "WHY"), rows)


def _under(lead: Row, rows: Sequence[Row]) -> list[Row]:
    """The rows, with these cells in front of the first one, and blank cells in front of the others."""
    return [(*lead, *rows[0]), *(("",) * len(lead) + row for row in rows[1:])]
