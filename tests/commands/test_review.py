"""What a reviewer of a config learns from its plan, and the ways that a group has to choose its Nodes."""

import pytest

from labelprop.cli.markdown import markdown
from labelprop.model.keys import Key
from labelprop.model.objects import Node
from labelprop.model.plan import Change, NodePlan, Plan
from labelprop.model.problems import Problem, Reason
from tests.testbed.manifests import KOPS
from tests.testbed.workloads import Workloads

TEAM = "policy: {maxDisrupted: 1}\ngroups: {web: {names: ['*'], labels: {team: web}}}\n"
ARM = {"kubernetes.io/arch": "arm64"}


def test_markdown_has_a_verdict_then_workloads_then_each_change_once(bed):
    servers = bed.fleet(5, {"lp.zone": "a"}, labels={"zone": "a"})
    bed.configure(TEAM)
    bed.sync()
    Workloads(bed).daemon_set("logs", [server.name for server in servers], selector={"team": "web"})
    bed.add("adopted", {"lp.zone": "a"}, labels={"zone": "a", "team": "data"})
    bed.configure(TEAM.replace("team: web", "team: data").replace("policy: {", "policy: {workloads: warn, "))
    assert bed.run("plan", "-o", "markdown").out.splitlines()[:8] == [
        "**labelprop: 5 of 6 Nodes would change; 1 workload would be harmed.**",
        "",
        "### Workloads",
        "- **Harmed:** `DaemonSet shop/logs`: 5 pods would be deleted (`team=data (was web)`)",
        "",
        "### Changes",
        "- 2 keys on 1 Node would only be adopted or released. No value changes by that.",
        "- `~ team=data (was web)` on 5 Nodes (`node-0000, node-0001, node-0002 and 2 more`), for `group:web`",
    ]


def test_users_text_stays_text_in_markdown(bed):
    bed.add("a")
    value = "`` @all <img src=x>\\n```\\n# heading"
    bed.configure(
        f'groups: {{web: {{names: ["*"], annotations: {{note: "{value}"}}}}, "```@x": {{names: [b]}}}}'
    )
    lines = bed.run("plan", "-o", "markdown").out.splitlines()
    [change] = [line for line in lines if "@all" in line]
    assert change.startswith("- ```` +")
    assert "# heading" in change.partition(" ```` on 1 Node")[0]
    assert (lines[-3], "```@x" in lines[-2], lines[-1]) == ("````text", True, "````")


def test_markdown_for_5000_nodes_that_all_differ_fits_a_comment():
    def node_plan(number):
        node = Node(f"{'n' * 240}-{number}")
        problem = Problem(Reason.CLASH, f"{number} {'ü' * 500}", node=node.name)
        return NodePlan(node, (Change(Key("rack"), None, f"r{number}"),), (problem,))

    text = "\n".join(markdown(Plan(tuple(map(node_plan, range(5000))), total=5000)))
    assert (len(text.encode()) < 65_536, text.count("more, which `labelprop plan` shows")) == (True, 2)


def test_a_preview_of_another_config_says_what_would_be_held_and_how_to_approve_it_there(bed):
    bed.fleet(3)
    bed.install(TEAM)
    bed.sync()
    said = bed.run("plan", "--config", bed.file("pr.yaml", "policy: {maxDisrupted: 1}")).err
    assert "removals would be held" in said
    assert "in the same commit, under policy: `approve: [{change: team-, until: 2" in said
    assert not any(words in said for words in ("tripped", "--force", "labelprop sync"))


def test_a_group_that_loses_to_the_server_is_told_and_applies_once_that_label_is_gone(bed):
    server = bed.add("a", {KOPS + "team": "old"})
    bed.configure(TEAM)
    assert (bed.sync("--strict").reasons, bed.kube.labels("a")) == (["Overridden"], {"team": "old"})
    for command in ("plan", "status", "doctor"):
        result = bed.run(command)
        assert "`labelprop label NODE team-`" in result.out + result.err

    assert bed.run("label", "a", "team-", HCLOUD_TOKEN=bed.hetzner.token).code == 0
    assert (server.labels, bed.kube.labels("a"), bed.sync().reasons) == ({}, {"team": "web"}, [])


@pytest.mark.parametrize(
    ("condition", "hint"),
    [
        ("names: ['db-.*']", 'Did you mean "db-*"?'),
        ("selector: kubernetes.io/arch=arm64", "Use nodeSelector."),
        ("selector: pool=db", "Unless its pool is empty"),
    ],
)
def test_a_group_that_reaches_no_node_is_named_with_a_hint(bed, condition, hint):
    bed.add("db-1", labels=ARM)
    bed.configure(f"groups: {{db: {{{condition}, labels: {{a: b}}}}}}")
    result = bed.sync("--strict")
    assert (result.reasons, hint in result.err) == (["GroupUnused"], True)


def test_one_node_moves_between_pools(bed):
    bed.fleet(2, {"pool": "web"})
    bed.configure("""
        groups:
          web: {selector: pool=web, names: ["!node-0001"], labels: {team: web}}
          db: {names: [node-0001], labels: {team: db}}
    """)
    assert (bed.sync().reasons, bed.kube.having("team=web"), bed.kube.having("team=db")) == (
        [],
        ["node-0000"],
        ["node-0001"],
    )


def test_a_node_selector_reaches_cloud_and_robot_nodes(bed):
    bed.add("arm", labels=ARM)
    bed.add("x86")
    bed.add_robot("metal", labels=ARM)
    groups = "groups: {arm: {nodeSelector: kubernetes.io/arch=arm64, taints: ['arch=arm64:NoSchedule']}}"
    bed.configure(groups)
    bed.sync()
    assert [bool(bed.kube.taints(name)) for name in ("arm", "metal", "x86")] == [True, True, False]
    pushed = bed.run("push", "-f", "-", "--dry-run", stdin=groups)
    assert (pushed.code, "only in the config" in pushed.err) == (2, True)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("groups: {a: {nodeSelector: team=web}}", "only protected labels"),
        ("groups: {a: {nodeSelector: kubernetes.io/os}}\npolicy: {allow: ['*']}", "only protected labels"),
        ("groups: {a: {nodeSelector: {kubernetes.io/os: linux}}}", "in one line"),
        ("groups: {a: {nodeSelector: kubernetes.io/os, annotations: {a: b}}}", "cannot set the annotation"),
        (
            "groups: {a: {nodeSelector: kubernetes.io/os, labels: {hetzner.cloud/a: b}}}",
            "the protected label",
        ),
        ("groups: {a: {names: ['!db-1']}}", "say which servers"),
        ("groups: {a: {names: ['*', !db-1 ]}}", "in quotes"),
    ],
)
def test_a_condition_that_cannot_work_is_a_config_error(bed, config, words):
    result = bed.run("plan", "--config", bed.file("config.yaml", config))
    assert (result.code, "config.yaml:1" in result.err, words in result.err) == (2, True, True)


def test_a_review_is_judged_by_its_own_changes_and_not_by_a_hold_that_stood_already(bed):
    wiped = bed.add("wiped", {"lp.team": "a", "lp.rack": "r1"})
    bed.add("web")
    bed.install("{}")
    bed.sync()
    wiped.labels = {}
    assert bed.sync(code=1).reasons == ["Braked"]

    bed.configure("groups: {web: {names: [web], labels: {tier: web}}}")
    result = bed.run("plan", "-o", "json")
    assert result.code == 0
    assert [(change["node"], change["key"]) for change in result.json["changes"]] == [("web", "tier")]
    assert result.reasons == ["DueEitherWay"]
    assert "approve" not in result.err

    approvals = "[{change: team-, until: 2999-01-01}, {change: rack-, until: 2999-01-01}]"
    bed.configure(f"policy: {{approve: {approvals}}}")
    released = bed.run("plan", "-o", "json").json["changes"]
    assert [(change["key"], change["held"]) for change in released] == [("rack", None), ("team", None)]


def test_a_review_fails_when_hetzner_cannot_be_read_although_that_is_so_either_way(bed):
    bed.add("a")
    bed.install("{}")
    bed.hetzner.fault = lambda _: 403
    result = bed.run("plan", "--config", bed.file("proposed.yaml", TEAM), "-o", "markdown")
    assert result.code == 1
    assert "this plan has errors, and may be incomplete" in result.out
