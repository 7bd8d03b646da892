"""Matches Nodes to servers and plans the whole cluster."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from labelprop.core.config import Config
from labelprop.core.model import PAUSED_ANNOTATION, Fleet, Node, Observed, Server
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.diff import lift_gate, plan_node
from labelprop.core.planning.guards import guard
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import count, some

GATE_PATIENCE = 5 * 60

NodePlanner = Callable[[Node, Server | None, Config], NodePlan]


def make_plan(
    seen: Observed,
    config: Config,
    now: float,
    recent: Recent | None = None,
    *,
    force: bool = False,
    node_planner: NodePlanner = plan_node,
) -> Plan:
    """What to change, with everything unsafe already held. `node_planner` lets a caller memoise."""
    nodes, servers = seen.nodes.values(), seen.fleet.servers
    claims = Counter([node.server_id for node in nodes if node.server_id is not None])
    matched = len(claims.keys() & servers.keys())
    shared = defaultdict(list)
    for node in nodes if claims.total() > len(claims) else ():
        if node.server_id is not None and claims[node.server_id] > 1:
            shared[node.server_id].append(node.name)

    node_plans = []
    for node in nodes:
        server = servers.get(node.server_id) if node.server_id is not None else None
        if node.paused:
            message = f"paused, and left alone until the annotation {PAUSED_ANNOTATION} is removed."
            node_plan = NodePlan(node).report(Reason.PAUSED, message)
        elif server and server.id not in shared:
            node_plan = node_planner(node, server, config)
        else:
            rivals = shared.get(node.server_id or 0, ())
            node_plan = _plan_unmatched(node, rivals, seen.fleet, config, now, others_match=matched > 0)
        if node_plan.changes or node_plan.problems:
            node_plans.append(node_plan)

    node_plans.sort(key=lambda node_plan: node_plan.node.name)
    problems = tuple(_cluster_problems(seen, len(claims), matched, config))
    draft = Plan(tuple(node_plans), problems, total=len(seen.nodes), matched=matched)
    return guard(draft, GuardContext(seen, config.policy, now, recent or Recent(), force))


def _plan_unmatched(
    node: Node, rivals: Sequence[str], fleet: Fleet, config: Config, now: float, *, others_match: bool
) -> NodePlan:
    node_plan = NodePlan(node)
    if not node.provider_id:
        cause = "it has no providerID. Check that HCCM is running, and that it tolerates the gate."
    elif node.server_id is None:
        return replace(node_plan, changes=lift_gate(node, "not a Hetzner Cloud server"))
    elif rivals:
        cause = f"the Nodes {some(rivals)} claim one server, so all are left alone. Delete the stale Node."
        node_plan = node_plan.report(Reason.SERVER_SHARED, cause)
    else:
        node_plan = plan_node(node, None, config)
        if fleet.failure or node.server_id in fleet.awaited or not fleet.listed:
            cause = fleet.failure or "its server has not been read yet."
        else:
            cause = (
                f"its server is not in the Hetzner project{_narrowed(config)}, so its labels stay as they "
                "are. If the server was deleted, delete the Node."
            )
            if others_match:  # Otherwise one problem speaks for them all.
                node_plan = node_plan.report(Reason.SERVER_MISSING, cause)
    if node.gated and now - node.created > GATE_PATIENCE:
        return node_plan.report(Reason.GATE_STUCK, f"still gated after five minutes: {cause}")
    return node_plan


def _cluster_problems(seen: Observed, claimed: int, matched: int, config: Config) -> Iterator[Problem]:
    fleet = seen.fleet
    if fleet.failure:
        yield Problem(Reason.HETZNER_FAILED, fleet.failure)
    if not seen.nodes:
        yield Problem(Reason.NOTHING_MATCHED, "the cluster has no Nodes. Check the kubeconfig and context.")
    elif not claimed:
        message = (
            "no Node has an hcloud:// providerID. labelprop needs the Hetzner cloud controller manager (HCCM) "
            "to set it: install HCCM, and start kubelets with --cloud-provider=external."
        )
        yield Problem(Reason.NOTHING_MATCHED, message)
    elif fleet.listed and not (matched or fleet.failure or fleet.awaited):
        message = (
            f"Hetzner lists {count(len(fleet.servers), 'server')}{_narrowed(config)}, and none matches a Node, "
            "so nothing is removed. Check that the token belongs to this cluster's project."
        )
        yield Problem(Reason.NOTHING_MATCHED, message)


def _narrowed(config: Config) -> str:
    selector = config.server_selector.text
    return f" under hetzner.labelSelector ({selector})" if selector else ""
