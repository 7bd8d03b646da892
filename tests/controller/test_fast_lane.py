"""Joins and repairs come first, and go by a fresh read of their server and by the current config."""

import json
import random
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from tests.testbed.kube import EXCLUDE, GATE, LEASES, NODES, OWNED, taints_of
from tests.testbed.manifests import KOPS
from tests.testbed.waiting import until

HOURLY = "schedule: {interval: 1h}\n"
DB = {"lp-noschedule.db": ""}
QUICK_RETRIES = {"labelprop.transport.FIRST_WAIT": 0.01}
PATIENCE = 15
"""Shorter than a dead holder keeps the lock, and than a list may hang."""


def join(bed, server, taints=(GATE,)):
    return bed.kube.add_node(server.name, f"hcloud://{server.id}", taints=taints)


def version(node):
    return node["metadata"]["resourceVersion"]


def taints_when_ungated(bed, nodes):
    """The taints that each of these new Nodes had at the moment when it lost the gate."""
    found = {node["metadata"]["name"]: "still gated" for node in nodes}
    for event in bed.kube.watch(NODES, version(nodes[0]), PATIENCE):
        name, taints = event["object"]["metadata"]["name"], taints_of(event["object"])
        if found.get(name) == "still gated" and GATE not in taints:
            found[name] = taints
        if "still gated" not in found.values():
            break
    return found


def history(bed, node):
    """Every state of this Node, from the given one until now."""
    name, states = node["metadata"]["name"], [node]
    latest = version(bed.kube.node(name))
    events = bed.kube.watch(NODES, version(node), PATIENCE, fieldSelector=f"metadata.name={name}")
    while version(states[-1]) != latest:
        states.append(next(events)["object"])
    return states


def values(bed, node, key):
    return [state["metadata"].get("labels", {}).get(key) for state in history(bed, node)]


@pytest.fixture
def catch_up(bed):
    """Returns once the controller has made a repair, and so has seen every event before it."""
    bed.add("marker", {"lp.mark": "1"})

    def catch_up():
        bed.kube.label("marker", {"mark": None})
        until(lambda: bed.kube.labels("marker"))

    return catch_up


@pytest.fixture
def due_a_change(bed):
    """A Node whose change needs the pods and the lock."""
    server = bed.add("old", {"lp.team": "x"})
    bed.sync()
    server.labels = {"lp.team": "y"}
    bed.hetzner.set_limit(3_600_000)
    bed.configure(HOURLY)


class HangingPods:
    """The list of pods hangs until it is `released`. Other requests meet `fault`."""

    def __init__(self, bed):
        self.asked, self.released = threading.Event(), threading.Event()
        self.fault = lambda method, path: None
        bed.proxy().fault = self._hang
        bed.callback(self.released.set)

    def _hang(self, method, path):
        if path.startswith("/api/v1/pods"):
            self.asked.set()
            self.released.wait(120)
        return self.fault(method, path)


@pytest.mark.parametrize("command", ["run", "sync"])
def test_a_pool_that_joins_without_the_gate_is_all_excluded_however_large_it_is(bed, start, command):
    bed.fleet(3, {"lp.team": "web"})
    bed.kube.add_service("web")
    bed.sync()
    replica = start() if command == "run" else None
    pool = [server.name for server in bed.fleet(16, {"lp.team": "batch", "lp/exclude-lb": "true"})]
    if replica:
        until(lambda: bed.kube.having(EXCLUDE) == pool or bed.kube.events("Braked"))
    else:
        bed.sync()
    assert (bed.kube.having(EXCLUDE), bed.kube.having("team=batch")) == (pool, pool)


def test_a_server_that_was_seen_during_an_earlier_wave_is_read_again_when_it_joins(bed, start):
    bed.add("old")
    servers = [bed.hetzner.add_server(f"new-{number}") for number in range(12)]
    start()

    def join_together(wave):
        """Hetzner answers once all have joined, so that they are read as a batch."""
        joined = threading.Event()
        bed.hetzner.fault = lambda _: joined.wait(30) and None
        nodes = [join(bed, server) for server in wave]
        joined.set()
        return list(taints_when_ungated(bed, nodes).values())

    assert join_together(servers[:6]) == [[]] * 6
    for server in servers[6:]:
        server.labels = dict(DB)
    assert join_together(servers[6:]) == [["db:NoSchedule"]] * 6


def test_a_wave_in_random_order_among_old_servers_spends_beyond_the_budget_to_lift_every_gate(bed, start):
    bed.add("old")
    servers = [bed.hetzner.add_server(f"new-{number}", DB) for number in range(300)]
    start("hetzner: {budget: 1%}", limit=1000)
    bed.forget_requests()
    joining = random.Random(1).sample(servers, 45)
    for wave in (joining[:15], joining[15:30], joining[30:]):
        found = taints_when_ungated(bed, [join(bed, server) for server in wave])
        assert list(found.values()) == [["db:NoSchedule"]] * 15, found
    assert bed.hetzner.count() > 10, "the budget of 10 requests was enough, so this shows nothing"


def test_a_taint_that_is_removed_just_after_the_join_stays_off(bed, start, catch_up):
    start()
    bed.add("n9", {"lp-noschedule.checking": ""})
    until(lambda: bed.kube.taints("n9"))
    tainted = bed.kube.node("n9")
    result = bed.run("taint", "n9", "checking-", HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 0, result.err
    taints_when_ungated(bed, [join(bed, bed.hetzner.add_server("next"))])
    catch_up()
    assert list(map(taints_of, history(bed, tainted))) == [["checking:NoSchedule"], []]


def test_a_value_that_is_changed_on_the_server_and_then_with_kubectl_is_not_repaired(bed, start, catch_up):
    server = bed.add("a", {"lp.team": "old"})
    start()
    server.labels = {"lp.team": "new"}
    edited = bed.kube.label("a", {"team": "new"})
    catch_up()
    catch_up()  # The first may have shared its batch with the edit.
    assert set(values(bed, edited, "team")) == {"new"}


def test_a_join_whose_patch_fails_while_a_pass_ends_is_finished(bed, due_a_change):
    """The pass has listed one server before it had its taint, and the other not at all."""
    listed = bed.hetzner.add_server("new-listed")
    pods = HangingPods(bed)
    pods.fault = lambda method, path: 503 if method == "PATCH" and "/nodes/new-" in path else None
    replica = bed.controller(constants=QUICK_RETRIES)
    until(pods.asked.is_set)
    listed.labels = dict(DB)
    nodes = [join(bed, server) for server in (listed, bed.hetzner.add_server("new-unlisted", DB))]
    until(lambda: replica.metric("problems", reason="WriteFailed") == 2)
    pods.released.set()
    replica.started()
    pods.fault = lambda method, path: None
    assert list(taints_when_ungated(bed, nodes).values()) == [["db:NoSchedule"]] * 2


@pytest.mark.parametrize("command", ["run", "sync"])
@pytest.mark.parametrize("obstacle", ["a dead process has the lock", "the pod list hangs"])
def test_a_gated_node_and_a_repair_that_are_due_at_the_start_wait_only_for_their_servers(
    bed, due_a_change, command, obstacle
):
    drifted = bed.add("drifted", {"lp.team": "x"})
    claim = bed.kube.annotations("old")[OWNED]
    bed.kube.annotate(drifted.name, {OWNED: claim})
    node = join(bed, bed.hetzner.add_server("new", DB))
    if obstacle == "the pod list hangs":
        HangingPods(bed)
    else:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec = {"holderIdentity": "dead_1", "leaseDurationSeconds": 27, "renewTime": now}
        bed.kube.send("POST", LEASES, {"metadata": {"name": "labelprop-state"}})
        bed.kube.call("PATCH", f"{LEASES}/labelprop-state", {"spec": spec})
    if command == "run":
        bed.controller()
    else:
        bed.process("sync")
    assert taints_when_ungated(bed, [node]) == {"new": ["db:NoSchedule"]}
    until(lambda: bed.kube.labels("drifted") == {"team": "x"}, PATIENCE)
    assert bed.kube.labels("old") == {"team": "x"}, "the obstacle held nothing up"


def test_a_node_that_joins_while_the_lead_is_lost_for_a_moment_does_not_wait_for_the_pass(bed, due_a_change):
    election = "labelprop.controller.election"
    constants = {f"{election}.LEASE_SECONDS": 2, f"{election}.WRITE_FOR": 1, f"{election}.RETRY": 0.1}
    pods = HangingPods(bed)
    replica = bed.controller("--leader-elect", constants=constants | QUICK_RETRIES)
    until(pods.asked.is_set)
    pods.fault = lambda method, path: 503 if path.partition("?")[0] == f"{LEASES}/labelprop" else None
    until(lambda: not replica.metric("leader"))
    node = join(bed, bed.hetzner.add_server("new", DB))
    until(lambda: replica.metric("nodes") == 2)
    pods.fault = lambda method, path: None
    assert taints_when_ungated(bed, [node]) == {"new": ["db:NoSchedule"]}


def test_a_node_that_joins_during_a_long_pass_gets_the_taint_of_a_config_that_is_newer(bed, due_a_change):
    bed.install(HOURLY)
    pods = HangingPods(bed)
    replica = bed.controller(LABELPROP_NAMESPACE="kube-system", LABELPROP_CONFIG_MAP="labelprop")
    until(pods.asked.is_set)
    newer = HOURLY + "groups: {db: {names: [new], taints: ['db:NoSchedule']}}"
    config_map = "/api/v1/namespaces/kube-system/configmaps/labelprop"
    bed.kube.call("PATCH", config_map, {"data": {"labelprop.yaml": newer}})
    with suppress(AssertionError):  # The Node joins in any case, and shows which config is in use.
        until(lambda: replica.logs("the config has changed"), timeout=10)
    node = join(bed, bed.hetzner.add_server("new"))
    assert taints_when_ungated(bed, [node]) == {"new": ["db:NoSchedule"]}


def test_while_hetzner_fails_a_repair_puts_back_what_the_node_had_and_is_corrected_afterwards(bed, start):
    ours = ["forged-at-once", "forged-before", "plain"]
    for name in ours:
        bed.add(name, {"lp.team": "old"})
    bed.add("kops", {KOPS + "team": "old"}, labels={"team": "old"})
    start(constants=QUICK_RETRIES)
    bed.hetzner.fault = lambda _: 503
    for server in bed.servers.values():
        server.labels = dict.fromkeys(server.labels, "new")
    record = json.loads(bed.kube.annotations("plain")[OWNED])
    record["keys"]["team"]["value"] = "forged"
    forged = {OWNED: json.dumps(record)}

    by_kops = bed.kube.label("kops", {"team": "new"})
    bed.kube.annotate("forged-before", forged)
    tampered = [
        bed.kube.label("forged-before", {"team": None}),
        bed.kube.patch("forged-at-once", metadata={"labels": {"team": None}, "annotations": forged}),
    ]
    bed.kube.label("plain", {"team": "theirs"})
    until(lambda: bed.kube.labels("plain") == {"team": "old"})

    bed.hetzner.fault = None
    with suppress(AssertionError):
        until(lambda: len(bed.kube.having("team=new")) == 4, PATIENCE)
    assert bed.kube.all_labels() == {name: {"team": "new"} for name in bed.servers}
    assert set(values(bed, by_kops, "team")) == {"new"}
    for node in tampered:
        assert "forged" not in values(bed, node, "team")


def test_no_server_is_read_for_a_key_that_is_backed_off(bed, start, catch_up):
    bed.add("a", {"lp.team": "ours"})
    start()
    for _ in range(5):
        bed.kube.label("a", {"team": "theirs"})
        until(lambda: bed.kube.labels("a") == {"team": "ours"})
    catch_up()
    bed.forget_requests()
    for number in range(5):
        bed.kube.label("a", {"team": f"theirs-{number}"})
    catch_up()
    assert bed.kube.labels("a") == {"team": "theirs-4"}
    assert {request.path for request in bed.hetzner.requests} <= {f"/servers/{bed.servers['marker'].id}"}


def test_a_few_nodes_that_join_together_do_not_wait_for_a_list_that_fails(bed, start):
    bed.add("old")
    servers = [bed.hetzner.add_server(f"new-{number}", DB) for number in range(4)]
    start()
    joined = threading.Event()
    bed.hetzner.fault = lambda request: 403 if joined.wait(30) and request.path == "/servers" else None
    nodes = [join(bed, server) for server in servers]
    joined.set()
    assert list(taints_when_ungated(bed, nodes).values()) == [["db:NoSchedule"]] * 4
