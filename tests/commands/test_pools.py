"""A pool ends up as its manifest says, or `push` says where it does not."""

import re
import shlex

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import CLUSTER, GROUP, KOPS, cluster, instance_group
from tests.testbed.workloads import Workloads

DB = {CLUSTER: "prod", GROUP: "db"}
TEAM = "nodeLabels: {team: data}"
TAINTED = f"{TEAM}\nkubelet: {{taints: ['db=x:NoSchedule']}}"
PAUSED = "labelprop/paused"


@pytest.fixture
def run(bed):
    def run(line, stdin=None, code=0):
        result = bed.run(*shlex.split(line), stdin=stdin, HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == code, result.out + result.err
        return result

    return run


@pytest.fixture
def push(run):
    def push(spec, flags="", code=0):
        return run(f"push -f - -o json {flags}", cluster() + instance_group("db", spec), code)

    return push


def join(bed, name, labels=None, **node):
    """A server and its Node, as kops makes them."""
    labels = {"team": "data"} if labels is None else labels
    return bed.add(name, DB | {KOPS + key: value for key, value in labels.items()}, labels=labels, **node)


def keys(bed, name):
    return [*(f"{key}={value}" for key, value in bed.kube.labels(name).items()), *bed.kube.taints(name)]


def message(result, reason):
    found = [problem["message"] for problem in result.json["problems"] if problem["reason"] == reason]
    assert len(found) == 1, result.json["problems"]
    return found[0]


def printed(result, reason, start="--approve"):
    """What the problem tells its reader to type."""
    return re.search(rf"`({start} [^`]+)`", message(result, reason))[1]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_stray_taint_is_named_and_either_printed_command_settles_it(bed, run, push, is_kept):
    join(bed, "db-1", taints=["db=x:NoSchedule", "slow:PreferNoSchedule"])
    refused = push("nodeLabels: {team: new}", "--prune", code=1)
    assert "db=x:NoSchedule stays on db-1" in message(refused, "StrayTaint")
    assert keys(bed, "db-1") == ["team=new", "db=x:NoSchedule", "slow:PreferNoSchedule"]
    if is_kept:
        run(printed(refused, "StrayTaint", "labelprop").removeprefix("labelprop"))
    else:
        push("nodeLabels: {team: new}", f"--prune {printed(refused, 'StrayTaint')}")
    push("nodeLabels: {team: new}", "--prune --check")
    assert bed.kube.taints("db-1") == ["db=x:NoSchedule"] * is_kept + ["slow:PreferNoSchedule"]


@pytest.mark.parametrize(
    ("edit", "after"),
    [
        ("taint db-1 broken=disk:NoSchedule", ["team=data", "broken=disk:NoSchedule"]),
        ("label db-1 canary=true", ["canary=true", "team=data"]),
        ("label db-1 team=lent", ["team=lent"]),
        ("label db-1 team- --force", []),
    ],
)
def test_a_hand_edit_stays_and_is_listed_until_its_undoing_is_approved(bed, run, push, edit, after):
    join(bed, "db-1")
    run(edit)
    listed = push(TEAM, "--prune")
    assert keys(bed, "db-1") == after
    push(TEAM, "--prune --check")
    push(TEAM, f"--prune {printed(listed, 'HandEdit')}")
    assert keys(bed, "db-1") == ["team=data"]


@pytest.mark.parametrize(("labels", "after"), [("team: new, ", ["team=new"]), ("", [])])
def test_an_overtaken_edit_stays_and_fails_the_push_that_writes_the_rest(bed, run, push, labels, after):
    join(bed, "db-1")
    run("label db-1 team=lent")
    spec = f"nodeLabels: {{{labels}disk: ssd}}"
    refused = push(spec, "--prune", code=1)
    assert keys(bed, "db-1") == ["disk=ssd", "team=lent"]
    push(spec, f"--prune {printed(refused, 'EditOvertaken')}")
    assert keys(bed, "db-1") == ["disk=ssd", *after]


@pytest.mark.parametrize("ending", ["changed back", "the file agrees", "a new Node"])
def test_the_file_rules_again_once_a_hand_edit_has_ended(bed, run, push, ending):
    server = join(bed, "db-1")
    run("label db-1 team=lent")
    assert push(TEAM, "--dry-run").reasons == ["HandEdit"]
    if ending == "changed back":
        run("label db-1 team=data")
    elif ending == "the file agrees":
        push("nodeLabels: {team: lent}", "--prune")
    else:
        bed.kube.delete_node("db-1")
        bed.kube.add_node("db-1", f"hcloud://{server.id}")
    assert push("nodeLabels: {team: new}").reasons == []
    assert keys(bed, "db-1") == ["team=new"]


@pytest.mark.parametrize("restore", ["export", "taint", "the manifest"])
def test_a_hand_edit_survives_a_wipe_and_its_restore(bed, run, push, restore):
    server = join(bed, "db-1")
    run("taint db-1 broken=disk:NoSchedule")
    server.labels = dict(DB)
    assert bed.sync(code=1).reasons == ["Braked"]
    if restore == "export":
        run("push -f -", run("export --owned").out)
    elif restore == "taint":
        run("taint db-1 broken=disk:NoSchedule")
    assert "HandEdit" in push(TEAM, "--prune").reasons
    assert keys(bed, "db-1") == ["team=data", "broken=disk:NoSchedule"]


@pytest.mark.parametrize("flag", ["--force", ""], ids=["force", "policy.approve"])
def test_a_blanket_or_standing_approval_touches_no_hand_edit_and_no_stray(bed, run, push, flag):
    join(bed, "db-1", taints=["db=x:NoSchedule"])
    run("label db-1 canary=true")
    if not flag:
        approvals = (f"{{change: '{change}', until: 2999-01-01}}" for change in ("canary-", "db:NoSchedule-"))
        bed.configure(f"policy: {{approve: [{', '.join(approvals)}]}}")
    assert push(TEAM, f"--prune {flag}", code=1).reasons == ["HandEdit", "StrayTaint"]
    assert keys(bed, "db-1") == ["canary=true", "team=data", "db=x:NoSchedule"]


def test_a_pruned_key_that_the_config_gives_too_is_named_with_its_group(bed, push):
    server = join(bed, "db-1", {"team": "data", "disk": "ssd"})
    bed.configure("groups: {exported: {names: [db-1], labels: {disk: ssd}}}")
    assert "exported" in message(push(TEAM, "--prune"), "KeptByConfig")
    assert server.labels == DB | {KOPS + "team": "data"}
    assert keys(bed, "db-1") == ["disk=ssd", "team=data"]


def test_an_unedited_manifest_passes_the_check_also_after_a_scale_up(bed, push):
    server = join(bed, "db-1", taints=["db=x:NoSchedule"])
    push(TAINTED, "--prune --check")
    push(TAINTED, "--prune")
    assert server.labels == DB | {KOPS + "team": "data", "lp-noschedule.db": "x"}
    join(bed, "db-2", taints=["db=x:NoSchedule"])
    push(TAINTED, "--prune --check")
    join(bed, "db-3")
    push(TAINTED, "--prune --check", code=3)


def test_the_check_fails_a_manifest_from_which_kops_can_create_no_server(bed, push):
    join(bed, "db-1", taints=["db=x:NoSchedule"])
    checked = push(f"{TEAM}\ntaints: ['db=x:NoSchedule']", "--check", code=3)
    assert "spec.kubelet.taints" in message(checked, "BadForNewServers")


def test_a_booting_server_with_the_clusters_label_is_written(bed, push):
    join(bed, "db-1")
    booting = bed.hetzner.add_server("db-2", dict(DB))
    assert "db-2" in message(push(TAINTED), "NotJoined")
    assert booting.labels == DB | {"lp.team": "data", "lp-noschedule.db": "x"}


def test_a_server_is_written_if_a_node_awaits_it_by_name_and_address(bed, run):
    bed.add("db-1", {"pool": "db"})
    names = ("awaited", "namesake", "unknown")
    awaited, *others = (bed.hetzner.add_server(name, {"pool": "db"}) for name in names)
    bed.kube.add_node("awaited", "", addresses={"ExternalIP": awaited.ipv4})
    bed.kube.add_node("namesake", "", addresses={"ExternalIP": "192.0.2.99"})
    pushed = run("push -f - -o json", "groups: {db: {selector: pool=db, labels: {team: data}}}")
    assert awaited.labels == {"pool": "db", "lp.team": "data"}
    assert [server.labels for server in others] == [{"pool": "db"}] * 2
    assert "namesake, unknown" in message(pushed, "NotOurServers")


def test_an_exclusion_goes_without_approval_only_if_push_or_kops_set_it(bed, push):
    join(bed, "by-push")
    push(f"nodeLabels: {{team: data, {EXCLUDE}: 'true'}}")
    join(bed, "by-kops", {"team": "data", EXCLUDE: "true"})
    join(bed, "by-someone").labels["lp/exclude-lb"] = "true"
    bed.sync()
    assert bed.kube.having(EXCLUDE) == ["by-kops", "by-push", "by-someone"]
    spared = push(TEAM, "--prune")
    assert bed.kube.having(EXCLUDE) == ["by-someone"]
    push(TEAM, f"--prune {printed(spared, 'ExclusionSpared')}")
    assert bed.kube.having(EXCLUDE) == []


def test_a_paused_node_is_listed_and_the_push_after_it_is_resumed_finishes(bed, push):
    server = join(bed, "db-1", {"team": "data", "disk": "ssd"}, annotations={PAUSED: "true"})
    before = dict(server.labels)
    assert push(TEAM, "--prune").reasons == ["Paused"]
    assert server.labels == before
    bed.kube.annotate("db-1", {PAUSED: None})
    push(TEAM, "--prune")
    assert keys(bed, "db-1") == ["team=data"]


def test_a_wrongly_indented_label_is_pruned_only_when_approved(bed, push):
    join(bed, "db-1", {"team": "data", "disk": "ssd"})
    spec = "nodeLabels:\n  team: new\ndisk: ssd"
    refused = push(spec, "--prune", code=1)
    assert '"disk"' in message(refused, "UnknownField")
    assert keys(bed, "db-1") == ["disk=ssd", "team=new"]
    push(spec, f"--prune {printed(refused, 'NeedsApproval')}")
    assert keys(bed, "db-1") == ["team=new"]


def test_a_node_changes_pool_in_one_patch(bed, run):
    join(bed, "db-1")
    run("taint db-1 db=x:NoSchedule")
    bed.forget_requests()
    run("label db-1 team=ci --taint db- --taint ci=x:NoSchedule")
    assert keys(bed, "db-1") == ["team=ci", "ci=x:NoSchedule"]
    assert bed.writes("nodes") == ["db-1"]
    assert bed.hetzner.count(method="PUT") == 1


def test_a_label_and_a_taint_get_one_verdict(bed, run):
    server = join(bed, "db-1")
    Workloads(bed).deployment("postgres", ["db-1"], selector={"team": "data"})
    refused = run("label db-1 disk=ssd --taint ci=x:NoSchedule -o json", code=1)
    assert "HarmsWorkload" in refused.reasons
    assert keys(bed, "db-1") == ["team=data"]
    assert server.labels == DB | {KOPS + "team": "data"}
