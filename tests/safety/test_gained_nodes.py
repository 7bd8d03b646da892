"""Harm that comes with no Node lost and no DaemonSet: from a spread's domains, and from pods that wait for a Node."""

import pytest

from tests.safety.test_arrivals import DB, HOST, Node, app, daemon_set, files, needs, plan, workload  # noqa: F401
from tests.testbed.workloads import REQUIRED

# ruff: noqa: F811 (fixtures are imported by name)

CLOSED = {"closed:NoSchedule": "x"}
OPEN = {"closed:NoSchedule": None}
URGENT = {"urgent": "on"}


def spread_over_racks(nodes, **more):
    spread = {
        "topologyKey": "rack",
        "labelSelector": {"matchLabels": {"app": "db"}},
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "nodeAffinityPolicy": "Ignore",
        **more,
    }
    return app("db", nodes, needs(DB) | {"topologySpreadConstraints": [spread]})


def test_a_lifted_taint_is_held_only_where_it_adds_a_domain_to_a_spread(plan):
    nodes = {"a": Node(DB | {"rack": "1"}), "b": Node(CLOSED | {"rack": "2"}, OPEN), "c": Node(CLOSED, OPEN)}

    verdict = plan(spread_over_racks("aa"), **nodes)

    assert verdict.harmed == {"db": "stranded"}
    assert verdict.held == {("b", "closed")}


def test_a_taint_is_held_where_it_leaves_a_spread_too_few_domains(plan):
    elsewhere = app("db", "b", needs())[1]
    elsewhere["metadata"] |= {"name": "debug", "ownerReferences": []}
    nodes = {"a": Node(DB | {"rack": "1"}), "b": Node({"rack": "2"}, CLOSED), "c": Node()}

    verdict = plan(spread_over_racks("aa", minDomains=2), [elsewhere], **nodes)

    assert verdict.harmed == {"db": "stranded"}
    assert verdict.held == {("b", "closed")}


def waiting(number=1, **fields):
    return workload("Job", "urgent", [""] * number, needs(URGENT, **fields))


NEVER = {"preemptionPolicy": "Never"}
WAITS = {
    # The waiting pods, and the harm to a database of priority 0 that has 2 of the CPUs of its only Node.
    "with room": (waiting(cpu=2, priority=1), None),
    "with room for the first only": (waiting(2, cpu=2, priority=1), "stopped"),
    "with no room": (waiting(cpu=3, priority=1), "stopped"),
    "with its port taken": (waiting(port=80, priority=1), "stopped"),
    "too large for the empty Node": (waiting(cpu=5, priority=1), None),
    "of equal priority": (waiting(cpu=3), None),
    "first in the queue, though it may not preempt": (waiting(cpu=3, priority=1, **NEVER), "stranded"),
}


@pytest.mark.parametrize(("urgent", "harm"), WAITS.values(), ids=WAITS)
def test_a_waiting_pod_that_gains_a_node_displaces_pods_of_lower_priority(plan, urgent, harm):
    verdict = plan(urgent, app("db", "a", needs(DB, cpu=2, port=80)), a=Node(DB, URGENT), b=Node())

    assert verdict.harmed == ({"db": harm} if harm else {})
    assert verdict.held == ({("a", "urgent")} if harm else set())


@pytest.mark.parametrize("other", [Node(URGENT), Node({}, URGENT)], ids=["that it had", "that it gains"])
def test_a_waiting_pod_preempts_nobody_if_another_node_has_room(plan, other):
    db = app("db", "a", needs(DB, cpu=2))

    assert plan(waiting(cpu=3, priority=1), db, a=Node(DB, URGENT), b=other).held == set()


@pytest.mark.parametrize(("companion", "harmed"), [("a", {"db": "stopped"}), ("b", {})])
def test_a_waiting_pod_preempts_only_near_the_pods_that_its_affinity_asks_for(plan, companion, harmed):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "cache"}}}
    spec = needs(URGENT, cpu=3, priority=1) | {"affinity": {"podAffinity": {REQUIRED: [term]}}}
    others = app("db", "a", needs(DB, cpu=2)), app("cache", companion, needs(priority=1))

    assert plan(workload("Job", "urgent", [""], spec), *others, a=Node(DB, URGENT), b=Node()).harmed == harmed


@pytest.mark.parametrize(("cpu", "harmed"), [(3, {}), (4, {"backup": "stranded"})])
@pytest.mark.parametrize("home", ["", "b"], ids=["waiting", "displaced"])
def test_pods_that_come_to_a_node_leave_a_sleeping_workload_its_last_place(plan, home, cpu, harmed):
    urgent = app("urgent", [home], needs(URGENT, cpu=cpu))
    backup = app("backup", "", needs(DB, cpu=1))
    nodes = {"a": Node(DB | URGENT), "b": Node(URGENT, {"urgent": None})} if home else {"a": Node(DB, URGENT)}

    verdict = plan(urgent, backup, **nodes)

    assert verdict.harmed == harmed
    assert verdict.held == ({(home or "a", "urgent")} if harmed else set())


def test_a_daemon_set_that_waits_in_vain_hides_no_harm(plan):
    low = {"kind": "PriorityClass", "metadata": {"name": "low"}, "value": -1}
    idler = daemon_set("idler", "", needs(cpu=4, priorityClassName="low"))
    agent = daemon_set("agent", "", needs(URGENT, cpu=4))

    verdict = plan([low], idler, agent, app("db", "a", needs(cpu=1)), a=Node({}, URGENT))

    assert verdict.harmed["db"] == "stranded"


def test_a_waiting_pod_takes_the_node_whose_pods_matter_least(plan):
    db = app("db", "a", needs(cpu=2))
    spare = workload("Job", "spare", "b", needs(cpu=2, priority=-1))

    assert plan(waiting(cpu=3, priority=1), db, spare, a=Node({}, URGENT), b=Node({}, URGENT)).held == set()


@pytest.mark.parametrize(("make", "harmed"), [(app, {}), (daemon_set, {"web": "stranded"})])
def test_a_pod_that_loses_its_turn_is_harmed_only_if_it_has_no_other_place(plan, make, harmed):
    web = make("web", "a", needs(cpu=2))

    assert plan(waiting(cpu=3, priority=1, **NEVER), web, a=Node({}, URGENT), b=Node()).harmed == harmed


@pytest.mark.parametrize(("cpu", "harmed"), [(1, {}), (2, {"db": "stranded"})])
@pytest.mark.parametrize("ready", [True, False], ids=["it is restarting", "its Node is down"])
def test_a_waiting_pod_leaves_a_place_for_one_of_lower_priority_that_waits_too(plan, ready, cpu, harmed):
    db = app("db", [""], needs(DB, cpu=3))

    verdict = plan(waiting(cpu=cpu, priority=1), db, a=Node(DB, URGENT, ready=ready), b=Node())

    assert verdict.harmed == harmed
    assert verdict.held == ({("a", "urgent")} if harmed else set())
