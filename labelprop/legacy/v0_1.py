"""The functions of labelprop 0.1 whose arguments have changed. Each only calls its successor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from labelprop.cli.wiring import Connection
from labelprop.clock import SYSTEM_CLOCK
from labelprop.core.balancers import compare, confirm
from labelprop.core.balancers.targets import match_balancers
from labelprop.core.choice import NodeChoice
from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure
from labelprop.core.model import Balancers, Fleet, LoadBalancer, Node, Observed, Server, Service
from labelprop.core.plan import NodePlan, Plan
from labelprop.core.planning.context import GuardContext, Recent
from labelprop.core.planning.drain import drain_node, undrain_node
from labelprop.core.pods import Workloads
from labelprop.core.policy import Policy
from labelprop.core.problems import Problem
from labelprop.core.reads import Read
from labelprop.core.reports.events import Event
from labelprop.core.stamps import Stamps
from labelprop.core.watching import Listed, Progress, no_progress
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.follow import follow_all
from labelprop.usecases.engine.parts import cluster_planner
from labelprop.usecases.engine.patch import Outcome, patch
from labelprop.usecases.engine.reader import WHOLE_LIST
from labelprop.usecases.engine.servers import ReadKind, ServersRead, read_servers
from labelprop.usecases.ports import Cloud, Cluster

if TYPE_CHECKING:
    from labelprop.edges.kube.api import Api

OldPlanner = Callable[[Observed, Recent], Plan]


def observe(cloud: Cloud, cluster: Cluster, config: Config, progress: Progress = no_progress) -> Observed:
    command = Command(cloud, cluster, config, dry_run=True, progress=progress)
    command.reader.observe()
    return replace(_result(command), balancers=Balancers())


def sync_nodes(
    cloud: Cloud,
    cluster: Cluster,
    config: Config,
    *,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress = no_progress,
) -> tuple[Plan, Observed]:
    command = Command(cloud, cluster, config, dry_run=dry_run, progress=progress)
    command.reader.observe()
    plan = command.run(cluster_planner(force=force))
    seen = _result(command)
    return plan, _after(plan, seen) if dry_run else seen


def preview(seen: Observed, planner: OldPlanner) -> tuple[Plan, Observed]:
    plan = planner(seen, Recent())
    return plan, _after(plan, seen)


def converge(
    cluster: Cluster, seen: Observed, planner: OldPlanner, progress: Progress = no_progress
) -> tuple[Plan, Observed]:
    command = _given(seen, Command(None, cluster, Config(), progress=progress))
    plan = command.run(lambda seen, _config, _now, recent: planner(seen, recent))
    return plan, _result(command)


def apply(cluster: Cluster, node_plans: Sequence[NodePlan]) -> Iterator[Outcome]:
    return map(partial(patch, cluster), node_plans)


def follow_targets(
    cloud: Cloud, cluster: Cluster, config: Config, plan: Plan, seen: Observed, *, dry_run: bool
) -> Plan:
    return follow_all(_given(seen, Command(cloud, cluster, config, dry_run=dry_run)), plan)


def announce(cluster: Cluster, plan: Plan, seen: Observed) -> None:
    reporter = _given(seen, Command(None, cluster, Config())).reporter
    reporter.done(node_plans=[p for p in plan.nodes if p.applied], prompts=plan.prompts)
    reporter.report(plan)
    reporter.flush()


def situation(
    seen: Observed, policy: Policy, now: float, recent: Recent | None = None, force: bool = False
) -> GuardContext:
    return GuardContext(seen, Config(policy=policy), now, recent or Recent())


def connect_api(kubeconfig: str | None, context: str | None) -> "Api":
    return Connection(None, kubeconfig, context, None).api


def connect_cluster(kubeconfig: str | None, context: str | None) -> Cluster:
    return Connection(None, kubeconfig, context, None).cluster


def pick_nodes(nodes: Mapping[str, Node], names: Iterable[str]) -> list[Node]:
    chosen = tuple(dict.fromkeys(names))
    return NodeChoice(chosen).pick(nodes) if chosen else []


def plan_drain(node: Node) -> NodePlan:
    return drain_node(NodePlan(node))


def plan_undrain(node: Node, server: Server, config: Config) -> NodePlan:
    return undrain_node(NodePlan(node, server=server), GuardContext(Observed({}, Fleet()), config, 0))


def read_fleet(cloud: Cloud, config: Config, progress: Progress = no_progress) -> Fleet:
    try:
        return Fleet(read_servers(cloud, WHOLE_LIST, config.server_selector, SYSTEM_CLOCK, progress).servers)
    except ApiFailure as failure:
        return Fleet(failure=str(failure))


def read_server(cloud: Cloud, server_id: int, config: Config) -> Server | None:
    read = read_servers(cloud, Read(1, (server_id,)), config.server_selector, SYSTEM_CLOCK)
    return read.servers.get(server_id)


def read_balancers(cloud: Cloud, seen: Observed) -> dict[str, LoadBalancer]:
    matched = match_balancers(seen.services or (), cloud.balancers().values())
    return {service: found[0] for service, found in matched.by_service.items()}


def sharers(services: Sequence[Service], balancers: Mapping[str, LoadBalancer]) -> dict[str, set[str]]:
    return compare.sharers(services, _balancers(balancers))


def unfinished(
    nodes: Sequence[Node], seen: Observed, balancers: Mapping[str, LoadBalancer], *, draining: bool
) -> Iterator[Problem]:
    return confirm.unfinished(nodes, seen, _balancers(balancers), draining=draining)


def publish(cluster: Cluster, events: Sequence[Event]) -> ApiFailure | None:
    return Command(None, cluster, Config()).reporter.publish(events)


def _balancers(by_service: Mapping[str, LoadBalancer]) -> Balancers:
    return Balancers({service: (balancer,) for service, balancer in by_service.items()})


def _given(seen: Observed, command: Command) -> Command:
    """Fills the command's state with what the caller has read."""
    state = command.state
    state.memory.refresh()
    state.workloads.take(Workloads(), command.clock.steady())  # 0.1 knew of none.
    state.nodes.take(Listed(seen.nodes))
    if seen.services is None:
        state.services.take(ApiFailure("we may not read Services.", 403))
    else:
        state.services.take(Listed({service.name: service for service in seen.services}))
    state.servers.take(ServersRead(command.clock.steady(), seen.fleet.servers))
    state.servers.set_failure(ReadKind.LIST, seen.fleet.failure)
    return command


def _result(command: Command) -> Observed:
    return replace(command.state.snapshot(), stamps=Stamps(), workloads=Workloads())


def _after(plan: Plan, seen: Observed) -> Observed:
    return replace(seen, nodes=plan.nodes_after(seen.nodes))
