"""One pass, for `sync`, `run` and every other command that writes. Start here.

    read ──▶ joins ──▶ plan ──▶ lock ──▶ write ──▶ follow the load balancers
      ▲                 ▲        │         │
      │                 └────────│─────────┤ a Node had changed
      └──────────────────────────┴─────────┘ another labelprop wrote, or the 30 s are over

A pass is made of rounds. Each reads the cluster once, and then has 30 s for its writes. A command says what to do
in a round as straight code. When that round's read can no longer be trusted, its next write raises `Overtaken`, and
`reconcile` reads everything again and starts the command's code from the top.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from labelprop.model.errors import ApiFailure, BadInput, Failure, Overtaken
from labelprop.model.objects import Fleet
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem, Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.follow import follow
from labelprop.reconcile.journal import Journal, Result
from labelprop.reconcile.round import Planner, Round, WaitedForLock
from labelprop.reconcile.world import World
from labelprop.reconcile.write import write_joins, write_nodes
from labelprop.signals import deferring_signals

MOST_WASTED_ROUNDS = 3
CONFIRM_FOR = 3.5
"""How long a command other than `drain` waits for HCCM, in seconds. After that, the next pass looks again."""
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 5
INTERRUPTED = Problem(Reason.INTERRUPTED, "stopped by a signal. Run again to finish.")


def full_pass(world: World, planner: Planner, *, checks_targets: bool) -> Result:
    """The pass of `sync` and `run`. With `checks_targets`, it looks at the load balancers even if it moves no Node."""

    def work(this_round: Round) -> None:
        write_joins(this_round)
        write_nodes(this_round, planner)
        follow(this_round, always=checks_targets)

    return reconcile(world, world.read, work)


def reconcile(world: World, read: Callable[[], Snapshot], work: Callable[[Round], None]) -> Result:
    """Does the work in as many rounds as it takes. Raises if the first read fails."""
    journal = Journal()
    this_round = Round(world, journal, read())
    problems = []
    wasted = 0
    with deferring_signals(world.stop), world.lock.released_afterwards():
        try:
            while True:
                writes = journal.writes
                try:
                    work(this_round)
                    break
                except WaitedForLock:
                    pass  # We keep the lock, so nobody can overtake the next read.
                except Overtaken as cause:
                    wasted = 0 if journal.writes > writes else wasted + 1
                    if wasted == MOST_WASTED_ROUNDS:
                        problems.append(_out_of_time(cause))
                        break
                    world.lock.let_others_in()
                if world.stop.is_set():
                    break
                this_round = Round(world, journal, read())
        except ApiFailure as failure:  # What has been written must still be reported.
            problems.append(Problem(Reason.KUBERNETES_FAILED, str(failure)))
        except Failure as failure:
            if not journal.writes:
                raise
            reason = Reason.BAD_CONFIG if isinstance(failure, BadInput) else Reason.HETZNER_FAILED
            problems.append(Problem(reason, f"stopped part of the way: {failure}"))
    if world.stop.is_set():
        problems.append(INTERRUPTED)
    return journal.result(this_round.seen, problems)


def looks_until(world: World, fleet: Fleet, seconds: float) -> Iterator[Result]:
    """For a command that waits for HCCM: passes that only look at the targets, at once and then ever less often.

    It ends when the time is up, or the command is told to stop.
    """

    def read() -> Snapshot:
        return world.read_balancers(world.read_cluster(fleet))

    ends_at = time.monotonic() + seconds
    pause = _FIRST_PAUSE
    while True:
        look = reconcile(world, read, partial(follow, always=True))
        fleet = look.seen.fleet
        yield look
        left = ends_at - time.monotonic()
        if left <= 0 or world.stop.wait(min(pause, left)):
            return
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def await_targets(world: World, plan: Plan, fleet: Fleet) -> Plan:
    """Gives HCCM a moment. Marks the prompts that land, and replaces each `TargetsPending` with what came of it."""
    pending = {problem.service for problem in plan.problems if problem.reason is Reason.TARGETS_PENDING}
    if not pending or world.stop.wait(_FIRST_PAUSE):
        return plan
    with suppress(Failure):  # The prompts then stay pending, and what has been written is still reported.
        for look in looks_until(world, fleet, CONFIRM_FOR):
            verdicts = look.verdicts or {}
            landed = {name for name, verdict in verdicts.items() if verdict.confirmed}
            prompts = (replace(p, landed=p.landed or p.service.name in landed) for p in plan.prompts)
            plan = replace(plan, prompts=(*prompts, *look.plan.prompts))
            pending.update(prompt.service.name for prompt in look.plan.prompts)
            if look.verdicts is not None:
                rest = tuple(problem for problem in plan.problems if problem.service not in pending)
                news = [problem for problem in look.plan.problems if problem.service in pending]
                gaps = [p for p in plan.problems if p.reason is Reason.TARGETS_GAP]
                plan = replace(plan, problems=rest).amend(problems=[*gaps, *news])
                pending = {p.service for p in news if p.reason is Reason.TARGETS_PENDING}
            if not pending:
                break
    return plan


def _out_of_time(cause: Overtaken) -> Problem:
    message = (
        f"gave up after reading the cluster {MOST_WASTED_ROUNDS} times without being able to write: {cause} "
        "Check how quickly Kubernetes and Hetzner answer from here, and run again."
    )
    return Problem(Reason.OUT_OF_TIME, message)
