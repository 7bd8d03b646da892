"""The controller's decisions with time passed in, for rules that take minutes or hours to show.

Its cluster is the sample one that `labelprop demo` uses, so that an hour takes about a second.
"""

import time
from collections import deque

from labelprop.clock import Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.watching import Listed
from labelprop.usecases.controller.leader import Leader
from labelprop.usecases.engine import Engine
from labelprop.usecases.ports import NoMetrics


class FakeClock(Clock):
    def __init__(self):
        # Far enough ahead that the time of a real reply is always in its past.
        self.elapsed, self.stepped, self._start = 0, 0, time.monotonic() + 10**6

    def steady(self):
        return self._start + self.elapsed

    def wall(self):
        return 1_800_000_000 + self.elapsed + self.stepped

    def sleep(self, seconds):
        self.elapsed += seconds


class SteppedController:
    """Stands in for the loop and its threads. A read is made at once, and its result arrives a turn later."""

    def __init__(self, cloud, cluster, config, clock):
        self.cluster, self.clock, self.interval = cluster, clock, config.schedule.seconds
        self.engine = engine = Engine(cloud, cluster, config, clock=clock, metrics=NoMetrics())
        self.results, self._alarm, self._next_tick = deque(), 0, clock.steady() + self.interval
        engine.nodes.take(Listed(cluster.nodes()))
        engine.services.take(Listed({}))
        self.leader = Leader(engine, self, lambda: None)
        engine.nodes.listeners.append(self.leader.node_changed)
        engine.memory.listeners.append(lambda _: self.leader.replan())

    def start(self, job, then):
        try:
            self.results.append((then, job()))
        except ApiFailure as failure:
            self.results.append((then, failure))

    def wake_at(self, moment):
        self._alarm = min(self._alarm, moment)

    def watch(self):
        """Catches up with what others did to the Nodes."""
        self.engine.nodes.take(Listed(self.cluster.nodes()))

    def turn(self):
        self._alarm = self._next_tick
        for _ in range(len(self.results)):
            then, result = self.results.popleft()
            then(result)
        if self.clock.steady() >= self._next_tick:
            self._next_tick = self.clock.steady() + self.interval
            self.leader.request_pass()
        self.leader.step()

    def run(self, seconds=0, until=lambda: False):
        """Returns how long it took for the condition to hold, or None."""
        start = self.clock.steady()
        for _ in range(10**5):
            self.turn()
            if until():
                return self.clock.steady() - start
            if not self.results and self._alarm > self.clock.steady():
                if self.clock.steady() >= start + seconds:
                    return None
                self.clock.sleep(min(self._alarm, start + seconds) - self.clock.steady() + 1e-6)
        raise AssertionError("the controller never comes to rest")
