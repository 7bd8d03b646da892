"""Keeps the import paths of earlier releases working, with a DeprecationWarning. `labelprop.__all__` is the API."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_COMMANDS = ("demo", "doctor", "drain", "encode", "push", "release", "run", "status", "sync")
_ENGINE = "usecases.engine"
_CONTROLLER = "usecases.controller"
_PACING = "core.planning.pacing"
_OF_0_1 = "legacy.v0_1"
_OF_0_2 = "legacy.v0_2"

# Each old module, with the modules that have its names now. `old=module.new` is a single name, or one that changed.
MOVED = {
    **{f"cli.{command}": f"cli.commands.{command}" for command in _COMMANDS},
    "cli.wiring": f"connect_api={_OF_0_1}.connect_api connect_cluster={_OF_0_1}.connect_cluster",
    "core.asks": "core.planning.desired Ask=core.planning.desired.Wanted Asks=core.planning.desired.Desired "
    "read_asks=core.planning.desired.desired_by",
    "core.balancers.prompts": "core.balancers.record",
    "core.brake": "core.planning.brake JUST_JOINED=core.model.JUST_JOINED",
    "core.checks": "core.reports.doctor core.reports.cluster_checks",
    "core.codec": "core.labels.codec",
    "core.drain": f"core.planning.drain {_OF_0_1}",
    "core.events": "core.reports.events",
    "core.groups": "core.editing.encode",
    "core.guards": "core.planning.guards",
    "core.keys": "core.labels.keys",
    "core.kops": "core.labels.kops",
    "core.last_target": "core.planning.last_target",
    "core.lease": "core.model",
    "core.node_planner": "core.planning.diff core.planning.planner",
    "core.ownership": "core.labels.ownership",
    "core.planner": "core.planning.planner core.planning.unmatched",
    "core.planning.brake": "JUST_JOINED=core.model.JUST_JOINED",
    "core.planning.guards": "wait_for_stale_servers=core.planning.freshness.require_fresh_reads",
    "core.planning.keepers": "needs=core.planning.keepers.keeper_sets",
    "core.progress": "core.watching",
    "core.prompts": f"core.balancers.prompts core.balancers.record sharers={_OF_0_1}.sharers",
    "core.push": "core.editing.push core.editing.relabel",
    "core.push_checks": "core.editing.push_checks",
    "core.quota": "core.budget",
    "core.release": "core.planning.release",
    "core.selector": "core.labels.selector",
    "core.situation": f"core.planning.context Situation={_OF_0_1}.situation",
    "core.status": "core.reports.status",
    "core.targets": "core.balancers.targets",
    "core.vitals": "Vitals=core.reports.gauges.Gauges",
    "edges.endpoints": "edges.http_server",
    "edges.files.snapshots": "edges.files.saved",
    "edges.hetzner": "edges.hetzner.api",
    "edges.kube.access": "edges.kube.login.client edges.kube.login.context",
    "edges.kube.kubeconfig": "edges.kube.login.kubeconfig "
    "read_kubeconfig=edges.kube.login.context.access_by_kubeconfig",
    "edges.kube.plugins": "edges.kube.login.plugins",
    "edges.kube.session": "edges.kube.login.session",
    "edges.memory": "MemoryCluster=edges.sample.SampleCluster MemoryProject=edges.sample.SampleProject",
    "parallel": "deferring_signals=signals.deferring_signals sigterm_interrupts=signals.signals_interrupt",
    "usecases.announce": f"{_OF_0_1} {_ENGINE}.report",
    "usecases.apply": f"{_OF_0_1} {_ENGINE}.apply Planner={_OF_0_1}.OldPlanner "
    f"ROUNDS={_ENGINE}.command.MOST_CONFLICTS",
    "usecases.balancers": f"{_ENGINE}.balancers core.planning.freshness Shown={_ENGINE}.balancers.BalancersRead",
    "usecases.cache": f"{_ENGINE}.cache",
    "usecases.controller.backoff": "clock",
    "usecases.controller.balancer_reads": _PACING,
    "usecases.controller.cache": f"{_ENGINE}.cache",
    "usecases.controller.follower": f"LONGEST_GATHER={_CONTROLLER}.follower.LONGEST_QUIET_WAIT {_PACING} "
    f"GRACE={_ENGINE}.balancers.STILL_FOR RETRY={_ENGINE}.targets.RETRY",
    "usecases.controller.inbox": f"{_CONTROLLER}.work_queue Inbox={_CONTROLLER}.work_queue.WorkQueue",
    "usecases.controller.leader": "REVIEW=core.plan.REQUEUE REVIEW_SOON=core.plan.REQUEUE_SOON "
    f"BATCH={_ENGINE}.parts.BATCH",
    "usecases.controller.ledger": f"{_ENGINE}.limiter Ledger={_ENGINE}.limiter.RateLimiter",
    "usecases.controller.lookups": _PACING,
    "usecases.controller.memo": "core.planning.memo",
    "usecases.controller.reconciler": "core.planning.freshness REVIEW=core.plan.REQUEUE "
    f"REVIEW_SOON=core.plan.REQUEUE_SOON {_CONTROLLER}.leader Reconciler={_CONTROLLER}.leader.Leader",
    "usecases.controller.reporter": f"{_ENGINE}.report",
    "usecases.controller.snapshot": f"{_PACING} Snapshot={_ENGINE}.servers.ServerCache",
    "usecases.controller.writer": f"BATCH={_ENGINE}.parts.BATCH Writer={_ENGINE}.apply.Applier",
    "usecases.engine": f"Engine={_OF_0_2}.Engine Planner={_ENGINE}.parts.Planner",
    "usecases.follow": f"{_OF_0_1} follow={_ENGINE}.follow.follow_all",
    "usecases.journal": "core.planning.history Journal=core.planning.history.History",
    "usecases.limiter": f"{_ENGINE}.limiter",
    "usecases.memory": f"{_ENGINE}.memory",
    "usecases.observe": _OF_0_1,
    "usecases.once": f"{_OF_0_2} {_ENGINE}.command",
    "usecases.patch": f"{_ENGINE}.patch",
    "usecases.ports": "Monitor=usecases.ports.Metrics NodeStore=usecases.ports.Cluster "
    "ServerSource=usecases.ports.Cloud",
    "usecases.prompts": f"{_ENGINE}.targets",
    "usecases.push": "usecases.relabel Pushed=usecases.relabel.Written",
    "usecases.released": _OF_0_1,
    "usecases.report": f"{_ENGINE}.report",
    "usecases.servers": f"{_ENGINE}.servers core.planning.freshness Found={_ENGINE}.servers.ServersRead",
    "usecases.sync": f"sync_nodes={_OF_0_1}.sync_nodes",
}

_originals: dict[tuple[ModuleType, str], object] = {}


class _OldModule(ModuleType):
    """Looks for the names that it lacks in the table."""

    def __getattr__(self, name: str) -> object:
        if not (found := self._find(name)):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        message = (
            f"{self.__name__}.{name} has moved to {found[0].__name__}.{found[1]}, and is not part of the API."
        )
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return getattr(*found)

    def __setattr__(self, name: str, value: object) -> None:
        """Forward `mock.patch` on an old name to the module that now defines it."""
        if name not in vars(self) and not isinstance(value, ModuleType) and (found := self._find(name)):
            _originals.setdefault(found, getattr(*found))
            setattr(*found, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        """This is how `unittest.mock` and pytest undo such a replacement."""
        if (found := self._find(name)) and found in _originals:
            setattr(*found, _originals.pop(found))
        else:
            super().__delattr__(name)

    def _find(self, name: str) -> tuple[ModuleType, str] | None:
        if name.startswith("_"):
            return None
        for place in MOVED[self.__name__.removeprefix("labelprop.")].split():
            old, renamed, path = place.rpartition("=")
            path, _, new = path.rpartition(".") if renamed else (path, "", name)
            if old in ("", name) and new in vars(module := import_module(f"labelprop.{path}")):
                return module, new
        return None


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if self.path:  # Otherwise the module is gone, and there is nothing to run.
            super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("labelprop.") or name.removeprefix("labelprop.") not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
