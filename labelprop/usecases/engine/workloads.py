"""Reads the workloads that a plan could affect, and keeps them only for as long as a plan needs them."""

from dataclasses import replace
from math import inf

from labelprop.clock import Clock
from labelprop.core.errors import ApiFailure
from labelprop.core.planning.workloads.fit import can_affect
from labelprop.core.pods import Placement, Scope, Workloads
from labelprop.core.stamps import NEVER, Stamp
from labelprop.usecases.ports import Cluster


def read_workloads(
    cluster: Cluster, scope: Scope, earlier: Workloads | None = None, namespaces: frozenset[str] | None = None
) -> Workloads:
    """With `namespaces`, it reads only the DaemonSets and those namespaces' pods, and keeps the rest of `earlier`.

    It touches no cache, so it can run on any thread. A failure is part of the result.
    """

    def matters(placement: Placement) -> bool:
        return any(can_affect(edit, placement) for edit in scope.edits)

    try:
        found = cluster.workloads(matters, scope.nodes, namespaces)
    except ApiFailure as failure:
        return Workloads(scope=scope, failure=str(failure), is_forbidden=failure.status == 403)
    pods = dict(found.pods)
    if earlier and namespaces is not None:
        for old, count in earlier.pods.items():
            if old.workload.namespace in namespaces:
                continue
            if old.workload not in earlier.daemon_sets:
                pods[old] = count
            elif old.workload in found.daemon_sets:
                pods[old._replace(placement=found.daemon_sets[old.workload])] = count
    return replace(found, pods=pods, scope=scope)


class WorkloadCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.current: Workloads | None = None
        self.read = NEVER
        """The last read of the whole scope."""
        self.reading_since = inf
        """When the read that is under way on a thread began."""
        self.revision = 0

    def take(self, workloads: Workloads, began: float | None) -> None:
        """`began` is None after a read of some namespaces only, which leaves the rest as old as it was."""
        if began is not None:
            self.read = Stamp(began, self._clock.steady())
        if began is not None or workloads != self.current:
            self.revision += 1
        self.current = workloads

    def drop(self) -> None:
        self.current = None
        self.read = NEVER
