"""Plans an edit of servers, for `label`, `taint` and `push`: what their Nodes would get from it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.groups import Group
from labelprop.model.history import HandEdit, History, parse_history
from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.objects import Node, Server
from labelprop.model.plan import Action, Change, NodePlan, Plan, ServerPlan
from labelprop.model.problems import Problem, Reason
from labelprop.planning.desired import Wanted, desired_for, node_value
from labelprop.planning.diff import diff, why_untouchable
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import add_to_latch
from labelprop.safety.planner import Focus, make_plan
from labelprop.safety.way_back import point_to_ways_back
from labelprop.safety.workloads.empty_pools import placeless_workloads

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
    focus: Mapping[str, Focus] = field(default_factory=dict)
    """By Node, the keys that `push` manages and the keys that it leaves, whether or not the server changes."""
    hand_edits: Mapping[str, Mapping[Key, HandEdit | None]] = field(default_factory=dict)
    """By Node, the hand edits to record. None ends the key's hand edit."""
    still_held: Mapping[str, Sequence[Change]] = field(default_factory=dict)
    """By Node, the held changes that would undo a hand edit which `push` leaves."""
    coming: Sequence[Server] = ()
    """Servers to edit that have no Node yet."""
    empty_pools: Sequence[Group] = ()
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

    def is_held_in(self, plan: Plan) -> bool:
        """Whether a change that this command causes is held. Other holds do not count, or they would block a fix."""
        held = ((p.node.name, {c.key for c in p.changes if c.held}) for p in plan.nodes)
        return any(keys and keys & self.caused_keys(name) for name, keys in held)

    def _focus_on(self, name: str) -> Focus:
        focus = self.focus.get(name, Focus())
        told = [key for key, value in self.edits.items() if value is None]
        return replace(focus, own={*self.caused_keys(name), *focus.own}, told=told)

    @property
    def all_servers(self) -> list[Server]:
        return [*self.servers.values(), *self.coming]

    def unrecorded(self, node: Node) -> dict[Key, HandEdit | None]:
        """The hand edits that must still be added to the Node's record, or (as None) removed from it."""
        recorded = (parse_history(node.history) or History()).hand_edits
        return {
            key: edit for key, edit in self.hand_edits.get(node.name, {}).items() if recorded.get(key) != edit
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
        plan = self.update(replace(seen.with_servers(edited), nodes={**seen.nodes, **adopted}), self.servers)
        return plan.amend(problems=placeless_workloads(self.empty_pools, plan, seen))

    def update(self, seen: Snapshot, names: Collection[str]) -> Plan:
        """Brings these Nodes up to date with their servers."""
        only = {name: self._focus_on(name) for name in names}
        plan = make_plan(replace(seen, is_edit=True), force=self.force, only=only)
        plan = plan.amend(_with_incidental(p, only[p.node.name]) for p in plan.nodes)
        plan = self._with_hand_edits(self._with_holds_kept(plan, seen), names, seen)
        if not self.is_held_in(plan):
            plan = point_to_ways_back(plan, seen)
        # A rule that holds only other Nodes' changes does not make this command fail.
        held = {change.held for change in plan.all_changes()}
        problems = tuple(p for p in plan.problems if p.reason in held or not p.reason.is_hold)
        return replace(plan, problems=problems, total=len(self.servers), matched=len(self.servers))

    def _with_holds_kept(self, plan: Plan, seen: Snapshot) -> Plan:
        """Latches the brake's holds on hand edits.

        Once a wiped server has its other labels back, the brake sees no wipe. Without the latch, the next pass would
        then undo the hand edits.
        """
        braked = {}
        for name in self.still_held.keys() & seen.nodes.keys():
            if changes := [change for change in self.still_held[name] if change.held is Reason.BRAKED]:
                braked[name] = changes
        return add_to_latch(plan, braked, seen) if braked else plan

    def _with_hand_edits(self, plan: Plan, names: Collection[str], seen: Snapshot) -> Plan:
        node_plans = {node_plan.node.name: node_plan for node_plan in plan.nodes}
        for name in (seen.nodes.keys() & names) - seen.failed.keys():
            node = seen.nodes[name]
            if (notes := self.unrecorded(node)) and parse_history(node.history) and not why_untouchable(node):
                if seen.no_lock:
                    return plan.amend(problems=[seen.no_lock])
                node_plans[name] = replace(node_plans.get(name) or NodePlan(node), hand_edits=notes)
        return replace(plan, nodes=tuple(node_plans[name] for name in sorted(node_plans)))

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


def _with_incidental(node_plan: NodePlan, focus: Focus) -> NodePlan:
    asked = {*focus.own, *focus.pruned, *(change.key for change in focus.strays)}
    return replace(node_plan, incidental=frozenset(c.key for c in node_plan.changes if c.key not in asked))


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
