"""One read of the cluster, and the conditions under which writes may be based on that read.

The clock: a read is good for `ROUND` seconds of writing, counted from the first plan that is made from it. So slow
reading or planning never uses up the time, and a second plan from the same read gets no extra time.

The fence: a write that needs the lock is made only if the lock has been ours since the read. The lock is taken late, by
compare-and-swap on the Lease as it was before the read. Winning proves that no other labelprop wrote in between.
"""

from collections.abc import Callable
from dataclasses import replace

from labelprop.clock import Stopwatch
from labelprop.model.memory import Memory
from labelprop.model.plan import Plan
from labelprop.model.problems import Problem
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.journal import Journal
from labelprop.reconcile.world import World, check_age

Planner = Callable[[Snapshot], Plan]


class WaitedForLock(Exception):
    """We have the lock now, but another labelprop may have had it first and written."""


class Round:
    def __init__(self, world: World, journal: Journal, seen: Snapshot) -> None:
        self.world = world
        self.journal = journal
        self.seen = seen
        """The read, with what the replies to our writes have shown since."""
        self._clock: Stopwatch | None = None
        self._used = 0.0

    def judge(self, planner: Planner) -> Plan:
        """Makes a plan, which leaves alone the Nodes whose patch has failed in this pass."""
        world = self.world
        seen = replace(self.seen, now=world.cluster.now(), failed=self.journal.failed)
        plan, self.seen = world.plan(planner, world.with_backoffs(seen))
        self.journal.planned(plan)
        self._start_clock()
        return plan

    def stop_clock(self) -> None:
        """Pauses the clock until the next plan is made. The pods are read after the joins, and that may be slow."""
        self._used = self._age
        self._clock = None

    def take_lock(self, memory: Memory | None = None) -> Problem | None:
        """Takes the lock, and stores the memory if one is given. Returns the reason if that cannot be done."""
        lock = self.world.lock
        memory = memory or self.seen.memory
        self._start_clock()
        self.check_clock()
        had_lease = lock.exists
        if lock.take_and_store(memory):
            self.seen = replace(self.seen, memory=memory)
            # Creating the Lease proves less: another labelprop may have written, and `release` deleted its Lease.
            if not had_lease and self.world.cluster.nodes() != self.seen.nodes:
                raise WaitedForLock
        elif lock.fault:
            self.seen = replace(self.seen, no_lock=lock.fault)
        else:
            raise WaitedForLock
        return lock.fault

    def check_clock(self) -> None:
        """Called before each attempt at a write that needs no lock."""
        check_age(self._age)

    def fence(self) -> None:
        """Called before each attempt at a write that needs the lock."""
        self.world.lock.check()
        self.check_clock()

    @property
    def _age(self) -> float:
        return self._used + (self._clock.seconds if self._clock else 0)

    def _start_clock(self) -> None:
        self._clock = self._clock or Stopwatch()
