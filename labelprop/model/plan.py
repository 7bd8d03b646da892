"""A plan is a value: it can be printed, guarded and applied, and a dry run simply does not apply it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from labelprop.model.budget import update_cost
from labelprop.model.history import HandEdit
from labelprop.model.keys import EXCLUDE, NO_EXECUTE, Key, excludes
from labelprop.model.memory import Latch
from labelprop.model.objects import Node, Server, Service, Taint
from labelprop.model.ownership import Claim, format_claims, readable_claims
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import shorten
from labelprop.model.workloads import Impact


class Action(StrEnum):
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"
    ADOPT = "adopt"
    """The value stays, and is recorded as ours."""
    RELEASE = "release"
    """The value stays, or is gone already, and is no longer recorded as ours."""


class Role(Enum):
    """What kind of change it is, to the safety rules."""

    FIRST_KEY = auto()
    """An addition to a joining Node, the lifting of a gate, or any change to a Node that is `gated_from_start`."""
    REPAIR = auto()
    """It puts back a value that we own, and that is still asked for."""
    EDIT = auto()


_SIGNS = {Action.ADD: "+", Action.CHANGE: "~", Action.REMOVE: "-"}


@dataclass(frozen=True, slots=True)
class Change:
    """What happens to one key. None stands for an absent value."""

    key: Key
    old: str | None
    new: str | None
    claim: Claim | None = None
    """Our record of the key afterwards."""
    why: str = ""
    """The sources that ask for it, or a few words."""
    role: Role = Role.EDIT
    held: Reason | None = None
    falls_back: bool = False
    """The source of the old value no longer applies, and the new one is another source's."""
    approved: bool = False
    """It passes the brake."""
    harms: tuple[str, ...] = ()
    """Patterns for the workloads that it is approved to harm."""
    pruned: bool = False
    """`push --prune` removes the key, since its file does not declare it."""
    counted: bool = False
    """The brake counts it."""

    # Worked out once, since every rule asks them of every change.
    is_removal: bool = field(init=False, compare=False)
    """Whether the Node loses a value. Lifting an exclusion or the gate gives capacity back, so neither is one."""
    closes_node: bool = field(init=False, compare=False)
    """Whether it sets an exclusion or a NoExecute taint."""

    def __post_init__(self) -> None:
        if self.key == EXCLUDE:
            is_removal = False
            closes_node = excludes(self.new) and not excludes(self.old)
        else:
            is_removal = (
                self.old is not None and (self.new is None or self.falls_back) and not self.key.is_gate
            )
            closes_node = self.key.effect == NO_EXECUTE and self.new not in (None, self.old)
        object.__setattr__(self, "is_removal", is_removal)
        object.__setattr__(self, "closes_node", closes_node)

    def marked(self, **marks: Any) -> "Change":
        return _marked(self, **marks)

    @property
    def is_exclusion(self) -> bool:
        """Whether it excludes a Node that was not excluded."""
        return self.closes_node and self.key == EXCLUDE

    @property
    def moves_exclusion(self) -> bool:
        """Whether it sets or lifts the exclusion."""
        return self.key == EXCLUDE and excludes(self.old) != excludes(self.new)

    @property
    def action(self) -> Action:
        if self.old == self.new:
            return Action.ADOPT if self.claim else Action.RELEASE
        return Action.ADD if self.old is None else Action.REMOVE if self.new is None else Action.CHANGE

    def __str__(self) -> str:
        action = self.action
        value = self.old if self.new is None else self.new
        text = f"{_SIGNS.get(action, '=')} {self.key if value is None else self.key.spell(shorten(value))}"
        return f"{text} (was {shorten(self.old or 'empty')})" if action is Action.CHANGE else text


@lru_cache(maxsize=4096)  # When a whole fleet is held, its Nodes share these.
def _marked(change: Change, **marks: Any) -> Change:
    return replace(change, **marks)


@dataclass(frozen=True, slots=True)
class NodePlan:
    node: Node
    changes: tuple[Change, ...] = ()
    problems: tuple[Problem, ...] = ()
    applied: bool = False
    server: Server | None = None
    pods_stopped: int = 0
    groups: tuple[str, ...] | None = field(default=None, compare=False)
    """The groups that reach the Node. None when the pass could not work out what the Node should have."""
    undecided: frozenset[Key] = field(default=frozenset(), compare=False)
    """Keys of ours that stay only because we cannot tell whether they are still asked for."""
    is_stripped: bool = False
    """One of its sources stops giving it anything, and that removes or changes a key."""
    deferred: tuple[Change, ...] = ()
    """Changes that are due, and that this plan leaves to a full pass."""
    hand_edits: Mapping[Key, HandEdit | None] = field(default_factory=dict)
    """The hand edits to note in the Node's record, even if no key changes. None ends the key's hand edit."""
    incidental: frozenset[Key] = frozenset()
    """Keys that a command changes only because they were due. Its user did not ask for them."""
    erases_history: bool = False
    gains_workload: bool = False
    """A workload is to move here, so this Node is written before the Nodes that the workload loses."""
    relies_on: frozenset[str] = frozenset()
    """If it leaves a load balancer: the Nodes that are to go on serving."""
    writes: Sequence[Change] = field(init=False, compare=False)
    """The changes that are not held."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "writes", [change for change in self.changes if not change.held])

    @property
    def server_id(self) -> int | None:
        return self.server.id if self.server else self.node.server_id

    @property
    def is_gated_join(self) -> bool:
        """Whether it is the patch that lifts a new Node's gate, which waits for no load balancer. A drain is not."""
        return self.node.gated_from_start and any(change.role is Role.FIRST_KEY for change in self.changes)

    @property
    def has_holds(self) -> bool:
        return len(self.writes) < len(self.changes)

    def mark(self, changes: Collection[Change], **marks: Any) -> "NodePlan":
        if not changes:
            return self
        return replace(self, changes=tuple(c.marked(**marks) if c in changes else c for c in self.changes))

    def hold(self, reason: Reason, which: Callable[[Change], bool] = lambda _: True) -> "NodePlan":
        return self.mark(list(filter(which, self.writes)), held=reason)

    def defer(self, changes: Collection[Change]) -> "NodePlan":
        if not changes:
            return self
        keys = {str(change.key) for change in changes}
        rest = self.without(lambda problem: problem.reason is Reason.OVERWRITTEN and problem.subject in keys)
        kept = tuple(change for change in self.changes if change not in changes)
        return replace(rest, changes=kept, deferred=(*self.deferred, *changes))

    def report(self, reason: Reason, message: str, subject: str = "") -> "NodePlan":
        problem = Problem(reason, message, subject, self.node.name, self.server_id)
        return replace(self, problems=(*self.problems, problem))

    def without(self, which: Callable[[Problem], bool]) -> "NodePlan":
        kept = tuple(problem for problem in self.problems if not which(problem))
        return self if len(kept) == len(self.problems) else replace(self, problems=kept)

    def after(self) -> Node:
        """The Node once the changes that are not held have been made."""
        node = self.node
        writes = self.writes
        if not writes:
            return node
        labels = dict(node.labels)
        annotations = dict(node.annotations)
        claims = readable_claims(node.owned)
        taints = {taint.key: taint for taint in node.taints}
        for change in writes:
            key = change.key
            if change.claim:
                claims[key] = change.claim
            else:
                claims.pop(key, None)
            if change.new == change.old:
                continue
            values = annotations if key.is_annotation else labels
            if key.is_taint and change.new is None:
                taints.pop(key, None)
            elif change.new is None:
                values.pop(key.name, None)
            elif key.is_taint:
                taints[key] = Taint(key, change.new)
            else:
                values[key.name] = change.new
        # A first key that has to wait is still a first key later, whichever process then writes it.
        waiting = (*self.deferred, *(change for change in self.changes if change.held))
        is_waiting = any(change.role is Role.FIRST_KEY for change in waiting)
        return replace(
            node,
            labels=labels,
            taints=tuple(taints.values()),
            annotations=annotations,
            owned=format_claims(claims, is_incomplete=is_waiting and node.awaits_first_keys),
        )


class Difference(NamedTuple):
    """What HCCM would change in a load balancer. IP targets that belong to no Node are left out."""

    missing: frozenset[int]
    extra: frozenset[int]
    missing_ips: frozenset[str]
    extra_ips: frozenset[str]


@dataclass(frozen=True, slots=True)
class Prompt:
    """A change to a Service's targets annotation, which makes HCCM look at it again."""

    service: Service
    annotation: str
    attempt: int
    difference: Difference
    applied: bool = False
    landed: bool = False
    """Whether a later look has found the targets right."""

    @property
    def cost(self) -> int:
        """The Hetzner requests that HCCM makes for it."""
        return update_cost(len(self.service.ports), sum(map(len, self.difference)))

    def __str__(self) -> str:
        missing, extra, missing_ips, extra_ips = map(len, self.difference)
        return (
            f"targets: {missing + missing_ips} to add, {extra + extra_ips} to remove (attempt {self.attempt})"
        )


@dataclass(frozen=True, slots=True)
class ServerPlan:
    """The edit of one server's labels."""

    server: Server
    groups: tuple[str, ...]
    labels: Mapping[str, str]
    """The whole set, afterwards."""
    no_drift: frozenset[str] = frozenset()
    """Server keys that only copy a taint which the kubelet registered. `--check` does not count them as drift."""

    @property
    def changes(self) -> list[Change]:
        before = self.server.labels
        after = self.labels
        keys = sorted({key for key, _ in before.items() ^ after.items()})
        return [Change(Key(key), before.get(key), after.get(key)) for key in keys]

    def shows_on(self, server: Server) -> bool:
        """Whether a later read of the server has every one of these changes."""
        return all(server.labels.get(change.key.name) == change.new for change in self.changes)


@dataclass(slots=True)
class Written:
    """What became of the servers that were to be edited."""

    done: dict[int, ServerPlan | None] = field(default_factory=dict)
    """What was written, by server ID. None for a server that had gone, or needed nothing any more."""
    confirmed: dict[int, Server] = field(default_factory=dict)
    """The servers that were last seen with all that they should have."""
    failures: list[Problem] = field(default_factory=list)
    is_cut_short: bool = False
    """The next server would fail in the same way, or we were told to stop."""

    @property
    def edits(self) -> list[ServerPlan]:
        return list(filter(None, self.done.values()))

    def has_given_up(self, server: Server) -> bool:
        return self.is_cut_short or any(failure.server_id == server.id for failure in self.failures)


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: tuple[NodePlan, ...] = ()
    """Only the Nodes with a change or a problem, by name."""
    problems: tuple[Problem, ...] = ()
    """The problems of Services, and of the cluster as a whole."""
    prompts: tuple[Prompt, ...] = ()
    impact: tuple[Impact, ...] = ()
    """What all its changes, held ones included, do to workloads. The harmed ones come first."""
    total: int = 0
    matched: int = 0
    named: int = 0
    """How many Nodes have no server, and are reached by a group through their name."""
    latch: Latch | None = None
    """What the brake holds from now on. None leaves the stored latch as it is."""

    @property
    def writes(self) -> list[NodePlan]:
        return [node_plan for node_plan in self.nodes if node_plan.writes or node_plan.hand_edits]

    def all_problems(self) -> Iterator[Problem]:
        for node_plan in self.nodes:
            yield from node_plan.problems
        yield from self.problems

    def all_changes(self) -> Iterator[Change]:
        for node_plan in self.nodes:
            yield from node_plan.changes

    def nodes_after(self, nodes: Mapping[str, Node]) -> dict[str, Node]:
        """The cluster's Nodes once this plan has been applied."""
        return {**nodes, **{p.node.name: p.after() for p in self.nodes}}

    def has(self, severity: Severity) -> bool:
        return any(problem.reason.severity is severity for problem in self.all_problems())

    def amend(self, node_plans: Iterable[NodePlan] = (), problems: Iterable[Problem] = ()) -> "Plan":
        """This plan with some Nodes' parts replaced, and with those of these problems that it does not have yet."""
        amended = {node_plan.node.name: node_plan for node_plan in node_plans}
        nodes = tuple(amended.get(p.node.name, p) for p in self.nodes) if amended else self.nodes
        more = {problem.identity: problem for problem in problems}
        if more:
            for known in self.all_problems():
                more.pop(known.identity, None)
        return replace(self, nodes=nodes, problems=(*self.problems, *more.values()))

    def pick(self, which: Callable[[Node, Change], bool]) -> dict[str, list[Change]]:
        """The changes that pass this test and are not held, by Node."""
        picked = ((p.node.name, [change for change in p.writes if which(p.node, change)]) for p in self.nodes)
        return {name: changes for name, changes in picked if changes}

    def hold(self, changes: Mapping[str, Collection[Change]], problem: Problem) -> "Plan":
        """This plan with these changes held, and with the problem that says why."""
        held = (
            p.mark(changes[p.node.name], held=problem.reason) for p in self.nodes if p.node.name in changes
        )
        return self.amend(held, [problem])


def problem_on(node: Node, reason: Reason, message: str, subject: str = "") -> Problem:
    return Problem(reason, message, subject, node.name, node.server_id)
