"""What the controller's threads share: the live config, the watched objects, and queues of Nodes to look at."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from loguru import logger

from labelprop.controller.metrics import Metrics
from labelprop.controller.repeats import Repeats
from labelprop.controller.report import Report
from labelprop.kube.cluster import Cluster
from labelprop.kube.watch import Watched
from labelprop.model.config import Config
from labelprop.model.objects import Node, Service
from labelprop.model.plan import NodePlan, Prompt
from labelprop.model.problems import ApiFailure, BadInput, Overtaken, Problem, Reason
from labelprop.reconcile.spending import Spending

LOOK_EVERY = 2


class LiveConfig:
    """Follows the installed ConfigMap, or a file. The last good config stands while a new one is unusable."""

    def __init__(self, config: Config, read_latest: Callable[[], Config]) -> None:
        self._read_latest = read_latest
        self._next_look = 0.0
        self.current = config
        self.problems: list[Problem] = []

    def look_if_due(self) -> None:
        if time.monotonic() >= self._next_look:
            try:
                self.read()
            except ApiFailure as failure:
                self.problems = [Problem(Reason.KUBERNETES_FAILED, str(failure))]

    def read(self) -> Config:
        """Every pass calls this, so as never to undo what a command did with a newer config."""
        self._next_look = time.monotonic() + LOOK_EVERY
        try:
            latest = self._read_latest()
            if self.current.exists and not latest.exists:
                raise BadInput("it is empty or gone. To have no settings, write {}.")
        except BadInput as error:
            message = f"keeping the last good config, because the new one is unusable: {error.messages[0]}"
            self.problems = [Problem(Reason.BAD_CONFIG, message)]
            return self.current
        self.problems = []
        if latest.digest != self.current.digest:
            logger.info("the config has changed, and the new one is in use.")
            self.current = latest
        return self.current


class NodeQueue:
    """Names of Nodes that one thread hands to another. A name that is added twice is taken once."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._changed = threading.Condition()

    def add(self, names: Iterable[str], after: float = 0) -> None:
        due = time.monotonic() + after
        with self._changed:
            for name in names:
                self._due[name] = min(due, self._due.get(name, math.inf))
            self._changed.notify()

    def take(self, timeout: float = 0) -> set[str]:
        """All that are due. If none is, it waits for one, up to `timeout`."""
        with self._changed:
            soonest = min(self._due.values(), default=math.inf)
            self._changed.wait(max(0, min(timeout, soonest - time.monotonic())))
            now = time.monotonic()
            names = {name for name, due in self._due.items() if due <= now}
            for name in names:
                del self._due[name]
            return names


@dataclass(frozen=True)
class Shared:
    """What the controller's jobs have in common: the client, the watched objects and the places they report to."""

    cluster: Cluster
    spending: Spending
    config: LiveConfig
    nodes: Watched[Node]
    services: Watched[Service]
    repeats: Repeats
    report: Report
    metrics: Metrics
    is_leading: Callable[[], bool]
    dry_run: bool

    def fence(self) -> None:
        if not self.is_leading():
            raise Overtaken("this replica no longer leads.")

    def wrote(self, written: NodePlan | Prompt) -> None:
        if isinstance(written, NodePlan):
            self.repeats.note(written)
        self.report.wrote(written)
