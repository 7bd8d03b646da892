"""A plan is a value: it can be printed, guarded and applied, and a dry run simply does not apply it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

from labelprop.core.labels.keys import EXCLUDE, GATE, NO_EXECUTE, Key, excludes
from labelprop.core.labels.ownership import Claim, format_claims, readable_claims
from labelprop.core.model import Node, Service, Taint
from labelprop.core.problems import Problem, Reason, Severity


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
    """The server keys that ask for it, or a few words."""
    held: Reason | None = None

    @property
    def action(self) -> Action:
        if self.old == self.new:
            return Action.ADOPT if self.claim else Action.RELEASE
        return Action.ADD if self.old is None else Action.REMOVE if self.new is None else Action.CHANGE

    @property
    def is_removal(self) -> bool:
        """Lifting an exclusion or the gate gives capacity back, so neither is one."""
        return self.new is None and self.old is not None and self.key != EXCLUDE and self.key.name != GATE

    @property
    def is_take_out(self) -> bool:
        if self.key == EXCLUDE:
            return excludes(self.new) and not excludes(self.old)
        return self.key.effect == NO_EXECUTE and self.new not in (None, self.old)

    def __str__(self) -> str:
        action = self.action
        value = self.old if self.new is None else self.new
        text = f"{_SIGNS.get(action, '=')} {self.key if value is None else self.key.spell(value)}"
        return f"{text} (was {self.old or 'empty'})" if action is Action.CHANGE else text


@dataclass(frozen=True, slots=True)
class NodePlan:
    node: Node
    changes: tuple[Change, ...] = ()
    problems: tuple[Problem, ...] = ()
    applied: bool = False

    @property
    def writes(self) -> list[Change]:
        return [change for change in self.changes if not change.held]

    def hold(self, reason: Reason, which: Callable[[Change], bool]) -> "NodePlan":
        changes = (replace(c, held=reason) if not c.held and which(c) else c for c in self.changes)
        return replace(self, changes=tuple(changes))

    def report(self, reason: Reason, message: str, subject: str = "") -> "NodePlan":
        return replace(self, problems=(*self.problems, problem_on(self.node, reason, message, subject)))

    def after(self) -> Node:
        """The Node once the changes that are not held have been made."""
        node, writes = self.node, self.writes
        if not writes:
            return node
        labels, claims = dict(node.labels), readable_claims(node.owned)
        taints = {taint.key: taint for taint in node.taints}
        for change in writes:
            key = change.key
            if change.claim:
                claims[key] = change.claim
            else:
                claims.pop(key, None)
            if change.new == change.old:
                continue
            if change.new is None and key.effect:
                del taints[key]
            elif change.new is None:
                del labels[key.name]
            elif key.effect:
                taints[key] = Taint(key, change.new)
            else:
                labels[key.name] = change.new
        return replace(node, labels=labels, taints=tuple(taints.values()), owned=format_claims(claims))


@dataclass(frozen=True, slots=True)
class Prompt:
    """A change to a Service's targets annotation, which makes HCCM look at it again."""

    service: Service
    annotation: str
    attempt: int
    missing: frozenset[int]
    extra: frozenset[int]
    applied: bool = False

    def __str__(self) -> str:
        return f"targets: {len(self.missing)} to add, {len(self.extra)} to remove (attempt {self.attempt})"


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

    def all_problems(self) -> Iterator[Problem]:
        for node_plan in self.nodes:
            yield from node_plan.problems
        yield from self.problems

    def all_changes(self) -> Iterator[Change]:
        for node_plan in self.nodes:
            yield from node_plan.changes

    def has(self, severity: Severity) -> bool:
        return any(problem.reason.severity is severity for problem in self.all_problems())

    def amend(self, node_plans: Iterable[NodePlan] = (), problems: Iterable[Problem] = ()) -> "Plan":
        """This plan with some Nodes' parts replaced, and more problems."""
        amended = {node_plan.node.name: node_plan for node_plan in node_plans}
        nodes = tuple(amended.get(p.node.name, p) for p in self.nodes) if amended else self.nodes
        return replace(self, nodes=nodes, problems=(*self.problems, *problems))


def problem_on(node: Node, reason: Reason, message: str, subject: str = "") -> Problem:
    return Problem(reason, message, subject, node.name, node.server_id)
