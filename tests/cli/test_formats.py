"""`encode -f`'s outputs, read back by the tools that they are for."""

import json
import subprocess

import yaml

from tests.testbed.bed import labelprop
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
    text = cluster("kubelet: {nodeLabels: {wide: 1.10}}\nversion: 1.10\nquoted: '010'\nnothing:")
    text += instance_group(
        "db",
        """
        maxSize: 3
        nodeLabels: &labels {spot: true, empty: }
        taints: ["a=b:NoSchedule", "c=:NoSchedule"]
        kubelet: {maxPods: 50, taints: ["c:NoSchedule"]}
        cloudLabels: {cost: "7", lp.old: x, lp.spot: "false"}
        script: |+
          one
          ---

        """,
    ).replace("    ---\n", "    ---\n\n")
    text += "apiVersion: v1\nkind: ConfigMap\n---\n" + instance_group(
        "bastions", "taints: [x]", role="Bastion"
    )
    result = encode(text, "kops")

    parts = [yaml.safe_load(part) for part in result.out.split("\n---\n")]
    wide, db, bastions = (part["spec"] for part in parts)
    assert wide == {
        "kubelet": {"nodeLabels": {"wide": "1.10"}},
        "version": 1.1,
        "quoted": "010",
        "nothing": None,
    }
    assert db == {
        "role": "Node",
        "maxSize": 3,
        "nodeLabels": {"spot": "true", "empty": ""},
        "kubelet": {"maxPods": 50, "taints": ["c:NoSchedule", "a=b:NoSchedule"]},
        "cloudLabels": {"cost": "7", "lp.wide": "1.10", "lp.spot": "true", "lp.empty": ""}
        | {"lp-noschedule.a": "b", "lp-noschedule.c": ""},
        "script": "one\n---\n\n",
    }
    assert bastions == {"role": "Bastion", "taints": ["x"]}
    dropped, left_out = result.err.splitlines()
    assert ("group db: dropped lp.old" in dropped, '"ConfigMap"' in left_out) == (True, True)

    again = encode(result.out, "kops")
    assert (again.out, again.err) == (result.out, "")


def test_kops_output_needs_kops_input():
    assert "needs kops manifests" in labelprop("encode", "-f", "-", "-o", "kops", stdin=GROUPS).err
