"""The configs of hetzner-k3s and of the autoscaler, read through `encode -f`."""

import base64
import json
import textwrap
from pathlib import Path

import pytest
import yaml

from labelprop.files.config import parse_config
from labelprop.model.errors import BadInput
from tests.testbed.bed import labelprop
from tests.testbed.saving import SAVED_AS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "other-tools"
K3S = (FIXTURES / "hetzner-k3s.yaml").read_text()
AUTOSCALER = (FIXTURES / "autoscaler.json").read_text()
BASE64 = base64.b64encode(AUTOSCALER.encode()).decode()
SHOP = {"cluster": "shop"}
POOL = "cluster_name: shop\nworker_node_pools:\n- name: db\n  instance_type: cx23\n"


def encode(text, output="json"):
    result = labelprop("encode", "-f", "-", "-o", output, "-v", stdin=text)
    assert "SECRET" not in result.out + result.err
    return result


def finding(text, name, labels):
    """The pools that find this server, once they are pasted into a config."""
    index = parse_config(encode(text, "groups").out, "config").group_index
    return [group.name for group in index.selecting(name, labels)]


@pytest.mark.parametrize("how", SAVED_AS)
def test_hetzner_k3s_pools_give_their_labels_and_taints(how):
    result = encode(SAVED_AS[how](K3S))
    assert result.json == {
        "masters": {"lp.example.com/etcd": "true"},
        "db": {"lp.example.com/disk": "nvme", "lp-prefernoschedule.dedicated": "db"},
        "db-worker2": {},
        "ci": {"lp-noschedule.dedicated": "ci"},
        "gpu": {},
        "metal": {"lp.example.com/disk": "hdd"},
    }
    assert "group db: skipped node.cilium.io/agent-not-ready" in result.err


@pytest.mark.parametrize(
    ("name", "labels", "pools"),
    [
        ("shop-master3", SHOP, ["masters"]),
        ("shop-pool-db-worker1", SHOP, ["db"]),
        ("shop-pool-db-worker120", SHOP, ["db"]),
        ("shop-cx21-pool-db-worker2", SHOP, ["db"]),
        ("shop-pool-db-worker2-worker1", SHOP, ["db-worker2"]),
        ("shop-ci-5f3a", {"hcloud/node-group": "shop-ci"}, ["ci"]),
        ("gpu-5f3a", {"hcloud/node-group": "gpu"}, ["gpu"]),
        ("shop-pool-metal-worker2", None, ["metal"]),
        ("shop-pool-metal-worker1", None, []),
        ("shop-pool-db-worker1-backup", SHOP, []),
        ("shop-pool-db-worker1", {"cluster": "other"}, []),
        ("ci-5f3a", {"hcloud/node-group": "other-ci"}, []),
    ],
)
def test_each_hetzner_k3s_pool_finds_its_servers_and_no_others(name, labels, pools):
    assert finding(K3S, name, labels) == pools


@pytest.mark.parametrize(
    "setting", ["include_instance_type_in_instance_name: true", "public_ssh_key_path: a"]
)
def test_names_may_hold_the_instance_type(setting):
    names = ("shop-ccx23-pool-db-worker1", "shop-cx23-master1", "shop-pool-db-worker1")
    assert [finding(K3S + setting, name, SHOP) for name in names] == [["db"], ["masters"], []]


@pytest.mark.parametrize(
    "text",
    [
        AUTOSCALER,
        AUTOSCALER.replace("nodeConfigs", "NodeConfigs")
        .replace('"labels', '"Labels')
        .replace('"key', '"Key'),
        BASE64,
        base64.encodebytes(AUTOSCALER.encode()).decode().replace("\n", "\r\n"),
        base64.b64encode(BASE64.encode()),
        f'HCLOUD_CLUSTER_CONFIG="{BASE64}"\n',
    ],
    ids=["plain", "capitals", "base64", "wrapped", "from a Secret", "from an env file"],
)
def test_the_autoscalers_config_reads_in_every_form(text):
    labels = {
        "lp.example.com/runner": "large",
        "lp.example.com/version": "1.10",
        "lp-noschedule.dedicated": "",
    }
    result = encode(text)
    assert (result.json, result.err) == ({"ci": labels, "plain": {}}, "")
    assert finding(text, "ci-5f3a", {"hcloud/node-group": "ci"}) == ["ci"]


def pool(**fields):
    return json.dumps({"nodeConfigs": {"ci": {"cloudInit": "SECRET", **fields}}})


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        (K3S.replace("cluster_name: shop\n", ""), ":1", '"cluster_name" is missing'),
        (K3S.replace("name: shop", "name: my shop"), ":2", '"my shop" is not a valid value'),
        ("// saved\n" + AUTOSCALER, ":3", "not valid YAML"),
        (POOL.replace("name: db", "name: db*"), ":3", "letters, digits"),
        (POOL + "- instance_type: cx23", ":5", '"name" is missing'),
        (POOL + "- {name: db, instance_type: cx23}", ":5", "also at"),
        (POOL + "  labels: {key: a}", ":5", "must be a list, such as [{key: tier, value: db}]"),
        (POOL + "  labels: [{key: a, value: b,c}]", ":5", 'but no "c"'),
        (POOL + "  labels: [a=b]", ":5", "must be a mapping"),
        (POOL + "  taints: [{key: a, value: b, effect: NoExecute}]", ":5", "Put it in the value"),
        (POOL + "  taints: [{key: a, value: 'b:Noschedule'}]", ":5", 'Did you mean "NoSchedule"?'),
        (POOL + "  autoscaling: {enabled: maybe}", ":5", "true or false"),
        (POOL + "  labels:\n  - key: a\n    hetzner_token: SECRET", ":7", "Check the indentation"),
        (POOL.replace("pools", "pool") + "hetzner_token: SECRET", ":1", 'Did you mean "worker_node_pools"?'),
        ("hetzner_token: !SECRET\n" + POOL, ":1", "in quotes"),
        ("hetzner_token: *SECRET\n" + POOL, ":1", "in quotes"),
        ("hetzner_token:SECRET\n" + POOL, ":2", "not valid YAML"),
        (pool(labels={"cloudInit": "#SECRET"}), ":1", "Check the braces"),
        (pool(taints=[{"key": "a", "effect": "SECRET"}]), ":1", '"effect" must be one of'),
        (pool(taints=["a:NoSchedule"]), ":1", "must be a mapping"),
        (pool().replace('"ci"', '"ci,x"'), ":1", "cannot have the label hcloud/node-group"),
        (pool()[:-4], ":1", "not valid JSON"),
        ('{"nodeConfigs": {"cloudInit": "SECRET"}}', ":1", "must be a mapping"),
        (BASE64[:41], ":1", "Copy the whole value"),
        (BASE64[:280], " (decoded):6", "not valid JSON"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_names_its_line_and_its_fix_and_shows_no_secret(text, place, words):
    result = encode(text)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"error: <stdin>{place}: ")
    assert words in result.err


@pytest.mark.parametrize("name", ["hetzner-k3s.yaml", "autoscaler.json"])
def test_given_to_the_wrong_option_they_show_no_secret_either(name):
    path = FIXTURES / name
    for arguments in (
        ["encode", "a=b", "--config", path],
        ["encode", "-f", path, "-o", "kops"],
        ["plan", "--servers", path, "--nodes", path],
    ):
        result = labelprop(*arguments)
        assert (result.code, "SECRET" in result.out + result.err) == (2, False)


def as_groups(text):
    return {group.name: group for group in parse_config(encode(text, "groups").out, "config").groups}


def test_an_autoscaled_pool_is_found_under_the_label_of_its_release():
    pool = POOL + "  autoscaling: {enabled: true}\n"
    assert as_groups(pool + "public_ssh_key_path: a")["db"].selector.text == "hcloud/node-group=db"
    assert as_groups(pool)["db"].selector.text == "hcloud/node-group in (shop-db,db)"
    assert "before 2.2" in encode(pool, "groups").err
    said = pool + "  include_cluster_name_as_prefix: true"
    assert as_groups(said)["db"].selector.text == "hcloud/node-group=shop-db"
    rivals = pool + "- {name: shop-db, autoscaling: {enabled: true}}"
    assert finding(rivals, "x", {"hcloud/node-group": "shop-db"}) == ["db"]


def test_a_file_of_hetzner_k3s_0_has_masters_and_labels_as_a_map():
    text = "cluster_name: shop\nmasters: {instance_type: cx21, labels: {a: b}, taints: {c: 'd:NoExecute'}}"
    assert json.loads(encode(text).out) == {"masters": {"lp.a": "b", "lp-noexecute.c": "d"}}
    assert finding(text, "shop-cx21-master1", SHOP) == ["masters"]


@pytest.mark.parametrize("extra", ["effect: NoSchedule", "comment: for the database"])
def test_a_harmless_extra_field_is_accepted(extra):
    result = encode(POOL + f"  taints: [{{key: a, value: b, {extra}}}]")
    assert json.loads(result.out) == {"db": {"lp-noschedule.a": "b"}}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"nodeConfigs": {"ci": {"taints:": []}}}', '"taints:"'),
        ('{"nodeConfigs": {"ci": {"lables": {}}}}', '"lables"'),
        (POOL + "  tains: []", '"tains"'),
        (POOL + "  autoscaling: {labels: []}", '"labels"'),
        (POOL + "groups: {}", '"worker_node_pools"'),
    ],
)
def test_no_field_or_section_is_dropped_without_a_word(text, named):
    assert named in encode(text).err


@pytest.mark.parametrize(
    "wrapper",
    [
        {"extraEnv": {"HCLOUD_TOKEN": "SECRET", "HCLOUD_CLUSTER_CONFIG": BASE64}},
        {"kind": "Deployment", "spec": {"env": [{"name": "HCLOUD_CLUSTER_CONFIG", "value": BASE64}]}},
        {"kind": "Secret", "data": {"HCLOUD_CLUSTER_CONFIG": base64.b64encode(BASE64.encode()).decode()}},
        {"kind": "ConfigMap", "data": {"config.json": AUTOSCALER}},
        {"kind": "HelmChart", "spec": {"valuesContent": f"extraEnv: {{HCLOUD_CLUSTER_CONFIG: {BASE64}}}"}},
        {"kind": "Secret", "data": {"token": "eySECRETSECRETSECRETS", "pools.json": BASE64}},
        {"kind": "Secret", "data": {"pools": base64.b64encode(BASE64.encode()).decode()}},
        {"kind": "Secret", "stringData": {"pools": BASE64}},
    ],
    ids=["values", "Deployment", "Secret", "ConfigMap", "HelmChart", "as a file", "own key", "stringData"],
)
def test_the_autoscalers_config_is_found_where_people_keep_it(wrapper):
    assert json.loads(encode(json.dumps(wrapper)).out) == json.loads(encode(AUTOSCALER).out)


@pytest.mark.parametrize("wrapper", ["config:", "config: |", "kind: ConfigMap\ndata:\n labelprop.yaml: |"])
def test_our_own_config_is_found_in_helm_values_and_in_its_config_map(wrapper):
    text = f"{wrapper}\n  groups:\n    db: {{names: [a], labels: {{v: 1.10}}}}\n"
    assert json.loads(encode(text).out) == {"db": {"lp.v": "1.10"}}
    assert [group.name for group in parse_config(text, "values").groups] == ["db"]
    with pytest.raises(BadInput, match=f"^values:{text.count(chr(10)) + 1}: "):
        parse_config(text + "  prefx: a\n", "values")


def test_a_json_files_error_says_json(save):
    result = labelprop("encode", "-f", save('// pools\n{\n\t"nodeConfigs": {"a": 1 "b"}}', "pools.json"))
    assert (result.code, "not valid JSON" in result.err, "YAML" in result.err) == (2, True, False)


@pytest.mark.parametrize(
    "values",
    [
        f"config: {AUTOSCALER}",
        "config: |\n" + textwrap.indent(yaml.safe_dump(json.loads(AUTOSCALER)), "  "),
        f"kind: HelmRelease\nspec:\n  values: {{config: {AUTOSCALER}}}",
        f"config: {AUTOSCALER}\nextraEnv: {{HCLOUD_CLUSTER_CONFIG: '{{{{ .Values.config | toJson | b64enc }}}}'}}",
    ],
    ids=["nested", "as text", "HelmRelease", "beside its template"],
)
def test_node_configs_are_read_from_under_a_key_of_helm_values(values):
    result = encode(values.replace("\\ud83d\\ude80", ""))
    assert (result.code, result.out) == (0, encode(AUTOSCALER).out), result.err
