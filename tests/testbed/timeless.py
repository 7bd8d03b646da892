"""The real controller on a fake clock, for rules that take minutes or hours to show.

Its cluster is the sample one that `labelprop demo` uses, so that an hour takes about a second.
"""

import time
from collections import deque

from labelprop.clock import Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.watching import Listed
from labelprop.usecases.controller.loop import Controller
from labelprop.usecases.ports import NoMetrics


class FakeClock(Clock):
    def __init__(self):
        # Far enough ahead that the time of a real reply is always in its past.
        self._start = time.monotonic() + 10**6
        self.elapsed = 0
        self.stepped = 0
        self._readings = 0

    def steady(self):
        """As on a real clock, what happens later has a later time."""
        self._readings += 1
        return self._start + self.elapsed + self._readings * 1e-8

    def wall(self):
        return 1_800_000_000 + self.elapsed + self.stepped

    def sleep(self, seconds):
        self.elapsed += seconds


class SteppedQueue:
    """A work queue with no threads and no waiting. A job runs at once, and its result arrives a turn later."""

    def __init__(self):
        self.posted = deque()
        self.alarm = 0

    def post(self, action=lambda: None):
        self.posted.append(action)

    def start(self, job, then):
        try:
            result = job()
        except ApiFailure as failure:
            result = failure
        self.post(lambda: then(result))

    def wake_at(self, moment):
        self.alarm = min(self.alarm, moment)

    def work(self):
        self.alarm = float("inf")
        for _ in range(len(self.posted)):
            self.posted.popleft()()


class SteppedController(Controller):
    """The test plays the scheduler and the watches."""

    def __init__(self, cloud, cluster, config, clock):
        self.cluster = cluster
        self.clock = clock
        self.queue = SteppedQueue()
        self.interval = config.schedule.seconds
        self.next_pass = clock.steady() + self.interval
        super().__init__(cloud, cluster, config, NoMetrics(), clock=clock, work=self.queue)
        self.engine.state.services.take(Listed(cluster.services()))
        self.watch()

    def watch(self, node=None):
        """Catches up with what others did to this Node, or to all of them."""
        if node:
            self.engine.state.nodes.store(node.name, node)
        else:
            self.engine.state.nodes.take(Listed(self.cluster.nodes()))

    def turn(self):
        if self.clock.steady() >= self.next_pass:
            self.next_pass = self.clock.steady() + self.interval
            self.request_pass()
        super().turn()

    def run(self, seconds=0, until=lambda: False):
        """Returns how long it took for the condition to hold, or None."""
        start = self.clock.elapsed
        for _ in range(10**5):
            self.turn()
            if until():
                return self.clock.elapsed - start
            sleep = min(self.queue.alarm, self.next_pass) - self.clock.steady()
            if sleep > 0 and not self.queue.posted:
                left = start + seconds - self.clock.elapsed
                if left <= 0:
                    return None
                self.clock.sleep(min(sleep, left) + 1e-6)
        raise AssertionError("the controller never comes to rest")
