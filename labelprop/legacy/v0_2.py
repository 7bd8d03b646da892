"""The steps of a pass as labelprop 0.2 named them. Each only calls today's engine."""

from collections.abc import Collection

from labelprop.core.errors import ApiFailure
from labelprop.core.model import Node, Observed
from labelprop.core.plan import Plan
from labelprop.core.reads import Read
from labelprop.core.watching import Progress, no_progress
from labelprop.usecases.engine.command import Command
from labelprop.usecases.engine.parts import Planner, cluster_planner


class Engine(Command):
    @property
    def seen(self) -> Observed:
        return self.state.snapshot()


def observe(engine: Command, progress: Progress = no_progress, *, servers: bool = True) -> None:
    engine.reader.observe(servers=servers)


def read_servers_of(engine: Command, nodes: Collection[Node]) -> None:
    engine.reader.read_servers_of(nodes, prefer_list=True)


def read_now(engine: Command, read: Read) -> None:
    engine.reader.read_servers(read)


def read_balancers_now(engine: Command) -> ApiFailure | None:
    return engine.reader.read_balancers()


def rest(engine: Command, seconds: float) -> bool:
    return engine.rest(seconds)


def settle(engine: Command, planner: Planner | None = None) -> Plan:
    return engine.preview(planner or cluster_planner())


def converge(engine: Command, planner: Planner | None = None, progress: Progress = no_progress) -> Plan:
    return engine.run(planner or cluster_planner())
