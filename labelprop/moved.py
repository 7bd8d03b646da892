"""Keeps the import paths of labelprop 0.1 working, with a DeprecationWarning. `labelprop.__all__` is the API."""

import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_COMMANDS = ("demo", "doctor", "drain", "encode", "push", "release", "run", "status", "sync")
_ADAPTERS = "legacy"

# Each old module, with the modules that have its names now. `old=module.new` is a name that changed too.
MOVED = {
    **{f"cli.{command}": f"cli.commands.{command}" for command in _COMMANDS},
    "core.asks": "core.planning.desired Ask=core.planning.desired.Wanted Asks=core.planning.desired.Desired "
    "read_asks=core.planning.desired.desired_by",
    "core.brake": "core.planning.brake",
    "core.checks": "core.reports.doctor core.reports.cluster_checks",
    "core.codec": "core.labels.codec",
    "core.drain": "core.planning.drain",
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
    "core.progress": "core.watching",
    "core.prompts": "core.balancers.prompts",
    "core.push": "core.editing.push core.editing.relabel",
    "core.push_checks": "core.editing.push_checks",
    "core.quota": "core.budget",
    "core.release": "core.planning.release",
    "core.selector": "core.labels.selector",
    "core.situation": f"core.planning.context Situation={_ADAPTERS}.situation",
    "core.status": "core.reports.status",
    "core.targets": "core.balancers.targets",
    "core.vitals": "Vitals=core.reports.gauges.Gauges",
    "edges.endpoints": "edges.http_server",
    "edges.files.snapshots": "edges.files.saved",
    "edges.hetzner": "edges.hetzner.api",
    **{f"edges.kube.{name}": f"edges.kube.login.{name}" for name in ("kubeconfig", "plugins", "session")},
    "edges.kube.access": "edges.kube.login.client",
    "edges.memory": "MemoryCluster=edges.sample.SampleCluster MemoryProject=edges.sample.SampleProject",
    "usecases.announce": f"{_ADAPTERS} usecases.engine.report",
    "usecases.apply": _ADAPTERS,
    "usecases.controller.reconciler": "core.planning.freshness usecases.controller.leader",
    "usecases.follow": _ADAPTERS,
    "usecases.observe": _ADAPTERS,
    "usecases.ports": "Monitor=usecases.ports.Metrics NodeStore=usecases.ports.Cluster "
    "ServerSource=usecases.ports.Cloud",
    "usecases.push": "usecases.relabel Pushed=usecases.relabel.Written",
    "usecases.sync": f"sync_nodes={_ADAPTERS}.sync_nodes",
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
        """A program that replaces a name means the one that is used."""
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
        for place in [] if name.startswith("_") else MOVED[self.__name__.removeprefix("labelprop.")].split():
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
