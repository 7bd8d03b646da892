"""What the controller's threads share."""

from collections.abc import Callable
from dataclasses import dataclass

from labelprop.controller.live_config import LiveConfig
from labelprop.controller.metrics import Metrics
from labelprop.controller.repeats import Repeats
from labelprop.controller.report import Report
from labelprop.controller.watched import Watched
from labelprop.kube.cluster import Cluster
from labelprop.model.objects import Node, Service
from labelprop.model.plan import NodePlan, Prompt
from labelprop.reconcile.patch import Overtaken
from labelprop.reconcile.spending import Spending


@dataclass(frozen=True)
class Shared:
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
