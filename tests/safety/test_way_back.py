"""A hold gives the way back first. Each command that it prints is run here."""

import json
import re
import shutil
from typing import NamedTuple

import pytest

from tests.testbed.bed import labelprop
from tests.testbed.kube import EXCLUDE, NODES, node_json, taints_of
from tests.testbed.printed import paste, take_the_way_back, ways_back
from tests.testbed.workloads import Workloads

KOPS = "node-label.kops.k8s.io."
TAINT = "lp-noschedule.dedicated"
DB = {"lp.pool": "db", TAINT: "db", "lp.rack": "r1"}
BOTH = ("db-1", "db-2")
WIPED = dict.fromkeys(DB)
RESTORE = "labelprop export --owned | labelprop push -f -"
STRICT = "policy: {maxDisrupted: 0, noExecute: true}"
CHANGES = "labelprop/changes"


class Mistake(NamedTuple):
    edits: dict
    """By server. None removes a label."""
    commands: list
    reason: str = "HarmsWorkload"
    labels: dict = DB
    config: str = "{}"


def on_both(edits):
    return dict.fromkeys(BOTH, edits)


MISTAKES = {
    "a typo in a value": Mistake({"db-1": {"lp.pool": "bd"}}, ["labelprop label db-1 pool=db"]),
    "a typo in a key": Mistake(
        on_both({"lp.pool": None, "lp.pol": "db"}), ["labelprop label db-1 db-2 pool=db pol-"]
    ),
    "a lost taint": Mistake({"db-1": {TAINT: None}}, ["labelprop taint db-1 dedicated=db:NoSchedule"]),
    "a harmful taint": Mistake(
        on_both({"lp-noschedule.oops": ""}), ["labelprop taint db-1 db-2 oops:NoSchedule-"]
    ),
    "another pool, with a change that only waits": Mistake(
        {"db-1": {"lp.pool": "web", TAINT: None, "lp.rack": "r2", "lp.tier": "front"}},
        ["labelprop label db-1 pool=db rack=r1 tier- --taint dedicated=db:NoSchedule"],
    ),
    "kops's spelling": Mistake(
        {"db-1": {f"{KOPS}pool": "bd"}},
        ["labelprop label db-1 pool=db"],
        labels={f"{KOPS}pool": "db", TAINT: "db"},
    ),
    "a server label overrides a group": Mistake(
        {"db-1": {"lp.pool": "bd"}},
        ["labelprop label db-1 pool-"],
        labels={TAINT: "db"},
        config="groups: {db: {names: ['db-*'], labels: {pool: db}}}",
    ),
    "a wipe": Mistake(
        on_both(WIPED | {"lp/exclude-lb": None}), [RESTORE], "Braked", DB | {"lp/exclude-lb": "true"}
    ),
    "a wipe that leaves a wrong label": Mistake(
        {"db-1": WIPED, "db-2": WIPED | {"lp.patched": "yes"}},
        [
            RESTORE.replace("--owned", "--owned db-1"),
            "labelprop label db-2 pool=db rack=r1 patched- --taint dedicated=db:NoSchedule",
        ],
        "Braked",
        config=STRICT,
    ),
    "too many closures": Mistake(
        {"db-1": {"lp/exclude-lb": "true"}, "db-2": {"lp-noexecute.oops": "x"}},
        [f"labelprop label db-1 {EXCLUDE}-", "labelprop taint db-2 oops:NoExecute-"],
        "Braked",
        config=STRICT,
    ),
}


def start(bed, labels=DB, config="{}"):
    """Two Nodes that got their keys a minute ago, with a DaemonSet and a database that need them."""
    bed.configure(config)
    for name in BOTH:
        bed.add(name, dict(labels))
    bed.sync()
    for name in BOTH:
        history = record(bed, name)
        for change in history["keys"].values():
            change["at"] -= 60
        bed.kube.annotate(name, {CHANGES: json.dumps(history)})
    shop = Workloads(bed)
    placement = {"selector": {"pool": "db"}, "tolerations": [{"key": "dedicated", "operator": "Exists"}]}
    shop.daemon_set("agent", BOTH, **placement)
    shop.deployment("pg", BOTH, **placement)
    return keys_of(bed)


def record(bed, name):
    return json.loads(bed.kube.node(name)["metadata"]["annotations"][CHANGES])


def keys_of(bed):
    return {n["metadata"]["name"]: (n["metadata"].get("labels"), taints_of(n)) for n in bed.kube.items(NODES)}


def edit(bed, edits):
    for name, labels in edits.items():
        server = bed.servers[name]
        server.labels = {key: value for key, value in (server.labels | labels).items() if value is not None}


def hold(bed, reason, *flags):
    problems = bed.sync(*flags, code=1).json["problems"]
    message = "\n".join(problem["message"] for problem in problems if problem["reason"] == reason)
    assert re.match(r".*\n  - To undo it, ", message), problems
    return message


def check_all_is_as(before, bed):
    result = bed.sync()
    assert result.json["changes"] == []
    assert keys_of(bed) == before
    assert [name for name in before if "handEdits" in record(bed, name)] == []


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_the_printed_way_back_undoes_a_mistake_on_servers(bed, mistake):
    before = start(bed, mistake.labels, mistake.config)
    edit(bed, mistake.edits)
    message = hold(bed, mistake.reason)
    assert ways_back(message) == mistake.commands
    take_the_way_back(bed, message)
    check_all_is_as(before, bed)


def test_a_later_pass_still_knows_the_mistyped_key_and_spares_others_with_its_value(bed):
    before = start(bed, DB | {"lp.pool2": "db"})
    edit(bed, {"db-1": {"lp.backup": "db"}})
    bed.sync()
    before["db-1"][0]["backup"] = "db"
    edit(bed, {"db-1": {"lp.pool": None, "lp.opol": "db"}})
    bed.sync(code=1)
    assert bed.kube.labels("db-1")["opol"] == "db"

    message = hold(bed, "HarmsWorkload")
    assert ways_back(message) == ["labelprop label db-1 pool=db opol-"]
    take_the_way_back(bed, message)
    check_all_is_as(before, bed)


def test_holds_that_share_a_node_print_the_same_way_back(bed):
    before = start(bed)
    bed.kube.add_service("web", "pool=db")
    edit(bed, on_both({"lp.pool": "bd"}))
    for reason in ("LastTarget", "HarmsWorkload"):
        message = hold(bed, reason)
        assert ways_back(message) == ["labelprop label db-1 db-2 pool=db"]
    take_the_way_back(bed, message)
    check_all_is_as(before, bed)


def test_an_addition_that_brings_a_daemon_set_stays_so_that_the_way_back_is_not_refused(bed):
    start(bed)
    logs = Workloads(bed, clear=False)
    logs.daemon_set("logs", [], selector={"logs": "on"}, tolerations=[{"operator": "Exists"}])
    edit(bed, {"db-1": {"lp.pool": "bd", "lp.logs": "on"}})
    assert ways_back(hold(bed, "HarmsWorkload")) == ["labelprop label db-1 pool=db"]


def test_the_way_back_works_while_pods_cannot_be_read_and_has_the_installations_flags(bed):
    before = start(bed)
    bed.proxy().fault = lambda _, path: 400 if "/pods" in path else None
    config = shutil.copy(bed.environment.pop("LABELPROP_CONFIG"), bed.folder / "it's $(mine).yaml")
    edit(bed, {"db-1": {"lp.pool": "bd"}})
    message = hold(bed, "WorkloadsUnreadable", "--config", config)
    assert ways_back(message)[0].startswith("labelprop label db-1 pool=db --config '")
    take_the_way_back(bed, message)
    check_all_is_as(before, bed)


@pytest.mark.parametrize("are_balancers_read", [True, False])
@pytest.mark.parametrize(
    ("edits", "command"),
    [({"lp.pool": "wbe"}, "label a pool=web"), ({"lp/exclude-lb": "true"}, f"label a {EXCLUDE}-")],
)
def test_the_last_target_has_a_way_back(bed, edits, command, are_balancers_read):
    bed.add("a", {"lp.pool": "web"})
    bed.sync()
    bed.kube.add_service("web", "pool=web")
    if not are_balancers_read:
        bed.hetzner.fault = lambda request: 403 if request.path == "/load_balancers" else None
    before = keys_of(bed)
    edit(bed, {"a": edits})
    message = hold(bed, "LastTarget")
    assert ("until their targets can be read" in message) != are_balancers_read
    assert ways_back(message) == [f"labelprop {command}"]
    take_the_way_back(bed, message)
    bed.hetzner.fault = None
    check_all_is_as(before, bed)


@pytest.mark.parametrize("way", ["back", "on"])
def test_a_cordon_that_is_held_is_undone_or_followed_with_kubectl(bed, way):
    bed.configure("loadBalancers: {drainCordoned: true}")
    bed.add("a", {"lp.pool": "web"})
    bed.sync()
    bed.hccm(web="pool=web")
    bed.kube.patch("a", spec={"unschedulable": True})
    message = hold(bed, "LastTarget")
    assert ways_back(message) == ["kubectl uncordon a"]
    if way == "back":
        take_the_way_back(bed, message)
        assert bed.sync().json["changes"] == []
    else:
        paste(bed, message.partition("If you really mean it: ")[2])
    assert bed.kube.having(EXCLUDE) == ([] if way == "back" else ["a"])


def test_an_uncordon_that_would_empty_a_load_balancer_is_undone_with_kubectl(bed):
    bed.configure("loadBalancers: {drainCordoned: true}")
    bed.add("old", labels={"pool": "web"})
    bed.add("a")
    bed.kube.patch("a", spec={"unschedulable": True})
    bed.sync()
    bed.hccm(web="pool=web")
    bed.kube.label("old", {"pool": None})
    bed.kube.patch("a", spec={"unschedulable": False})
    message = hold(bed, "LastTarget")
    assert ways_back(message) == ["kubectl cordon a"]
    take_the_way_back(bed, message)
    assert bed.sync().json["changes"] == []


GROUP = "groups: {db: {selector: role=db, labels: {pool: db, rack: r1}}}"
COPY = "copy: {role: pool}"
FACT = "facts: {serverType: pool}"
IN_THE_CONFIG = [
    (GROUP, GROUP.replace("pool: db, ", ""), {}, 'give group "db" pool=db again, in the config.'),
    (GROUP, GROUP.replace("pool: db", "pool: bd"), {}, 'give group "db" pool=db again, in the config.'),
    (GROUP, GROUP, {"role": "bd"}, 'bring a back into group "db", which gave pool=db, rack=r1: restore'),
    (GROUP, "{}", {}, 'put group "db" back in the config, with pool=db, rack=r1.'),
    (
        GROUP,
        GROUP.replace("labels:", "taints: ['x:NoSchedule'], labels:"),
        {},
        'take x:NoSchedule out of group "db" in the config, or take a out of that group.',
    ),
    (
        COPY,
        COPY,
        {"role": "bd"},
        'restore the server label "role" of a, which a copy rule made into pool=db.',
    ),
    (COPY, "{}", {}, 'restore the config\'s copy rule for the server label "role", which gave pool=db.'),
    (FACT, "{}", {}, 'put the fact "serverType" back in the config. It gave pool='),
    (
        "mappings: {p: pool}",
        "mappings: {p: pol}",
        {},
        'restore the config\'s mapping for the server label "lp/p", which gave pool=db.',
    ),
]


@pytest.mark.parametrize(("good", "bad", "edits", "advice"), IN_THE_CONFIG, ids=range(len(IN_THE_CONFIG)))
def test_a_value_from_the_config_is_traced_to_its_source(bed, good, bad, edits, advice):
    bed.configure(good)
    bed.add("a", {"role": "db", "lp.team": "x"} | ({"lp/p": "db"} if "mappings" in good else {}))
    bed.sync()
    Workloads(bed).deployment("pg", ["a"], selector={"pool": bed.kube.labels("a")["pool"]})
    bed.configure(bad)
    edit(bed, {"a": edits})
    message = hold(bed, "HarmsWorkload")
    assert f"To undo it, {advice}" in message
    assert ways_back(message) == []


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (COPY, 'remove the server label "role" of a, or the copy rule that makes it into pool=db.'),
        (FACT, 'take the fact "serverType" out of the config. It gives pool=cx99.'),
    ],
)
def test_a_key_that_the_config_starts_to_give_is_traced_to_its_source(bed, config, advice):
    bed.add("a", {"role": "db", "lp.team": "x"}, facts={"server_type": "cx99"})
    bed.sync()
    Workloads(bed).deployment("pg", ["a"], affinity=[[("pool", "DoesNotExist")]])
    bed.configure(config)
    assert f"To undo it, {advice}" in hold(bed, "HarmsWorkload")


def test_a_fact_that_has_changed_is_traced_to_the_server(bed):
    bed.configure(FACT)
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    old = bed.kube.labels("a")["pool"]
    Workloads(bed).deployment("pg", ["a"], selector={"pool": old})
    server.server_type = "cx99"
    advice = f"""change the server's "serverType" back for a. That fact gave pool={old}."""
    assert f"To undo it, {advice}" in hold(bed, "HarmsWorkload")


@pytest.mark.parametrize("reason", ["HarmsWorkload", "LastTarget"])
def test_a_hold_that_a_command_did_not_cause_points_to_the_way_back_which_keeps_the_edit(bed, reason):
    start(bed)
    bed.kube.add_service("web", "pool=db")
    edit(bed, on_both({"lp.pool": "bd"}))
    pushed = bed.file("groups.yaml", "groups: {db: {names: ['db-*'], labels: {tier: back}}}")
    for words in (["label", *BOTH, "canary=true"], ["push", "-f", pushed]):
        problems = bed.run(*words, "-o", "json", HCLOUD_TOKEN=bed.hetzner.token).json["problems"]
        [first, *_] = (p["message"].splitlines()[1] for p in problems if p["reason"] == reason)
        assert re.fullmatch(
            r"  - This command did not cause that. `labelprop plan.*` prints the way back.", first
        )
    take_the_way_back(bed, bed.run("plan").err)
    assert bed.kube.having("pool=db,canary=true,tier=back") == list(BOTH)
    assert bed.sync().json["changes"] == []


def test_where_nothing_is_written_yet_there_is_nothing_to_undo(bed):
    start(bed)
    bed.install("{}")
    pushed = bed.file("groups.yaml", "groups: {db: {names: ['db-*'], labels: {pool: bd}}}")
    proposed = bed.file("new.yaml", "groups: {db: {names: ['db-*'], taints: ['x:NoSchedule']}}")
    for words in (
        ["label", "db-1", "pool=bd"],
        ["taint", "--all", "x:NoSchedule"],
        ["push", "-f", pushed],
        ["plan", "-f", pushed],
        ["plan", "--config", proposed],
        ["release", "--remove", "--dry-run"],
    ):
        result = bed.run(*words, HCLOUD_TOKEN=bed.hetzner.token)
        assert "would harm" in result.err, words
        assert not re.search("undo|way back", result.err), words


LONG = "a-server-with-a-name-that-is-nearly-as-long-as-hetzner-allows"


@pytest.mark.parametrize(
    ("edits", "wrong", "commands"),
    [
        ({"lp-noexecute.x": ""}, slice(None), ["labelprop taint --all x:NoExecute-"]),
        ({"lp-noexecute.x": ""}, slice(1, None), ["labelprop taint -l pool=db x:NoExecute-"]),
        ({"lp.rack": None, "lp.row": None, "lp.pool": "bd"}, slice(None), [RESTORE]),
    ],
)
def test_nodes_that_are_too_many_to_name_still_get_one_command(bed, edits, wrong, commands):
    bed.configure(STRICT)
    names = [f"{LONG}{number:02}" for number in range(14)]
    for name in names:
        bed.add(name, {"lp.pool": "web" if name == names[0] else "db", "lp.rack": "r1", "lp.row": "1"})
    bed.sync()
    before = keys_of(bed)
    edit(bed, dict.fromkeys(names[wrong], edits))
    message = hold(bed, "Braked")
    assert ways_back(message) == commands
    take_the_way_back(bed, message)
    check_all_is_as(before, bed)


@pytest.mark.parametrize("kinds", [1, 30])
def test_a_hold_on_many_nodes_fits_an_event_with_its_approvals(tmp_path, kinds):
    owned = {"labelprop/owned": '{"version":2,"keys":{"a":{"value":"1","from":["lp.a"]}}}'}
    servers = []
    nodes = []
    for number in range(1, 301):
        wrong = {f"lp-noexecute.x{number % kinds}": ""} if number > 1 else {}
        servers.append({"id": number, "name": f"worker-{number}", "labels": {"lp.a": "1"} | wrong})
        nodes.append(node_json(f"worker-{number}", f"hcloud://{number}", {"a": "1"}) | {"kind": "Node"})
        nodes[-1]["metadata"] |= {"annotations": owned, "uid": str(number)}
    files = {"servers": servers, "nodes": {"items": nodes}, "config": {"policy": {"noExecute": True}}}
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))

    result = labelprop("plan", "-o", "json", *(f"--{name}={tmp_path / name}" for name in files))

    [message] = (problem["message"] for problem in result.json["problems"] if problem["reason"] == "Braked")
    assert len(message) < 4096
    named = re.findall(r"worker-\d+", " ".join(ways_back(message)))
    left = re.search(r"Then `labelprop plan` prints the way back for (\d+) more Nodes", message)[1]
    assert len(named) + int(left) == 299
