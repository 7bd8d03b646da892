"""`encode -f`'s outputs, read back by the tools that they are for."""

import json
import subprocess
from textwrap import indent

import yaml

from labelprop.files.config import parse_config
from tests.testbed.bed import labelprop
from tests.testbed.chart import CONFIG, helm
from tests.testbed.manifests import cluster, instance_group
from tests.testbed.replica import process_environment
from tests.testbed.tools import tool

ODD_NAME = 'a "b" \\ %{c} $x `y`: #z\n\x1b é\U000e0001'
GROUPS = json.dumps(
    {"groups": {ODD_NAME: {"labels": {"v": "1e3", "x.io/y": "", "z": "y"}}, "no": {}}}, ensure_ascii=False
)
ENCODED = {ODD_NAME: {"lp.v": "1e3", "lp.x.io/y": "", "lp.z": "y"}, "no": {}}


def encode(text, output, *args):
    result = labelprop("encode", "-f", "-", "-o", output, *args, stdin=text)
    assert result.code == 0, result.err
    return result


def test_json_and_yaml():
    assert encode(GROUPS, "json").json == yaml.safe_load(encode(GROUPS, "yaml").out) == ENCODED


def test_terraform_reads_the_variables_file_and_would_not_reformat_it(tmp_path):
    def tofu(*args, stdin=""):
        environment = process_environment({"CHECKPOINT_DISABLE": "1"})
        return subprocess.check_output(
            [tool("tofu"), *args], cwd=tmp_path, input=stdin, env=environment, text=True
        )

    (tmp_path / "main.tf").write_text('variable "server_labels" {\n  type = map(map(string))\n}\n')
    (tmp_path / "labels.auto.tfvars").write_text(encode(GROUPS, "terraform").out)
    answer = tofu("console", stdin="jsonencode(var.server_labels)\n")
    assert yaml.safe_load(yaml.safe_load(answer).replace("%%{", "%{")) == ENCODED
    assert tofu("fmt", "-check") == ""


def test_a_shell_reads_the_hcloud_flags():
    heading, flags, second_heading, none = encode(GROUPS, "hcloud").out.splitlines()
    words = subprocess.check_output(["sh", "-c", f"{heading}\nprintf '%s\\n' {flags}"], text=True).split()
    assert words == ["--label", "lp.v=1e3", "--label", "lp.x.io/y=", "--label", "lp.z=y"]
    assert (second_heading, none) == ("# no", "")
    assert encode(GROUPS, "hcloud", "--group", ODD_NAME).out == f"{flags}\n"


def test_kops_manifests_come_back_with_derived_cloud_labels_and_moved_taints():
    text = cluster("kubelet: {nodeLabels: {wide: 1.10}}\nkubernetesVersion: 1.10\nchannel: '010'\napi:")
    text += instance_group(
        "db",
        """
        maxSize: 3
        nodeLabels: &labels {spot: true, empty: }
        taints: ["a=b:NoSchedule", "c=:NoSchedule"]
        kubelet: {maxPods: 50, taints: ["c:NoSchedule"]}
        cloudLabels: {cost: "7", lp.old: x, lp.spot: "false"}
        image: |+
          one
          ---

        """,
    ).replace("    ---\n", "    ---\n\n")
    text = text.replace("  name: db\n", "  name: db\n  annotations: {labelprop/encoded: lp.old}\n")
    text += "apiVersion: v1\nkind: ConfigMap\n---\n" + instance_group(
        "bastions", "taints: [x]", role="Bastion"
    )
    result = encode(text, "kops")

    parts = [yaml.safe_load(part) for part in result.out.split("\n---\n")]
    wide, db, bastions = (part["spec"] for part in parts)
    assert wide == {
        "kubelet": {"nodeLabels": {"wide": "1.10"}},
        "kubernetesVersion": 1.1,
        "channel": "010",
        "api": None,
    }
    assert db == {
        "role": "Node",
        "maxSize": 3,
        "nodeLabels": {"spot": "true", "empty": ""},
        "kubelet": {"maxPods": 50, "taints": ["c:NoSchedule", "a=b:NoSchedule"]},
        "cloudLabels": {"cost": "7", "lp.wide": "1.10", "lp.spot": "true", "lp.empty": ""}
        | {"lp-noschedule.a": "b", "lp-noschedule.c": ""},
        "image": "one\n---\n\n",
    }
    assert bastions == {"role": "Bastion", "taints": ["x"]}
    dropped, left_out = result.err.splitlines()
    assert ("group db: dropped lp.old" in dropped, '"ConfigMap"' in left_out) == (True, True)

    again = encode(result.out, "kops")
    assert (again.out, again.err) == (result.out, "")


def test_printed_groups_read_back_the_same_as_a_file_as_a_config_and_in_helm_values(save):
    awkward = ["true", "1.10", "010", "1e3", "null", "y", ""]
    texts = [*awkward, '["ssd"]', "a: b #c", " two\n\tlines\n", "{{ .x }} ${y}", "'é\u2028\U0001f680\\"]
    group = {
        "selector": "!staging,pool in (a, b)",
        "names": ["*", "[0-9]?", "010"],
        "labels": {word if word in ("null", "y") else f"k{word}": word for word in awkward if word},
        "taints": ["no=1:NoSchedule", "no:PreferNoSchedule"],
        "annotations": {f"example.com/a{number}": text for number, text in enumerate(texts)},
    }
    written = {"prefix": "1", "mappings": {"on": "1.10"}, "groups": {ODD_NAME: group, "no": {"names": ["n"]}}}
    printed = encode(json.dumps(written), "groups")
    assert (yaml.safe_load(printed.out), printed.err) == (written, "")
    assert encode(printed.out, "groups").out == printed.out

    def meaning(text):
        config = parse_config(text, "config")
        groups = {g.name: (g.selector, g.names, {e.key: e.value for e in g.entries}) for g in config.groups}
        return config.codec, groups

    rendered = helm("template", CONFIG / "chart", "--values", save("config:\n" + indent(printed.out, "  ")))
    assert rendered.returncode == 0, rendered.stderr
    manifests = yaml.safe_load_all(rendered.stdout)
    [installed] = [m["data"]["labelprop.yaml"] for m in manifests if m and m["kind"] == "ConfigMap"]
    assert meaning(installed) == meaning(printed.out) == meaning(json.dumps(written))


def test_any_input_can_be_printed_as_groups():
    long = f"{'a' * 70}.example.com/b"
    printed = encode(instance_group("db", f"nodeLabels: {{{long}: c}}", of="prod"), "groups")
    selector = "kops.k8s.io/cluster=prod,kops.k8s.io/instance-group=db"
    assert yaml.safe_load(printed.out) == {"groups": {"db": {"selector": selector, "labels": {long: "c"}}}}

    printed = labelprop("encode", "a=b", "-o", "groups")
    assert yaml.safe_load(printed.out) == {"groups": {"nodes": {"labels": {"a": "b"}}}}
    assert "add a selector or names" in printed.err


def test_a_name_is_never_printed_as_a_part_of_another_selector():
    result = labelprop("encode", "-f", "-", "-o", "groups", stdin=instance_group("a,b"))
    assert (result.code, result.out, '"a,b" is not a valid value' in result.err) == (2, "", True)


def test_kops_output_needs_kops_input():
    assert "needs kops manifests" in labelprop("encode", "-f", "-", "-o", "kops", stdin=GROUPS).err
