"""Plans `label` and `taint`: the edit of each server, and what the Nodes get from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from labelprop.core.config import Config
from labelprop.core.editing.edits import Edits, is_done
from labelprop.core.editing.relabel import ServerPlan, meaning, relabelled
from labelprop.core.labels.keys import EXCLUDE, Key
from labelprop.core.model import Node, Observed, Server
from labelprop.core.plan import Action, NodePlan, Plan
from labelprop.core.planning.context import Recent
from labelprop.core.planning.desired import Wanted, desired_for
from labelprop.core.planning.planner import make_plan, plan_node
from labelprop.core.problems import Reason
from labelprop.core.text import some


@dataclass(frozen=True)
class Labelling:
    """One run of `label` or `taint`. The methods that return a `Plan` are planners for the engine."""

    edits: Edits
    servers: Mapping[str, Server]
    """The chosen Nodes by name, each with its server as it was before the edit."""
    config: Config
    force: bool = False
    node_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By Node name, for groups with a nodeSelector."""

    def wanted(self, name: str, server: Server) -> Mapping[Key, Wanted]:
        return desired_for(server, self.config, self.node_labels.get(name)).wanted

    def is_done_on(self, node: Node, key: Key) -> bool:
        """To take away a server's own label is also done when the config's value has taken its place."""
        server = self.servers[node.name]
        had_own = any(meaning(server_key, self.config.codec) == key for server_key in server.labels)
        if (
            self.edits[key] is None
            and had_own
            and (left := self.wanted(node.name, self.edited(server)).get(key))
        ):
            return is_done(node, key, left.value)
        return is_done(node, key, self.edits[key])

    def edit(self, server: Server) -> ServerPlan:
        return ServerPlan(server, (), relabelled(server.labels, self.edits, self.config.codec))

    def edited(self, server: Server) -> Server:
        return replace(server, labels=self.edit(server).labels)

    def own_keys(self, name: str) -> set[Key]:
        """The edited keys, and those that follow because a selector or copy rule reads an edited server label."""
        server = self.servers[name]
        before, after = (self.wanted(name, s) for s in (server, self.edited(server)))
        return {*self.edits, *(key for key, _ in before.items() ^ after.items())}

    def only(self, names: Collection[str]) -> "Labelling":
        return replace(self, servers={name: self.servers[name] for name in names})

    def preview(self, seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        """As if the servers had been written. Nothing has happened, so it never trips the brake's latch."""
        adopted = {p.node.name: p.after() for p in self.adopt(seen, config, now, recent).nodes}
        known = seen.fleet.servers
        edited = {s.id: self.edited(known[s.id]) for s in self.servers.values() if s.id in known}
        fleet = replace(seen.fleet, servers={**known, **edited})
        seen = replace(seen, nodes={**seen.nodes, **adopted}, fleet=fleet)
        return self.update(seen, config, now, recent).without_latch()

    def adopt(self, seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        """Takes over the keys to remove that a server asks for, if no pass has yet.

        Once the server label is gone, nothing else would show that the Node's key came from it.
        """

        def plan(node: Node, server: Server, config: Config) -> NodePlan:
            stays = self.wanted(node.name, self.edited(server))
            changes = plan_node(node, self._agreeing_with(node, server), config).changes
            adoptions = (c for c in changes if c.action is Action.ADOPT)
            leaving = tuple(c for c in adoptions if c.key in self.edits and c.key not in stays)
            return NodePlan(node, leaving, server=server)

        adoption = make_plan(seen, config, now, recent, only=self.servers, node_planner=plan)
        return self._scoped(adoption).without_latch()

    def update(self, seen: Observed, config: Config, now: float, recent: Recent) -> Plan:
        """Brings the chosen Nodes up to date with their servers."""
        own = {name: self.own_keys(name) for name in self.servers}
        plan = make_plan(
            seen,
            config,
            now,
            recent,
            force={(name, key) for name, keys in own.items() for key in keys} if self.force else False,
            only=self.servers,
            node_planner=lambda node, server, _: _without_other_removals(
                plan_node(node, server, config), own[node.name]
            ),
        )
        return self._scoped(plan)

    def _agreeing_with(self, node: Node, server: Server) -> Server:
        """The server, with the Node's values for the keys to remove.

        A key that the server names is ours to remove even if the values differ, or two spellings clash.
        """
        labels = dict(server.labels)
        for server_key in labels:
            key = meaning(server_key, self.config.codec)
            # The exclude label is a flag: a server that says "false" does not ask for it at all.
            if key and key != EXCLUDE and self.edits.get(key, "") is None:
                labels[server_key] = labels[server_key] if (value := node.get(key)) is None else value
        return replace(server, labels=labels)

    def _scoped(self, plan: Plan) -> Plan:
        # A brake that holds only other Nodes' changes is no failure of this command.
        braked = any(change.held is Reason.BRAKED for change in plan.all_changes())
        problems = tuple(p for p in plan.problems if braked or p.reason is not Reason.BRAKED)
        return replace(plan, problems=problems, total=len(self.servers), matched=len(self.servers))


def _without_other_removals(node_plan: NodePlan, own: Collection[Key]) -> NodePlan:
    """Leaves other removals and take-outs to a full pass, which sees enough servers to notice a wipe."""
    left = {c.key for c in node_plan.changes if c.key not in own and (c.is_removal or c.is_take_out)}
    if not left:
        return node_plan
    # The gate goes only with all of a Node's keys.
    changes = tuple(c for c in node_plan.changes if c.key not in left and not c.key.is_gate)
    message = f"other changes to {some([str(key) for key in left])} are left for the next pass."
    return replace(node_plan, changes=changes).report(Reason.LEFT_FOR_SYNC, message)
