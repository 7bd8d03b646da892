"""How `push` chooses and writes servers. These tests need no cluster, so they use `--servers-only`."""

import signal
import threading
from collections import Counter

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import CLUSTER, GROUP, KOPS, cluster, instance_group

DB = "groups:\n  db:\n    selector: pool=db\n    labels: {team: new}\n"


@pytest.fixture
def push(bed):
    def push(text, *args, code=0, token=bed.hetzner.token):
        result = bed.run(
            "push", "--servers-only", "-f", "-", *args, stdin=text, HCLOUD_TOKEN=token, KUBECONFIG="/none"
        )
        assert result.code == code, result.err
        return result

    return push


@pytest.fixture
def pool(bed):
    return [bed.hetzner.add_server(f"db-{number}", {"pool": "db"}) for number in range(4)]


def test_from_a_kops_manifest_to_the_nodes_and_through_an_edit(bed, push):
    by_kops = {CLUSTER: "prod", GROUP: "db", KOPS + "node-role.kubernetes.io/node": ""}
    role = {"node-role.kubernetes.io/node": ""}
    server = bed.add("db-1", by_kops | {KOPS + "team": "old", KOPS + "disk": "ssd"}, labels=role)
    bed.add("web-1", {CLUSTER: "prod", GROUP: "web"})
    bed.add("staging-db", {CLUSTER: "staging", GROUP: "db"})
    wide = cluster("kubelet: {nodeLabels: {env: prod}}")

    push(wide + instance_group("db", "nodeLabels: {team: data, disk: ssd}\ntaints: ['db=x:NoSchedule']"))
    assert bed.sync().reasons == []
    assert bed.kube.all_labels() == {
        "db-1": role | {"env": "prod", "team": "data", "disk": "ssd"},
        "web-1": {},
        "staging-db": {},
    }
    assert bed.kube.taints("db-1") == ["db=x:NoSchedule"]

    push(
        wide + instance_group("db", "nodeLabels: {team: 1.10}\ntaints: ['slow:PreferNoSchedule']"), "--prune"
    )
    assert bed.sync().reasons == []
    assert bed.kube.labels("db-1") == role | {"env": "prod", "team": "1.10"}
    assert bed.kube.taints("db-1") == ["slow:PreferNoSchedule"]
    assert by_kops.items() < server.labels.items()


def test_it_prints_a_diff_and_writes_only_servers_that_change(bed, push):
    server = bed.hetzner.add_server("db-1", {"pool": "db", "lp.team": "old", "lp.extra": "1"})
    bed.hetzner.add_server("db-2", {"pool": "db", "lp.team": "new"})
    assert push(DB, "--dry-run", "--prune", token=bed.hetzner.readonly_token).out == (
        "db-1  (server 1001, group db)\n"
        "  - lp.extra=1               no longer declared\n"
        "  ~ lp.team=new (was old)\n"
        "\n"
        "1 of 2 servers to change: 1 to change, 1 to remove.\n"
    )
    bed.forget_requests()
    assert push(DB, "-o", "json").json == {
        "changes": [
            {"kind": "server-label", "action": "change", "server": 1001, "name": "db-1", "groups": ["db"]}
            | {"key": "lp.team", "old": "old", "new": "new", "applied": True}
        ],
        "problems": [],
        "summary": {"servers": 2, "changed": 1, "add": 0, "change": 1, "remove": 0, "dryRun": False}
        | {"nodesChanged": 0, "held": 0},
        "impact": [],
    }
    assert [(r.method, r.path) for r in bed.hetzner.requests] == [
        ("GET", "/servers"),
        ("GET", "/servers/1001"),
        ("PUT", "/servers/1001"),
        ("GET", "/servers/1001"),
    ]
    assert server.labels == {"pool": "db", "lp.team": "new", "lp.extra": "1"}


def test_each_write_starts_from_the_server_as_it_is_then(bed, push, pool):
    def meddle(request):
        if request.method == "PUT" and "theirs" not in pool[0].labels:
            pool[0].labels["theirs"] = pool[1].labels["theirs"] = "1"
            pool[2].labels["pool"] = "web"
            del bed.hetzner.servers[pool[3].id]
            return 409
        return None

    bed.hetzner.fault = meddle
    assert "2 of 4 servers changed" in push(DB).out
    assert [server.labels for server in pool[:3]] == [{"pool": "db", "theirs": "1", "lp.team": "new"}] * 2 + [
        {"pool": "web"}
    ]


def test_a_server_hidden_by_shifting_pages_is_not_missed(bed, push):
    servers = [bed.hetzner.add_server(f"s{n}", {"pool": "db"} if n == 50 else {}) for n in range(60)]

    def delete_one(request):
        if request.page == 2:
            bed.hetzner.servers.pop(servers[0].id, None)

    bed.hetzner.fault = delete_one
    push(DB)
    assert servers[50].labels == {"pool": "db", "lp.team": "new"}


def test_prune_leaves_what_kops_needs_and_what_others_declare(bed, push):
    kept = {
        CLUSTER: "prod",
        GROUP: "masters",
        "kops.k8s.io/instance-role": "ControlPlane",
        "lp.wide": "1",
        "lp.other": "1",
    }
    kept |= {
        KOPS + key: ""
        for key in (EXCLUDE, "kops.k8s.io/kops-controller-pki", "node-role.kubernetes.io/control-plane")
    }
    server = bed.hetzner.add_server("m", kept | {"lp/typo": "1", KOPS + "old": "1", "lp-noexecute.old": ""})
    text = cluster("cloudLabels: {lp.wide: 1}") + instance_group("masters", role="ControlPlane")
    push(
        text + f"groups: {{other: {{selector: {GROUP}, labels: {{other: 2}}}}}}",
        "--prune",
        "--force",
        "--group",
        "masters",
    )
    assert server.labels == kept


@pytest.mark.parametrize("key", ["lp/exclude-lb", KOPS + EXCLUDE])
@pytest.mark.parametrize(
    ("text", "args"), [(DB, ["--prune"]), (DB.replace("{", f"{{{EXCLUDE}: false, "), [])]
)
def test_an_exclusion_is_left_until_it_is_approved_unless_kops_set_it(bed, push, key, text, args):
    server = bed.hetzner.add_server("db-1", {"pool": "db", key: "true"})
    if key == "lp/exclude-lb":
        assert f"db-1 (server 1001): {key} stays" in push(text, *args).err
        assert server.labels == {"pool": "db", key: "true", "lp.team": "new"}
        args = [*args, "--approve", f"{EXCLUDE}-"]
    assert "stays" not in push(text, *args).err
    assert "true" not in server.labels.values()


def test_notices(bed, push):
    for number in range(6):
        bed.hetzner.add_server(f"db-{number}", {CLUSTER: "prod", GROUP: "db", "lp.old": "1"})
    spec = "nodeLabels: {old: '2'}\ncloudLabels: {lp.old: '1', lp.by-hand: '1'}"
    text = cluster() + instance_group("db", spec) + instance_group("empty")
    assert push(text, "--prune", "-o", "json").reasons == ["FromCloudLabels", "NoServers", "StaleCloudLabels"]


@pytest.mark.parametrize(
    ("text", "args", "words"),
    [
        ("groups: {all: {labels: {a: b}}}", [], "push needs a selector"),
        ("groups: {all: {selector: ' '}}", [], "push needs a selector"),
        (instance_group("db", of=None), [], "its cluster is unknown"),
        (cluster(name="other") + instance_group("db"), ["--prune"], "needs its Cluster document"),
        ("groups: {bad: {selector: pool, taints: [x]}}", [], "no valid effect"),
        ("groups: {all: {selector: pool, labels: {team: other}}}", [], "Both select server db-0"),
    ],
)
def test_bad_input_stops_it_before_the_first_write(bed, push, pool, text, args, words):
    assert words in push(f"{DB}---\n{text}", *args, code=2).err
    assert bed.hetzner.count(method="PUT") == 0


def test_a_kops_name_cannot_widen_its_selector(bed, push):
    bed.hetzner.add_server("a", {CLUSTER: "prod", GROUP: "db", "x": ""})
    assert "no server matches" in push(instance_group("'db,x'", "nodeLabels: {a: b}")).err


def test_a_read_only_token_gets_one_clear_message(bed, push, pool):
    assert "needs a read-write token" in push(DB, token=bed.hetzner.readonly_token, code=1).err
    assert bed.hetzner.count(method="PUT") == 1


@pytest.mark.parametrize(
    ("status", "report"), [(503, "Done: db-0.\nNot done: db-1, db-2, db-3."), (423, "Not done: db-1.")]
)
def test_a_failed_run_says_what_is_done_and_the_next_finishes(bed, push, pool, status, report):
    bed.hetzner.fault = lambda request: status if request.path.endswith(str(pool[1].id)) else None
    assert report in push(DB, code=1).out
    bed.hetzner.fault = None
    push(DB)
    assert (all("lp.team" in server.labels for server in pool), bed.hetzner.count(method="PUT")) == (True, 4)


def test_an_interrupted_run_says_what_is_done(bed, pool):
    reached = threading.Event()
    bed.hetzner.fault = lambda request: (
        (reached.set() or "hang") if request.path.endswith(str(pool[2].id)) else None
    )
    process = bed.process(
        "push", "--servers-only", "-f", bed.file("groups.yaml", DB), HCLOUD_TOKEN=bed.hetzner.token
    )
    assert reached.wait(30)
    process.send_signal(signal.SIGTERM)
    assert "Done: db-0, db-1.\nNot done: db-2, db-3." in process.communicate()[0]
    assert process.returncode == 1


def test_it_waits_for_the_limit_to_refill(bed, push, pool):
    left = []
    bed.hetzner.set_limit(18_000, remaining=1_802)
    bed.hetzner.fault = lambda _: left.append(bed.hetzner.remaining)
    assert "at the pace that they refill" in push(DB).err
    assert (len(left), min(left) > 1_800) == (10, True)


def test_check_writes_nothing_and_exits_3_until_all_is_pushed(bed, push, pool):
    assert "4 of 4 servers to change" in push(DB, "--check", token=bed.hetzner.readonly_token, code=3).out
    assert bed.hetzner.count(method="PUT") == 0
    push(DB)
    push(DB, "--check")


def test_the_servers_are_written_although_nobody_reads_the_output(bed, pool):
    process = bed.process(
        "push", "--servers-only", "-f", bed.file("groups.yaml", DB), HCLOUD_TOKEN=bed.hetzner.token
    )
    process.stdout.close()
    assert ("Traceback" in process.stderr.read(), process.wait()) == (False, 1)
    assert [server.labels for server in pool] == [{"pool": "db", "lp.team": "new"}] * 4


def test_two_pushes_that_read_each_server_at_the_same_moment_both_get_their_labels_on(bed, pool):
    together, writes = threading.Barrier(2), Counter()

    def write_together(request):
        with bed.hetzner.lock:
            writes[request.method, request.path] += 1
            first = request.method == "PUT" and writes[request.method, request.path] <= 2
        if first:
            together.wait(120)

    bed.hetzner.fault = write_together
    files = [bed.file(f"{key}.yaml", DB.replace("team", key)) for key in "ab"]
    pushes = [
        bed.process("push", "--servers-only", "-f", file, HCLOUD_TOKEN=bed.hetzner.token) for file in files
    ]
    for process in pushes:
        assert ("4 added" in process.communicate()[0], process.returncode) == (True, 0)
    assert [server.labels for server in pool] == [{"pool": "db", "lp.a": "new", "lp.b": "new"}] * 4
    assert bed.hetzner.count(method="PUT") == 12


@pytest.mark.parametrize(
    ("theirs", "words", "writes"),
    [({"pool": "db"}, "keeps overwriting", 5), ({}, "no group selects it now", 1)],
)
def test_labels_that_do_not_stay_are_not_reported_as_added(bed, push, pool, theirs, words, writes):
    def undo(_):
        if "lp.team" in pool[1].labels:
            pool[1].labels = dict(theirs)

    bed.hetzner.fault = undo
    result = push(DB, code=1)
    assert words in result.err
    assert "db-1  (server 1002, group db, not applied)" in result.out
    assert "3 of 4 servers changed: 3 added.\nDone: db-0, db-2, db-3.\nNot done: db-1." in result.out
    assert bed.hetzner.count("/servers/1002", "PUT") == writes


def test_it_fails_when_it_cannot_read_back(bed, push, pool):
    bed.hetzner.fault = lambda request: 403 if "lp.team" in pool[3].labels else None
    assert "could not check that they are still there" in push(DB, code=1).err


def test_a_group_may_name_its_servers_and_bring_its_own_spelling(bed, push, pool):
    stale = {"acme-noschedule.node.cilium.io/agent-not-ready": ""}
    pool[0].labels |= stale
    pool[1].labels["pool"] = "web"
    text = """
        prefix: acme
        mappings: {tier: example.com/tier}
        groups:
          db:
            selector: pool=db
            names: ["db-[01]", db-2, metal-1]
            labels: {example.com/tier: gold}
            taints: ["node.cilium.io/agent-not-ready:NoSchedule", "labelprop/uninitialized:NoSchedule"]
            annotations: {example.com/note: hello}
    """
    err = push(text, "--prune").err
    assert ["acme/tier" in server.labels for server in pool] == [True, False, True, False]
    assert pool[0].labels == {"pool": "db", "acme/tier": "gold"}
    for words in ('annotations ("example.com/note")', "a start-up taint", 'matches pool=db and "metal-1".'):
        assert words in err


def test_it_waits_for_a_rival_that_read_before_it_wrote(bed, pool, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.servers.SETTLE", 1)

    def rival_is_on_its_way(request):
        if request.method == "PUT":
            bed.hetzner.fault = None
            threading.Timer(0.3, setattr, [pool[0], "labels", {"pool": "db", "theirs": "1"}]).start()

    bed.hetzner.fault = rival_is_on_its_way
    groups = "groups: {db: {names: [db-0], labels: {team: new}}}"
    assert (
        bed.run("push", "--servers-only", "-f", "-", stdin=groups, HCLOUD_TOKEN=bed.hetzner.token).code == 0
    )
    assert pool[0].labels == {"pool": "db", "theirs": "1", "lp.team": "new"}


@pytest.mark.parametrize("spelling", ["prefix: prod_", "mappings: {bad_: team}", "mappings: [staging]"])
def test_an_invalid_prefix_or_alias_in_the_file_stops_a_prune_before_it_writes(bed, push, spelling):
    server = bed.hetzner.add_server("db-1", {"pool": "db", "lp.keep": "me"})
    result = push(f"{spelling}\n{DB}", "--prune", code=2)
    assert server.labels == {"pool": "db", "lp.keep": "me"}
    assert f'If "{spelling.partition(":")[0]}" is not meant for labelprop, rename it.' in result.err
