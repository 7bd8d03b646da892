"""kops manifests and groups files, read through `encode -f`."""

import json

import pytest
import yaml

from tests.testbed.bed import labelprop
from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.manifests import cluster, instance_group
from tests.testbed.saving import SAVED_AS

GROUPS = 'groups:\n  db:\n    selector: pool=db\n    labels:\n      team: x\n    taints: ["db:NoSchedule"]\n'
MANIFEST = instance_group("db", "nodeLabels:\n  team: x\nkubelet:\n  taints:\n  - db:NoSchedule")
MACHINE_DEPLOYMENT = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: MachineDeployment\n"
SPELLED = "prefix: acme\nmappings: {t: team}\n" + GROUPS
ENCODED = {"db": {"lp.team": "x", "lp-noschedule.db": ""}}


def encode(text, *args):
    return labelprop("encode", "-f", "-", "-o", "json", *args, stdin=text)


@pytest.mark.parametrize("how", SAVED_AS)
@pytest.mark.parametrize("text", [GROUPS, MANIFEST], ids=["groups", "kops"])
def test_a_file_reads_the_same_however_it_was_saved(text, how):
    assert encode(SAVED_AS[how](text)).json == ENCODED


@pytest.mark.parametrize(
    "shape",
    [
        json.dumps,
        lambda group: json.dumps([group], indent="\t"),
        lambda group: yaml.safe_dump([group]),
        lambda group: yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [group]}),
        lambda group: yaml.safe_dump(group | {"apiVersion": "kops/v1alpha2"}),
        lambda group: yaml.safe_dump(group | {"apiVersion": "kops.k8s.io/v1alpha3"}),
    ],
)
def test_kops_output_reads_in_every_shape(shape):
    assert encode(shape(next(yaml.safe_load_all(MANIFEST)))).json == ENCODED


def test_folders_files_and_group_names(save, tmp_path):
    save(GROUPS, "a.yaml")
    save(instance_group("web", "nodeLabels: {a: b}"), "b.YML")
    save("not: [yaml", "notes.txt")
    both = labelprop("encode", "-f", tmp_path, "-f", tmp_path / "a.yaml", "-o", "json")
    assert both.json == ENCODED | {"web": {"lp.a": "b"}}
    assert labelprop("encode", "-f", tmp_path, "--group", "web").out == "lp.a=b\n"
    assert 'Did you mean "web"?' in labelprop("encode", "-f", tmp_path, "--group", "webb").err


def test_labels_and_taints_combine_as_in_kops():
    text = cluster("""
        kubelet: {nodeLabels: {a: cluster, b: cluster, c: cluster}, taints: ["all:NoSchedule"]}
        masterKubelet: {nodeLabels: {m: cluster}, taints: ["masters:NoSchedule"]}
    """)
    text += instance_group(
        "nodes",
        f"""
        kubelet:
          nodeLabels: {{b: kubelet, c: kubelet, node-role.kubernetes.io/node: overridden}}
          taints: ["k=v:NoSchedule", "{GATE}"]
        nodeLabels: {{c: group}}
        taints: ["k=v:NoSchedule", "k=:PreferNoSchedule"]
        cloudLabels: {{"not ours": "a: b", lp.by-hand: x}}
        """,
    )
    text += instance_group("masters", f"kubelet: {{nodeLabels: {{{EXCLUDE}: 'false'}}}}", role="Master")
    text += instance_group("bastions", "taints: [nonsense]", role="Bastion")
    text += cluster(name="staging") + instance_group("elsewhere", of="staging")
    text += "apiVersion: cluster.x-k8s.io/v1\nkind: Cluster\n"
    assert encode(text).json == {
        "nodes": {"lp.a": "cluster", "lp.b": "kubelet", "lp.c": "group", "lp.by-hand": "x"}
        | {"lp-noschedule.all": "", "lp-noschedule.k": "v", "lp-prefernoschedule.k": ""},
        "masters": {"lp.m": "cluster", "lp-noschedule.all": "", "lp-noschedule.masters": ""},
        "elsewhere": {},
    }


@pytest.mark.parametrize("role", ["Etcd", "Scheduler", "KubeControllerManager", "APIServer, Scheduler"])
def test_a_part_of_the_control_plane_gets_its_labels(role):
    text = cluster("kubelet: {nodeLabels: {of: workers}}\ncontrolPlaneKubelet: {nodeLabels: {of: masters}}")
    assert encode(text + instance_group("a", role=role)).json == {"a": {"lp.of": "masters"}}


def test_start_up_taints_are_skipped_and_only_other_programs_are_mentioned():
    skipped = ["node.cilium.io/agent-not-ready=true:NoExecute", "readiness.k8s.io/cni:NoSchedule"]
    gates = [GATE, "startup-taint.cluster-autoscaler.kubernetes.io/labelprop:NoSchedule"]
    text = instance_group("a", f"taints: {[*skipped, *gates, 'node.kubernetes.io/role=x:NoSchedule']}")
    result = encode(text)
    assert result.json == {"a": {"lp-noschedule.node.kubernetes.io/role": "x"}}
    assert [line.split()[5] for line in result.err.splitlines() if "spec.taints" not in line] == [
        "node.cilium.io/agent-not-ready:NoExecute,",
        "readiness.k8s.io/cni:NoSchedule,",
    ]
    # The kubelet must still register them.
    rewritten = yaml.safe_load(encode(text, "-o", "kops").out)
    assert rewritten["spec"]["kubelet"]["taints"][:4] == [*skipped, *gates]


def test_a_pool_that_we_cannot_read_is_named_beside_those_that_we_can():
    result = encode(MANIFEST + MACHINE_DEPLOYMENT)
    assert (result.json, "does not read Cluster API" in result.err) == (ENCODED, True)


@pytest.mark.parametrize(
    ("config", "code", "words"),
    [
        (None, 0, ""),
        ("prefix: acme\nmappings: {t: team, other: x}", 0, ""),
        ("prefix: acme", 2, 'error: <stdin>:2: the config lacks "t: team"'),
        ("mappings: {t: team}", 2, 'error: <stdin>:1: the prefix is "acme" here and "lp" in the config'),
        ("prefix: acme\nmappings: {t: tier}", 2, 'error: <stdin>:2: "t: team" disagrees with "t: tier"'),
        ("prefix: acme\nmappings: {u: team}", 2, 'error: <stdin>:2: "t: team" disagrees with "u: team"'),
    ],
)
def test_a_files_prefix_and_mappings_count_unless_the_config_disagrees(save, config, code, words):
    result = encode(SPELLED, *(["--config", save(config)] if config else []))
    assert (result.code, result.err[: len(words) or None]) == (code, words)
    assert json.loads(result.out or "null") == (
        None if code else {"db": {"acme/t": "x", "acme-noschedule.db": ""}}
    )


@pytest.mark.parametrize("output", ["text", "groups"])
@pytest.mark.parametrize("spelling", ["prefix: prod_", "mappings: {bad_: team}"])
def test_an_invalid_prefix_or_alias_is_refused(spelling, output):
    result = labelprop("encode", "-f", "-", "-o", output, stdin=f"{spelling}\n{GROUPS}")
    assert (result.code, result.out) == (2, "")
    assert "is not meant for labelprop, rename it." in result.err


def test_values_are_the_text_as_typed():
    text = (
        "groups:\n  010:\n    labels: {spot: true, version: 1.10, zone: no, rack: 010, none: null, empty: }"
    )
    values = {"spot": "true", "version": "1.10", "zone": "no", "rack": "010", "none": "null", "empty": ""}
    assert encode(text).json == {"010": {f"lp.{key}": value for key, value in values.items()}}
    assert encode('{"groups": {"g": {"labels": {"a": null, "b": 1.10}}}}').json == {
        "g": {"lp.a": "", "lp.b": "1.10"}
    }


def test_anchors_and_merges_work():
    text = "base: &base {labels: {a: 1}}\ngroups:\n  x: *base\n  y: {<<: *base, labels: {b: 2}}\n  z:\n"
    assert encode(text).json == {"x": {"lp.a": "1"}, "y": {"lp.b": "2"}, "z": {}}


def test_every_problem_comes_in_one_go_with_one_block_that_fixes_the_long_keys(save):
    first, second = (f"{letter * 50}.example.com/latency-tier" for letter in "ab")
    good = (
        f"groups:\n  one:\n    labels:\n      {first}: x\n  two:\n    taints: ['{second}:PreferNoSchedule']\n"
    )
    bad = "  three:\n    labels:\n      a: b c\n      -a: b\n      d: 1\n      d: 2\n    taints: [a=b:c]\n"
    result = encode(good + bad)
    assert (result.code, result.out) == (2, "")
    places = sorted(line.split(": ")[1:3] for line in result.err.splitlines() if "<stdin>" in line)
    expected = {4: "one", 6: "two", 9: "three", 10: "three", 12: "three", 13: "three"}
    assert places == sorted([f"<stdin>:{line}", f"group {group}"] for line, group in expected.items())

    config = save(result.err[result.err.index("  mappings:") :])
    assert encode(good, "--config", config).json == {
        "one": {"lp/latency-tier": "x"},
        "two": {"lp-prefernoschedule/latency-tier-2": ""},
    }


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "the file is empty"),
        ("# nothing\n---\n", 1, "the file is empty"),
        ("group:\n  a: {}", 1, 'Did you mean "groups"?'),
        ("groups:\n  a: {}\n  a: {}", 3, "given twice"),
        ("groups:\n  a: {}\ngroups:\n  b: {}", 3, "given twice"),
        ("groups: {a: {}}\n---\ngroups: {a: {}}", 3, "also at <stdin>:1"),
        ("groups:\n- name: a", 2, "must be a mapping"),
        ("groups:\n  a:\n    lables: {}", 3, 'Did you mean "labels"?'),
        ("groups:\n  a: {}\nlabels: {a: b}", 3, "Indent it"),
        ("groups:\n  a: {}\nb:\n  labels: {a: b}", 3, "Indent it"),
        ("groups:\n  a:\n    labels: [a=b]", 3, "must be a mapping"),
        ("groups:\n  a:\n    labels: {a:b}", 3, "not a valid key"),
        ("groups:\n  a:\n    labels:\n      a: [b]", 4, "one piece of text"),
        ("groups:\n  a:\n    taints: a:NoSchedule", 3, "must be a list"),
        ("groups:\n  a:\n    taints:\n    - a=b: NoSchedule", 4, "no spaces"),
        ("groups:\n  a:\n    taints:\n    - a=1:NoSchedule\n    - a=2:NoSchedule", 5, "Keep one"),
        ("groups:\n  a:\n    selector: pool db", 3, "not a label selector"),
        ("groups:\n  a:\n    labels:\n      a: {{ .Values.team }}", 4, "unrendered template"),
        ("groups:\n  a:\n    labels:\n      a: ${TEAM}", 4, "unrendered template"),
        ("{{ range .groups }}\ngroups: {}\n{{ end }}", 1, "unrendered template"),
        (instance_group("'{{ .name }}'"), 4, "unrendered template"),
        (instance_group("''"), 1, "has no metadata.name"),
        (instance_group("a").replace("v1alpha2", "v9"), 1, "API version is unknown"),
        (instance_group("a", role="Worker"), 8, "spec.role must be"),
        (instance_group("a", role="Etcd,Worker"), 8, "spec.role must be"),
        ("groups:\n  a: {}\ncopy:\n  labels: {a: b}", 3, "Indent it"),
        ("groups:\n  a:\n    annotations: {labelprop/paused: x}", 3, "reserved"),
        ("prefix: a\ngroups: {a: {}}\n---\nprefix: b\ngroups: {}", 4, "disagrees with <stdin>:1"),
        ("mappings: {a: x}\ngroups: {a: {}}\n---\nmappings: {b: x}\ngroups: {}", 4, "disagrees with"),
        (MACHINE_DEPLOYMENT, 1, 'Cluster API manifests. Write its labels and taints under "groups:"'),
        ("apiVersion: karpenter.sh/v1\nkind: NodePool", 1, "Karpenter manifests. Write its labels"),
        (instance_group("a", "nodelabels: {a: b}"), 9, 'Did you mean "nodeLabels"?'),
        (instance_group("a").replace("InstanceGroup", "Instancegroup"), 1, "kind: InstanceGroup"),
        (instance_group("a").replace("InstanceGroup", "\uff23\uff4c"), 1, "kind: InstanceGroup"),
        (instance_group("a").replace("---", "") + instance_group("b"), 11, "`---`"),
    ],
)
def test_a_mistake_names_its_line_and_its_fix(text, line, words):
    result = encode(text)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"error: <stdin>:{line}: ")
    assert words in result.err


def test_unrelated_fields_are_never_judged():
    spec = "image: a\nimage: b\nadditionalUserData: [{content: 'echo ${HOME} {{ x }}'}]\ncloudLabels: {'a b': [1]}"
    result = encode(instance_group("a", spec))
    assert (result.json, result.err) == ({"a": {}}, "")


def test_what_sync_or_hetzner_would_refuse_gets_a_warning_now():
    labels = f"nodeLabels: {{kubernetes.io/os: linux, {'k' * 40}: a, {'k' * 41}: a}}"
    result = encode(instance_group("a", labels + "\nkubelet: {taints: ['a:NoExecute']}"))
    assert (result.code, len(result.json["a"])) == (0, 4)
    protected, evicting, too_long = result.err.splitlines()
    assert ("policy.allow" in protected, "policy.noExecute" in evicting, "k" * 41 in too_long) == (
        True,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("minimal-hetzner", {"master-fsn1": None, "nodes-fsn1": None}),
        ("ha-hetzner", {name: name for name in [*(f"control-plane-fsn1-{n}" for n in "123"), "nodes-fsn1"]}),
        ("additional-objects", {"master-us-test-1a": "master-us-test-1a", "nodes": "nodes-us-test-1a"}),
    ],
)
def test_kopss_own_manifests(reference_data, name, groups):
    text = (reference_data / "kops" / f"{name}.yaml").read_text()
    expected = {
        group: {"lp.kops.k8s.io/instancegroup": value} if value else {} for group, value in groups.items()
    }
    assert encode(text).json == expected

    rewritten = labelprop("encode", "-f", "-", "-o", "kops", stdin=text).out
    originals = [d for d in yaml.safe_load_all(text) if d["kind"] in ("Cluster", "InstanceGroup")]
    for document in originals:
        if labels := expected.get(document["metadata"]["name"]):
            document["spec"]["cloudLabels"] = labels
            document["metadata"]["annotations"] = {"labelprop/encoded": ",".join(labels)}
    assert list(yaml.safe_load_all(rewritten)) == originals


def test_kopss_own_manifest_with_a_bad_taint(reference_data):
    text = (reference_data / "kops" / "ha-gce.yaml").read_text()
    assert encode(text).err.startswith(
        'error: <stdin>:143: group nodes: the taint "a=b:c" has no valid effect'
    )
    assert encode(text, "--group", "master-us-test1-a").json == {"master-us-test1-a": {}}
