"""What a DaemonSet does to the Nodes that it gains, and other harm that no lost Node explains.

Each case is an offline plan of a few Nodes with 4 CPUs each. `tests/judge` asks the real scheduler about such cases.
"""

import json
from dataclasses import dataclass, field

import pytest

from tests.testbed.bed import labelprop
from tests.testbed.kube import GATE, node_json
from tests.testbed.workloads import REQUIRED, Workloads, pod_spec, template

HOST = "kubernetes.io/hostname"
ENABLE_LB = "svccontroller.k3s.cattle.io/enablelb"
AGENT = {"agent": "on"}
DB = {"pool": "db"}
CRITICAL = {"priorityClassName": "system-node-critical"}
CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}


@dataclass
class Node:
    """Our keys as the Node has them now, and the edit of its server. A key that ends in `:EFFECT` is a taint."""

    keys: dict = field(default_factory=dict)
    edit: dict = field(default_factory=dict)
    ready: bool = True
    cordoned: bool = False
    joining: bool = False


def server_label(key):
    name, _, effect = key.partition(":")
    return "lp/enablelb" if key == ENABLE_LB else f"lp-{effect.lower()}.{name}" if effect else f"lp.{name}"


def saved_node(number, name, node):
    keys = {} if node.joining else node.keys | {"site": "one"}
    labels = {key: value for key, value in keys.items() if ":" not in key}
    taints = [key.replace(":", f"={value}:") for key, value in keys.items() if ":" in key]
    taints += [GATE] * node.joining + ["node.kubernetes.io/unschedulable:NoSchedule"] * node.cordoned
    claims = {key: {"value": value, "from": [server_label(key)]} for key, value in keys.items()}
    owned = {"labelprop/owned": json.dumps({"version": 1, "keys": claims})} if keys else {}
    saved = node_json(name, f"hcloud://{number}", labels | {HOST: name}, taints, owned, node.ready)
    saved["spec"]["unschedulable"] = node.cordoned
    saved["status"]["allocatable"] = {"cpu": "4", "pods": "110"}
    return saved


def saved_server(number, name, node):
    keys = node.keys | {"site": "one"} | node.edit
    labels = {server_label(key): value for key, value in keys.items() if value is not None}
    return {"id": number, "name": name, "labels": labels}


class Verdict:
    def __init__(self, result):
        assert result.code in (0, 1), result.err
        self.said = result.err
        self.held = {(c["node"], c["key"]) for c in result.json["changes"] if c["held"]}
        self.harm = {entry["name"]: entry["harm"] for entry in result.json["impact"]}
        self.harmed = {name: harm for name, harm in self.harm.items() if harm}
        self.stopped = {e["name"]: e["podsStopped"] for e in result.json["impact"] if e["podsStopped"]}


@pytest.fixture
def files(save):
    def files(workloads, nodes):
        numbered = [(number, *entry) for number, entry in enumerate(nodes.items(), 1)]
        items = [saved_node(*entry) for entry in numbered] + [item for w in workloads for item in w]
        config = f"policy: {{noExecute: true, maxDisrupted: 100%}}\nmappings: {{enablelb: {ENABLE_LB}}}"
        return [
            *("--config", save(config)),
            *("--servers", save(json.dumps([saved_server(*entry) for entry in numbered]), "servers")),
            *("--nodes", save(json.dumps({"kind": "List", "items": items}), "nodes")),
        ]

    return files


@pytest.fixture
def plan(files):
    return lambda *workloads, **nodes: Verdict(labelprop("plan", "-o", "json", *files(workloads, nodes)))


def needs(selector=None, cpu=0, port=None, **more):
    ports = [{"containerPort": port, "hostPort": port}] if port else []
    container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": str(cpu)}}, "ports": ports}
    return pod_spec(selector, **more) | {"containers": [container]}


def workload(kind, name, nodes, spec, labels=None, **more):
    """It has a pod on each of these Nodes, whose names are single letters."""
    body = template(name, spec, replicas=len(nodes), **more)["spec"]
    metadata = {"name": name, "namespace": "shop", "labels": labels or {}}
    items = [{"kind": kind, "metadata": metadata, "spec": body}] if kind != "Job" else []
    owner = {"kind": kind, "name": name, "controller": True}
    for number, node in enumerate(nodes):
        of_pod = {"name": f"{name}-{number}", "labels": {"app": name}, "ownerReferences": [owner]}
        items.append({"kind": "Pod", "metadata": metadata | of_pod, "spec": spec | {"nodeName": node}})
    return items


def daemon_set(name, nodes, spec, **more):
    return workload("DaemonSet", name, nodes, spec, **more)


def app(name, nodes, spec):
    return workload("StatefulSet", name, nodes, spec)


def tolerating(*keys):
    return [{"key": key, "operator": "Exists"} for key in keys]


def agent(nodes="", **fields):
    return daemon_set("agent", nodes, needs(AGENT, **fields))


ARRIVES = {
    # What the agent needs, what the database needs, and the harm to the database, which has no other Node.
    "with room to spare": ({"cpu": 1, **CRITICAL}, {"cpu": 3}, None),
    "critical, with no room": ({"cpu": 2, **CRITICAL}, {"cpu": 3}, "stopped"),
    "critical, with its port taken": ({"port": 80, **CRITICAL}, {"port": 80}, "stopped"),
    "critical, on another port": ({"port": 81, **CRITICAL}, {"port": 80}, None),
    "too large for the empty Node": ({"cpu": 5, **CRITICAL}, {"cpu": 3}, None),
    "of equal priority, with no room": ({"cpu": 2}, {"cpu": 3}, "stranded"),
    "of equal priority, with its port taken": ({"port": 80}, {"port": 80}, "stranded"),
    "beside a pod that we cannot interpret": ({"cpu": 2}, {"cpu": 3, **CLAIMS}, "stranded"),
}


@pytest.mark.parametrize("cordoned", [False, True], ids=["open", "cordoned"])
@pytest.mark.parametrize(("of_agent", "of_db", "harm"), ARRIVES.values(), ids=ARRIVES)
def test_a_daemon_set_that_a_label_brings_is_placed_first(plan, of_agent, of_db, harm, cordoned):
    db = app("db", "a", needs(DB, **of_db))

    verdict = plan(agent(**of_agent), db, a=Node(DB, AGENT, cordoned=cordoned), b=Node({}, AGENT))

    assert verdict.harm == {"agent": None} | ({"db": harm} if harm else {})
    assert verdict.held == ({("a", "agent")} if harm else set())
    assert ("DaemonSet shop/agent would take its place on a)" in verdict.said) == (
        bool(harm) and "resourceClaims" not in of_db
    )
    assert ("Make room on a for the DaemonSet's new pod" in verdict.said) == bool(harm)
    assert "Move the workload" not in verdict.said


@pytest.mark.parametrize("more", [{}, CLAIMS], ids=["plain", "with claims"])
def test_a_lifted_taint_brings_a_daemon_set_too_and_only_that_edit_is_held(plan, more):
    logs = daemon_set("logs", "b", needs(cpu=2, **CRITICAL, **more))
    db = app("db", "a", needs(cpu=3, tolerations=[{"operator": "Exists"}]))

    verdict = plan(
        logs, db, a=Node({"old:NoSchedule": "x"}, {"old:NoSchedule": None, "rack": "r1"}), b=Node()
    )

    assert verdict.stopped == {"db": 1}
    assert verdict.held == {("a", "old")}


def test_a_class_that_never_preempts_stops_no_pod(plan):
    polite = {
        "kind": "PriorityClass",
        "metadata": {"name": "polite"},
        "value": 9,
        "preemptionPolicy": "Never",
    }
    web = app("web", "a", needs(cpu=3))

    verdict = plan([polite], agent(cpu=2, priorityClassName="polite"), web, a=Node({}, AGENT), b=Node())

    assert verdict.harm == {"agent": None}


VICTIMS = {
    # The CPUs and priority of x and of y, and the pods that are stopped. The agent needs 2 CPUs.
    "the lower priority goes": ((2, 5), (2, 1), {"y": 1}),
    "a small pod is spared if a large one must go anyway": ((3, 5), (1, 1), {"x": 1}),
    "a priority below zero is there to be preempted": ((2, 0), (2, -1), {}),
    "unless its room is not enough": ((3, 0), (1, -1), {"x": 1}),
    "nothing goes if that would not help": ((3, 2_000_001_000), (1, 0), {}),
}


@pytest.mark.parametrize(("x", "y", "stopped"), VICTIMS.values(), ids=VICTIMS)
def test_victims_are_chosen_as_the_scheduler_does(plan, x, y, stopped):
    apps = [app(name, "a", needs(cpu=cpu, priority=p)) for name, (cpu, p) in {"x": x, "y": y}.items()]

    verdict = plan(agent(cpu=2, **CRITICAL), *apps, a=Node({}, AGENT), b=Node())

    assert verdict.stopped == stopped
    assert verdict.harmed == dict.fromkeys(stopped, "stopped")


def test_the_room_of_a_preempted_placeholder_goes_to_the_new_pod(plan):
    placeholder = workload("Job", "spare", "a", needs(cpu=2, priority=-1))

    verdict = plan(agent(cpu=2), placeholder, app("db", "a", needs(DB, cpu=2)), a=Node(DB, AGENT))

    assert verdict.harm == {"agent": None}


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_a_priority_below_zero_does_not_excuse_leaving_a_workload_no_place(plan, kind):
    batch = workload(kind, "batch", "a", needs(cpu=3, priorityClassName="low", priority=-1))
    low = {"kind": "PriorityClass", "metadata": {"name": "low"}, "value": -1}

    verdict = plan([low], agent(cpu=2), batch, a=Node({}, AGENT))

    assert verdict.stopped == {}
    assert verdict.harmed == {"batch": "stranded"}


@pytest.mark.parametrize("name", ["api", "web"])
def test_whichever_pod_restarts_first_may_lose_its_place(plan, name):
    apps = app("db", "a", needs(DB, cpu=2)), app(name, "a", needs(cpu=2))

    assert plan(agent(cpu=1), *apps, a=Node(DB, AGENT), b=Node()).harmed == {"db": "stranded"}


def test_the_hold_covers_only_the_nodes_where_the_new_pod_costs_a_place(plan):
    apps = app("db", "ab", needs(DB, cpu=2, port=5432)), workload("Job", "load", "b", needs(cpu=2))

    verdict = plan(agent(cpu=1), *apps, a=Node(DB, AGENT), b=Node(DB, AGENT))

    assert verdict.held == {("b", "agent")}


def test_a_harmless_arrival_is_not_held_with_a_harmful_edit(plan):
    db = app("db", "ab", needs(DB, cpu=3))

    verdict = plan(agent(cpu=1), db, a=Node(DB, {"pool": "web"}), b=Node(DB, AGENT))

    assert verdict.held == {("a", "pool")}


def test_arrivals_on_one_server_at_a_time_are_held_where_they_become_harm(plan):
    apps = agent(cpu=2), app("db", "a", needs(DB, cpu=3))
    assert plan(*apps, a=Node(DB, AGENT), b=Node(DB)).held == set()

    # The agent's pod now waits for room on a.
    assert plan(*apps, a=Node(DB | AGENT), b=Node(DB, AGENT)).held == {("b", "agent")}
    assert plan(*apps, a=Node(DB | AGENT), b=Node(DB, {"pool": "web"})).held == {("b", "pool")}


def test_a_workload_whose_pod_is_restarting_still_needs_its_place(plan):
    owner_only = app("db", "a", needs(DB, cpu=3))[:1]

    assert plan(agent(cpu=2, **CRITICAL), owner_only, a=Node(DB, AGENT)).harmed == {"db": "stranded"}


@pytest.mark.parametrize("pods", ["a", ""], ids=["running", "restarting"])
@pytest.mark.parametrize(("priority", "harm"), [({}, "stranded"), (CRITICAL, "stopped")])
def test_a_daemon_set_can_lose_its_port_to_another(plan, priority, harm, pods):
    proxy = daemon_set("proxy", pods, needs(port=80))

    assert plan(agent(port=80, **priority), proxy, a=Node({}, AGENT)).harmed == {"proxy": harm}


def test_a_pod_that_outlasted_a_taint_is_not_placed_twice(plan):
    logs = daemon_set("logs", "ab", needs(cpu=1, **CRITICAL))
    lifted = Node(DB | {"repair:NoSchedule": "x"}, {"repair:NoSchedule": None})
    apps = app("db", "a", needs(DB, cpu=3)), app("web", "b", needs({"tier": "web"}, cpu=3))
    assert plan(logs, *apps, a=lifted, b=Node({"tier": "web"})).harmed == {}

    lifted.edit |= {"tier": "web"}
    assert plan(logs, apps[1], a=lifted, b=Node({"tier": "web"}, {"tier": "old"})).harmed == {}


def test_a_joining_nodes_keys_are_never_held(plan):
    db = app("db", "a", needs(cpu=3))

    assert plan(agent(cpu=2, **CRITICAL), db, a=Node({}, AGENT, joining=True)).held == set()


LEAVES = Node(AGENT, {"agent": None})
MOVES = {
    # The Node that it gains, what runs there, and why its new pod could not start.
    "to a free Node": (Node({}, AGENT), [], None),
    "to a cordoned Node": (Node({}, AGENT, cordoned=True), [], None),
    "to a Node that is down": (Node({}, AGENT, ready=False), [], "b (it is not ready)"),
    "to a taken port": (Node({}, AGENT), workload("Job", "x", "b", needs(port=80)), "b (the host port 80"),
    "to a full Node": (Node({}, AGENT), workload("Job", "x", "b", needs(cpu=4)), "b (too little cpu"),
    "to a placeholder's room": (Node({}, AGENT), workload("Job", "x", "b", needs(cpu=4, priority=-1)), None),
}


@pytest.mark.parametrize(("gained", "there", "reason"), MOVES.values(), ids=MOVES)
def test_a_daemon_set_only_moves_if_its_new_pod_could_start(plan, gained, there, reason):
    verdict = plan(agent("a", cpu=1, port=80), there, a=LEAVES, b=gained)

    assert verdict.held == ({("a", "agent")} if reason else set())
    assert not reason or f"1 pod would be deleted; its new pod could not start on {reason}" in verdict.said


def test_a_daemon_set_may_move_between_nodes_that_are_down(plan):
    a = Node(AGENT, {"agent": None}, ready=False)

    assert plan(agent("a"), a=a, b=Node({}, AGENT, ready=False)).held == set()


def test_a_pod_that_never_left_does_not_make_up_for_one_that_is_deleted(plan):
    reopened = Node(AGENT | {"repair:NoSchedule": "x"}, {"repair:NoSchedule": None})

    assert plan(agent("ab"), a=LEAVES, b=reopened).held == {("a", "agent")}


def test_a_daemon_set_keeps_its_last_node_that_is_up(plan):
    closed = Node(AGENT, {"repair:NoSchedule": "x"})

    assert plan(agent("a"), a=closed, b=Node(AGENT, ready=False)).harmed == {"agent": "stranded"}


def test_two_daemon_sets_may_swap_nodes_and_a_port(plan):
    blue, green = {"edge": "blue"}, {"edge": "green"}
    both = daemon_set("blue", "a", needs(blue, port=80)), daemon_set("green", "b", needs(green, port=80))

    assert plan(*both, a=Node(blue, green), b=Node(green, blue)).harm == {"blue": None, "green": None}


def test_a_move_whose_arrival_is_held_keeps_its_old_node_too(plan):
    verdict = plan(agent("a", cpu=2, **CRITICAL), app("db", "b", needs(cpu=3)), a=LEAVES, b=Node({}, AGENT))

    assert verdict.held == {("a", "agent"), ("b", "agent")}


ENABLE_LB_EDITS = {
    # The values for a, b and c, and how many of the three pods k3s would delete.
    "the first false": (["false", None, None], 3),
    "the first true": (["true", None, None], 2),
    "true on all at once": (["true", "true", "true"], 0),
}


@pytest.mark.parametrize(("values", "deleted"), ENABLE_LB_EDITS.values(), ids=ENABLE_LB_EDITS)
def test_the_first_enablelb_label_gives_service_lb_a_selector(plan, values, deleted):
    svclb = daemon_set("svclb", "abc", needs(), labels={"svccontroller.k3s.cattle.io/nodeselector": "false"})
    nodes = {name: Node({}, {ENABLE_LB: value}) for name, value in zip("abc", values, strict=True)}

    verdict = plan(svclb, daemon_set("other", "abc", needs()), **nodes)

    assert verdict.stopped == ({"svclb": deleted} if deleted else {})
    assert verdict.held == ({("a", ENABLE_LB)} if deleted else set())


@pytest.mark.parametrize(("strategy", "is_reported"), [("RollingUpdate", True), ("Recreate", False)])
def test_a_rollout_that_loses_its_spare_node_is_reported_and_not_held(files, strategy, is_reported):
    edge = workload("Deployment", "edge", "ab", needs(DB, port=80), strategy={"type": strategy})

    result = labelprop("plan", *files([edge], {"a": Node(DB), "b": Node(DB), "c": Node(DB, {"pool": "web"})}))

    assert result.code == 0
    report = "shop/edge its next rolling update would have no place for its extra pod: the host port 80"
    assert (report in " ".join(result.out.split())) == is_reported


@pytest.mark.parametrize("spare_nodes", ["", "cd"], ids=["it has none today", "it keeps one"])
def test_a_rollout_is_not_reported_if_the_edit_makes_no_difference_to_it(plan, spare_nodes):
    edge = workload("Deployment", "edge", "ab", needs(DB, port=80))
    busy = workload("Job", "busy", "e", needs(port=80))
    nodes = {name: Node(DB) for name in f"ab{spare_nodes}"}

    assert plan(edge, busy, **nodes, e=Node(DB, {"pool": "web"})).harm == {}


def test_an_arrival_that_takes_a_rollouts_spare_room_is_reported(plan):
    web = workload("Deployment", "web", "a", needs(cpu=2))

    assert plan(agent(cpu=1), web, a=Node({}, AGENT)).harm == {"agent": None, "web": None}


def test_a_rollout_needs_no_spare_node_if_its_pods_shun_only_their_own_revision(plan):
    def verdict(**more):
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}, **more}
        web = workload(
            "Deployment", "web", "a", needs(DB) | {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
        )
        web[0]["spec"]["paused"] = True
        web[1]["metadata"]["labels"]["pod-template-hash"] = "1"
        return plan(web, a=Node(DB), b=Node(DB, {"pool": "web"})).harm

    assert verdict() == {"web": None}
    assert verdict(matchLabelKeys=["pod-template-hash"]) == {}


OLD = {"old:NoSchedule": "db"}
RENAME = {"old:NoSchedule": None, "new:NoSchedule": "db"}
RENAMES = {
    # The edits of a and b, what the pod on a tolerates, and the Nodes that keep the old taint.
    "on both Nodes": (RENAME, RENAME, tolerating("old", "new"), ""),
    "on one server at a time": (RENAME, {}, tolerating("old", "new"), ""),
    "to another effect": ({"old:NoSchedule": None, "old:NoExecute": "db"}, {}, tolerating("old"), ""),
    "to a taint that it tolerates only as it does all": (RENAME, RENAME, tolerating("old", ""), "ab"),
    "to a mere wish": (
        {"old:NoSchedule": None, "new:PreferNoSchedule": "db"},
        {},
        tolerating("old", "new"),
        "a",
    ),
    "on another Node only": ({"old:NoSchedule": None}, RENAME, tolerating("old", "new"), "a"),
}


@pytest.mark.parametrize(("of_a", "of_b", "tolerations", "kept"), RENAMES.values(), ids=RENAMES)
def test_a_renamed_taint_exposes_nothing(plan, of_a, of_b, tolerations, kept):
    verdict = plan(app("db", "a", needs(tolerations=tolerations)), a=Node(OLD, of_a), b=Node(OLD, of_b))

    assert verdict.harmed == ({"db": "exposed"} if kept else {})
    assert verdict.held == {(node, "old") for node in kept}


@pytest.mark.parametrize(("kind", "harmed"), [(app, {"db": "exposed"}), (daemon_set, {})])
def test_a_daemon_set_is_not_exposed(plan, kind, harmed):
    verdict = plan(kind("db", "a", needs(tolerations=tolerating("old"))), a=Node(OLD, dict.fromkeys(OLD)))

    assert verdict.harmed == harmed


@pytest.mark.parametrize(("tolerated", "harmed"), [("gpu", {}), ("another", {"train": "stranded"})])
def test_a_taint_harms_what_we_cannot_interpret_only_if_it_is_not_tolerated(plan, tolerated, harmed):
    train = app("train", "a", needs(tolerations=tolerating(tolerated), **CLAIMS))

    assert plan(train, a=Node({}, {"gpu:NoSchedule": "x"}), b=Node()).harmed == harmed


def test_sync_holds_an_arrival_until_it_is_approved_and_never_on_a_young_node(bed):
    shop = Workloads(bed)
    server = bed.add("a", {"lp.pool": "db"})
    bed.sync()
    bed.add("young", {"lp.agent": "on"})
    shop.owner("DaemonSet", "agent", needs(AGENT, port=80, **CRITICAL))
    for node in ("a", "young"):
        shop.pod(f"proxy-{node}", node, needs(port=80))
    server.labels["lp.agent"] = "on"

    assert "Pod shop/proxy-a (1 pod would be evicted; DaemonSet shop/agent" in bed.sync(code=1).err
    assert bed.kube.having("agent") == ["young"]
    bed.sync("--approve", "agent=on")
    assert bed.kube.having("agent") == ["a", "young"]
