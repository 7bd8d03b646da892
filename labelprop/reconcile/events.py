"""A plan as Kubernetes Events. A failed Event never fails a pass."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from loguru import logger

from labelprop.kube.cluster import Cluster
from labelprop.model.errors import ApiFailure
from labelprop.model.history import Author, credit
from labelprop.model.installation import Installation
from labelprop.model.keys import EXCLUDE
from labelprop.model.objects import Event, Node, Service
from labelprop.model.ownership import DRAIN, readable_claims, sources_of
from labelprop.model.plan import Change, NodePlan, Plan, problem_on
from labelprop.model.problems import Problem, Reason, Severity
from labelprop.model.text import count, printable, some
from labelprop.parallel import in_parallel
from labelprop.planning.recording import author_of, source_of
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.world import World

MOST_EVENTS = 50
"""The most Events with one reason in one pass. If there would be more, one summary stands for them all."""

_LONGEST_MESSAGE = 4096
"""A hold's message must keep its approvals. Kubernetes' limit of 1,024 is only for Events with an `eventTime`."""

NODE_CHANGED = "NodeChanged"
NODES_CHANGED = "NodesChanged"
STILL_DRAINED = "StillDrained"
TARGETS_PROMPTED = "TargetsPrompted"


def describe_writes(node_plan: NodePlan) -> str:
    return _listed(node_plan.writes) + _pods_stopped(node_plan)


def _credited_writes(node_plan: NodePlan, author: Author) -> str:
    """Like `describe_writes`, but says who or what made each change."""
    claims = readable_claims(node_plan.node.owned)
    by_credit = defaultdict(list)
    for change in node_plan.writes:
        source = source_of(change, claims.get(change.key))
        by_credit[credit(author_of(change, node_plan, author), source)].append(change)
    parts = (f"by {printable(who)}: {_listed(changes)}" for who, changes in by_credit.items())
    return "; ".join(parts) + _pods_stopped(node_plan)


def _listed(changes: Iterable[Change]) -> str:
    return "; ".join(f"{change} ({change.why})" for change in changes)


def _pods_stopped(node_plan: NodePlan) -> str:
    return f"; this stops {count(node_plan.pods_stopped, 'pod')}" if node_plan.pods_stopped else ""


def change_events(plan: Plan, who: Callable[[], Author] = Author) -> Iterator[Event]:
    """`who` can cost a request, so it is asked only if a Node has changed."""
    changed = [node_plan for node_plan in plan.nodes if node_plan.applied and node_plan.writes]
    if len(changed) > MOST_EVENTS:
        names = some([node_plan.node.name for node_plan in changed])
        message = f"by {printable(credit(who()))}: changed {count(len(changed), 'Node')}: {names}"
        yield _event(None, NODES_CHANGED, message, changed[0].node.uid, changed[0].node.version)
    else:
        for node_plan in changed:
            message = _credited_writes(node_plan, who())
            yield _event(node_plan.node, NODE_CHANGED, message, node_plan.node.version)
    for prompt in plan.prompts:
        if prompt.applied:
            message = f"asked HCCM to update {prompt}"
            yield _event(prompt.service, TARGETS_PROMPTED, message, prompt.annotation)


def uncordon_events(old: Node, new: Node, installation: Installation) -> Iterator[Event]:
    """`kubectl uncordon` looks like the end of maintenance, but it does not lift a drain."""
    if old.cordoned and not new.cordoned and new.excluded and DRAIN in sources_of(new.owned, EXCLUDE):
        message = (
            "it is uncordoned, but still drained, so it gets no traffic from load balancers. Run "
            f"`{installation.labelprop('undrain', new.name)}`, or "
            f"`{installation.kubectl('label', 'node', new.name, f'{EXCLUDE.name}-')}`."
        )
        yield _event(new, STILL_DRAINED, message, new.version, warning=True)


def problem_events(plan: Plan, nodes: Mapping[str, Node], services: Iterable[Service]) -> Iterator[Event]:
    by_name = {service.name: service for service in services}
    by_reason = defaultdict(list)
    for problem in (*plan.all_problems(), *_braked_nodes(plan), *_on_held_nodes(plan, nodes)):
        if about := nodes.get(problem.node) or by_name.get(problem.service):
            by_reason[problem.reason].append((about, problem))
    for reason, found in by_reason.items():
        warning = reason.severity is not Severity.NOTICE or reason is Reason.AFFECTS_WORKLOAD
        if len(found) > MOST_EVENTS:
            message = f"{len(found)} problems such as {found[0][1]}"
            tripped = _tripped_at(plan) if reason is Reason.BRAKED else ""
            yield _event(None, reason, message, *filter(None, [str(tripped)]), warning=warning)
        else:
            for about, problem in found:
                # Each harmful patch has its own Event. Any other problem has one for as long as it lasts.
                once = [about.version] if reason is Reason.AFFECTS_WORKLOAD else []
                yield _event(about, reason, problem.message, problem.subject, *once, warning=warning)


def _tripped_at(plan: Plan) -> float:
    return plan.latch.since if plan.latch else 0


def _braked_nodes(plan: Plan) -> Iterator[Problem]:
    """The brake is one problem of the cluster, but people look for it on the Node."""
    holds = [problem for problem in plan.problems if problem.reason is Reason.BRAKED]
    if not holds:
        return
    braked = (p for p in plan.nodes if any(change.held is Reason.BRAKED for change in p.changes))
    for number, node_plan in enumerate(braked):
        if number > MOST_EVENTS:  # It will only be counted, for the summary.
            yield problem_on(node_plan.node, Reason.BRAKED, "")
            continue
        held = [change for change in node_plan.changes if change.held is Reason.BRAKED]
        advice = next(
            (f"{h.message}\nHeld on this Node: " for h in holds if node_plan.node.name in h.nodes), ""
        )
        text = "; ".join(map(str, held))
        subject = f"{_tripped_at(plan)} {text}"
        yield problem_on(node_plan.node, Reason.BRAKED, advice + text, subject)


def _on_held_nodes(plan: Plan, nodes: Mapping[str, Node]) -> Iterator[Problem]:
    for problem in (problem for problem in plan.problems if problem.reason is not Reason.BRAKED):
        for name in sorted(problem.nodes & nodes.keys()):
            yield problem_on(nodes[name], problem.reason, problem.message, problem.subject)


def _event(
    about: Node | Service | None, reason: str, message: str, *facts: str, warning: bool = False
) -> Event:
    """The same `facts` give the same name, so that the API server refuses a second copy."""
    digest = hashlib.sha256(repr((about.uid if about else "", str(reason), facts)).encode()).hexdigest()
    stem = about.name.rpartition("/")[2][:200].rstrip(".-") if about else "labelprop"
    return Event(f"{stem}.{digest[:16]}", about, str(reason), message[:_LONGEST_MESSAGE], warning)


def publish_outcome(world: World, plan: Plan, seen: Snapshot) -> None:
    """Publishes a command's changes and problems, once its pass has ended."""
    found = (*change_events(plan, world.author), *problem_events(plan, seen.nodes, seen.services))
    events = {event.name: event for event in found}
    if not seen.is_preview and (failure := publish(world.cluster, list(events.values()))):
        logger.warning("some Events were not written: {}", failure)


def publish(cluster: Cluster, events: Sequence[Event]) -> ApiFailure | None:
    """Returns the last failure. Only an API server that is down stops the rest."""

    def attempt(event: Event) -> ApiFailure | None:
        try:
            cluster.publish(event)
        except ApiFailure as failure:
            if failure.transient:
                raise
            return failure
        return None

    try:
        failures = [failure for failure in in_parallel(attempt, events, threads=4) if failure]
    except ApiFailure as failure:
        return failure
    return failures[-1] if failures else None
