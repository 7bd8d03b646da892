"""Writes a plan's servers and Nodes. `Writer` orders the writes of a pass, and `patch` sends one Node's changes.

A change counts as applied only when the API server's reply shows it.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from labelprop.kube.cluster import Cluster
from labelprop.model.objects import OWNED_ANNOTATION, Node
from labelprop.model.plan import NodePlan, Plan, Written
from labelprop.model.problems import ApiFailure, Overtaken, Problem, Reason
from labelprop.model.text import some
from labelprop.model.workloads import Impact, WorkloadName, harmed_first
from labelprop.parallel import in_parallel
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.servers import write_some_servers
from labelprop.reconcile.world import World
from labelprop.safety.last_target import leaving_nodes

THREADS = 8
INTERRUPTED = Problem(Reason.INTERRUPTED, "stopped by a signal. Run again to finish.")
MOST_CONFLICTS = 5
"""A Node that someone else keeps changing is given up after this many rounds."""
_BUSY = ApiFailure("someone else kept changing it, or a Node that it depends on. Run again.")
_OUTAGE = 2 * THREADS
"""This many unanswered patches in a row mean that the API server is down, not that some Nodes are odd."""
_REFUSED = (400, 403, 413, 422)
_STATUS_UPDATES = 3
"""A patch that conflicts only with a kubelet's status update is sent again, up to this many times."""


@dataclass(frozen=True, slots=True)
class Outcome:
    plan: NodePlan
    """It is marked as applied, or has the failure as a problem, or both. With neither, the patch met a conflict."""
    node: Node | None
    """The Node as it is now."""
    failure: ApiFailure | None = None

    @property
    def is_conflict(self) -> bool:
        return self.node is not None and not (self.plan.applied or self.failure)


class Writer:
    """Remembers what a pass has written, across its rounds."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._done: dict[str, NodePlan] = {}
        self._failed: dict[str, Problem] = {}
        self._conflicts: Counter[str] = Counter()
        self._unanswered: list[ApiFailure] = []
        self._impact: dict[WorkloadName, Impact] = {}
        self._servers = Written()
        self._left: set[str] = set()
        """The Nodes of the last round that are still to be written."""

    def with_failures(self, seen: Snapshot) -> Snapshot:
        """The snapshot, with what has failed in this pass. The next plan leaves that alone."""
        return replace(seen, failed=dict(self._failed), written=self._servers)

    def write(self, plan: Plan, seen: Snapshot, *, needs_lock: bool) -> Snapshot:
        """One round of writes. Returns the snapshot with what the replies showed."""
        self._needs_lock = needs_lock
        if plan.servers:
            self._servers = self._servers.followed_by(write_some_servers(self._world, plan, seen))
            servers = {**seen.fleet.servers, **self._servers.confirmed}
            return replace(seen, fleet=replace(seen.fleet, servers=servers), written=self._servers)

        self._impact = {impact.workload: impact for impact in plan.impact} | self._impact
        self._left = {node_plan.node.name for node_plan in plan.writes}
        nodes = dict(seen.nodes)
        leaving = leaving_nodes(plan, seen.services)
        # First the Nodes that workloads move to. Then those that leave a load balancer, while its health is fresh.
        first = [p for p in plan.writes if p.node.gated_from_start or p.node.name in plan.gains - leaving]
        second = [p for p in plan.writes if p.node.name in leaving]
        early = {p.node.name for p in (*first, *second)}
        changed: list[Node] = []
        for group in (first, second, [p for p in plan.writes if p.node.name not in early]):
            if group is second and second and not self._are_unchanged(plan.relied_on, second, nodes):
                break
            changed += self._patch(group, nodes)
            if any(p.node.name in plan.gains and not self._is_applied(p.node.name) for p in group):
                break
        seen = replace(seen, nodes=nodes)
        # Whoever changed those Nodes may have gone by newer server labels than ours.
        return self._world.read_servers(seen, changed) if changed and self._world.spending.has_token else seen

    def has_finished(self, plan: Plan) -> bool:
        return not (self._left or plan.servers or plan.is_first_step)

    def outcome(self, plan: Plan) -> Plan:
        """The last plan, with what became of the Nodes and servers that this pass wrote."""
        nodes = {node_plan.node.name: node_plan for node_plan in plan.nodes} | self._done
        impact = {impact.workload: impact for impact in plan.impact} | self._impact
        plan = replace(
            plan,
            nodes=tuple(nodes[name] for name in sorted(nodes)),
            impact=tuple(sorted(impact.values(), key=harmed_first)),
        )
        return plan.amend(problems=[INTERRUPTED] if self._world.stop.is_set() else ())

    def _is_applied(self, name: str) -> bool:
        return name in self._done and self._done[name].applied

    def _patch(self, node_plans: Sequence[NodePlan], nodes: dict[str, Node]) -> list[Node]:
        """Puts the replies into `nodes`, and returns the Nodes that someone else had changed."""
        world = self._world
        ends_at = world.writes_end_at
        fence = world.lock.check if self._needs_lock else lambda: None

        def attempt(node_plan: NodePlan) -> Outcome | None:
            if len(self._unanswered) >= _OUTAGE:
                return _failed(node_plan, self._unanswered[-1])
            if world.stop.is_set() or time.monotonic() > ends_at:
                return None
            return patch(world.cluster, node_plan, fence)

        changed = []
        for outcome in filter(None, in_parallel(attempt, node_plans, THREADS)):
            _put(nodes, outcome.plan.node.name, outcome.node)
            self._note(outcome)
            if outcome.node and outcome.is_conflict and outcome.node != outcome.plan.node:
                changed.append(outcome.node)
        return changed

    def _note(self, outcome: Outcome) -> None:
        name = outcome.plan.node.name
        if outcome.is_conflict:
            self._conflicts[name] += 1
            if self._conflicts[name] < MOST_CONFLICTS:
                return
            outcome = _failed(outcome.plan, _BUSY)
        self._left.discard(name)
        self._done[name] = outcome.plan if outcome.node else NodePlan(outcome.plan.node)
        self._world.on_write(self._done[name])
        self._world.progress("Patching Nodes", len(self._done), len(self._done) + len(self._left))
        if failure := outcome.failure:
            self._failed[name] = outcome.plan.problems[-1]
        # A 500 is no sign of an outage, since one Node's broken webhook gives that too.
        if failure and failure.transient and failure.status != 500:
            self._unanswered.append(failure)
        elif len(self._unanswered) < _OUTAGE:
            self._unanswered.clear()

    def _are_unchanged(
        self, staying: Collection[str], leaving: Sequence[NodePlan], nodes: dict[str, Node]
    ) -> bool:
        """kubectl takes no lock, so the Nodes that are to go on serving are read again just before the others leave."""
        try:
            current = {name: self._world.cluster.node(name) for name in staying}
        except ApiFailure as failure:
            obstacle = ApiFailure(f"the Node that is to serve in its place cannot be read: {failure}")
            for node_plan in leaving:
                self._note(_failed(node_plan, obstacle))
            return False
        if all(nodes.get(name) == node for name, node in current.items()):
            return True
        for name, node in current.items():
            _put(nodes, name, node)
        for node_plan in leaving:
            self._note(Outcome(node_plan, node_plan.node))
        return False


def _put(nodes: dict[str, Node], name: str, node: Node | None) -> None:
    if node:
        nodes[name] = node
    else:
        nodes.pop(name, None)


def patch(cluster: Cluster, node_plan: NodePlan, fence: Callable[[], None] = lambda: None) -> Outcome:
    """`fence` is called before each attempt, and raises to forbid it."""
    try:
        return _send(cluster, node_plan, fence)
    except Overtaken:
        return Outcome(node_plan, node_plan.node)
    except ApiFailure as failure:
        annotations = [change for change in node_plan.writes if change.key.is_annotation]
        if failure.status not in _REFUSED or not annotations:
            return _failed(node_plan, failure)
        refusal = failure

    # An admission policy may forbid an annotation. That must not keep the labels, or the gate, waiting.
    rest = node_plan.mark(annotations, held=Reason.WRITE_FAILED)
    outcome = patch(cluster, rest, fence) if rest.writes else Outcome(rest, rest.node, refusal)
    if outcome.failure not in (None, refusal) or outcome.node is None or outcome.is_conflict:
        return outcome
    message = f"the annotation {some([c.key.name for c in annotations])} was not written: {refusal}"
    return Outcome(outcome.plan.report(Reason.WRITE_FAILED, message), outcome.node, refusal)


def _failed(node_plan: NodePlan, failure: ApiFailure) -> Outcome:
    return Outcome(node_plan.report(Reason.WRITE_FAILED, str(failure)), node_plan.node, failure)


def _send(cluster: Cluster, node_plan: NodePlan, fence: Callable[[], None]) -> Outcome:
    before = node_plan.node
    after = node_plan.after()
    attempts = 0

    def before_each_attempt() -> None:
        nonlocal attempts
        fence()
        attempts += 1

    for _ in range(_STATUS_UPDATES):
        attempts = 0
        try:
            return _checked(node_plan, after, cluster.patch_node(before, after, before_each_attempt))
        except ApiFailure as failure:
            if failure.status == 404:
                return Outcome(node_plan, None)
            if failure.status != 409:
                raise
        current = cluster.node(before.name)
        if current is None or current != before:
            break
        before = current  # Only its status has changed, so the plan still holds.

    # A patch whose reply was lost conflicts with itself when it is sent again.
    if attempts > 1 and current and current.uid == before.uid and not _missing(node_plan, after, current):
        return Outcome(replace(node_plan, applied=True), current)
    return Outcome(node_plan, current)


def _checked(node_plan: NodePlan, after: Node, reply: Node) -> Outcome:
    if not (missing := _missing(node_plan, after, reply)):
        return Outcome(replace(node_plan, applied=True), reply)
    failure = ApiFailure(
        f"Kubernetes accepted the patch, but its reply lacks our change to {some(missing)}. A mutating "
        "admission webhook or policy undoes it: see `kubectl get mutatingwebhookconfigurations`."
    )
    # Adopting or releasing a key changes only our annotation, so it has failed if the annotation was undone.
    node_plan = node_plan.hold(
        Reason.WRITE_FAILED,
        lambda c: str(c.key) in missing or (c.old == c.new and OWNED_ANNOTATION in missing),
    )
    return replace(_failed(replace(node_plan, applied=bool(node_plan.writes)), failure), node=reply)


def _missing(node_plan: NodePlan, after: Node, current: Node) -> list[str]:
    """The keys of the patch that the Node does not show."""
    written = (change for change in node_plan.writes if change.old != change.new)
    keys = [str(change.key) for change in written if current.get(change.key) != change.new]
    return keys if current.owned == after.owned else [*keys, OWNED_ANNOTATION]
