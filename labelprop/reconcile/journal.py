"""What a pass has planned and written, across its rounds. Every applied change is reported, however the pass ends."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from labelprop.balancers.prompts import Verdict
from labelprop.model.plan import NodePlan, Plan, Prompt
from labelprop.model.problems import OF_ONE_PATCH, Problem, Reason
from labelprop.model.workloads import Impact, WorkloadName, harmed_first
from labelprop.planning.snapshot import Snapshot


@dataclass(frozen=True)
class Result:
    plan: Plan
    """The last plan, together with all that the pass has applied."""
    seen: Snapshot
    """The cluster as it is afterwards."""
    verdicts: Mapping[str, Verdict] | None = None
    """The verdict on each Service's targets. None when the pass did not look at them."""

    @property
    def services_in_step(self) -> int | None:
        return None if self.verdicts is None else sum(verdict.confirmed for verdict in self.verdicts.values())

    @property
    def look_again(self) -> float | None:
        """When HCCM should have acted on what is still pending."""
        return min(filter(None, (v.look_again for v in (self.verdicts or {}).values())), default=None)


class Journal:
    def __init__(self) -> None:
        self.failed: dict[str, Problem] = {}
        """The Nodes whose patch has failed. The pass does not try them again."""
        self.conflicts: Counter[str] = Counter()
        self.verdicts: Mapping[str, Verdict] | None = None
        self.writes = 0
        """How many patches, prompts and edits of servers have been made."""
        self._plan = Plan()
        self._prompts: list[Prompt] = []
        self._patched: dict[str, NodePlan] = {}
        self._patched_since_plan: set[str] = set()
        self._impact: dict[WorkloadName, Impact] = {}

    def planned(self, plan: Plan) -> None:
        self._plan = plan
        self._patched_since_plan.clear()

    def report(self, problems: Iterable[Problem]) -> None:
        self._plan = self._plan.amend(problems=problems)

    def patched(self, node_plan: NodePlan) -> None:
        """Notes a patch of the last plan, which was applied or has failed."""
        name = node_plan.node.name
        if not self._patched_since_plan:  # A later plan no longer shows the impact of what is written now.
            self._impact = {impact.workload: impact for impact in self._plan.impact} | self._impact
        earlier = self._patched.get(name)
        self._patched[name] = _followed_by(earlier, node_plan) if earlier else node_plan
        self._patched_since_plan.add(name)
        self.writes += node_plan.applied

    def prompted(self, prompt: Prompt) -> None:
        self._prompts.append(prompt)
        self.writes += 1

    @property
    def plan(self) -> Plan:
        """The last plan, with what became of each Node that the pass has patched."""
        nodes = {node_plan.node.name: node_plan for node_plan in self._plan.nodes}
        for name, patched in self._patched.items():
            is_final = name in self._patched_since_plan or name in self.failed or name not in nodes
            nodes[name] = patched if is_final else _followed_by(patched, nodes[name])
        impact = {impact.workload: impact for impact in self._plan.impact} | self._impact
        return replace(
            self._plan,
            nodes=tuple(nodes[name] for name in sorted(nodes)),
            impact=tuple(sorted(impact.values(), key=harmed_first)),
        )

    def result(self, seen: Snapshot, problems: Iterable[Problem]) -> Result:
        verdicts = (self.verdicts or {}).values()
        unsent = (verdict.prompt for verdict in verdicts if verdict.prompt and not verdict.prompt.applied)
        of_targets = (problem for verdict in verdicts for problem in verdict.problems)
        plan = replace(self.plan, prompts=(*self._prompts, *unsent))
        return Result(plan.amend(problems=[*problems, *of_targets]), seen, self.verdicts)


def _followed_by(earlier: NodePlan, later: NodePlan) -> NodePlan:
    """One account of a Node that has had two plans, such as its first keys and then an edit."""
    if not earlier.applied:
        return later
    if not later.applied:
        later = later.hold(Reason.WRITE_FAILED)
    keys = {change.key for change in later.changes}
    # A key that was only adopted, so that it could be removed next, is shown as that removal.
    made = (change for change in earlier.writes if change.old != change.new or change.key not in keys)
    told = (problem for problem in earlier.problems if problem.reason in OF_ONE_PATCH)
    return replace(
        later,
        node=earlier.node,
        changes=(*made, *later.changes),
        problems=(*told, *later.problems),
        applied=True,
        pods_stopped=earlier.pods_stopped + later.pods_stopped,
    )
