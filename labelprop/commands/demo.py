"""`demo`: real plans for a sample cluster."""

import time
from dataclasses import replace

from labelprop.cli.output import show, start_logging, styled
from labelprop.cli.render import report
from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import Key
from labelprop.model.objects import Fleet, Node, Server
from labelprop.model.selector import equal_to
from labelprop.model.workloads import DAEMON_SET, Pods, PodSpec, Term, Workload, WorkloadName, Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import make_plan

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
_ON_PAYMENTS = PodSpec(selection=((Term(equal_to({"team": "payments"}).requirements),),))
_PODS = (Pods(_ON_PAYMENTS, "web-1"),)
_AGENT = Workload(WorkloadName(DAEMON_SET, "pci", "agent"), _PODS, remade=_PODS, template=_ON_PAYMENTS)


def demo() -> None:
    """Try labelprop on a sample cluster, with no credentials.

    \b
    Example:
      labelprop demo
    """
    start_logging("text", verbose=False)
    nodes = {s.name: Node(s.name, f"hcloud://{s.id}", {"set-by": "hand"}) for s in _SERVERS}
    servers = {server.id: server for server in _SERVERS}

    def step(number: int, story: str, workloads: Workloads | None = None) -> None:
        show([*([""] if number > 1 else []), styled(f"{number}. {story}", "cyan", bold=True)])
        plan = make_plan(
            Snapshot(_CONFIG, time.time(), nodes, Fleet(servers), workloads=workloads or Workloads())
        )
        nodes.update(plan.nodes_after(nodes))
        applied = plan.amend(replace(node_plan, applied=True) for node_plan in plan.writes)
        report(applied, "text", done=True, verbose=False)

    def relabel(labels: dict[str, str]) -> None:
        servers[4711] = replace(servers[4711], labels=labels)

    step(1, "Nodes get their keys (left) from server labels, or from a group in the config (right).")
    step(2, "A second pass has nothing to do.")
    relabel({"lp.team": "payments"})
    step(3, "lp/exclude-lb is taken off server 4711, and only that label goes.")
    left = ", ".join(f"{key}={value}" for key, value in nodes["web-1"].labels.items())
    show([f"web-1 keeps {left}."])
    running = Workloads((_AGENT,))
    relabel({"lp.team": "paymnets"})
    step(4, "Someone misspells a value that a DaemonSet selects, and the change is held.", running)
