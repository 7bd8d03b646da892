"""One pass, for `sync`, `run` and every other command that writes. Start here.

    read ──▶ plan ──▶ lock ──▶ write ──▶ follow
      ▲                 │        │
      └── another labelprop      └─▶ plan again, if a Node had changed
          wrote first                or there is more to write

The lock is taken late, by compare-and-swap on the Lease as it was before the reads. Winning proves that no labelprop
wrote in between, so every read counts as made under the lock. A pass with nothing to write never takes it.
"""

from collections.abc import Callable
from dataclasses import replace

from labelprop.model.plan import Plan
from labelprop.model.problems import ApiFailure, Problem, Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.follow import follow
from labelprop.reconcile.world import World
from labelprop.reconcile.write import Writer
from labelprop.safety.brake import remembered
from labelprop.safety.rules import changes_that_need_the_lock
from labelprop.signals import deferring_signals

Planner = Callable[[Snapshot], Plan]


def reconcile(world: World, planner: Planner, seen: Snapshot | None = None) -> tuple[Plan, Snapshot]:
    """The plan, marked with what was applied, and the cluster as it is afterwards.

    A caller that needed a look at the cluster to build its planner passes that read as `seen`.
    """
    seen = seen or world.read()
    writer = Writer(world)
    plan = Plan()
    with deferring_signals(world.stop), world.lock.released_afterwards():
        try:
            while True:
                plan, seen = world.plan(planner, writer.with_failures(seen))
                memory = remembered(plan, seen)
                needs_lock = _needs_the_lock(plan, seen) or world.lock.would_change(memory)
                if world.dry_run or world.stop.is_set() or not (needs_lock or plan.writes):
                    break
                if needs_lock and not world.lock.take_and_store(memory):
                    seen = world.read_again(seen)
                    continue
                seen = writer.write(plan, replace(seen, memory=memory), needs_lock=needs_lock)
                if writer.has_finished(plan):
                    break
                seen = world.between_rounds(seen)
        except ApiFailure as failure:  # What has been written must still be reported.
            problem = Problem(Reason.KUBERNETES_FAILED, str(failure))
            return writer.outcome(plan).amend(problems=[problem]), seen
        return follow(world, writer.outcome(plan), seen)


def _needs_the_lock(plan: Plan, seen: Snapshot) -> bool:
    return bool(plan.servers) or any(changes_that_need_the_lock(node_plan, seen) for node_plan in plan.writes)
