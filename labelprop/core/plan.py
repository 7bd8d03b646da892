"""A plan is a value: it can be printed, guarded and applied, and a dry run simply does not apply it."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from labelprop.core.labels.keys import EXCLUDE, NO_EXECUTE, Key, excludes
from labelprop.core.labels.ownership import Claim, format_claims, readable_claims
from labelprop.core.memory import Latch
from labelprop.core.model import Lookup, Node, Server, Service, Taint
from labelprop.core.pods import Edit, Impact, Scope
from labelprop.core.problems import Problem, Reason, Severity
from labelprop.core.text import shorten

Force = bool | Collection[tuple[str, Key]]
"""What the brake and the workload rule let through: everything, or only these keys of these Nodes."""

REQUEUE = 30
REQUEUE_SOON = 1
_LASTING = (Reason.BRAKED, Reason.GATE_HELD, Reason.HARMS_WORKLOAD, Reason.WORKLOADS_UNREADABLE)
"""Holds that only a new read can end."""

Result = TypeVar("Result")


class Action(StrEnum):
    ADD = "add"
    CHANGE = "change"
    REMOVE = "remove"
    ADOPT = "adopt"
    """The value stays, and is recorded as ours."""
    RELEASE = "release"
    """The value stays, or is gone already, and is no longer recorded as ours."""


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
    held: Reason | None = None
    falls_back: bool = False
    """The source of the old value no longer applies, and the new one is another source's."""
    approved: bool = False
    stops_pod: bool | None = None
    """Known only under `policy.workloads: hold`, once the pods have been read."""

    # Worked out once, since every rule asks them of every change.
    loses_value: bool = field(init=False, compare=False)
    """Lifting an exclusion or the gate gives capacity back, so neither counts."""
    is_removal: bool = field(init=False, compare=False)
    """Whether the brake counts it as one: it loses a value, or stops a pod."""
    is_take_out: bool = field(init=False, compare=False)

    def __post_init__(self) -> None:
        key = self.key
        old = self.old
        new = self.new
        if key == EXCLUDE:
            removes = False
            takes_out = excludes(new) and not excludes(old)
        else:
            removes = old is not None and (new is None or self.falls_back) and not key.is_gate
            takes_out = key.effect == NO_EXECUTE and new not in (None, old)
        object.__setattr__(self, "loses_value", removes)
        object.__setattr__(self, "is_removal", removes or bool(self.stops_pod))
        object.__setattr__(self, "is_take_out", takes_out)

    def marked(self, **marks: Any) -> "Change":
        return _marked(self, **marks)

    @property
    def is_exclusion(self) -> bool:
        """Whether it excludes a Node that was not excluded."""
        return self.is_take_out and self.key == EXCLUDE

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
    """Those that reach the Node, where its draft has worked that out."""
    writes: Sequence[Change] = field(init=False, compare=False)
    """The changes that are not held."""
    disrupts: bool = field(init=False, compare=False)
    """Whether any of those is a removal or a take-out."""
    _derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "writes", [change for change in self.changes if not change.held])
        object.__setattr__(self, "disrupts", any(c.is_removal or c.is_take_out for c in self.writes))

    @property
    def server_id(self) -> int | None:
        return self.server.id if self.server else self.node.server_id

    def derive(self, work: Callable[..., Result], *args: Hashable) -> Result:
        """`work(self, *args)`, worked out once. In a large pass, every join makes a new plan from the same parts."""
        key = (work, *args)
        if key not in self._derived:
            self._derived[key] = work(self, *args)
        result: Result = self._derived[key]
        return result

    def hold(self, reason: Reason, which: Callable[[Change], bool]) -> "NodePlan":
        changes = (c.marked(held=reason) if not c.held and which(c) else c for c in self.changes)
        return replace(self, changes=tuple(changes))

    def report(self, reason: Reason, message: str, subject: str = "") -> "NodePlan":
        problem = Problem(reason, message, subject, self.node.name, self.server_id)
        return replace(self, problems=(*self.problems, problem))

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
                del taints[key]
            elif change.new is None:
                del values[key.name]
            elif key.is_taint:
                taints[key] = Taint(key, change.new)
            else:
                values[key.name] = change.new
        return replace(
            node,
            labels=labels,
            taints=tuple(taints.values()),
            annotations=annotations,
            owned=format_claims(claims),
        )


@dataclass(frozen=True, slots=True)
class Prompt:
    """A change to a Service's targets annotation, which makes HCCM look at it again."""

    service: Service
    annotation: str
    attempt: int
    missing: frozenset[int]
    extra: frozenset[int]
    applied: bool = False
    missing_ips: frozenset[str] = frozenset()
    extra_ips: frozenset[str] = frozenset()

    def __str__(self) -> str:
        add = len(self.missing | self.missing_ips)
        remove = len(self.extra | self.extra_ips)
        return f"targets: {add} to add, {remove} to remove (attempt {self.attempt})"


class BalancerNeed(Enum):
    """How a plan stands to our read of the load balancers."""

    NONE = auto()
    IN_USE = auto()
    """It rests on that read, which is recent enough."""
    OUTDATED = auto()
    """It holds a take-out on an old read. A newer one might release it."""
    AWAITED = auto()
    """A take-out waits for nothing but a newer read."""


class WorkloadNeed(NamedTuple):
    """The pods that a plan's changes are judged by."""

    scope: Scope
    is_awaited: bool = False
    """They have not been read, or not recently enough for a write."""
    is_held: bool = False
    """A hold rests on them, and should end soon after a workload has moved."""
    namespaces: frozenset[str] | None = None
    """Those whose pods, with the DaemonSets, would show that. None for all."""


@dataclass(frozen=True, slots=True)
class Needs:
    """The reads that a plan asks for. Once they are made, the next plan can do more."""

    joining: frozenset[Lookup] = frozenset()
    """The servers of Nodes that are joining. They come first, and have their own share of the budget."""
    servers: frozenset[Lookup] = frozenset()
    node_list: bool = False
    balancers: BalancerNeed = BalancerNeed.NONE
    workloads: WorkloadNeed | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    nodes: tuple[NodePlan, ...] = ()
    """Only the Nodes with a change or a problem, by name."""
    problems: tuple[Problem, ...] = ()
    """Those of Services and of the cluster as a whole."""
    prompts: tuple[Prompt, ...] = ()
    total: int = 0
    matched: int = 0
    relied_on: frozenset[str] = frozenset()
    """The Nodes that are to go on serving where this plan takes others out of a load balancer."""
    leaving: frozenset[str] = frozenset()
    """The Nodes that this plan takes out."""
    waiting: frozenset[str] = frozenset()
    """Nodes that get no write from this plan, as a rule because it needs a newer read for them."""
    needs_balancers: bool = False
    """Whether some change, held or not, depends on what the load balancers show."""
    latch: Latch | None = None
    """The brake's latch from now on. None when the brake had no say in this plan."""
    forced: Force = False
    managed: int = 0
    """How many Nodes have some key of ours already."""
    named: int = 0
    """How many Nodes have no server, and are reached by a group through their name."""
    needs: Needs = Needs()
    deadlines: Mapping[str, float] = field(default_factory=dict)
    """For the Nodes whose writes rest on a read that will get too old: when that is, on the stamps' clock."""
    impact: tuple[Impact, ...] = ()
    """What all its changes, held ones included, do to workloads. The harmed ones come first."""
    judged: Mapping[str, frozenset[Edit]] = field(default_factory=dict)
    """The changes that the workload rules judge, by Node."""
    gains: frozenset[str] = frozenset()
    """The Nodes that a workload is to move to. They are written first."""
    after_gains: frozenset[str] = frozenset()
    """The Nodes that it loses. They wait until all of those have been written."""

    @property
    def pending(self) -> list[NodePlan]:
        """What may be written now."""
        return [p for p in self.nodes if p.writes and p.node.name not in self.waiting]

    @property
    def requeue_after(self) -> float:
        """Time alone changes a plan, as when a backoff ends. So the next one is due after this many seconds."""
        is_stuck = not self.pending and any(change.held not in _LASTING for change in self.all_changes())
        return REQUEUE_SOON if is_stuck else REQUEUE

    def without_latch(self) -> "Plan":
        """For a plan of what might happen, which must neither trip the brake nor end its hold."""
        return replace(self, latch=None, needs=replace(self.needs, node_list=False))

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
        """This plan with some Nodes' parts replaced, and with the problems that it lacked."""
        amended = {node_plan.node.name: node_plan for node_plan in node_plans}
        nodes = tuple(amended.get(p.node.name, p) for p in self.nodes) if amended else self.nodes
        more = {problem.identity: problem for problem in problems}
        if more:
            for known in self.all_problems():
                more.pop(known.identity, None)
        return replace(self, nodes=nodes, problems=(*self.problems, *more.values()))


def is_forced(force: Force, node: Node, change: Change) -> bool:
    if change.approved:
        return True
    return force if isinstance(force, bool) else (node.name, change.key) in force


def problem_on(node: Node, reason: Reason, message: str, subject: str = "") -> Problem:
    return Problem(reason, message, subject, node.name, node.server_id)
