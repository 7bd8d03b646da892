"""Why `label`, `taint` or `push` must write nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from labelprop.commands.edit.labelling import Labelling
from labelprop.model import kops
from labelprop.model.budget import HOUR, RESERVE, Quota, pages
from labelprop.model.installation import Installation
from labelprop.model.keys import Key
from labelprop.model.objects import Node, Server
from labelprop.model.ownership import CORDON, DRAIN, describe, rank, readable_claims, sources_of
from labelprop.model.plan import NodePlan, Plan, Written, problem_on
from labelprop.model.policy import how_to_allow, is_startup_taint
from labelprop.model.problems import OF_ONE_PATCH, Problem, Reason
from labelprop.model.text import count, format_duration, printable, quote, some
from labelprop.planning.desired import desired_for
from labelprop.planning.diff import is_control_plane, under_other_prefix, why_taint_stays
from labelprop.planning.snapshot import Snapshot


class Refused(Exception):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        """What the edit would have done, and why it is refused."""


def judged(job: Labelling, seen: Snapshot, refused: Iterable[Problem] = ()) -> Plan:
    """The plan for the Nodes, as if the servers had been written. Raises if any of the edit would not be made."""
    preview = job.preview(seen)
    obstacles = [*job.refused, *refused, *_refusals(job, preview, seen)]
    if obstacles or job.is_held_in(preview) or seen.fleet.failure:
        raise Refused(as_refused(preview, obstacles))
    return preview


def _refusals(job: Labelling, preview: Plan, seen: Snapshot) -> Iterator[Problem]:
    """A problem for each edit that would not take effect. A held edit has its problem in the plan already."""
    plans = {node_plan.node.name: node_plan for node_plan in preview.nodes}
    for name, server in job.servers.items():
        if name not in seen.nodes:
            continue
        node_plan = plans.get(name) or NodePlan(seen.nodes[name])
        for subject, message in _of_node(job, node_plan, server, seen):
            yield Problem(Reason.EDIT_REFUSED, message, subject, name, server.id)


def unaffordable(servers: int, fleet_size: int, quota: Quota | None) -> Iterator[Problem]:
    """An edit that stopped halfway would leave the servers and the Nodes at odds, and the project without requests."""
    cost = 2 * servers + min(servers, pages(fleet_size))  # A read and a write for each, and the read-back.
    if servers and quota and cost > quota.above_reserve:
        wait = (cost - quota.above_reserve) * HOUR / quota.limit
        when = f", or wait about {format_duration(wait)}" if cost <= quota.limit * (1 - RESERVE) else ""
        message = (
            f"writing {count(servers, 'server')} would cost {cost} Hetzner requests. The project has "
            f"{quota.remaining} left, and {math.ceil(quota.limit * RESERVE)} of those are kept for HCCM and the CSI "
            f"driver. Choose fewer Nodes or groups{when}."
        )
        yield Problem(Reason.EDIT_REFUSED, message, "request limit")


def as_refused(preview: Plan, refused: Sequence[Problem]) -> Plan:
    """The preview with its refusals. It loses the problems that only a write makes true, or that a refusal repeats."""
    refused_keys = {(problem.node, problem.subject) for problem in refused}

    def is_dropped(problem: Problem) -> bool:
        if problem.reason is Reason.REFUSED:
            return (problem.node, problem.subject) in refused_keys
        return problem.reason in (*OF_ONE_PATCH, Reason.KOPS_APPLIES)

    nodes = tuple(plan.without(is_dropped) for plan in preview.nodes)
    return replace(preview, nodes=nodes, problems=(*preview.problems, *refused))


def what_was_written(written: Written, plan: Plan, *, dry_run: bool) -> Problem:
    """The last line about a refused edit. If the cluster changes, the refusal can come after some writes."""
    if dry_run:
        return Problem(Reason.EDIT_REFUSED, "a real run would be refused, and would write no server or Node.")
    places = {
        "server": [printable(edit.server.name) for edit in written.edits],
        "Node": [node_plan.node.name for node_plan in plan.nodes if node_plan.applied],
    }
    if not any(places.values()):
        return Problem(Reason.EDIT_REFUSED, "nothing was written, to any server or Node.")
    named = [f"{count(len(names), kind)} ({some(names, 20)})" for kind, names in places.items() if names]
    message = (
        f"stopped part of the way, after writing {' and '.join(named)}. The next pass brings each Node up to date "
        "with its server, unless a rule holds the change."
    )
    return Problem(Reason.EDIT_REFUSED, message)


def unreachable(node: Node, why: str, keys: Iterable[Key]) -> Problem:
    """The refusal for a Node that has no server to write to."""
    claims = readable_claims(node.owned)
    origins = [f" {key} comes from {describe(claims[key].sources[0])}." for key in keys if key in claims]
    return problem_on(node, Reason.EDIT_REFUSED, why + "".join(origins))


def _of_node(job: Labelling, plan: NodePlan, server: Server, seen: Snapshot) -> Iterator[tuple[str, str]]:
    is_unreadable = any(problem.reason is Reason.OWNERSHIP_UNREADABLE for problem in plan.problems)
    if job.edits and (plan.node.paused or (is_unreadable and not plan.changes)):
        yield "", "labelprop leaves this Node alone, so the change could not reach it."
        return
    foreign = under_other_prefix(plan.node, job.config.codec) & server.labels.keys()
    if foreign and not job.config.exists:  # With a config, this may be a change of prefix that is under way.
        example = quote(min(foreign))
        yield "", f"server label {example} has another prefix than the default. Give the cluster's --config."
        return
    selector = job.config.server_selector
    if not selector.matches(job.edit(server).labels):
        yield "", f"its server would no longer match hetzner.labelSelector ({selector.text})."
    held = {change.key for change in plan.changes if change.held}
    after = plan.after()
    for key in job.edits:
        why = _against_writing(job, plan.node, server, key)
        if not (why or key in held or job.is_done_on(after, key)):
            why = _why_it_stays(job, after, server, key, seen.installation)
        if why:
            yield str(key), why


def _against_writing(job: Labelling, node: Node, server: Server, key: Key) -> str | None:
    if job.edits[key] is not None:
        if is_startup_taint(key):
            return f"{key.name} is a start-up taint. Let the kubelet register the Node with it instead."
        if refusal := job.config.policy.refusal(key) or kops.refusal(key, server.labels):
            return refusal
    by_kops = kops.PREFIX + key.name
    touches_kops = not key.effect and server.labels.get(by_kops) != job.edit(server).labels.get(by_kops)
    if touches_kops and kops.depends_on(key, control_plane=is_control_plane(node, server)):
        return f"{key} comes from kops, which depends on it. Change it in the instance group."
    for source in sources_of(node.owned, key):
        if source in server.labels and not job.config.codec.key_for(source):
            fix = "Give the config that has its alias or prefix."
            return f"{key} comes from {describe(source)}, which this config cannot read. {fix}"
    return None


def _why_it_stays(job: Labelling, after: Node, server: Server, key: Key, installation: Installation) -> str:
    claim = readable_claims(after.owned).get(key)
    value = job.edits[key]
    sources = claim.sources if claim else ()
    if wanted := job.wanted(after.name, job.edited(server)).get(key):
        sources = (*sources, *wanted.sources)
    if DRAIN in sources:
        return f"{key} comes from a drain. Lift it with `{installation.labelprop('undrain', after.name)}`."
    if CORDON in sources:
        return f"{key} comes from a cordon. Lift it with `{installation.kubectl('uncordon', after.name)}`."
    if source := next((source for source in sources if rank([source])), None):
        return f"{key} comes from {describe(source)} in the config. Remove it there."
    misspelt = desired_for(after, job.edited(server), job.config).misspelt
    if claim and key.is_taint and misspelt:
        return why_taint_stays(key, misspelt[0])
    if job.config.policy.protects(key):
        return how_to_allow(key)
    by_hand = installation.kubectl(key.kind, "node", after.name, f"{key}-")
    kept = ", and policy.existing keeps it" if wanted and value is not None else ""
    if key in job.spelled(server) and not kept:  # After kubectl alone, the next pass would put it back.
        return (
            f"{key} was set by someone else, and its server has it too. To remove both, run `{by_hand}`, "
            "and then this command again."
        )
    return f"{key} was set by someone else{kept}. To remove it all the same: {by_hand}"
