"""A pool with no Node shows no change in a preview, even if its label is misspelt. So we ask the pods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from labelprop.model.config import Config
from labelprop.model.groups import Group, GroupIndex
from labelprop.model.keys import Key
from labelprop.model.objects import Node, Server, Taint
from labelprop.model.plan import Plan
from labelprop.model.policy import Policy, WorkloadMode
from labelprop.model.problems import Problem, Reason
from labelprop.model.text import quote, some
from labelprop.model.workloads import DAEMON_SET, Choice, PodSpec
from labelprop.planning.desired import desired_for
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.workloads.fit import Layout


class _FirstNode(NamedTuple):
    """The Node that a pool would start with, as far as we can tell."""

    layout: Layout
    unknown: frozenset[str]
    """The labels, apart from protected ones, whose values only its server will show."""

    def admits(self, spec: PodSpec) -> bool:
        known = spec._replace(
            selection=self._known(spec.selection), volumes=self._known(spec.volumes), affinity=(), spread=()
        )
        return bool(self.layout.fitting(known))

    def _known(self, choices: Sequence[Choice]) -> tuple[Choice, ...]:
        return tuple(
            tuple(t._replace(labels=tuple(r for r in t.labels if self._knows(r.key))) for t in choice)
            for choice in choices
        )

    def _knows(self, name: str) -> bool:
        return name in self.layout.nodes[0].labels or not (
            name in self.unknown or Policy().protects(Key(name))
        )


def placeless_workloads(pools: Sequence[Group], plan: Plan, seen: Snapshot) -> Iterator[Problem]:
    """If some of these pools have no Node yet, warns of each workload that fits neither a Node nor such a pool."""
    config = seen.config
    # Without the servers, any pool would seem to be empty.
    if not seen.is_preview or config.policy.workloads is WorkloadMode.IGNORE or seen.fleet.failure:
        return
    if not (empty := _without_nodes(pools, seen)):
        return
    names = some([quote(pool.name) for pool in empty])
    workloads = seen.need_workloads()
    if workloads.failure:
        message = (
            f"we cannot tell whether pods would fit the groups with no Node ({names}): {workloads.failure}"
        )
        yield Problem(Reason.IMPACT_UNKNOWN, message, "groups")
        return
    if workloads.gap:
        yield Problem(Reason.IMPACT_UNKNOWN, workloads.gap)

    layout = Layout(list(plan.nodes_after(seen.nodes).values()))
    first_nodes = [_first_node(pool, config) for pool in (*empty, *_without_nodes(config.groups, seen))]
    for workload in sorted(workloads.all, key=lambda workload: workload.name):
        specs = {pods.spec for pods in workload.remade}
        if workload.name.kind == DAEMON_SET or not specs or any(map(layout.fitting, specs)):
            continue
        if not any(node.admits(spec) for node in first_nodes for spec in specs):
            message = (
                f"{workload.name} fits no Node, and no group that has no Node yet ({names}). "
                "Compare its node selector, affinity and tolerations with the groups' labels and taints."
            )
            yield Problem(Reason.NO_PLACE, message, workload.name.path)


def _without_nodes(pools: Sequence[Group], seen: Snapshot) -> list[Group]:
    index = GroupIndex(pools)
    empty = {pool.name: pool for pool in pools if pool.selects_any}
    for node in seen.nodes.values():
        if not empty:
            break
        server = seen.server_of(node)
        name, labels = (server.name, server.labels) if server else (node.name, None)
        for pool in index.selecting(name, labels, node.labels):
            empty.pop(pool.name, None)
    return list(empty.values())


def _first_node(pool: Group, config: Config) -> _FirstNode:
    """The config may give the Node more keys: by a `copy` rule, or by another group that selects the same servers."""
    terms = pool.selector.requirements if pool.selector else ()
    server = Server(0, next(iter(pool.patterns), ""), dict(term.label for term in terms if term.label))
    values = {key: want.value for key, want in desired_for(Node(""), server, config).wanted.items()}
    values |= {key: value for key, value, _ in pool.entries}
    values = {key: value for key, value in values.items() if not config.policy.protects(key)}
    labels = dict.fromkeys(pool.kops.role_labels if pool.kops else (), "")
    labels |= {key.name: value for key, value in values.items() if not key.effect}
    taints = tuple(Taint(key, value) for key, value in values.items() if key.is_taint)
    return _FirstNode(Layout([Node("", labels=labels, taints=taints)]), frozenset(config.facts.values()))
