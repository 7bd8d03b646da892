"""What a plan says about pods, and what `policy.workloads: hold` keeps from happening to them."""

import json
import re
import shlex
import threading

import pytest

from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until
from tests.testbed.workloads import WORKLOAD_READS, Workloads, pod_spec

PAYMENTS = {"team": "payments"}
HOLD = "policy: {workloads: hold, noExecute: true}\n"
OLD_RIGHTS = {
    "nodes": "get list watch patch",
    "services": "list watch",
    "events": "create",
    "leases": "get create update",
}


@pytest.fixture
def shop(bed):
    bed.configure(HOLD)
    return Workloads(bed)


@pytest.fixture
def pool(bed, shop):
    """Three Nodes of the payments team, beside one other."""
    servers = bed.fleet(3, {"lp.team": "payments"})
    bed.add("other", {"lp.team": "search"})
    bed.sync()
    bed.forget_requests()
    return servers


def names(servers):
    return [server.name for server in servers]


def relabel(servers, labels):
    for server in servers:
        server.labels = dict(labels)


def impact(result):
    figures = ("nodesBefore", "nodesAfter", "podsStopped", "podsAtRisk", "harmed")
    return {f"{e['kind']} {e['name']}": tuple(e[figure] for figure in figures) for e in result.json["impact"]}


def held(result):
    return {(change["node"], change["key"]) for change in result.json["changes"] if change["held"]}


def pod_reads(bed):
    return [request for request in bed.requests() if request[1] in WORKLOAD_READS and request[0] == "list"]


def follow_advice(bed, result):
    """Runs the `sync` that a hold's message offers."""
    return bed.run(*shlex.split(re.search(r"`labelprop (sync --approve [^`]*)`", result.err)[1]))


def test_misspelt_values_are_held_and_every_kind_of_workload_is_named(bed, shop, pool):
    bed.configure("policy: {workloads: hold, maxDisrupted: 1}")
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    shop.deployment("checkout", names(pool[:2]), affinity=[[("team", "In", "payments")]])
    shop.volume("data", [[("team", "In", "payments")]])
    shop.pod("db-0", pool[0].name, pod_spec(claim="data"), ("StatefulSet", "db"))
    shop.pod("debug", pool[0].name, pod_spec(PAYMENTS))
    shop.deployment("anywhere", names(pool))
    relabel(pool, {"lp.team": "paymnets"})

    result = bed.sync(code=1)
    assert impact(result) == {
        "DaemonSet agent": (3, 0, 3, 0, True),
        "Deployment checkout": (3, 0, 0, 2, True),
        "StatefulSet db": (3, 0, 0, 1, True),
        "Pod debug": (3, 0, 0, 1, True),
    }
    assert result.json["impact"][0]["keys"] == ["team"]
    assert "HarmsWorkload" in result.reasons
    assert bed.kube.having("team=payments") == names(pool)
    assert "hunter2" not in result.out + result.err
    text = bed.run("plan").out
    assert re.search(r"DaemonSet shop/agent +3 pods would be deleted +team=paymnets \(was payments\)", text)
    assert re.search(
        r"Deployment shop/checkout +none of its 2 pods could start again.*or their kubelet restart", text
    )


def test_a_loose_pattern_taints_no_node_and_its_revert_needs_nothing(bed, shop, pool):
    shop.deployment("checkout", ["other"])
    bed.configure(HOLD + 'groups: {gpu: {names: ["*"], taints: ["gpu=true:NoSchedule"]}}')
    result = bed.sync(code=1)
    assert result.reasons == ["HarmsWorkload"]
    for words in ("Deployment shop/checkout", "gpu=true:NoSchedule", "Move the workload", "out of group"):
        assert words in result.err
    assert [name for name in bed.servers if bed.kube.taints(name)] == []
    events = bed.kube.events("HarmsWorkload")
    assert {event["involvedObject"]["name"] for event in events} == set(bed.servers)
    bed.configure(HOLD)
    assert bed.sync().json["changes"] == []


def test_a_wipe_under_the_brakes_limit_keeps_the_pools_label_and_taint_together(bed, shop, pool):
    relabel(pool, {"lp.team": "payments", "lp-noschedule.pci": ""})
    bed.sync()
    shop.deployment("checkout", names(pool[:1]), selector=PAYMENTS, tolerations=[{"operator": "Exists"}])
    relabel(pool, {"lp.new": "1"})
    bed.servers["other"].labels = {}
    result = bed.sync(code=1)
    assert held(result) == {(name, key) for name in names(pool) for key in ("team", "pci")}
    assert bed.kube.having("new") == names(pool)
    assert bed.kube.labels("other") == {}


def test_a_rename_that_forgot_a_daemon_set_names_it_and_an_approval_lets_it_through(bed, shop, pool):
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    relabel(pool, {"lp.squad": "payments"})
    result = bed.sync(code=1)
    assert result.reasons == ["HarmsWorkload"]
    assert "DaemonSet shop/agent (3 pods would be deleted" in result.err
    assert bed.kube.having("team=payments,squad") == names(pool)

    assert follow_advice(bed, result).code == 0
    assert bed.kube.having("team") == ["other"]
    assert bed.sync().reasons == []
    assert bed.kube.memory().keys().isdisjoint(["latch", "removals"])


def test_an_approval_lets_nothing_through_that_came_later(bed, shop):
    bed.configure("policy: {workloads: hold, maxDisrupted: 2}")
    first = bed.fleet(3, {"lp.team": "payments"})
    later = bed.fleet(3, {"lp.rack": "r1"})
    bed.sync()
    relabel(first, {})
    result = bed.sync(code=1)
    relabel(later, {})
    assert follow_advice(bed, result).code == 1
    assert bed.kube.having("team") == []
    assert bed.kube.having("rack") == names(later)


def test_warn_reports_harm_and_exits_as_before(bed, shop, pool):
    bed.configure("policy: {workloads: warn}")
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    relabel(pool[:2], {})
    result = bed.sync("--strict")
    assert impact(result) == {"DaemonSet agent": (3, 1, 2, 0, True)}
    assert result.reasons == ["AffectsWorkload"] * 2
    events = {(e["involvedObject"]["name"], e["type"]) for e in bed.kube.events("AffectsWorkload")}
    assert events == {(name, "Warning") for name in names(pool[:2])}


def test_a_change_that_leaves_enough_is_reported_and_not_held(bed, shop, pool):
    shop.deployment("checkout", names(pool), selector=PAYMENTS)
    pool[0].labels = {}
    result = bed.sync()
    assert impact(result) == {"Deployment checkout": (3, 2, 0, 1, False)}
    assert result.json["impact"][0]["harm"] is None
    assert result.reasons == []


def test_a_plan_names_the_daemon_sets_that_a_label_lets_in(bed, shop, pool):
    shop.daemon_set("proxy", [], selector={"ingress": "true"})
    relabel(pool, {"lp.team": "payments", "lp.ingress": "true"})
    result = bed.run("sync")
    assert result.code == 0
    assert re.search(r"DaemonSet shop/proxy +would also run on 3 more Nodes +ingress=true", result.out)


def test_dropping_the_taint_of_a_pool_in_use_is_held_on_all_its_nodes(bed, shop, pool):
    relabel(pool, {"lp.team": "payments", "lp-noschedule.dedicated": "db"})
    bed.sync()
    shop.deployment("db", names(pool[:1]), tolerations=[{"key": "dedicated", "operator": "Exists"}])
    relabel(pool, {"lp.team": "payments"})
    result = bed.sync(code=1)
    assert [entry["harm"] for entry in result.json["impact"]] == ["exposed"]
    assert held(result) == {(name, "dedicated") for name in names(pool)}


@pytest.mark.parametrize(
    ("harms", "code"),
    [
        ("", 1),
        (", harms: [DaemonSet/shop/other]", 1),
        (", harms: [DaemonSet/shop/agent]", 0),
        (", harms: ['*/shop/*']", 0),
    ],
)
def test_an_approval_in_the_config_passes_only_the_harm_that_it_names(bed, shop, pool, harms, code):
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    relabel(pool, {})
    bed.configure(f"policy: {{approve: [{{change: team-, until: 2999-01-01{harms}}}]}}")
    bed.sync(code=code)
    assert bed.kube.having("team=payments") == (names(pool) if code else [])


def test_doctor_names_the_workloads_that_a_label_or_our_taint_leaves_without_a_node(bed, shop):
    bed.add("a", {"lp.team": "paymnets", "lp-noschedule.gpu": ""})
    bed.sync()
    shop.deployment("checkout", [None], selector=PAYMENTS, tolerations=[{"operator": "Exists"}])
    shop.deployment("web", [None])
    shop.daemon_set("windows", [], selector={"kubernetes.io/os": "windows"})
    [check] = [c for c in bed.run("doctor", "-o", "json").json["checks"] if c["name"] == "placement"]
    assert check["result"] == "warn"
    assert "shop/checkout fits no Node, for want of the label team=payments" in check["message"]
    assert "shop/web fits no Node, because of our taint gpu:NoSchedule" in check["message"]
    assert "windows" not in check["message"]


def test_finished_static_and_already_homeless_pods_hold_nothing(bed, shop, pool):
    shop.pod("done", pool[0].name, pod_spec(PAYMENTS))
    bed.kube.call("PATCH", f"{shop.core}/pods/done/status", {"status": {"phase": "Succeeded"}})
    shop.pod("static", pool[0].name, pod_spec(PAYMENTS), annotations={"kubernetes.io/config.mirror": "1"})
    shop.pod("homeless", None, pod_spec(PAYMENTS | {"gpu": "true"}))
    relabel(pool, {})
    assert bed.sync().json["impact"] == []


@pytest.mark.parametrize("node", [None, "other"], ids=["evicted", "running elsewhere"])
def test_a_pod_that_is_not_on_the_changed_nodes_still_holds(bed, shop, pool, node):
    shop.deployment("checkout", [node], selector=PAYMENTS)
    relabel(pool, {})
    assert impact(bed.sync(code=1)) == {"Deployment checkout": (3, 0, 0, 0, True)}


@pytest.mark.parametrize(
    ("taint", "code"),
    [
        ("node.kubernetes.io/unschedulable:NoSchedule", 1),
        ("node.kubernetes.io/disk-pressure:NoSchedule", 1),
        ("ToBeDeletedByClusterAutoscaler=1:NoSchedule", 1),
        ("theirs:NoSchedule", 1),
        ("theirs:PreferNoSchedule", 0),
    ],
)
def test_which_taints_make_the_last_node_no_refuge(bed, shop, pool, taint, code):
    shop.deployment("checkout", names(pool[:1]), selector=PAYMENTS)
    bed.kube.add_taint(pool[2].name, taint)
    relabel(pool[:2], {})
    bed.sync(code=code)


def test_a_hold_that_takes_another_workloads_refuge_away_holds_for_that_one_too(bed, shop):
    first, second = bed.add("first", {"lp.team": "a"}), bed.add("second", {"lp.team": "b"})
    bed.sync()
    shop.deployment("a", ["first"], selector={"team": "a"})
    shop.deployment("b", ["second"], selector={"team": "b"})
    first.labels, second.labels = {"lp.team": "b"}, {"lp.team": "c"}
    result = bed.sync(code=1)
    assert held(result) == {("first", "team"), ("second", "team")}
    assert "Deployment shop/b" in result.err


@pytest.mark.parametrize("gain", ["lands", "is refused"])
def test_the_node_that_a_workload_moves_to_is_written_first(bed, shop, gain):
    old, new = bed.add("a-old", {"lp.team": "payments"}), bed.add("z-new", {"lp.team": "search"})
    bed.sync()
    shop.deployment("checkout", ["a-old"], selector=PAYMENTS)
    old.labels, new.labels = new.labels, old.labels
    bed.forget_requests()
    if gain == "lands":
        bed.sync()
        assert bed.writes("nodes") == ["z-new", "a-old"]
    else:
        bed.proxy().fault = lambda method, path: 422 if method == "PATCH" and "z-new" in path else None
        bed.sync(code=1)
        assert bed.kube.having("team=payments") == ["a-old"]


def test_sync_counts_from_the_same_cluster_as_its_plan_when_a_taint_is_lifted_too(bed, shop):
    bed.configure("policy: {workloads: hold, maxDisrupted: 100%}")
    tainted = bed.fleet(4, {"lp.team": "payments", "lp-noschedule.new": ""})
    serving = bed.fleet(4, {"lp.team": "payments"})
    bed.sync()
    shop.daemon_set("agent", names(serving), selector=PAYMENTS)
    relabel(tainted, {"lp.team": "payments"})
    relabel(serving, {"lp.team": "search"})
    planned = impact(bed.run("plan", "-o", "json"))
    assert list(planned.values()) == [(4, 4, 4, 0, False)]
    assert impact(bed.sync()) == planned


def test_harm_that_comes_one_server_at_a_time_is_held_at_the_first_until_the_workload_moves(bed, shop, pool):
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    pool[0].labels = {"lp.team": "paymnets"}
    assert bed.sync(code=1).reasons == ["HarmsWorkload"]
    shop.move_daemon_set("agent", {"team": None})
    bed.sync()
    assert bed.kube.having("team=paymnets") == names(pool[:1])


def test_harm_by_approved_changes_holds_no_other_change(bed, shop, pool):
    relabel(pool, {"lp.team": "payments", "lp.rack": "r1", "lp.disk": "ssd"})
    bed.sync()
    shop.daemon_set("agent", names(pool), selector=PAYMENTS | {"rack": "r1"})
    relabel(pool, {"lp.disk": "ssd"})
    assert bed.sync("--approve", "team-", "--dry-run").reasons == ["AffectsWorkload"] * 3

    shop.deployment("db", names(pool[:1]), selector={"disk": "ssd"})
    relabel(pool, {})
    result = bed.sync("--approve", "team-", code=1)
    assert held(result) == {(name, key) for name in names(pool) for key in ("disk", "rack")}


def test_joins_repairs_and_exclusions_read_no_pod(bed, shop, pool):
    shop.deployment("checkout", names(pool[:1]), selector=PAYMENTS)
    bed.sync()
    bed.add("joining", {"lp-noschedule.gpu": ""}, taints=[GATE])
    bed.add("young", {"lp.team": "x"})
    bed.kube.label(pool[0].name, {"team": "by-hand"})
    pool[1].labels["lp/exclude-lb"] = "true"
    assert bed.sync().json["summary"]["changed"] == 4
    assert pod_reads(bed) == []


def test_ignore_reads_no_pod(bed, shop, pool):
    bed.configure("policy: {workloads: ignore}")
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    relabel(pool, {})
    assert bed.sync().json["impact"] == []
    assert pod_reads(bed) == []


@pytest.mark.parametrize("cause", ["no right", "a failure"])
@pytest.mark.parametrize(
    ("mode", "flags", "reasons"),
    [
        ("warn", [], ["ImpactUnknown"]),
        ("hold", [], ["WorkloadsUnreadable"]),
        ("hold", ["--approve", "team-"], ["ImpactUnknown"]),
        ("hold", ["--force"], ["ImpactUnknown"]),
    ],
)
def test_when_pods_cannot_be_read(bed, pool, cause, mode, flags, reasons):
    bed.configure(f"policy: {{workloads: {mode}}}")
    if cause == "no right":
        bed.environment["KUBECONFIG"] = bed.kube.grant(**OLD_RIGHTS)
    else:
        bed.proxy().fault = lambda _, path: 400 if "/pods" in path else None
    pool[0].labels = {"lp/exclude-lb": "true"}
    waits = reasons == ["WorkloadsUnreadable"]
    result = bed.sync("--strict", *flags, code=int(waits))
    assert result.reasons == reasons
    assert ("may not list" if cause == "no right" else "injected") in result.err
    assert bed.kube.labels(pool[0].name) == {EXCLUDE: "true"} | (PAYMENTS if waits else {})


def test_label_and_taint_are_refused_whole_and_force_exempts_them(bed, shop):
    server = bed.add("a")
    shop.deployment("checkout", ["a"])
    token = {"HCLOUD_TOKEN": bed.hetzner.token}
    refused = bed.run("taint", "a", "gpu=true:NoExecute", **token)
    assert refused.code == 1
    assert "add `--approve gpu=true:NoExecute`" in refused.err
    assert "1 pod would be evicted" in refused.out
    assert server.labels == {}

    forced = bed.run("taint", "a", "gpu=true:NoExecute", "--force", "-o", "json", **token)
    assert forced.code == 0
    assert impact(forced) == {"Deployment checkout": (1, 0, 1, 0, True)}
    assert bed.kube.taints("a") == ["gpu=true:NoExecute"]


def test_an_owners_name_stays_text(bed, shop, pool):
    shop.pod("odd", pool[0].name, pod_spec(PAYMENTS), ("Thing", "x\x1b[2J\n  - error: forged"))
    relabel(pool, {})
    result = bed.run("plan")
    assert r"Thing shop/x\x1b[2J\n  - error: forged" in result.out
    assert "\x1b" not in result.out + result.err
    assert "\n  - error: forged" not in result.out + result.err


def test_run_lists_no_pod_until_it_holds_and_lets_go_when_the_workload_moves(bed, shop, pool):
    bed.hetzner.set_limit(3_600_000)
    bed.configure(HOLD + "schedule: {interval: 200ms}")
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    shop.deployment("checkout", names(pool[:1]), selector=PAYMENTS)
    replica = bed.controller().started()
    assert pod_reads(bed) == []
    with bed.hetzner.lock:
        relabel(pool, {"lp.squad": "payments"})
    until(lambda: replica.metric("held_changes", reason="HarmsWorkload") == 3)
    assert replica.metric("harmed_workloads") == 2

    shop.delete_pods(labelSelector="app=checkout")
    shop.move_daemon_set("agent", {"team": None, "squad": "payments"})
    until(lambda: bed.kube.having("team") == ["other"], timeout=60)


def test_run_logs_and_counts_harm_under_warn_and_repairs_while_pods_are_slow(bed, shop, pool):
    bed.hetzner.set_limit(3_600_000)
    bed.configure("policy: {workloads: warn}\nschedule: {interval: 200ms}")
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    asked, answer = threading.Event(), threading.Event()
    bed.callback(answer.set)

    def keep_pods_waiting(_, path):
        if "/pods" in path:
            asked.set()
            answer.wait(15)

    bed.proxy().fault = keep_pods_waiting
    replica = bed.controller().started()
    with bed.hetzner.lock:
        relabel(pool, {"lp/exclude-lb": "true"})
    until(asked.is_set)
    bed.kube.label("other", {"team": None})
    until(lambda: bed.kube.labels("other") == {"team": "search"}, timeout=10)
    answer.set()
    until(lambda: replica.metric("pods_stopped_total") == 3)
    assert replica.metric("harmful_patches_total") == 3
    until(lambda: replica.logs("DaemonSet shop/agent: 3 pods would be deleted"))
    assert len(replica.logs("this stops 1 pod")) == 3


@pytest.mark.parametrize("form", ["json", "yaml"])
def test_an_offline_plan_has_the_same_impact_and_says_what_its_file_lacks(bed, shop, pool, form):
    shop.daemon_set("agent", names(pool), selector=PAYMENTS)
    shop.volume("data", [[("team", "In", "payments")]])
    shop.pod("db-0", pool[0].name, pod_spec(claim="data"), ("Cluster", "db"))
    relabel(pool, {})
    servers = [{"id": s.id, "name": s.name, "labels": s.labels} for s in bed.servers.values()]

    def offline(kinds, edit=lambda text: text):
        nodes = bed.file("nodes", edit(bed.kube.kubectl("get", kinds, "-A", "-o", form)))
        return bed.run(
            "plan", "-o", "json", "--servers", bed.file("servers", json.dumps(servers)), "--nodes", nodes
        )

    whole = offline(",".join(["nodes", *WORKLOAD_READS]))
    assert len(whole.json["impact"]) == 2
    assert whole.json["impact"] == bed.run("plan", "-o", "json").json["impact"]
    assert whole.reasons == ["HarmsWorkload"]
    assert (offline("nodes").code, offline("nodes").reasons) == (0, ["ImpactUnknown"])
    assert "has no daemonsets and no persistentvolumes" in offline("nodes,pods").err

    newer = offline("nodes,pods,pv", lambda text: re.sub(r'(operator"?: "?)In\b', r"\1Resembles", text))
    [entry] = newer.json["impact"]
    assert (entry["harmed"], entry["nodesAfter"]) == (True, None)
    assert "team Resembles payments" in entry["unknown"]
    assert "HarmsWorkload" in newer.reasons

    odd = offline("nodes,pods,pv", lambda text: re.sub(r'(nodeName"?: )"?node-0001"?', r"\1[1]", text))
    assert "we cannot read Pod shop/agent-node-0001" in odd.err
    assert "HarmsWorkload" in odd.reasons


def test_a_held_value_is_not_said_to_be_overwritten(bed, shop):
    bed.add(
        "a",
        {"lp.team": "search"},
        labels=PAYMENTS,
        annotations={"labelprop/owned": '{"version":1,"keys":{}}'},
    )
    shop.daemon_set("agent", ["a"], selector=PAYMENTS)
    assert bed.sync(code=1).reasons == ["HarmsWorkload"]
    assert "Overwritten" in bed.sync("--approve", "team=search").reasons
