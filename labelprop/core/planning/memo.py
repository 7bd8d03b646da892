"""Remembers each Node's plan, so that judging the whole cluster on every event costs little."""

from collections.abc import Set
from dataclasses import replace

from labelprop.core.config import Config
from labelprop.core.model import Node, Server
from labelprop.core.plan import NodePlan
from labelprop.core.planning.planner import plan_node


class Memo:
    def __init__(self) -> None:
        self._known: dict[str, tuple[Server, NodePlan]] = {}

    def plan_node(self, node: Node, server: Server, config: Config) -> NodePlan:
        known_server, known = self._known.get(node.name, (None, None))
        if known and known_server is server and known.node is node:
            return known
        if known and known_server is server and known.node == node:  # Only its status has changed.
            node_plan = replace(known, node=node)
        else:
            node_plan = plan_node(node, server, config)
        self._known[node.name] = (server, node_plan)
        return node_plan

    def keep_only(self, names: Set[str]) -> None:
        for name in self._known.keys() - names:
            del self._known[name]
