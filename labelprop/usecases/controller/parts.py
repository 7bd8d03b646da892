"""What the controller's jobs share, and what lasts from one term of leadership to the next."""

from dataclasses import dataclass

from labelprop.core.config import Config
from labelprop.core.model import Node, Service
from labelprop.usecases.controller.cache import Cache
from labelprop.usecases.controller.inbox import Inbox
from labelprop.usecases.controller.ledger import Ledger
from labelprop.usecases.controller.reporter import Reporter
from labelprop.usecases.journal import Journal
from labelprop.usecases.ports import Cluster, Monitor


@dataclass(frozen=True, slots=True)
class Parts:
    config: Config
    cluster: Cluster
    nodes: Cache[Node]
    services: Cache[Service]
    ledger: Ledger
    journal: Journal
    inbox: Inbox
    monitor: Monitor
    reporter: Reporter
    dry_run: bool
