"""What a plan says about other programs' objects that select Nodes, and which changes it holds for them."""

import json

import pytest
import yaml

from labelprop.model.other_kinds import OTHER_KINDS
from tests.docs.pages import ROOT, blocks
from tests.testbed.bed import labelprop
from tests.testbed.kube import EXCLUDE, node_json
from tests.testbed.other_programs import EDGE, EXAMPLES, ON_EDGE
from tests.testbed.workloads import Workloads, terms

YES = {"lp.edge": "yes"}
NO = {"lp.edge": "no"}
EXCLUDED = {"lp/exclude-lb": "true"}
MOVES = {
    # The server labels of a, b and c. Today a and b have edge=yes, and c has edge=no.
    "gains": (YES, YES, YES),
    "loses one": (NO, YES, NO),
    "loses all": (NO, NO, NO),
    "moves": (NO, NO, YES),
}
GAINED_AND_LOST = {"gains": (1, 0), "loses one": (0, 1), "loses all": (0, 2), "moves": (1, 2)}
HELD_WHEN = {
    **dict.fromkeys(
        ["bgp", "peering", "l2", "metal-l2", "metal-bgp", "metal-peer", "flavor"], ("loses all",)
    ),
    **dict.fromkeys(["runners", "jobs"], ("loses all",)),
    **dict.fromkeys(["egress", "firewall", "pool", "calico-peer"], tuple(MOVES)),
    **dict.fromkeys(["upgrade", "linstor"], ()),
}


@pytest.fixture
def plan(save):
    """An offline plan for the Nodes a, b and c, whose servers have these labels."""

    def plan(objects, server_labels, config="{}", output="json", dump=json.dumps, **of_nodes):
        nodes = []
        servers = []
        for number, (name, edge) in enumerate({"a": "yes", "b": "yes", "c": "no"}.items(), 1):
            details = {"labels": {"edge": edge}} | of_nodes.get(name, {})
            nodes.append(node_json(name, f"hcloud://{number}", **details))
            nodes[-1]["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
            servers.append({"id": number, "name": name, "labels": server_labels[number - 1]})
        bystander = {"kind": "Pod", "metadata": {"name": "bystander"}, "spec": {}}
        saved = save(dump({"kind": "List", "items": [*nodes, bystander, *objects]}), "nodes")
        files = (
            "--nodes",
            saved,
            "--servers",
            save(json.dumps(servers), "servers"),
            "--config",
            save(config),
        )
        return labelprop("plan", "-o", output, *files)

    return plan


def with_spec(name, spec, **fields):
    return EXAMPLES[name].object(spec=spec, **fields)


def held(result):
    return sorted(change["node"] for change in result.json["changes"] if change["held"])


def test_every_row_has_an_example():
    assert {(e.group, e.kind, e.plural) for e in EXAMPLES.values()} == {
        (kind.group, kind.kind, kind.plural) for kind in OTHER_KINDS
    }


@pytest.mark.parametrize("move", MOVES)
def test_each_kind_is_harmed_by_its_own_rule(plan, move):
    result = plan([example.object() for example in EXAMPLES.values()], MOVES[move])
    listed = {f"{i['kind']}/{i['namespace']}/{i['name']}": i for i in result.json["impact"]}
    for name, example in EXAMPLES.items():
        impact = listed[example.path]
        figures = (None, None) if "calico" in example.group else GAINED_AND_LOST[move]
        assert (impact["nodesGained"], impact["nodesLost"]) == figures, name
        assert (impact["harmed"], impact["keys"]) == (move in HELD_WHEN[name], ["edge"]), name


def on(**labels):
    return {"nodeSelector": {"matchLabels": labels}}


EITHER = {"matchExpressions": [{"key": "edge", "operator": "In", "values": ["yes", "no"]}]}


@pytest.mark.parametrize(
    ("example", "move", "nodes"),
    [
        (EXAMPLES["l2"].object(), "loses all", "ab"),
        (EXAMPLES["l2"].object(), "moves", ""),
        (with_spec("l2", {}), "loses all", ""),
        (with_spec("l2", {"nodeSelector": EITHER}), "loses all", ""),
        (with_spec("l2", on(gone="already")), "loses all", ""),
        (with_spec("metal-l2", {"nodeSelectors": []}), "loses all", ""),
        (
            with_spec("metal-l2", {"nodeSelectors": [ON_EDGE, {"matchLabels": {"edge": "no"}}]}),
            "loses all",
            "",
        ),
        (EXAMPLES["egress"].object(), "gains", "c"),
        (with_spec("egress", {"egressGateways": [on(x="y")], "egressGateway": on(**EDGE)}), "gains", ""),
        (with_spec("egress", {"egressGateways": [on(edge="yes"), on(edge="no")]}), "gains", "c"),
        (with_spec("firewall", {"endpointSelector": ON_EDGE}), "loses all", ""),
        (with_spec("firewall", None, specs=[{"endpointSelector": {}}, on(**EDGE)]), "loses one", "a"),
        (EXAMPLES["jobs"].object(), "loses all", "ab"),
        (with_spec("pool", {"nodeSelector": "all()"}), "loses all", ""),
        (
            with_spec("pool", {"nodeSelector": "zone in {'edge', \"edge\"} || has(x.io/edge)"}),
            "loses all",
            "",
        ),
        (with_spec("pool", {"nodeSelector": "has(x)&&!(edge=='no')"}), "loses one", "a"),
        (EXAMPLES["upgrade"].object(), "loses all", ""),
    ],
)
def test_which_nodes_are_held(plan, example, move, nodes):
    result = plan([example], MOVES[move])
    assert (held(result), result.code) == (list(nodes), int(bool(nodes)))
    assert "ImpactUnknown" not in result.reasons


def test_a_map_and_an_affinity_must_both_match(plan):
    spec = {"nodeSelector": EDGE, "nodeAffinity": terms([[("disk", "Exists")]])}
    result = plan([with_spec("linstor", spec)], MOVES["loses all"], a={"labels": EDGE | {"disk": ""}})
    [impact] = result.json["impact"]
    assert (impact["nodesBefore"], impact["nodesAfter"]) == (1, 0)


def test_an_expression_does_not_hold_a_new_label(plan):
    assert plan([EXAMPLES["pool"].object()], (YES, YES, YES), c={"labels": {}}).code == 0


def test_a_node_that_is_down_is_no_refuge(plan):
    assert held(plan([EXAMPLES["l2"].object()], MOVES["loses one"], b={"ready": False})) == ["a"]


def test_a_taint_strands_a_pod_template_but_not_a_selector(plan):
    config = "groups: {edge: {names: [a, b], taints: ['edge=only:NoSchedule']}}"
    result = plan([EXAMPLES[name].object() for name in ("runners", "l2")], (YES, YES, NO), config)
    assert [(i["kind"], i["harm"]) for i in result.json["impact"]] == [("AutoscalingRunnerSet", "stranded")]


@pytest.mark.parametrize(("name", "nodes"), [("metal-l2", ["a"]), ("metal-bgp", ["a"]), ("metal-peer", [])])
@pytest.mark.parametrize("already", [True, False])
def test_an_excluded_node_makes_no_advertisement(plan, name, nodes, already):
    b = {"labels": EDGE | ({EXCLUDE: "true"} if already else {})}
    assert held(plan([EXAMPLES[name].object()], (NO, YES | EXCLUDED, NO), b=b)) == nodes


def test_the_exclusion_itself_is_only_reported(plan):
    result = plan([EXAMPLES["metal-l2"].object()], (YES | EXCLUDED, YES | EXCLUDED, NO))
    [impact] = result.json["impact"]
    assert (result.code, impact["harmed"], impact["nodesAfter"], impact["keys"]) == (0, False, 0, [EXCLUDE])


@pytest.mark.parametrize(("harms", "code"), [("ResourceFlavor/-/it", 0), ("*/*/*", 0), ("*/default/*", 1)])
def test_an_approval_names_an_object_with_no_namespace(plan, harms, code):
    config = f"policy: {{approve: [{{change: edge=no, until: 2999-01-01, harms: ['{harms}']}}]}}"
    result = plan([EXAMPLES["flavor"].object()], MOVES["loses all"], config)
    assert result.code == code, result.err
    assert ("ResourceFlavor/-/it" in result.err) == bool(code)


@pytest.mark.parametrize("output", ["text", "markdown"])
def test_a_plan_says_how_many_nodes_are_gained_and_lost(plan, output):
    result = plan([EXAMPLES["flavor"].object()], MOVES["moves"], output=output)
    for words in ("ResourceFlavor it", "would lose 2 Nodes; would gain 1 Node"):
        assert words in result.out


def test_a_saved_yaml_file_keeps_labels_as_text(plan):
    flavor = with_spec("flavor", {"nodeLabels": {"port": 80}})
    servers = (YES | {"lp.port": "81"}, YES, NO)
    assert held(plan([flavor], servers, dump=yaml.safe_dump, a={"labels": EDGE | {"port": "80"}})) == ["a"]


def test_objects_that_cannot_be_parsed_are_named_and_the_rest_are_judged(plan):
    odd = {
        "CiliumL2AnnouncementPolicy it": with_spec("l2", {"nodeSelector": "edge=yes"}),
        "CiliumBGPClusterConfig it": with_spec(
            "bgp", {"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}
        ),
        "L2Advertisement default/it": with_spec("metal-l2", {"nodeSelectors": [7]}),
        "CiliumClusterwideNetworkPolicy it": with_spec("firewall", {}, specs=[None]),
        "ScaledJob default/it": with_spec("jobs", {}),
        "AutoscalingRunnerSet default/it": with_spec("runners", {"template": {"spec": []}}),
        "IPPool it": with_spec("pool", {"nodeSelector": ON_EDGE}),
        "one Plan": EXAMPLES["upgrade"].object(metadata={}),
    }
    result = plan(odd.values(), MOVES["loses all"])
    assert (result.code, result.reasons.count("ImpactUnknown")) == (0, 1)
    assert [name for name in odd if name not in result.err] == []
    assert held(plan([*odd.values(), EXAMPLES["flavor"].object()], MOVES["loses all"])) == ["a", "b"]


def test_a_cluster_with_none_of_these_kinds_pays_one_request(bed):
    bed.add("a", YES)
    proxy = bed.proxy()
    bed.run("plan")
    groups = {kind.group for kind in OTHER_KINDS}
    asked = [path for _, path in proxy.requests if path == "/apis" or groups & set(path.split("/"))]
    assert asked == ["/apis"]

    proxy.fault = lambda _, path: 403 if path == "/apis" else None
    result = bed.run("plan", "-o", "json")
    assert (result.code, result.reasons) == (0, ["ImpactUnknown"])


def test_a_deployment_with_no_replicas_keeps_the_last_node_for_a_selector_that_we_cannot_see(bed):
    first, last = bed.fleet(2, YES)
    bed.add("other", NO)
    bed.sync()
    [recipe] = [
        b["body"] for b in blocks(ROOT / "docs/reference/holds.md", "yaml") if "keep-edge" in b["body"]
    ]
    bed.kube.call("POST", f"{Workloads(bed).apps}/deployments", yaml.safe_load(recipe))
    first.labels = NO
    bed.sync()
    last.labels = NO
    assert "Deployment shop/keep-edge" in bed.sync(code=1).err
    assert bed.kube.having("edge=yes") == [last.name]


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        ("{example.com/edge: 'yes'}", "To rename edge to example.com/edge, add the new label first"),
        ("{team: search}", "Move the workload"),
    ],
)
def test_a_rename_in_one_step_is_told_to_add_the_new_label_first(bed, labels, advice):
    bed.add("a")
    bed.configure("mappings: {new-edge: example.com/edge}")

    def push(labels):
        groups = f"groups: {{edge: {{names: [a], labels: {labels}}}}}"
        return bed.run("push", "-f", "-", "--prune", stdin=groups, HCLOUD_TOKEN=bed.hetzner.token)

    assert push("{edge: 'yes'}").code == 0
    Workloads(bed).daemon_set("agent", ["a"], selector=EDGE)
    refused = push(labels)
    assert refused.code == 1
    assert advice in refused.err
    assert ("Move the workload" in refused.err) != ("To rename" in refused.err)
