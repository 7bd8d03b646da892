"""The planner: match each Node to its server, work out what it should have, diff that, and guard the result."""

from collections.abc import Callable, Collection

from labelprop.core.config import Config
from labelprop.core.model import PAUSED_ANNOTATION, Node, Observed, Server
from labelprop.core.plan import Force, NodePlan, Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.desired import desired_for
from labelprop.core.planning.diff import diff
from labelprop.core.planning.freshness import ask_for_unread_servers
from labelprop.core.planning.guards import guard
from labelprop.core.planning.match import Match, fleet_problems, match_nodes
from labelprop.core.planning.unmatched import is_named, plan_unmatched
from labelprop.core.planning.unused import unused_groups
from labelprop.core.problems import Reason

NodePlanner = Callable[[Node, Server, Config], NodePlan]

_PAUSED = f"paused, and left alone until the annotation {PAUSED_ANNOTATION} is removed."


def plan_node(node: Node, server: Server, config: Config) -> NodePlan:
    return diff(node, desired_for(server, config, node.labels), config, server)


def make_plan(
    seen: Observed,
    config: Config,
    now: float,
    recent: Recent | None = None,
    *,
    force: Force = False,
    only: Collection[str] | None = None,
    node_planner: NodePlanner = plan_node,
) -> Plan:
    """What to change, on every Node or `only` some, with everything unsafe already held."""
    matches = match_nodes(seen.nodes.values(), seen.fleet, config)
    matched = sum(isinstance(match, Server) for match in matches.values())
    named = (
        sum(is_named(n, m, config, seen.nodes[n].labels) for n, m in matches.items()) if config.groups else 0
    )

    drafts = []
    reached: set[str] = set()
    for name in sorted(seen.nodes if only is None else seen.nodes.keys() & only):
        node = seen.nodes[name]
        match = matches[name]
        if node.paused:
            draft = NodePlan(node).report(Reason.PAUSED, _PAUSED)
        elif isinstance(match, Server):
            draft = node_planner(node, match, config)
        else:
            draft = plan_unmatched(node, match, config, now, others_match=matched > 0)
        if draft.changes or draft.problems:
            drafts.append(draft)
        if config.groups:
            reached.update(_groups_of(node, match, config) if draft.groups is None else draft.groups)

    problems = tuple(fleet_problems(seen, matches, config, matched=matched, named=named))
    if only is None and seen.fleet.listed and not (seen.fleet.failure or problems):
        problems += tuple(unused_groups(reached, seen.nodes.values(), config))
    managed = sum(node.owned is not None for node in seen.nodes.values())
    plan = Plan(
        tuple(drafts),
        problems,
        total=len(matches),
        matched=matched,
        named=named,
        managed=managed,
        forced=force,
    )
    context = GuardContext(seen, config, now, recent or Recent(), matches, is_edit=only is not None)
    plan = guard(plan, context)
    return ask_for_unread_servers(plan, context) if only is None else plan


def _groups_of(node: Node, match: Match, config: Config) -> list[str]:
    name, labels = (match.name, match.labels) if isinstance(match, Server) else (node.name, None)
    return [group.name for group in config.group_index.selecting(name, labels, node.labels)]
