"""One Node's patch. A change counts as applied only when the API server's reply shows it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from labelprop.kube.cluster import Cluster
from labelprop.model.objects import OWNED_ANNOTATION, Node
from labelprop.model.plan import NodePlan
from labelprop.model.problems import ApiFailure, Reason
from labelprop.model.text import some

THREADS = 8
_REFUSED = (400, 403, 413, 422)
_STATUS_UPDATES = 3


class Overtaken(ApiFailure):
    """This process may no longer write: it has lost the lock, or the lead."""


@dataclass(frozen=True, slots=True)
class Outcome:
    plan: NodePlan
    """Marked as applied, or with the failure as a problem, or both. With neither, it met a conflict."""
    node: Node | None
    """The Node as it is now."""
    failure: ApiFailure | None = None

    @property
    def is_conflict(self) -> bool:
        return self.node is not None and not (self.plan.applied or self.failure)


def patch(cluster: Cluster, node_plan: NodePlan, fence: Callable[[], None] = lambda: None) -> Outcome:
    """`fence` is called before each attempt, and raises to forbid it."""
    try:
        return _send(cluster, node_plan, fence)
    except Overtaken:
        return Outcome(node_plan, node_plan.node)
    except ApiFailure as failure:
        annotations = [change for change in node_plan.writes if change.key.is_annotation]
        if failure.status not in _REFUSED or not annotations:
            return failed(node_plan, failure)
        refusal = failure

    # An admission policy may forbid an annotation. That must not keep the labels, or the gate, waiting.
    rest = node_plan.mark(annotations, held=Reason.WRITE_FAILED)
    outcome = patch(cluster, rest, fence) if rest.writes else Outcome(rest, rest.node, refusal)
    if outcome.failure not in (None, refusal) or outcome.node is None or outcome.is_conflict:
        return outcome
    message = f"the annotation {some([c.key.name for c in annotations])} was not written: {refusal}"
    return Outcome(outcome.plan.report(Reason.WRITE_FAILED, message), outcome.node, refusal)


def failed(node_plan: NodePlan, failure: ApiFailure) -> Outcome:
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
    has_landed = (
        attempts > 1 and current and current.uid == before.uid and not _missing(node_plan, after, current)
    )
    return Outcome(replace(node_plan, applied=bool(has_landed)), current)


def _checked(node_plan: NodePlan, after: Node, reply: Node) -> Outcome:
    if not (missing := _missing(node_plan, after, reply)):
        return Outcome(replace(node_plan, applied=True), reply)
    failure = ApiFailure(
        f"Kubernetes accepted the patch, but its reply lacks our change to {some(missing)}. A mutating "
        "admission webhook or policy undoes it: see `kubectl get mutatingwebhookconfigurations`."
    )
    # A change to our record alone has not happened either, if the record is what was undone.
    node_plan = node_plan.hold(
        Reason.WRITE_FAILED,
        lambda c: str(c.key) in missing or (c.old == c.new and OWNED_ANNOTATION in missing),
    )
    return replace(failed(replace(node_plan, applied=bool(node_plan.writes)), failure), node=reply)


def _missing(node_plan: NodePlan, after: Node, current: Node) -> list[str]:
    written = (change for change in node_plan.writes if change.old != change.new)
    keys = [str(change.key) for change in written if current.get(change.key) != change.new]
    return keys if current.owned == after.owned else [*keys, OWNED_ANNOTATION]
