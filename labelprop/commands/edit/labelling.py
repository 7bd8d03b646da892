"""Plans an edit of servers, for `label`, `taint` and `push`: what their Nodes would get from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.objects import Node, Server
from labelprop.model.ownership import readable_claims, server_key_of
from labelprop.model.plan import Action, NodePlan, Plan, ServerPlan
from labelprop.model.problems import Problem
from labelprop.planning.desired import Wanted, desired_for, node_value
from labelprop.planning.diff import diff
from labelprop.planning.planner import make_plan
from labelprop.planning.snapshot import Snapshot

NewValues = Mapping[Key, str | None]
"""The value that each key is to have. None removes it."""


@dataclass(frozen=True)
class Labelling:
    """One run of `label`, `taint` or `push`."""

    relabel: Callable[[Server], ServerPlan | None]
    """Gives a server's new labels, or None if the server is no longer to be edited."""
    servers: Mapping[str, Server]
    """The chosen Nodes by name, each with its server as it was before the edit."""
    nodes: Mapping[str, Node]
    config: Config
    force: bool = False
    edits: NewValues = field(default_factory=dict)
    """What `label` or `taint` was told to do. Each must take effect, or nothing is written."""
    declared: Callable[[Server], Collection[Key]] = lambda _: ()
    """The keys that `push` looks after on a server, whether or not the server has them already."""
    prunes: bool = False
    refused: Sequence[Problem] = ()
    """Reasons to write nothing that are known before any plan is made."""
    notes: Sequence[Problem] = ()
    """Problems to report, whatever becomes of the edit."""

    def wanted(self, name: str, server: Server) -> Mapping[Key, Wanted]:
        return desired_for(self.nodes[name], server, self.config).wanted

    def is_done_on(self, node: Node, key: Key) -> bool:
        """Whether the Node is as the edit of this key asks."""
        server = self.servers[node.name]
        value = self.edits[key]
        # Removing a server's own label is also done when the config's value has taken its place.
        if value is None and key in self.spelled(server):
            left = self.wanted(node.name, self.edited(server)).get(key)
            value = left.value if left else None
        if key == EXCLUDE and value is not None:  # It is a flag, so its exact value does not matter.
            return node.excluded == excludes(value)
        return node.get(key) == value

    def edit(self, server: Server) -> ServerPlan:
        return self.relabel(server) or ServerPlan(server, (), server.labels)

    def edited(self, server: Server) -> Server:
        return replace(server, labels=self.edit(server).labels)

    def caused_keys(self, name: str) -> set[Key]:
        """The edited keys, and those that follow because a selector or copy rule reads an edited server label."""
        server = self.servers[name]
        before, after = (self.wanted(name, s) for s in (server, self.edited(server)))
        return {*self.edits, *(key for key, _ in before.items() ^ after.items())}

    def own_keys(self, name: str) -> set[Key]:
        """The keys that this command brings up to date, and that `--force` approves."""
        own = {*self.caused_keys(name), *self.declared(self.servers[name])}
        return own | self._pruned_earlier(name) if self.prunes else own

    def _pruned_earlier(self, name: str) -> set[Key]:
        """The Node's keys whose server label is gone already, as after a `push --prune` that was cut short."""
        labels = self.servers[name].labels
        return {
            key
            for key, claim in readable_claims(self.nodes[name].owned).items()
            for server_key in filter(None, map(server_key_of, claim.sources))
            if server_key not in labels and self.config.codec.key_for(server_key)
        }

    def adopted(self, seen: Snapshot) -> list[NodePlan]:
        """Records the keys that we are about to remove as ours, where no pass has done so yet.

        Once the server label is gone, nothing else would show that the Node's key came from it.
        """
        adoptions = []
        for name in sorted(self.servers.keys() & seen.nodes.keys()):
            node = seen.nodes[name]
            if node.paused or not (server := seen.server_of(node)):
                continue
            going = self.spelled(server) - self.spelled(self.edited(server))
            agreeing = self._agreeing_with(node, server, going)
            going -= self.wanted(name, self.edited(server)).keys()
            desired = desired_for(node, agreeing, self.config)
            changes = diff(node, desired, self.config, agreeing, seen.installation).changes
            leaving = (change for change in changes if change.action is Action.ADOPT and change.key in going)
            adoptions.append(NodePlan(node, tuple(leaving), server=server))
        return [node_plan for node_plan in adoptions if node_plan.changes]

    def preview(self, seen: Snapshot) -> Plan:
        """The plan for the Nodes, as if the servers had been written."""
        adopted = {node_plan.node.name: node_plan.after() for node_plan in self.adopted(seen)}
        known = seen.fleet.servers
        edited = {s.id: self.edited(known[s.id]) for s in self.servers.values() if s.id in known}
        return self.update(replace(seen.with_servers(edited), nodes={**seen.nodes, **adopted}), self.servers)

    def update(self, seen: Snapshot, names: Collection[str]) -> Plan:
        """Brings these Nodes up to date with their servers."""
        own = {name: self.own_keys(name) for name in names}
        told = [key for key, value in self.edits.items() if value is None]
        plan = make_plan(replace(seen, is_edit=True), force=self.force, only=own, told=told)
        # A rule that holds only other Nodes' changes does not make this command fail.
        held = {change.held for change in plan.all_changes()}
        problems = tuple(p for p in plan.problems if p.reason in held or not p.reason.is_hold)
        return replace(plan, problems=problems, total=len(self.servers), matched=len(self.servers))

    def spelled(self, server: Server) -> set[Key]:
        """The Node keys that the server has a label for, in our spelling or kops's."""
        return {key for server_key in server.labels if (key := self.config.codec.key_for(server_key))}

    def _agreeing_with(self, node: Node, server: Server, going: Collection[Key]) -> Server:
        """The server, with the Node's values for the keys to remove.

        A key that the server names is ours to remove even if the values differ, or two spellings clash.
        """
        labels = dict(server.labels)
        for server_key in labels:
            key = self.config.codec.key_for(server_key)
            # The exclude label is a flag: a server that says "false" does not ask for it at all.
            if key and key != EXCLUDE and key in going:
                labels[server_key] = labels[server_key] if (value := node.get(key)) is None else value
        return replace(server, labels=labels)


def relabelled(labels: Mapping[str, str], edits: Mapping[Key, str | None], codec: Codec) -> dict[str, str]:
    """A server's labels with these Node keys set, or removed where the value is None, in every spelling."""
    after = dict(labels) | {codec.encode(key): value for key, value in edits.items() if value is not None}
    for server_key in labels:
        if (key := codec.key_for(server_key)) is None or key not in edits:
            continue
        if (value := edits[key]) is None:
            del after[server_key]
        elif node_value(key, after[server_key]) != node_value(key, value):
            # Another spelling with another value would clash, and kops-controller would fight us over it.
            after[server_key] = value
    return after
