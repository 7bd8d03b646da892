"""Plans one `push`: which servers it writes, what it leaves alone on each, and what its user should know.

After `push --prune` exits 0, every Node of a group has the keys that a new Node of the file would get, apart from the
keys that `push` lists. It never guesses: it names each key that it leaves, with the approval that would change the key.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from labelprop.commands.edit.groups import Pusher, other_clusters
from labelprop.commands.edit.hand_edits import is_overtaken, standing_edits, value_on, values_in
from labelprop.commands.edit.labelling import Labelling
from labelprop.commands.edit.strays import stray_problems, strays_on
from labelprop.model import kops
from labelprop.model.config import Config
from labelprop.model.history import PUSH, HandEdit, History, parse_history
from labelprop.model.installation import Installation
from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.objects import CHANGES_ANNOTATION, Node, Server, Taint
from labelprop.model.ownership import describe, is_spelled, readable_claims, server_key_of
from labelprop.model.plan import Change, ServerPlan
from labelprop.model.policy import approval_for, in_force
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import printable, some
from labelprop.planning.desired import desired_for
from labelprop.planning.diff import why_untouchable
from labelprop.planning.match import share_an_address
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import Focus

_STRAY = "nobody owns it, and no group declares it"


@dataclass(frozen=True)
class Member:
    """What `push` knows of a server's Node."""

    node: Node
    hand_edits: Mapping[Key, HandEdit] | None
    """The hand edits that still stand. None if the Node's record cannot be read."""


@dataclass(frozen=True)
class Decision:
    plan: ServerPlan
    left: Mapping[Key, Problem] = field(default_factory=dict)
    """The keys that stay as they are, although the file says otherwise."""
    pruned: Collection[Key] = ()
    """The keys that the server, or its Node, is to lose."""
    ended: Collection[Key] = ()
    """The hand edits that are over."""


@dataclass(frozen=True)
class Pool:
    """Decides what becomes of each server. With no `members`, as for `--servers-only`, it goes by the servers alone."""

    pusher: Pusher
    config: Config
    now: float
    force: bool = False
    members: Mapping[int, Member] = field(default_factory=dict)
    installation: Installation = field(default_factory=Installation)

    def plan(self, server: Server) -> ServerPlan | None:
        decision = self.decide(server)
        return decision.plan if decision else None

    def decide(self, server: Server) -> Decision | None:
        """None when no pushed group selects the server."""
        if not (wish := self.pusher.plan(server)):
            return None
        member = self.members.get(server.id)
        # Once a server label is gone, nothing would show a later `push` that the Node's key came from it.
        if member and why_untouchable(member.node):
            return Decision(replace(wish, labels=server.labels))
        goals = self._goals(server, wish, member)
        reasons = {key: self._why_left(key, goal, server, member) for key, goal in goals.items()}
        left = {key: problem for key, problem in reasons.items() if problem}

        def is_left(server_key: str) -> bool:
            key = self.config.codec.key_for(server_key)
            return key in left if key else self._has_doubts(server) and not self.force

        labels = {name: value for name, value in wish.labels.items() if not is_left(name)}
        labels |= {name: value for name, value in server.labels.items() if is_left(name)}
        followed = {key: goal for key, goal in goals.items() if key not in left}
        plan = replace(wish, labels=labels, no_drift=self._registered(server, followed, member))
        pruned = [key for key, goal in followed.items() if goal is None]
        return Decision(plan, left, pruned, self._ended(followed, member))

    def _goals(self, server: Server, wish: ServerPlan, member: Member | None) -> dict[Key, str | None]:
        """The value that the file asks for, for each key that it declares or prunes. None removes the key."""
        codec = self.config.codec
        keys = self.pusher.keys_of(server)
        if self.pusher.prunes:
            present = {key for name in server.labels if (key := codec.key_for(name))}
            if member:
                present |= {*(member.hand_edits or ()), *_from_server_labels(member.node, self.config)}
            keys |= present - self.pusher.declared_for(server)
        return {key: min(values_in(wish.labels, key, codec), key=str) for key in sorted(keys)}

    def _why_left(self, key: Key, goal: str | None, server: Server, member: Member | None) -> Problem | None:
        change = approval_for(key, goal)
        if self.is_typed(key, goal):
            return None

        def problem(reason: Reason, message: str, subject: str = str(key)) -> Problem:
            name = member.node.name if member else server.name
            message = f"{message} To follow the file, add `--approve {change}`."
            return Problem(reason, message, subject, name, server.id)

        if member and (edit := (member.hand_edits or {}).get(key)) and edit.value != goal:
            what = (
                f"{key} was removed" if edit.value is None else f"{printable(key.spell(edit.value))} was set"
            )
            if not is_overtaken(edit, goal):
                return problem(Reason.HAND_EDIT, f"{what} by hand, and that stays.")
            since = "dropped that key" if goal is None else f"changed to {key.spell(goal)}"
            return problem(Reason.EDIT_OVERTAKEN, f"{what} by hand, and the file has {since} since.")
        given = values_in(server.labels, key, self.config.codec)
        is_on_node = member is not None and value_on(member.node, key) == goal
        if member and member.hand_edits is None and not is_on_node:
            clear = self.installation.kubectl("annotate", "node", member.node.name, f"{CHANGES_ANNOTATION}-")
            message = (
                f"{key} may be a hand edit: the Node's record cannot be read. To keep the edit, discard the record "
                f"with `{clear}`, and then repeat the edit with `label` or `taint`."
            )
            return problem(Reason.NEEDS_APPROVAL, message)
        if goal is not None or self.force or change in in_force(self.config.policy.approvals, self.now):
            return None
        if self._has_doubts(server) and (given != {None} or not is_on_node):
            return problem(Reason.NEEDS_APPROVAL, f"{key} stays, since its group may be wrongly indented.")
        if key == EXCLUDE and "true" in given and not _is_pools_exclusion(server, member):
            label = next(name for name in server.labels if self.config.codec.key_for(name) == key)
            return problem(
                Reason.EXCLUSION_SPARED, f"{label} stays, since it may be someone's maintenance.", label
            )
        return None

    def is_typed(self, key: Key, value: str | None) -> bool:
        """Whether `--approve` names this change.

        `--force` and `policy.approve` do not count, since whoever set them may not know of this change.
        """
        typed = (approval for approval in self.config.policy.approvals if approval.until is None)
        return approval_for(key, value) in in_force(typed, self.now)

    def _has_doubts(self, server: Server) -> bool:
        return any(group.doubts for group in self.pusher.selecting(server))

    def _ended(self, followed: Mapping[Key, str | None], member: Member | None) -> list[Key]:
        history = parse_history(member.node.history) if member else None
        recorded = history.hand_edits if history else {}
        # Without `--prune` the file may be incomplete, as in a restore. So a hand edit that agrees with it stays.
        return [
            k
            for k, goal in followed.items()
            if k in recorded and (self.pusher.prunes or recorded[k].value != goal)
        ]

    def _registered(
        self, server: Server, goals: Mapping[Key, str | None], member: Member | None
    ) -> frozenset[str]:
        """The server keys of the declared taints that the kubelet has registered."""
        if not member:
            return frozenset()
        codec = self.config.codec
        claims = readable_claims(member.node.owned)
        there = (
            key
            for key, goal in goals.items()
            if key.is_taint and goal is not None and member.node.get(key) == goal
        )
        return (
            frozenset(codec.encode(key) for key in there if not is_spelled(claims.get(key)))
            - server.labels.keys()
        )


def _from_server_labels(node: Node, config: Config) -> Iterator[Key]:
    """The Node's keys that a server label in our spelling or kops's gave it.

    They remain after a push that was cut short, even if the server label is gone.
    """
    for key, claim in readable_claims(node.owned).items():
        if any(config.codec.key_for(name) == key for name in filter(None, map(server_key_of, claim.sources))):
            yield key


def _is_pools_exclusion(server: Server, member: Member | None) -> bool:
    """Whether kops or `push` set the exclusion, rather than someone who is working on this Node."""
    history = (parse_history(member.node.history) if member else None) or History()
    last = history.changes.get(EXCLUDE)
    is_pushed = last is not None and last.author.command == PUSH and not last.is_removal
    return is_pushed or excludes(server.labels.get(kops.PREFIX + EXCLUDE.name))


def push_job(pusher: Pusher, seen: Snapshot, *, force: bool = False) -> Labelling:
    of_nodes = {name: match for name, match in seen.matches.items() if isinstance(match, Server)}
    matched = {server.id for server in of_nodes.values()}
    servers = {name: server for name, server in of_nodes.items() if pusher.selecting(server)}
    others = [s for s in seen.fleet.servers.values() if s.id not in matched and pusher.selecting(s)]
    coming = _coming(others, of_nodes.values(), pusher, seen)
    foreign = [server for server in others if server.id not in coming]
    pusher.check([*servers.values(), *coming.values()])

    standing = standing_edits(servers, seen)
    members = {server.id: Member(seen.nodes[name], standing[name].edits) for name, server in servers.items()}
    pool = Pool(pusher, seen.config, seen.now, force, members, seen.installation)
    decisions = {s.id: d for s in (*servers.values(), *coming.values()) if (d := pool.decide(s))}
    of_node = {name: decisions[server.id] for name, server in servers.items()}
    strays = {name: _strays(seen.nodes[name], d, pool) for name, d in of_node.items()}
    unapproved = {
        name: [t for t in taints if not pool.is_typed(t.key, None)] for name, taints in strays.items()
    }

    def focus(name: str) -> Focus:
        decision = of_node[name]
        own = {*pusher.keys_of(servers[name]), *decision.pruned} - decision.left.keys()
        approved = (taint for taint in strays[name] if taint not in unapproved[name])
        removals = tuple(Change(taint.key, taint.value, None, why=_STRAY) for taint in approved)
        spared = _spared(members[servers[name].id], decision, own, seen.config)
        return Focus(own, pruned=decision.pruned, spared=spared, strays=removals)

    def relabel(server: Server) -> ServerPlan | None:
        known = decisions.get(server.id)
        return known.plan if known and known.plan.server == server else pool.plan(server)

    notes = (
        *pusher.problems([*servers.values(), *others]),
        *other_clusters(foreign, any_ours=bool(decisions)),
        *_not_joined(coming.values()),
        *(problem for decision in decisions.values() for problem in decision.left.values()),
        *stray_problems(unapproved, seen.config, seen.installation),
        *_kept_by_config(of_node, seen),
    )
    return Labelling(
        relabel,
        servers,
        seen.nodes,
        seen.config,
        force,
        focus={name: focus(name) for name in servers},
        hand_edits={name: dict.fromkeys(decision.ended) for name, decision in of_node.items()},
        still_held={name: [c for c in standing[name].held if c.key in d.left] for name, d in of_node.items()},
        coming=list(coming.values()),
        empty_pools=pusher.without_servers(servers.values()),
        notes=notes,
    )


def _spared(member: Member, decision: Decision, own: Collection[Key], config: Config) -> set[Key]:
    """The keys that `push` does not write on this Node, whatever is due."""

    def given(key: Key) -> set[str | None]:
        return values_in(decision.plan.labels, key, config.codec)

    # A hand edit that the server still has is repaired like any other key.
    edits = (member.hand_edits or {}).items()
    spared = decision.left.keys() - {
        k for k, edit in edits if edit.value is not None and edit.value in given(k)
    }
    # Someone else's exclusion is left to a pass. If we wrote it, the record would make it ours to prune.
    if EXCLUDE not in own and "true" in given(EXCLUDE):
        spared.add(EXCLUDE)
        if not member.node.excluded:
            spared.update(taint.key for taint in member.node.taints if taint.key.is_gate)
    return spared


def _coming(
    others: Sequence[Server], ours: Collection[Server], pusher: Pusher, seen: Snapshot
) -> dict[int, Server]:
    """The selected servers that have no Node yet, but clearly belong to this cluster."""
    in_cluster = {label for server in ours for label in server.labels.items()} if others else set()
    claimed = {node.server_id for node in seen.nodes.values()}

    def is_coming(server: Server) -> bool:
        node = seen.nodes.get(server.name)
        if server.id in claimed:  # Two Nodes claim it, so both are left alone.
            return False
        addresses = node.addresses if node and not node.provider_id else ()
        # The Node of this name has registered, and HCCM has not given it a providerID yet.
        if addresses and share_an_address(addresses, server.addresses):
            return True
        return not in_cluster.isdisjoint(pusher.cluster_labels(server))

    return {server.id: server for server in others if is_coming(server)}


def _not_joined(servers: Collection[Server]) -> Iterator[Problem]:
    if names := [printable(server.name) for server in servers]:
        message = f"no Node has joined yet for {some(names, 20)}. Each Node gets its keys when it joins."
        yield Problem(Reason.NOT_JOINED, message)


def _strays(node: Node, decision: Decision, pool: Pool) -> list[Taint]:
    if not (pool.pusher.prunes and node.taints) or why_untouchable(node):
        return []
    config = pool.config
    server = decision.plan.server
    desired = desired_for(node, replace(server, labels=decision.plan.labels), config)
    # A key that this push takes off the server is adopted first, and so leaves the Node too. It is a stray only if the
    # policy forbids the adoption.
    on_server = filter(None, map(config.codec.key_for, server.labels))
    adopted = (key for key in on_server if config.policy.adopt and not config.policy.refusal(key))
    return strays_on(
        node, {*pool.pusher.declared_for(server), *desired.wanted, *desired.unclear, *adopted}, config
    )


def _kept_by_config(decisions: Mapping[str, Decision], seen: Snapshot) -> Iterator[Problem]:
    keeping = defaultdict(list)
    for name, decision in decisions.items():
        server = replace(decision.plan.server, labels=decision.plan.labels)
        wanted = desired_for(seen.nodes[name], server, seen.config).wanted if decision.pruned else {}
        for key in wanted.keys() & decision.pruned:
            keeping[key, wanted[key].sources[0]].append(name)
    for (key, source), names in sorted(keeping.items()):
        message = (
            f"{key} stays on {some(names, 20)}, because the config gives it too, through {describe(source)}. "
            "Remove it there."
        )
        yield Problem(Reason.KEPT_BY_CONFIG, message, f"{key} {source}")
