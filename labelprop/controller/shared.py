"""What the controller's threads share: the live config, the watched objects, and queues of Nodes to look at."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from loguru import logger

from labelprop.controller.metrics import Metrics
from labelprop.controller.repeats import Repeats
from labelprop.controller.report import Report
from labelprop.kube.cluster import Cluster
from labelprop.kube.watch import Watched
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.objects import Node, Service
from labelprop.model.plan import NodePlan, Prompt
from labelprop.model.problems import Problem, Reason
from labelprop.reconcile.spending import Spending

QUIET = 0.3
"""Events that come this close together make one pass."""


class LiveConfig:
    """Follows the installed ConfigMap, or a file. The last good config stands while a new one is unusable."""

    def __init__(self, config: Config, read_latest: Callable[[], Config]) -> None:
        self._read_latest = read_latest
        self._mutex = threading.Lock()
        """Held for a whole read, so that a slow read cannot replace the result of a later one."""
        self.current = config
        self.on_read: Callable[[Config, Sequence[Problem]], None] = lambda *_: None
        """Gets the config in use, and what is wrong with the latest one."""

    def look(self) -> None:
        try:
            self.read()
        except ApiFailure as failure:
            self.on_read(self.current, [Problem(Reason.KUBERNETES_FAILED, str(failure))])

    def read(self) -> Config:
        """Every pass calls this, so as never to undo what a command did with a newer config."""
        with self._mutex:
            return self._read()

    def _read(self) -> Config:
        try:
            latest = self._read_latest()
            if self.current.exists and not latest.exists:
                raise BadInput("it is empty or gone. To have no settings, write {}.")
        except BadInput as error:
            message = f"keeping the last good config, because the new one is unusable: {error.messages[0]}"
            self.on_read(self.current, [Problem(Reason.BAD_CONFIG, message)])
            return self.current
        self.on_read(latest, [])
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
    woken: NodeQueue = field(default_factory=NodeQueue)
    """The Nodes that are due a pass before the next full one."""

    def wake_pass(self, names: Iterable[str]) -> None:
        self.woken.add(names, after=QUIET)

    def wrote(self, written: NodePlan | Prompt) -> None:
        if isinstance(written, NodePlan):
            self.repeats.note(written)
        self.report.wrote(written)
