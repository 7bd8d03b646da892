"""`demo`: real passes over a sample cluster."""

from labelprop.cli.output import show, start_logging, styled
from labelprop.cli.render import report
from labelprop.core.config import Config
from labelprop.core.labels.codec import Codec
from labelprop.core.model import Node, Server
from labelprop.edges.sample import MemoryCluster, MemoryProject
from labelprop.usecases.sync import sync_nodes

_CONFIG = Config(Codec(mappings={"tier": "workloads.platform.example.com/latency-sensitive-scheduling-tier"}))
_SERVERS = (
    Server(4711, "web-1", {"lp.team": "payments", "lp/exclude-lb": "true"}),
    Server(4712, "web-2", {"lp/tier": "gold", "node-label.kops.k8s.io.team": "search"}),
    Server(4713, "db-1", {"lp-noschedule.dedicated": "db", "backup": "nightly"}),
)


def demo() -> None:
    """Run real passes over a sample cluster held in memory.

    \b
    Example:
      labelprop demo
    """
    start_logging("text", verbose=False)
    project = MemoryProject({server.id: server for server in _SERVERS})
    cluster = MemoryCluster({s.name: Node(s.name, f"hcloud://{s.id}", {"set-by": "hand"}) for s in _SERVERS})

    def step(number: int, story: str) -> None:
        show([*([""] if number > 1 else []), styled(f"{number}. {story}", "cyan", bold=True)])
        report(sync_nodes(project, cluster, _CONFIG)[0], "text", done=True)

    step(1, "Server labels (right) reach their Nodes (left).")
    step(2, "A second pass has nothing to do.")
    project.remove_label(4711, "lp/exclude-lb")
    step(3, "lp/exclude-lb is taken off server 4711, and only that label goes.")
    left = ", ".join(f"{key}={value}" for key, value in cluster.held["web-1"].labels.items())
    show([f"web-1 keeps {left}."])
