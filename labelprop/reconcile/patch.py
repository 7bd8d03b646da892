"""Sends one Node's changes as one patch. A change counts as applied only when the API server's reply shows it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from labelprop.kube.cluster import Cluster
from labelprop.model.errors import ApiFailure, Overtaken
from labelprop.model.history import Author
from labelprop.model.objects import CHANGES_ANNOTATION, OWNED_ANNOTATION, Node
from labelprop.model.plan import NodePlan
from labelprop.model.problems import Reason
from labelprop.model.text import some
from labelprop.planning.recording import after_with_record

_REFUSED = (400, 403, 413, 422)
_STATUS_UPDATES = 3
"""A patch that conflicts only with a kubelet's status update is sent again, up to this many times."""
_UNANSWERED = ApiFailure("Kubernetes did not take its patch in time. Check for a slow admission webhook.")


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


def patch(cluster: Cluster, node_plan: NodePlan, fence: Callable[[], None], author: Author) -> Outcome:
    """`fence` is called before each attempt, and raises `Overtaken` to forbid it. The caller gets that exception.

    An admission policy may forbid an annotation, or our record. Neither must keep the labels or the gate waiting, so a
    patch that is refused is tried again without them.
    """
    now = cluster.now()
    refusal = None
    for attempt, after in _ever_smaller(node_plan, author, now):
        try:
            outcome = _send(cluster, attempt, after, fence)
        except ApiFailure as failure:
            if failure.status not in _REFUSED:
                return failed(node_plan, failure)
            refusal = refusal or failure
        else:
            return _with_omissions(outcome, node_plan, author, now, refusal)
    return failed(node_plan, refusal or _UNANSWERED)


def _ever_smaller(node_plan: NodePlan, author: Author, now: float) -> Iterator[tuple[NodePlan, Node]]:
    """Each patch to try, with the Node that it would leave."""
    annotations = [change for change in node_plan.writes if change.key.is_annotation]
    plans = [node_plan, node_plan.mark(annotations, held=Reason.WRITE_FAILED)] if annotations else [node_plan]
    recorded = [
        (plan, after_with_record(plan, author, now)) for plan in plans if plan.writes or plan.hand_edits
    ]
    yield from recorded
    yield from (
        (plan, plan.after()) for plan, after in recorded if plan.writes and after.history != plan.node.history
    )


def _with_omissions(
    outcome: Outcome, whole: NodePlan, author: Author, now: float, refusal: ApiFailure | None
) -> Outcome:
    """Reports what an applied patch had to leave out."""
    plan = outcome.plan
    if not (outcome.node and plan.applied) or outcome.failure:
        return outcome
    if outcome.node.history == whole.node.history != after_with_record(plan, author, now).history:
        why = refusal or "a mutating admission webhook or policy undoes it."
        plan = plan.report(Reason.NOT_RECORDED, f"the annotation {CHANGES_ANNOTATION} was not written: {why}")
    if left_out := [change.key.name for change in whole.writes if change not in plan.writes]:
        message = f"the annotation {some(left_out)} was not written: {refusal}"
        return Outcome(plan.report(Reason.WRITE_FAILED, message), outcome.node, refusal)
    return Outcome(plan, outcome.node)


def failed(node_plan: NodePlan, failure: ApiFailure) -> Outcome:
    return Outcome(node_plan.report(Reason.WRITE_FAILED, str(failure)), node_plan.node, failure)


def _send(cluster: Cluster, node_plan: NodePlan, after: Node, fence: Callable[[], None]) -> Outcome:
    before = node_plan.node
    attempts = 0

    def before_each_attempt() -> None:
        nonlocal attempts
        fence()
        attempts += 1

    for _ in range(_STATUS_UPDATES):
        attempts = 0
        try:
            return _checked(node_plan, after, cluster.patch_node(before, after, before_each_attempt))
        except Overtaken:
            if not attempts:
                raise
            return _after_unanswered(cluster, node_plan, attempts)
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
    return Outcome(replace(node_plan, applied=attempts > 1 and _has_landed(node_plan, current)), current)


def _after_unanswered(cluster: Cluster, node_plan: NodePlan, attempts: int) -> Outcome:
    """The fence has forbidden a retry. An earlier attempt may have landed all the same."""
    current = cluster.node(node_plan.node.name)
    if _has_landed(node_plan, current):
        return Outcome(replace(node_plan, applied=True), current)
    # A single attempt may just have begun late in the round. If several timed out, the next round's would too.
    return failed(node_plan, _UNANSWERED) if attempts > 1 else Outcome(node_plan, current)


def _has_landed(node_plan: NodePlan, current: Node | None) -> bool:
    if current is None or current.uid != node_plan.node.uid:
        return False
    # A patch that only notes a hand edit shows in nothing but the record.
    is_changed = bool(node_plan.writes) or current.history != node_plan.node.history
    return is_changed and not _missing(node_plan, node_plan.after(), current)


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
    return replace(failed(replace(node_plan, applied=bool(node_plan.writes)), failure), node=reply)


def _missing(node_plan: NodePlan, after: Node, current: Node) -> list[str]:
    """The keys of the patch that the Node does not show."""
    written = (change for change in node_plan.writes if change.old != change.new)
    keys = [str(change.key) for change in written if current.get(change.key) != change.new]
    return keys if current.owned == after.owned else [*keys, OWNED_ANNOTATION]
