"""When the controller compares each Service's targets with its Nodes.

A change to a Node or a Service makes the Service due. The reader then reads its load balancer, and `step` judges it.
"""

from collections.abc import Collection
from typing import NamedTuple

from labelprop.core.balancers.record import parse_record
from labelprop.core.balancers.targets import hccm_notices
from labelprop.core.model import Node, Service
from labelprop.core.plan import Prompt
from labelprop.core.problems import Problem, Reason
from labelprop.usecases.controller.membership import Membership
from labelprop.usecases.engine.balancers import STILL_FOR, BalancersRead
from labelprop.usecases.engine.parts import Engine
from labelprop.usecases.engine.targets import Prompter

QUIET = 0.3
LONGEST_QUIET_WAIT = 1.2
"""Label changes make one update once none has come for QUIET, or this long after the first."""
_TURN = 50
"""How many Services are judged before the loop looks at its other work."""


class _Due(NamedTuple):
    at: float
    gathering_since: float | None = None
    """Set when the change is one that HCCM does not notice."""


class Follower:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._state = engine.state
        self._membership = Membership()
        self._due: dict[str, _Due] = {}
        self._to_judge: dict[str, None] = {}
        self._missed: set[str] = set()
        self._prompter = Prompter(engine)
        for service in self._state.services.objects.values():
            self._membership.change_service(None, service, self._state.nodes.objects.values())

    @property
    def problems(self) -> list[Problem]:
        found = (problem for verdict in self._prompter.verdicts.values() for problem in verdict.problems)
        return [problem for problem in found if problem.reason is not Reason.TARGETS_PENDING]

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        return tuple(verdict.prompt for verdict in self._prompter.verdicts.values() if verdict.prompt)

    @property
    def confirmed(self) -> int:
        """How many Services were last seen with the right targets."""
        return sum(verdict.confirmed for verdict in self._prompter.verdicts.values())

    @property
    def next_due(self) -> float:
        return min((due.at for due in self._due.values()), default=float("inf"))

    def due(self, now: float) -> list[str]:
        return [name for name, due in self._due.items() if due.at <= now]

    def is_missed(self, names: Collection[str]) -> bool:
        return not self._missed.isdisjoint(names)

    def needs_list(self, names: Collection[str]) -> bool:
        return any(name in self._prompter.waiting_since and name not in self._missed for name in names)

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        now = self._engine.clock.steady()
        for service in self._membership.change_node(name, new):
            if hccm_notices(old, new):
                self._look(service, STILL_FOR)
            else:
                due = self._due.get(service)
                since = due.gathering_since if due and due.gathering_since else now
                self._due[service] = _Due(min(now + QUIET, since + LONGEST_QUIET_WAIT), since)
                self._missed.add(service)
            self._to_judge.pop(service, None)

    def service_changed(self, name: str, old: Service | None, new: Service | None, ours: bool) -> None:
        self._membership.change_service(old, new, self._state.nodes.objects.values())
        if ours:
            return
        self._to_judge.pop(name, None)
        if new:
            self._look(name, STILL_FOR)
        else:
            self._due.pop(name, None)
            self._missed.discard(name)
            self._prompter.forget(name)

    def was_read(self, names: Collection[str], read: BalancersRead) -> None:
        """`names` were due when the read began. A whole list also serves every Service that is not waiting."""
        services = self._state.services.objects
        served = services.keys() if read.is_whole else names
        for name in served:
            due = self._due.get(name)
            was_due = due is None or due.at <= read.began or (due.gathering_since and name in names)
            if name in services and was_due:
                self._due.pop(name, None)
                self._to_judge[name] = None

    def step(self) -> bool:
        """Judges some of the Services whose load balancer has just been read. False when there was none."""
        names = list(self._to_judge)[:_TURN]
        if not names:
            return False
        nodes = self._state.nodes.objects
        services = self._state.services.objects
        expected = {
            name: [nodes[node] for node in self._membership.expected(services[name])] for name in names
        }
        self._prompter.compare(expected, self._missed)
        for name in names:
            self._to_judge.pop(name, None)
            verdict = self._prompter.verdicts[name]
            if name not in self._due and not any(p.reason is Reason.BUDGET_SPENT for p in verdict.problems):
                self._missed.discard(name)
            if verdict.look_again and not (self._engine.dry_run and verdict.prompt):
                # Soon after a prompt, and then less and less often.
                now = self._state.now()
                waited = now - parse_record(services[name].prompted, now).time
                self._look(name, min(verdict.look_again - now, max(1, 3 * waited)))
        return True

    def _look(self, name: str, after: float) -> None:
        """Puts off any look that is due sooner, unless that one is for a change that HCCM would miss."""
        if not (name in self._due and self._due[name].gathering_since):
            self._due[name] = _Due(self._engine.clock.steady() + after)
