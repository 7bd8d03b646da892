"""What a pod needs that its template does not show: volumes, one named pod, and what admission adds.

The Nodes a and b are in one pool, and each is in a zone of its own. Each case changes a. It has the reason that the
plan prints, or None if nothing is held.
"""

import json

import pytest
import yaml

from tests.testbed.bed import labelprop
from tests.testbed.kube import node_json
from tests.testbed.workloads import REQUIRED, WORKLOAD_READS, Workloads, pod_spec, template

HOST = "kubernetes.io/hostname"
POD_NAME = "statefulset.kubernetes.io/pod-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
DRIVER = "csi.example.com"
DB = {"pool": "db"}
IN_A = {"zone": "a"}
LEAVE_POOL = {"lp.pool": "web"}
LEAVE_ZONE = {"lp.zone": "c"}
CLOSE = {"lp-noschedule.dedicated": "db"}
TOLERANT = [{"key": "dedicated", "operator": "Exists"}]
NO_NODE = "no Node is left to it"
FULL = "can attach no more volumes"


@pytest.fixture
def plan(save):
    def plan(objects, edit, dump=json.dumps):
        servers, nodes = [], []
        for number, name in enumerate("ab", 1):
            labels = DB | {"zone": name}
            keys = {key: {"value": value, "from": [f"lp.{key}"]} for key, value in labels.items()}
            owned = {"labelprop/owned": json.dumps({"version": 1, "keys": keys})}
            nodes.append(node_json(name, f"hcloud://{number}", labels | {HOST: name}, annotations=owned))
            servers.append({"id": number, "name": name, "labels": {f"lp.{k}": v for k, v in labels.items()}})
        servers[0]["labels"] |= edit
        saved = dump(json.loads(json.dumps({"kind": "List", "items": nodes + objects})))
        return labelprop("plan", "--servers", save(json.dumps(servers), "s"), "--nodes", save(saved, "n"))

    return plan


def assert_verdict(result, reason):
    printed = " ".join(result.out.split())
    assert result.code == (1 if reason else 0), printed + result.err
    assert (reason or "") in printed
    assert "we cannot read" not in result.err


def thing(kind, name, metadata=None, **fields):
    return {"kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}


def owner(kind, name, spec, metadata=None, status=None, namespace="shop", **more):
    body = template(name, spec, **more)["spec"]
    if kind == "CronJob":
        body = {"jobTemplate": {"spec": body}}
    return thing(kind, name, {"namespace": namespace, **(metadata or {})}, spec=body, status=status or {})


def pod(name, node, spec, of=None, labels=None, namespace="shop"):
    metadata = {"namespace": namespace, "labels": labels or {}}
    if of:
        metadata["ownerReferences"] = [{"kind": of[0], "name": of[1], "controller": True}]
    return thing("Pod", name, metadata, spec=spec | {"nodeName": node})


def claiming(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def stateful_set(name, nodes, spec, claim=None):
    """`claim` is the spec of its claim template."""
    templates = [] if claim is None else [{"metadata": {"name": "data"}, "spec": claim}]
    objects = [owner("StatefulSet", name, spec, replicas=len(nodes), volumeClaimTemplates=templates)]
    for index, node in enumerate(nodes):
        labels = {"app": name, POD_NAME: f"{name}-{index}", POD_INDEX: str(index)}
        volumes = claiming(f"data-{name}-{index}") if templates else {}
        objects.append(pod(f"{name}-{index}", node, spec | volumes, ("StatefulSet", name), labels))
    return objects


def volume(claim, driver=DRIVER):
    spec = {"claimRef": {"namespace": "shop", "name": claim}, "csi": {"driver": driver}}
    return thing("PersistentVolume", claim, spec=spec)


def limit(count, node="b"):
    driver = {"name": DRIVER, "nodeID": node} | ({} if count is None else {"allocatable": {"count": count}})
    return thing("CSINode", node, spec={"drivers": [driver]})


def storage_class(name="fast", zones=(), default_since=None, provisioner=DRIVER):
    metadata = default_since and {
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
        "creationTimestamp": f"{default_since}-01-01T00:00:00Z",
    }
    allowed = [{"matchLabelExpressions": [{"key": "zone", "values": [zone]}]} for zone in zones]
    return thing("StorageClass", name, metadata, provisioner=provisioner, allowedTopologies=allowed)


FAST = {"storageClassName": "fast"}
SCRATCH = {"volumes": [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": FAST}}}]}
PG = stateful_set("pg", "aab", pod_spec(DB), FAST)
BOUND = [volume(f"data-pg-{index}") for index in range(3)]
ON_B = pod_spec({"zone": "b"})

VOLUME_LIMITS = {
    "one too many": (
        [*PG, *BOUND, limit(2)],
        "only 2 of 3 pods could start again: the Nodes that are left can",
    ),
    "an exact fit": ([*PG, *BOUND, limit(3)], None),
    "no count": ([*PG, *BOUND, limit(None)], None),
    "only the other Node has a limit": ([*PG, *BOUND, limit(2, "a")], None),
    "another driver": ([*PG, *BOUND[:2], volume("data-pg-2", "nfs.example.com"), limit(2)], None),
    "unbound claims": ([*PG, storage_class(), limit(2)], FULL),
    "a neighbour's volume": (
        [*PG, *BOUND, *stateful_set("mq", "b", ON_B, FAST), volume("data-mq-0"), limit(3)],
        FULL,
    ),
    "a neighbour shares a claim": (
        [*PG, *BOUND, pod("x", "b", ON_B | claiming("data-pg-0")), limit(3)],
        None,
    ),
    "replicas share a claim": (
        [*stateful_set("web", "aab", pod_spec(DB) | claiming("files")), volume("files"), limit(1)],
        None,
    ),
    "each replica has an ephemeral volume": (
        [*stateful_set("web", "abb", pod_spec(DB) | SCRATCH), storage_class(), limit(2)],
        FULL,
    ),
}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump], ids=["json", "yaml"])
@pytest.mark.parametrize("case", VOLUME_LIMITS)
def test_a_node_attaches_only_so_many_volumes(plan, case, dump):
    objects, reason = VOLUME_LIMITS[case]
    assert_verdict(plan(objects, LEAVE_POOL, dump), reason)


def asleep(claim):
    return stateful_set("pg", "", pod_spec(), claim)


def unbound(name, **spec):
    return thing("PersistentVolumeClaim", name, {"namespace": "shop"}, spec=spec)


ONLY_A = storage_class(zones="a")
REPORT = owner("CronJob", "report", pod_spec() | claiming("out"))
TOPOLOGIES = {
    "no replicas": ([*asleep(FAST), ONLY_A], NO_NODE),
    "another zone is allowed": ([*asleep(FAST), storage_class(zones="ab")], None),
    "the claim is bound": ([*asleep(FAST), ONLY_A, volume("data-pg-0")], None),
    "the claim has another class": (
        [*asleep(FAST), ONLY_A, unbound("data-pg-0", storageClassName="x")],
        None,
    ),
    "the default class": (
        [*asleep({}), storage_class("x", "b", 2020), storage_class("y", "a", 2021)],
        NO_NODE,
    ),
    "an older default": ([*asleep({}), storage_class("x", "b", 2022), storage_class("y", "a", 2021)], None),
    "no class": ([*asleep({"storageClassName": ""}), storage_class("x", "a", 2020)], None),
    "a named claim": ([REPORT, unbound("out", **FAST), ONLY_A], NO_NODE),
    "a claim that names its volume": ([REPORT, unbound("out", volumeName="v", **FAST), ONLY_A], None),
    "an ephemeral volume": ([owner("CronJob", "report", pod_spec() | SCRATCH), ONLY_A], NO_NODE),
}


@pytest.mark.parametrize("case", TOPOLOGIES)
def test_an_unbound_claim_needs_a_node_that_its_class_allows(plan, case):
    objects, reason = TOPOLOGIES[case]
    assert_verdict(plan(objects, LEAVE_ZONE), reason)


def with_term(kind, key, operator, *values, **more):
    selector = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    return {"affinity": {kind: {REQUIRED: [{"topologyKey": HOST, "labelSelector": selector, **more}]}}}


@pytest.mark.parametrize(
    ("expression", "is_held"),
    [
        ((POD_NAME, "In", "pg-0"), True),
        ((POD_NAME, "In", "pg-1"), False),
        ((POD_NAME, "In", "pg-0", "pg-1"), False),
        ((POD_INDEX, "In", "0"), True),
    ],
)
@pytest.mark.parametrize("kind", ["CronJob", "Pod"])
def test_affinity_may_name_one_pod(plan, kind, expression, is_held):
    spec = pod_spec() | with_term("podAffinity", *expression)
    backup = owner(kind, "backup", spec) if kind == "CronJob" else pod("backup", "a", spec)
    result = plan([*stateful_set("pg", "ab", pod_spec(tolerations=TOLERANT)), backup], CLOSE)
    assert_verdict(result, "near the pods that its affinity asks for" if is_held else None)


@pytest.mark.parametrize(
    ("expression", "more", "is_held"),
    [
        ((POD_NAME, "In", "pg-0"), {}, True),
        ((POD_NAME, "In", "pg-1"), {}, False),
        ((POD_NAME, "Exists"), {}, True),
        ((POD_NAME, "NotIn", "pg-0"), {}, False),
        (("app", "In", "pg-canary", "pg"), {}, True),
        (("app", "In", "pg"), {"namespaces": ["bank"]}, False),
        (("app", "In", "pg"), {"namespaces": ["bank", "shop"]}, True),
        (("app", "Exists"), {"namespaceSelector": {}}, True),
    ],
)
@pytest.mark.parametrize("moves", ["the pod with the term", "the pod that it selects"])
def test_anti_affinity_bars_a_node_both_ways(plan, moves, expression, more, is_held):
    shy_node, pg_node = "ab" if moves == "the pod with the term" else "ba"
    shy = pod("shy", shy_node, pod_spec(DB) | with_term("podAntiAffinity", *expression, **more))
    result = plan([*stateful_set("pg", pg_node, pod_spec(DB)), shy], LEAVE_POOL)
    assert_verdict(result, "anti-affinity bars" if is_held else None)


TENANT = thing(
    "Namespace", "shop", {"annotations": {"scheduler.alpha.kubernetes.io/node-selector": "zone = a"}}
)


@pytest.mark.parametrize("kind", ["DaemonSet", "CronJob", "Deployment"])
@pytest.mark.parametrize(
    ("neighbours", "is_held"),
    [
        ([], True),
        ([pod("x", "b", pod_spec(), namespace="bank")], True),
        ([pod("x", "b", pod_spec())], False),
        ([pod("x", "b", pod_spec(DB))], False),
    ],
)
def test_a_template_has_its_namespaces_selector_unless_a_pod_there_lacks_it(plan, kind, neighbours, is_held):
    result = plan([TENANT, owner(kind, "agent", pod_spec()), *neighbours], LEAVE_ZONE)
    assert_verdict(result, f"{kind} shop/agent" if is_held else None)


def test_a_pod_with_the_namespaces_selector_does_not_switch_it_off(plan):
    result = plan([TENANT, owner("CronJob", "report", pod_spec()), pod("x", "a", pod_spec(IN_A))], LEAVE_ZONE)
    assert_verdict(result, "CronJob shop/report")


PORT = {"containers": [{"name": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]}


def priority_class(name, value, **more):
    return thing("PriorityClass", name, value=value, **more)


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump], ids=["json", "yaml"])
@pytest.mark.parametrize(
    ("name", "classes", "preempts"),
    [
        ("high", [priority_class("high", 6)], True),
        ("equal", [priority_class("equal", 5)], False),
        ("", [priority_class("high", 6)], False),
        ("", [priority_class("high", 6, globalDefault=True)], True),
        ("", [priority_class(f"p{value}", value, globalDefault=True) for value in (6, 5)], False),
        ("system-cluster-critical", [], True),
    ],
)
def test_a_template_has_the_priority_of_its_class(plan, name, classes, preempts, dump):
    agent = owner("DaemonSet", "agent", pod_spec({"zone": "c"}, priorityClassName=name) | PORT)
    result = plan([agent, pod("web", "a", pod_spec(priority=5) | PORT), *classes], LEAVE_ZONE, dump)
    assert_verdict(result, "Pod shop/web" if preempts else None)


@pytest.mark.parametrize(
    ("limits", "surges"),
    [
        ({}, True),
        ({"maxUnavailable": 0}, True),
        ({"maxUnavailable": "99%"}, True),
        ({"maxUnavailable": "100%"}, False),
        ({"maxUnavailable": 1}, False),
        ({"maxUnavailable": "10%", "maxSurge": 0}, False),
    ],
)
def test_a_rollout_needs_an_extra_pod_if_none_may_be_unavailable(plan, limits, surges):
    spec = pod_spec(DB) | PORT
    web = owner("Deployment", "web", spec, strategy={"rollingUpdate": limits})
    result = plan(
        [web, pod("web-0", "b", spec, ("ReplicaSet", "web-1"), {"pod-template-hash": "1"})], LEAVE_POOL
    )
    assert (result.code, "rolling update" in " ".join(result.out.split())) == (0, surges)


PROGRESSING = {"type": "Progressing", "message": 'ReplicaSet "app-2" is progressing.'}
REVISIONS = {
    "DaemonSet": (
        "pod-template-generation",
        {"metadata": {"annotations": {"deprecated.daemonset.template.generation": "2"}}},
    ),
    "StatefulSet": ("controller-revision-hash", {"status": {"updateRevision": "2"}}),
    "Deployment": ("pod-template-hash", {"status": {"conditions": [PROGRESSING]}}),
}


@pytest.mark.parametrize("kind", REVISIONS)
@pytest.mark.parametrize("revision", ["1", "2"])
def test_a_template_has_the_selector_of_a_pod_of_its_current_revision(plan, kind, revision):
    label, marks = REVISIONS[kind]
    of = ("ReplicaSet", f"app-{revision}") if kind == "Deployment" else (kind, "app")
    objects = [
        owner(kind, "app", pod_spec(), **marks),
        pod("app-0", "a", pod_spec(IN_A), of, {label: revision}),
    ]
    assert_verdict(plan(objects, LEAVE_ZONE), f"{kind} shop/app" if revision == "2" else None)


@pytest.mark.parametrize(("node", "reason"), [("a", "we cannot interpret its resourceClaims"), ("b", None)])
def test_a_pod_that_claims_a_device_may_have_no_other_node(plan, node, reason):
    spec = pod_spec(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])
    assert_verdict(plan(stateful_set("infer", node, spec), CLOSE), reason)


def test_a_term_that_differs_from_pod_to_pod_is_not_interpreted(plan):
    spec = pod_spec() | with_term("podAffinity", "app", "Exists", matchLabelKeys=[POD_INDEX])
    assert_verdict(plan(stateful_set("pg", "a", spec), CLOSE), "in its matchLabelKeys")


def spread(key=HOST, **fields):
    return pod_spec() | {"topologySpreadConstraints": [{"topologyKey": key, "maxSkew": 1, **fields}]}


@pytest.mark.parametrize(
    ("fields", "is_held"),
    [
        ({"labelSelector": {}}, False),
        ({"labelSelector": {}, "matchLabelKeys": ["controller-revision-hash"]}, True),
        ({"labelSelector": {"matchLabels": {"app": "web"}}}, True),
    ],
)
def test_a_spread_with_an_empty_selector_counts_no_pods(plan, fields, is_held):
    result = plan(stateful_set("web", "ab", spread(**fields)), CLOSE)
    assert_verdict(result, "its spread over" if is_held else None)


def test_a_pod_that_its_spread_turns_away_tries_again_once_the_others_have_started(plan):
    """The second pod in b can start only after the one in a, and the backup only after that."""
    volumes = [volume(f"data-pg-{index}") for index in range(3)]
    for each, zone in zip(volumes, "bba", strict=True):
        term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
        each["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    spec = spread("zone", labelSelector={"matchLabels": {"app": "pg"}}) | {"tolerations": TOLERANT}
    backup = owner("CronJob", "backup", pod_spec() | with_term("podAffinity", POD_NAME, "In", "pg-1"))
    result = plan([*stateful_set("pg", "bba", spec, {}), *volumes, backup], LEAVE_ZONE)
    assert_verdict(result, "CronJob shop/backup")


@pytest.mark.parametrize(
    ("objects", "notice"),
    [
        ([*PG, *BOUND], "has no csinodes,"),
        ([*PG, volume("other"), limit(3)], "has no storageclasses,"),
        (stateful_set("pg", "a", pod_spec(priorityClassName="high")), "has no priorityclasses,"),
        ([*PG, *BOUND, limit("many")], 'we cannot read CSINode b ("count" must be a whole number)'),
        ([*PG, *BOUND, limit(3), thing("PriorityClass", "x", value=[])], "we cannot read PriorityClass x"),
        ([*PG, storage_class() | {"allowedTopologies": 1}], "we cannot read StorageClass fast"),
    ],
)
def test_what_a_file_lacks_or_garbles_is_a_notice(plan, objects, notice):
    result = plan(objects, LEAVE_POOL)
    assert result.code == 0
    assert notice in " ".join(result.err.split())


def test_a_file_needs_only_the_kinds_that_its_pods_refer_to(plan):
    assert "ImpactUnknown" not in plan([*PG, *BOUND, limit(3)], LEAVE_POOL).err


def test_volume_limits_are_read_from_the_cluster_and_a_role_that_may_not_read_them_still_works(bed):
    for name in "ab":
        bed.add(name, {"lp.pool": "db"})
    bed.sync()
    shop = Workloads(bed)
    csi_nodes = "/apis/storage.k8s.io/v1/csinodes"
    bed.kube.call("POST", csi_nodes, limit(1))
    bed.callback(bed.kube.send, "DELETE", f"{csi_nodes}/b")
    for name in "ab":
        csi = {"driver": DRIVER, "volumeHandle": name}
        shop.volume(name, [[("pool", "Exists")]], hostPath=None, csi=csi)
        shop.pod(name, name, pod_spec(DB, claim=name))
    shop.owner("CronJob", "report", pod_spec(claim="unbound"))
    bed.servers["a"].labels |= LEAVE_POOL
    assert_verdict(bed.run("plan"), FULL)

    optional = {"persistentvolumeclaims", "storageclasses", "csinodes", "priorityclasses"}
    reads = dict.fromkeys({"services", *WORKLOAD_READS} - optional, "list")
    bed.environment["KUBECONFIG"] = bed.kube.grant(nodes="get list patch", events="create", **reads)
    result = bed.sync()
    assert result.reasons == ["ImpactUnknown"]
    assert "we cannot read any CSINode" in result.err
    assert bed.kube.labels("a")["pool"] == "web"
