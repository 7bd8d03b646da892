"""`label` and `taint` write a server's labels, and bring its Node up to date at once."""

import signal
import threading

import pytest

from tests.testbed.kube import EXCLUDE, NODES
from tests.testbed.manifests import KOPS
from tests.testbed.waiting import until

LONG = "workloads.platform.example.com/latency-sensitive-scheduling-tier"
ROLE = "node-role.kubernetes.io/node"


@pytest.fixture
def edit(bed):
    def edit(command, code=0):
        bed.forget_requests()
        result = bed.run(*command.split(), HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == code, result.err
        return result

    return edit


def wrote_nothing(bed):
    return (bed.writes(), bed.hetzner.count(method="PUT")) == ([], 0)


def test_a_label_is_set_changed_and_removed_in_every_spelling(bed, edit):
    bed.configure(f"mappings: {{tier: {LONG}}}")
    # No pass has run yet, so what kops-controller put on the Node is not ours.
    by_kops = {KOPS + "team": "old", KOPS + "disk": "ssd"}
    server = bed.add("n", by_kops | {"theirs": "1"}, labels={"team": "old", "disk": "ssd"})
    bed.add("other", {"lp.pending": "1"})
    command = f"label node/n team=new {LONG}=gold empty= disk-"

    preview = edit(f"{command} --dry-run=client").out
    assert wrote_nothing(bed)
    assert preview.endswith("\n\nWould change 1 server and 1 Node.\n")
    assert edit(command).out == preview.replace("Would change", "Changed")
    ours = {"lp.team": "new", "lp/tier": "gold", "lp.empty": ""}
    assert server.labels == ours | {KOPS + "team": "new", "theirs": "1"}
    assert bed.kube.all_labels() == {"n": {"team": "new", LONG: "gold", "empty": ""}, "other": {}}
    assert bed.kube.events() != []

    assert edit(command).out == "No changes needed on 1 Node.\n"
    assert wrote_nothing(bed)
    changes = edit(f"label Nodes -l team=new --overwrite=true team- {LONG}- empty- -o json").json["changes"]
    assert [(c["kind"], c["applied"]) for c in changes] == [("server-label", True)] * 4 + [
        ("label", True)
    ] * 3
    assert (server.labels, bed.kube.labels("n")) == ({"theirs": "1"}, {})


def test_a_key_that_the_server_names_is_removed_whatever_value_the_node_has(bed, edit):
    spelled = {"lp.differs": "1", "lp.clash": "1", KOPS + "clash": "2"}
    server = bed.add("n", spelled, labels={"differs": "2", "clash": "2", "theirs": "1"})
    assert "overwr" not in edit("label n theirs-", code=1).err
    edit("label n differs- clash-")
    assert (server.labels, bed.kube.labels("n")) == ({}, {"theirs": "1"})


@pytest.mark.parametrize("value", ["true", "false"])
def test_someone_elses_exclusion_stays_and_the_way_out_removes_the_server_label_too(bed, edit, value):
    server = bed.add("n", {"lp/exclude-lb": value}, labels={EXCLUDE: "true"})
    assert f"{EXCLUDE}-`, and then this command again" in edit(f"label n {EXCLUDE}-", code=1).err
    assert wrote_nothing(bed)
    bed.kube.label("n", {EXCLUDE: None})
    edit(f"label n {EXCLUDE}-")
    assert (server.labels, bed.kube.labels("n")) == ({}, {})


def test_taints_are_removed_by_effect_or_all_at_once(bed, edit):
    bed.configure("policy: {noExecute: true}\nhetzner: {match: name}")
    server = bed.add("n", provider_id="k3s://n", taints=["theirs:NoSchedule"])
    edit("taint --all a=1:NoSchedule a:NoExecute a=2:PreferNoSchedule b:NoSchedule")
    edit("taint n a=1:NoSchedule- b:NoExecute-")
    assert bed.kube.taints("n") == [
        "a:NoExecute",
        "a=2:PreferNoSchedule",
        "b:NoSchedule",
        "theirs:NoSchedule",
    ]
    edit("taint n a-")
    assert bed.kube.taints("n") == ["b:NoSchedule", "theirs:NoSchedule"]
    assert server.labels == {"lp-noschedule.b": ""}


def test_bad_arguments_are_named_before_anything_is_written(bed, edit):
    bed.add("n")
    for command, words in {
        "label n": "say what to change",
        "label a=b": "no Node is chosen",
        "label n --all a=b": "in one way",
        "label m a=b": 'no Node "m"',
        "label a=b n": "Name the Nodes first",
        "label n a=b a-": "disagree about a",
        "label n a=b-": 'write "a-"',
        "label n a=b/c": "not a valid value",
        "label n a=b:NoSchedule": "labelprop taint",
        "label n labelprop/paused=true": "reserved",
        f"label n {LONG}=a": "mappings:",
        "taint n a=b": "no valid effect",
        "taint n a:noschedule-": 'Did you mean "NoSchedule"',
        "taint n a:NoSchedule a-": "disagree about a:NoSchedule",
    }.items():
        assert words in edit(command, code=2).err
        assert wrote_nothing(bed)


def test_when_one_edit_is_refused_nothing_is_written_anywhere(bed, edit):
    config = (
        "copy: {rack: rack}\nfacts: {cpuType: cpu}\npolicy: {existing: keep}\nhetzner: {labelSelector: lp.env}\n"
        "groups: {g: {names: [n, metal], labels: {disk: ssd, size: s}}}\n"
    )
    spelled = {"lp.env": "a", "lp.size": "xl", "lp/tier": "a", KOPS + ROLE: "", "rack": "1"}
    bed.add("n", spelled, labels={"theirs": "1", "kubernetes.io/os": "linux"}, taints=["theirs:NoSchedule"])
    bed.add("fine", {"lp.env": "a"})
    bed.add("paused", {"lp.env": "a"}, annotations={"labelprop/paused": "true"})
    bed.add("newer", {"lp.env": "a"}, annotations={"labelprop/owned": '{"version": 99}'})
    bed.add_robot("metal")
    bed.kube.add_node("gone", "hcloud://7")
    bed.configure(config + "mappings: {tier: example.com/tier}")
    bed.sync()
    assert bed.run("drain", "n", "--no-wait").code == 0
    bed.configure(config)

    for command, words in {
        "label n disk-": 'comes from group "g"',
        "label n rack-": 'comes from server label "rack"',
        "label n cpu-": 'comes from fact "cpuType"',
        "label n theirs-": "set by someone else",
        "label n theirs=2": "policy.existing keeps it",
        f"label n {ROLE}-": "comes from kops",
        f"label n {EXCLUDE}-": "comes from a drain",
        f"label n {EXCLUDE}=false": "comes from a drain",
        "label n example.com/tier=b": "this config cannot read",
        "label n env-": "hetzner.labelSelector",
        "label n kubernetes.io/os-": "protected",
        "label n kubernetes.io/arch=arm64": "protected",
        "label paused": "leaves this Node alone",
        "label newer": "newer labelprop",
        "label gone": "its server is not in",
        "label metal disk-": 'disk comes from group "g"',
        "taint n theirs-": "taint node n theirs:NoSchedule-",
        "taint n x:NoExecute": "policy.noExecute",
        "taint n node.cilium.io/agent-not-ready:NoSchedule": "start-up taint",
    }.items():
        verb, rest = command.split(" ", 1)
        harmless = "ok=1" if verb == "label" else "ok:NoSchedule"
        assert words in edit(f"{verb} fine {rest} {harmless} --force", code=1).err, command
        assert wrote_nothing(bed), command


def test_without_the_config_nothing_is_written_under_a_prefix_that_the_cluster_does_not_use(bed, edit):
    bed.configure("prefix: my")
    bed.add("n", {"my.team": "a"})
    bed.sync()
    del bed.environment["LABELPROP_CONFIG"]
    assert 'such as "my.team"' in edit("export").err
    assert '"my.team" has another prefix' in edit("label n disk=ssd", code=1).err
    assert wrote_nothing(bed)


def test_the_brake_refuses_a_large_removal_and_force_exempts_only_the_commands_own(bed, edit):
    """The key that it is told to remove is not counted, but what a group gave for that key is."""
    bed.configure(
        "groups: {a: {selector: lp.a, labels: {disk: ssd}}, c: {selector: lp.c, labels: {rack: r1}}}\n"
        "policy: {workloads: warn}"
    )
    servers = bed.fleet(7, {"lp.a": "1", "lp.b": "1", "lp.c": "1"})
    bed.sync()
    assert "add `--approve disk-`" in edit("label --all a-", code=1).err
    assert wrote_nothing(bed)
    edit("label --all a- --force")
    assert bed.kube.having("a") == bed.kube.having("disk") == []

    for server in servers:
        del server.labels["lp.b"]
    # With one server in view, the wipe would pass for one Node's edit.
    assert "left for the next pass" in edit("label node-0000 d=1").err
    assert bed.sync(code=1).reasons == ["Braked", "GroupUnused"]
    edit("label node-0000 e=2")
    assert "held earlier are still pending" in edit("label node-0000 c-", code=1).err
    edit("label node-0000 c- --force")
    assert bed.kube.labels("node-0000") == {"b": "1", "d": "1", "e": "2"}
    assert (bed.sync(code=1).reasons, len(bed.kube.having("b"))) == (["Braked", "GroupUnused"], 7)


def test_what_follows_from_an_edit_through_a_selector_is_part_of_it(bed, edit):
    bed.configure("groups: {g: {selector: lp.pool=db, labels: {disk: ssd}}}\npolicy: {maxDisrupted: 0}")
    bed.add("n")
    edit("label n pool=db")
    assert bed.kube.labels("n") == {"pool": "db", "disk": "ssd"}
    edit("label n pool=web", code=1)
    assert wrote_nothing(bed)
    edit("label n pool=web --force")
    assert bed.kube.labels("n") == {"pool": "web"}


def test_a_swap_of_targets_keeps_the_last_one_and_costs_seven_requests_a_step(bed, edit, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.one_pass.CONFIRM_FOR", 0)  # One look, however slow HCCM is.
    bed.add("old", {"lp.edge": "true"})
    bed.add("new")
    for number in range(200):
        bed.hetzner.add_server(f"elsewhere-{number}")
    bed.sync()
    hccm = bed.hccm(web="edge=true")

    for change in ("edge-", f"{EXCLUDE}=true"):
        assert "last target" in edit(f"label old {change} --force", code=1).err
        assert wrote_nothing(bed)
    for command, targets in {
        "label new edge=true": ["new", "old"],
        f"label old {EXCLUDE}=": ["new"],
        f"label old {EXCLUDE}-": ["new", "old"],
        "label old edge-": ["new"],
    }.items():
        edit(command)
        assert len(bed.hetzner.requests) <= 7, [request.path for request in bed.hetzner.requests]
        until(lambda targets=targets: sorted(hccm.targets("web")) == targets)


def test_a_running_controller_never_undoes_it(bed, edit):
    bed.configure("schedule: {interval: 1h}")
    bed.add("n", {"lp.team": "0", "lp.old": "1"})
    bed.controller()
    until(lambda: bed.kube.labels("n"))
    version = bed.kube.node("n")["metadata"]["resourceVersion"]
    for change in ("team=1", "old-", "new=1", "team=2"):
        edit(f"label n {change}")
    # When the controller has repaired this, it has seen all that came before.
    bed.kube.label("n", {"team": "by-hand"})
    until(lambda: bed.kube.labels("n")["team"] != "by-hand")
    assert [event["object"]["metadata"]["labels"] for event in bed.kube.watch(NODES, version)] == [
        {"team": "1", "old": "1"},
        {"team": "1"},
        {"team": "1", "new": "1"},
        {"team": "2", "new": "1"},
        {"team": "by-hand", "new": "1"},
        {"team": "2", "new": "1"},
    ]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_short_is_finished_by_the_next(bed, edit, how):
    servers = bed.fleet(3, {KOPS + "old": "1"}, labels={"old": "1"})
    reached = threading.Event()
    bed.hetzner.fault = lambda r: (reached.set() or "hang") if r.path.endswith(str(servers[1].id)) else None
    process = bed.process("label", "--all", "old-", "new=1", HCLOUD_TOKEN=bed.hetzner.token)
    assert reached.wait(120)
    process.send_signal(how)
    assert ("Run the same command again" in process.communicate()[1]) == (how == signal.SIGTERM)
    assert (process.returncode != 0, "lp.new" in servers[0].labels) == (True, True)

    bed.hetzner.fault = None
    bed.kube.age_the_lock(process)
    edit("label --all old- new=1")
    assert [server.labels for server in servers] == [{"lp.new": "1"}] * 3
    assert list(bed.kube.all_labels().values()) == [{"new": "1"}] * 3


def test_a_restore_says_that_the_node_needed_no_change(bed, edit):
    servers = bed.fleet(2)
    edit("label node-0000 a=1")
    servers[0].labels = {}
    preview = edit("label --all a=1 --dry-run").out
    assert preview.endswith("Would change 2 servers and 1 Node. No change is needed on 1 other Node.\n")
    assert edit("label node-0000 a=1").out.endswith("Changed 1 server. No change was needed on 1 Node.\n")
    assert edit("label node-0000 a=1 --dry-run").out == "No changes needed on 1 Node.\n"


def test_a_refusal_is_reported_once_and_a_preview_speaks_of_a_real_run(bed, edit):
    bed.fleet(1)
    preview = edit("taint node-0000 x:NoExecute --dry-run", code=1)
    assert preview.err.count("policy.noExecute") == 1
    assert preview.err.endswith("error: a real run would be refused, and would write no server or Node.\n")
    assert preview.out.endswith("Would change nothing, since the edit is refused.\n")


def test_a_failed_push_says_once_what_is_left(bed):
    bed.fleet(2, {"pool": "db"})
    groups = "groups: {db: {selector: pool=db, labels: {team: new}}}"
    result = bed.run("push", "-f", "-", stdin=groups)  # Its token is read-only.
    assert "not finished on node-0000, node-0001." in result.err
    assert (result.err + result.out).count("Run the same command again") == 1


def test_a_node_is_changed_only_when_its_server_was(bed, edit):
    servers = bed.fleet(3)
    assert "read-write token" in bed.run("label", "--all", "a=1").err
    bed.hetzner.fault = lambda r: 422 if (r.method, r.path) == ("PUT", f"/servers/{servers[1].id}") else None
    result = edit("label --all a=1", code=1)
    assert "not finished on node-0001." in result.err
    assert result.out.endswith("Changed 2 servers and 2 of 3 Nodes.\n")
    assert bed.kube.having("a") == ["node-0000", "node-0002"]


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_an_edit_that_the_request_limit_cannot_pay_for_is_refused_before_its_first_write(bed, flags):
    servers = bed.fleet(40)
    bed.hetzner.set_limit(3600, remaining=360 + 40)
    result = bed.run("label", "--all", "team=x", *flags, HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 1
    assert "40 servers would cost 81 Hetzner requests" in result.err
    assert [server.name for server in servers if server.labels] == []
