"""`demo`: real passes over a sample cluster."""

from labelprop.cli.output import show, start_logging, styled
from labelprop.cli.render import report
from labelprop.core.config import Config
from labelprop.core.groups import Entry, Group
from labelprop.core.labels.codec import Codec
from labelprop.core.labels.keys import Key
from labelprop.core.labels.selector import equal_to
from labelprop.core.model import Node, Server
from labelprop.core.pods import DAEMON_SET, Placement, Pods, Term, Workload, Workloads
from labelprop.edges.sample import SampleCluster, SampleProject
from labelprop.usecases.sync import sync

_GROUP = Group("db", (Entry(Key("example.com/disk"), "nvme"),), selector=equal_to({"pool": "db"}))
_CONFIG = Config(
    Codec(mappings={"tier": "workloads.platform.example.com/latency-sensitive-scheduling-tier"}),
    groups=(_GROUP,),
)
_SERVERS = (
    Server(4711, "web-1", {"lp.team": "payments", "lp/exclude-lb": "true"}),
    Server(4712, "web-2", {"lp/tier": "gold", "node-label.kops.k8s.io.team": "search"}),
    Server(4713, "db-1", {"lp-noschedule.dedicated": "db", "pool": "db"}),
)
_AGENT = Workload(DAEMON_SET, "pci", "agent")
_ON_PAYMENTS = Placement(selection=((Term(equal_to({"team": "payments"}).requirements),),))


def demo() -> None:
    """Try labelprop on a sample cluster, with no credentials.

    \b
    Example:
      labelprop demo
    """
    start_logging("text", verbose=False)
    project = SampleProject({server.id: server for server in _SERVERS})
    cluster = SampleCluster({s.name: Node(s.name, f"hcloud://{s.id}", {"set-by": "hand"}) for s in _SERVERS})

    def step(number: int, story: str) -> None:
        show([*([""] if number > 1 else []), styled(f"{number}. {story}", "cyan", bold=True)])
        report(sync(project, cluster, _CONFIG), "text", done=True)

    step(1, "Nodes get their keys (left) from server labels, or from a group in the config (right).")
    step(2, "A second pass has nothing to do.")
    project.remove_label(4711, "lp/exclude-lb")
    step(3, "lp/exclude-lb is taken off server 4711, and only that label goes.")
    left = ", ".join(f"{key}={value}" for key, value in cluster.held["web-1"].labels.items())
    show([f"web-1 keeps {left}."])
    cluster.running = Workloads({Pods(_AGENT, "web-1", _ON_PAYMENTS): 1}, {_AGENT: _ON_PAYMENTS})
    project.update_labels(4711, lambda server: {**server.labels, "lp.team": "paymnets"})
    step(4, "Someone misspells a value that a DaemonSet selects, and the change is held.")
