"""The safety rules, each a function from a plan to a plan. The lists at the end give their order."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from labelprop.model.keys import EXCLUDE, Key
from labelprop.model.plan import Change, NodePlan, Plan, Role
from labelprop.model.policy import ANY_WORKLOAD, approval_for, in_force
from labelprop.model.problems import Reason
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.brake import brake_closures, brake_removals, mark_counted
from labelprop.safety.cordons import keep_a_cordoned_node_serving, let_a_cordoned_node_serve
from labelprop.safety.holds import is_applied_by_kops, keep_held_nodes_as_they_are, what_kops_does
from labelprop.safety.last_target import keep_last_target, keep_one_gated_node, takes_out
from labelprop.safety.workloads import ask_for_workloads, hold_harm

Rule = Callable[[Plan, Snapshot], Plan]


def approve(
    draft: NodePlan, seen: Snapshot, *, forced: bool | Collection[Key] = False, told: Collection[Key] = ()
) -> NodePlan:
    """Marks the changes that may pass the brake, and the workloads that each may harm.

    `forced` approves all keys, or some, whatever they harm. A key that a command was `told` to remove passes the brake.
    """
    if not (forced or told or seen.config.policy.approvals):
        return draft
    approvals = in_force(seen.config.policy.approvals, seen.now)

    def marked(change: Change) -> Change:
        if forced if isinstance(forced, bool) else change.key in forced:
            return change.marked(approved=True, harms=(ANY_WORKLOAD,))
        harms = approvals.get(approval_for(change.key, change.new), () if change.key in told else None)
        return change if harms is None else change.marked(approved=True, harms=harms)

    return replace(draft, changes=tuple(map(marked, draft.changes)))


def changes_that_need_the_lock(node_plan: NodePlan, seen: Snapshot) -> list[Change]:
    """Every edit, and whatever else can cost a load balancer a target. No other change is ever held for harm."""
    node = node_plan.node

    def needs_it(change: Change) -> bool:
        if change.role is Role.EDIT or (change.moves_exclusion and node.excluded):
            return True
        if node.gated_from_start:
            return False
        return change.is_exclusion or any(takes_out(s.selector, node, change) for s in seen.services)

    return list(filter(needs_it, node_plan.writes))


def skip_failed_nodes(plan: Plan, seen: Snapshot) -> Plan:
    """Skips the Nodes whose patch has failed, so that no later rule counts on a change that will not be made."""
    failed = (p for p in plan.nodes if p.writes and p.node.name in seen.failed)
    return plan.amend(
        p.hold(Reason.WRITE_FAILED).report(Reason.WRITE_FAILED, seen.failed[p.node.name].message)
        for p in failed
    )


def yield_contested_keys(plan: Plan, seen: Snapshot) -> Plan:
    """Writing a key that someone keeps writing back only loads the API server."""

    def back_off(node_plan: NodePlan) -> NodePlan:
        name = node_plan.node.name
        fields = seen.installation.kubectl("get", "node", name, "-o", "yaml", "--show-managed-fields")
        contested = [change for change in node_plan.writes if change.key in seen.contested[name]]
        for change in contested:
            message = (
                f"{change.key} keeps being undone, so we back off. Some other controller rewrites it, or another "
                f"labelprop runs with another config. To see who writes: {fields}"
            )
            node_plan = node_plan.report(Reason.CONTESTED, message, str(change.key))
        return node_plan.mark(contested, held=Reason.CONTESTED)

    return plan.amend(back_off(p) for p in plan.nodes if p.node.name in seen.contested)


def wait_for_the_lock(plan: Plan, seen: Snapshot) -> Plan:
    """When the lock cannot be taken, only the changes that need none are made."""
    if not seen.no_lock:
        return plan
    held = {p.node.name: changes for p in plan.nodes if (changes := changes_that_need_the_lock(p, seen))}
    return plan.hold(held, seen.no_lock) if held else plan


def defer_what_needs_the_lock(plan: Plan, seen: Snapshot) -> Plan:
    return plan.amend(p.defer(changes_that_need_the_lock(p, seen)) for p in plan.nodes)


def keep_gate(plan: Plan, _: Snapshot) -> Plan:
    """A Node keeps its gate while any of its changes waits, except an exclusion, which no pod depends on."""

    def kept(node_plan: NodePlan) -> NodePlan:
        lifts = [change for change in node_plan.writes if change.key.is_gate]
        if reasons := [change.held for change in node_plan.changes if change.held and change.key != EXCLUDE]:
            return node_plan.mark(lifts, held=reasons[0])
        return node_plan.defer(lifts) if any(c.key != EXCLUDE for c in node_plan.deferred) else node_plan

    return plan.amend(kept(node_plan) for node_plan in plan.nodes if node_plan.node.gated)


def say_what_holds_mean(plan: Plan, _: Snapshot) -> Plan:
    """Drops the `Overwritten` notice of a held change, and warns if kops-controller will make the change anyway."""

    def amended(node_plan: NodePlan) -> NodePlan:
        held = [change for change in node_plan.changes if change.held]
        keys = {str(change.key) for change in held}
        node_plan = node_plan.without(lambda p: p.reason is Reason.OVERWRITTEN and p.subject in keys)
        for change in filter(is_applied_by_kops, held):
            node_plan = node_plan.report(Reason.KOPS_APPLIES, what_kops_does(change), str(change.key))
        return node_plan

    return plan.amend(amended(p) for p in plan.nodes if p.has_holds)


RULES = (
    # Whatever adds a change comes first, so that every other rule sees it.
    let_a_cordoned_node_serve,
    ask_for_workloads,
    # Next, what cannot be written at all. The later rules must not count on it.
    skip_failed_nodes,
    yield_contested_keys,
    wait_for_the_lock,
    # The brake must count every change that is due, so it comes before the rules that hold some of them.
    mark_counted,
    brake_removals,
    brake_closures,
    keep_held_nodes_as_they_are,
    # A Node that the brake holds goes on serving, so the load balancers come after it.
    keep_last_target,
    keep_held_nodes_as_they_are,
    keep_a_cordoned_node_serving,
    keep_gate,
    # Harm is judged last, on what will really be written.
    hold_harm,
    say_what_holds_mean,
)
"""For a pass, and for `label`, `taint` and `push`. The other lists keep this order."""

RULES_WITHOUT_LOCK = (
    skip_failed_nodes,
    yield_contested_keys,
    defer_what_needs_the_lock,
    keep_one_gated_node,
    keep_gate,
)
"""For joins and repairs, which wait neither for the pods, nor the load balancers, nor the memory."""

ADOPTION_RULES = (skip_failed_nodes, wait_for_the_lock)
"""An adoption changes no value, so it can only fail to be written."""

DRAIN_RULES = (skip_failed_nodes, wait_for_the_lock, keep_last_target)
"""A person chose the Nodes, so the brake has no say. An exclusion stops no pod."""

RELEASE_RULES = (
    ask_for_workloads,
    skip_failed_nodes,
    wait_for_the_lock,
    keep_last_target,
    keep_held_nodes_as_they_are,
    hold_harm,
)
"""`release --remove` asks for every key to go, so the brake has no say. Pods and traffic are still guarded."""


def guard(plan: Plan, seen: Snapshot, rules: Iterable[Rule] = RULES) -> Plan:
    for rule in rules:
        plan = rule(plan, seen)
    return plan
