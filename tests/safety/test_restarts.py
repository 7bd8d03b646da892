"""Could a workload start again after a change? Each case has the reason that the plan prints, or None if it could.

No scheduler runs here. `tests/judge` asks the real one about random cases of the same kinds.
"""

import pytest

from tests.testbed.kube import NODES, node_json
from tests.testbed.workloads import REQUIRED, RUNTIME_CLASSES, Workloads, pod_spec

HOST = "kubernetes.io/hostname"
GPU = "example.com/gpu"
DB = {"pool": "db"}
ON_A = [[("disk", "In", "a")]]
LEAVE_POOL = {"lp.pool": "web"}
LOSE_DISK = {"lp.disk": "gone"}
CLOSE = {"lp-noschedule.dedicated": "ci"}
EVICT = {"lp-noexecute.retired": "yes"}
NO_NODE = "no Node is left to it"


@pytest.fixture
def shop(bed):
    """The Nodes a and b of one pool, each with 4 CPUs and a disk of its own. Only a has a GPU."""
    bed.configure("policy: {noExecute: true}")
    for name, devices in (("a", {GPU: "1"}), ("b", {})):
        server = bed.servers[name] = bed.hetzner.add_server(name, {"lp.pool": "db", "lp.disk": name})
        node = node_json(name, f"hcloud://{server.id}", {HOST: name})
        node["status"]["allocatable"] = {"cpu": "4", "memory": "8Gi", "pods": "4", **devices}
        bed.kube.call("POST", NODES, node)
    bed.sync()
    return Workloads(bed)


def plan_for_a(bed, edit):
    bed.servers["a"].labels |= edit
    return bed.run("plan")


def assert_verdict(bed, edit, reason):
    result = plan_for_a(bed, edit)
    printed = " ".join(result.out.split())
    assert result.code == (1 if reason else 0), printed + result.err
    assert (reason or "") in printed


def running(shop, name, nodes, spec, kind="StatefulSet", **more):
    shop.owner(kind, name, spec, replicas=len(nodes), **more)
    for ordinal, node in enumerate(nodes):
        owner = (kind, name) if kind == "StatefulSet" else ("ReplicaSet", f"{name}-1")
        shop.pod(f"{name}-{ordinal}", node, spec, owner, labels={"app": name, "pod-template-hash": "1"})


def container(**fields):
    return {"containers": [{"name": "app", "image": "app", **fields}]}


def cpu(amount):
    return container(resources={"requests": {"cpu": amount}})


def port(**more):
    return container(ports=[{"containerPort": 80, "hostPort": 80, **more}])


def term(app, key=HOST):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}


def near(app):
    return {"affinity": {"podAffinity": {REQUIRED: [term(app)]}}}


def away_from(app, key=HOST):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(app, key)]}}}


def away_in(namespace):
    namespaces = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term("cache") | namespaces]}}}


def spread(**more):
    constraint = term("pg") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [constraint | more]}


def claim_template():
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"metadata": {"name": "data"}, "spec": spec}


@pytest.mark.parametrize(
    ("kind", "more", "reason"),
    [
        ("CronJob", {}, "its next run could not start"),
        ("Deployment", {"replicas": 0}, "no pod of it could start"),
        ("StatefulSet", {"replicas": 0}, "no pod of it could start"),
    ],
)
def test_a_workload_with_no_pod_is_judged_by_its_template_and_its_volume(bed, shop, kind, more, reason):
    shop.volume("data", ON_A)
    shop.owner(kind, "pg", pod_spec(DB, claim="data"), **more)

    assert_verdict(bed, CLOSE, f"{kind} shop/pg {reason}: {NO_NODE}")


def test_a_sleeping_stateful_set_needs_the_volume_of_each_former_pod(bed, shop):
    shop.volume("data-pg-0", [[("disk", "In", "b")]])
    shop.volume("data-pg-1", ON_A)
    shop.owner("StatefulSet", "pg", pod_spec(), replicas=0, volumeClaimTemplates=[claim_template()])

    assert_verdict(bed, LOSE_DISK, f"only 1 of 2 pods could start again: {NO_NODE}")


def test_a_runtime_class_adds_its_selector_to_a_template(bed, shop):
    scheduling = {"nodeSelector": {"disk": "a"}}
    bed.create(RUNTIME_CLASSES, {"metadata": {"name": "safe"}, "handler": "runsc", "scheduling": scheduling})
    shop.owner("CronJob", "backup", pod_spec(runtimeClassName="safe"))

    assert_verdict(bed, LOSE_DISK, f"its next run could not start: {NO_NODE}")


RETIRED = [{"key": "retired", "operator": "Exists"}]


@pytest.mark.parametrize(
    ("of_pod", "of_template", "reason"),
    [
        ([], RETIRED, "1 pod would be evicted"),
        (RETIRED, [], f"its pod could not start again: {NO_NODE}"),
        (RETIRED, RETIRED, None),
    ],
)
def test_eviction_goes_by_the_pod_and_a_restart_by_the_template(bed, shop, of_pod, of_template, reason):
    shop.owner("StatefulSet", "pg", pod_spec({"disk": "a"}, tolerations=of_template))
    shop.pod("pg-0", "a", pod_spec({"disk": "a"}, tolerations=of_pod), ("StatefulSet", "pg"))

    assert_verdict(bed, EVICT, reason)


INIT = {"name": "init", "image": "app", "resources": {"requests": {"cpu": "2"}}}
PORT_TAKEN = "the host port 80 is taken on the Nodes that are left"
BARRED = "pod anti-affinity bars the Nodes that are left"
TWO_PODS = {
    "too little room": (cpu("2001m"), "too little cpu is left"),
    "an exact fit": (cpu("2"), None),
    "an init container runs alone": (cpu("1") | {"initContainers": [INIT]}, None),
    "a sidecar stays": (
        cpu("1") | {"initContainers": [INIT | {"restartPolicy": "Always"}]},
        "too little cpu",
    ),
    "a request for the whole pod": ({"resources": {"requests": {"cpu": "3"}}}, "too little cpu is left"),
    "a host port": (port(), PORT_TAKEN),
    "the host's network": (container(ports=[{"containerPort": 80}]) | {"hostNetwork": True}, PORT_TAKEN),
    "anti-affinity": (away_from("pg"), "they need a Node each"),
    "anti-affinity over a key that no Node has": (away_from("pg", "rack"), None),
    "a spread with an empty domain": (spread(), f"its spread over {HOST} allows no more"),
    "a spread that honours taints": (spread(nodeTaintsPolicy="Honor"), None),
    "a spread with too few domains": (spread(nodeTaintsPolicy="Honor", minDomains=2), "its spread over"),
    "a spread that is only a wish": (spread(whenUnsatisfiable="ScheduleAnyway"), None),
}


@pytest.mark.parametrize(("fields", "reason"), TWO_PODS.values(), ids=TWO_PODS)
def test_all_pods_must_fit_the_node_that_is_left(bed, shop, fields, reason):
    running(shop, "pg", "ab", pod_spec(DB) | fields)

    assert_verdict(bed, CLOSE, reason and f"only 1 of 2 pods could start again: {reason}")


NEIGHBOURS = {
    "it takes the room": (cpu("2"), cpu("3"), "b", "too little cpu is left"),
    "it takes the last place for a pod": ({}, {}, "bbbb", "the Nodes that are left take no more pods"),
    "it has the port": (port(), port(hostIP="10.0.0.1"), "b", PORT_TAKEN),
    "it has the port on another address": (port(hostIP="10.0.0.2"), port(hostIP="10.0.0.1"), "b", None),
    "it has the port for another protocol": (port(), port(protocol="UDP"), "b", None),
    "it is shunned": (away_from("cache"), {}, "b", BARRED),
    "it is shunned in the namespaces that a selector finds": (away_in("shop"), {}, "b", BARRED),
    "it is shunned only in another namespace": (away_in("default"), {}, "b", None),
    "it shuns": ({}, away_from("pg"), "b", BARRED),
    "it is needed, and stays behind": (near("cache"), {}, "a", "no Node that is left is near the pods"),
    "it is needed, and is there": (near("cache"), {}, "ab", None),
    "the device stays behind": (container(resources={"limits": {GPU: "1"}}), {}, "b", f"too little {GPU}"),
}


@pytest.mark.parametrize(("ours", "theirs", "nodes", "reason"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_another_workload_can_decide_whether_a_pod_starts(bed, shop, ours, theirs, nodes, reason):
    running(shop, "pg", "a", pod_spec(DB) | ours, "Deployment")
    running(shop, "cache", nodes, pod_spec() | theirs)

    assert_verdict(bed, LEAVE_POOL, reason and f"its pod could not start again: {reason}")


def test_workloads_that_are_displaced_together_share_the_room(bed, shop):
    running(shop, "pg", "a", pod_spec(DB) | cpu("2"))
    running(shop, "cache", "a", pod_spec(DB) | cpu("2"))
    running(shop, "web", "b", pod_spec() | cpu("1"))

    assert_verdict(bed, LEAVE_POOL, "its pod could not start again: too little cpu is left")


def test_a_spread_counts_the_pods_of_other_workloads(bed, shop):
    running(shop, "pg", "a", pod_spec(DB) | spread(labelSelector={"matchLabels": {"app": "cache"}}))
    running(shop, "cache", "bb", pod_spec())

    assert_verdict(bed, CLOSE, f"its pod could not start again: its spread over {HOST} allows no more")


def test_a_pod_needs_the_label_that_it_spreads_over(bed, shop):
    running(shop, "pg", "a", pod_spec({HOST: "a"}) | spread(topologyKey="disk"))
    del bed.servers["a"].labels["lp.disk"]

    assert_verdict(bed, {}, f"its pod could not start again: {NO_NODE}")


def test_a_workload_that_must_follow_a_displaced_one_is_judged_too(bed, shop):
    running(shop, "cache", "a", pod_spec(DB))
    running(shop, "pg", "a", pod_spec({"disk": "a"}) | near("cache"))

    assert_verdict(bed, LEAVE_POOL, "shop/pg its pod could not start again: no Node that is left is near")


def test_a_daemon_set_that_arrives_takes_its_room_first(bed, shop):
    shop.owner("DaemonSet", "agent", pod_spec({"agent": "on"}) | cpu("2"))
    running(shop, "pg", "a", pod_spec(DB) | cpu("3"))
    assert_verdict(bed, LEAVE_POOL, None)

    bed.servers["b"].labels["lp.agent"] = "on"
    assert_verdict(bed, LEAVE_POOL, "its pod could not start again: too little cpu is left")


@pytest.mark.parametrize(("operator", "reason"), [("In", NO_NODE), ("NotIn", None)])
def test_an_affinity_can_name_a_node(bed, shop, operator, reason):
    named = {"matchFields": [{"key": "metadata.name", "operator": operator, "values": ["a"]}]}
    shop.owner(
        "CronJob",
        "backup",
        pod_spec() | {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [named]}}}},
    )

    assert_verdict(bed, CLOSE, reason)


@pytest.mark.parametrize(("tolerated", "reason"), [("dedicated", "on 1 Node in use"), ("another", None)])
def test_a_daemon_set_is_harmed_by_a_taint_only_where_other_pods_are_to_stay(bed, shop, tolerated, reason):
    shop.daemon_set("agent", "ab")
    running(shop, "ci", "a", pod_spec(tolerations=[{"key": tolerated, "operator": "Exists"}]))

    assert_verdict(bed, CLOSE, reason and f"its pod could not start again {reason}")


def test_a_daemon_set_is_stranded_by_the_selector_of_its_runtime_class(bed, shop):
    bed.create(
        RUNTIME_CLASSES,
        {"metadata": {"name": "safe"}, "handler": "runsc", "scheduling": {"nodeSelector": DB}},
    )
    shop.owner("DaemonSet", "agent", pod_spec(runtimeClassName="safe"))

    assert_verdict(bed, LEAVE_POOL, "its pod could not start again on 1 Node")


TROUBLES = {
    "cordoned": lambda kube: kube.patch("b", spec={"unschedulable": True}),
    "not ready": lambda kube: kube.set_ready("b", False),
    "unreachable": lambda kube: kube.add_taint("b", "node.kubernetes.io/unreachable:NoSchedule"),
    "departing": lambda kube: kube.add_taint("b", "ToBeDeletedByClusterAutoscaler:NoSchedule"),
}


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=TROUBLES)
def test_a_node_that_takes_no_pods_is_no_refuge(bed, shop, trouble):
    running(shop, "pg", "a", pod_spec(DB))
    trouble(bed.kube)

    assert_verdict(bed, LEAVE_POOL, f"its pod could not start again: {NO_NODE}")


@pytest.mark.parametrize(("edit", "reason"), [(LEAVE_POOL, NO_NODE), (CLOSE, None)])
def test_a_template_with_a_node_name_has_no_other_node_and_skips_the_scheduler(bed, shop, edit, reason):
    running(shop, "pg", "a", pod_spec(DB, nodeName="a"), "Deployment")

    assert_verdict(bed, edit, reason)


STALE_VOLUMES = {
    "released": {"phase": "Released"},
    "failed": {"phase": "Failed"},
    "claimRef with no namespace": {"claimRef": {"name": "data"}},
}


@pytest.mark.parametrize("stale", STALE_VOLUMES.values(), ids=STALE_VOLUMES)
def test_a_stale_volume_neither_hides_the_real_one_nor_blocks_other_changes(bed, shop, stale):
    shop.volume("data", ON_A)
    shop.volume("data", [[("pool", "Exists")]], suffix="-old", **stale)
    running(shop, "pg", "a", pod_spec(claim="data"))

    assert_verdict(bed, LEAVE_POOL, None)
    assert_verdict(bed, LOSE_DISK, f"its pod could not start again: {NO_NODE}")


def test_an_ephemeral_volume_ties_the_next_pod_to_no_node(bed, shop):
    shop.volume("pg-0-scratch", ON_A)
    volume = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_template()["spec"]}}}
    running(shop, "pg", "a", pod_spec(volumes=[volume]), "Deployment")

    assert_verdict(bed, CLOSE, None)


def test_one_odd_workload_is_named_and_the_others_are_still_judged(bed, shop):
    shop.owner("CronJob", "odd", pod_spec(affinity=[[("disk", "Gt", "many")]]))
    running(shop, "pg", "a", pod_spec({"disk": "a"}))

    assert_verdict(bed, LEAVE_POOL, None)
    printed = " ".join(plan_for_a(bed, LOSE_DISK).out.split())
    assert 'CronJob shop/odd unknown: we cannot interpret "disk Gt many" in its affinity' in printed
    assert f"StatefulSet shop/pg its pod could not start again: {NO_NODE}" in printed
