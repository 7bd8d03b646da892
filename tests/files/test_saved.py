"""`plan` from saved files."""

import json

import pytest
import yaml

from tests.testbed.bed import labelprop
from tests.testbed.kube import node_json
from tests.testbed.saving import SAVED_AS

SERVER = {"id": 1, "name": "a", "labels": {"lp/exclude-lb": "true"}}
NODE = node_json("a", "hcloud://1")


@pytest.fixture
def plan(save):
    def plan(servers=(SERVER,), nodes=(NODE,), config="{}"):
        servers = servers if isinstance(servers, str | bytes) else json.dumps(servers)
        nodes = nodes if isinstance(nodes, str | bytes) else json.dumps({"kind": "List", "items": nodes})
        files = ("--servers", save(servers, "s.json"), "--nodes", save(nodes, "n.json"))
        return labelprop("plan", "--check", *files, "--config", save(config))

    return plan


@pytest.mark.parametrize("how", ["crlf", "bom", "powershell"])
def test_they_read_the_same_however_they_were_saved(plan, how):
    saved = plan(
        *(SAVED_AS[how](json.dumps(document, indent=2)) for document in ({"servers": [SERVER]}, NODE))
    )
    assert (saved, saved.code) == (plan(), 3)


@pytest.mark.parametrize("how", SAVED_AS)
def test_yaml_reads_like_json(plan, how):
    nodes = yaml.safe_dump({"kind": "List", "items": [NODE]})
    assert plan(SAVED_AS[how](yaml.safe_dump([SERVER])), SAVED_AS[how](nodes)) == plan()


def test_in_yaml_a_label_is_the_text_as_typed_and_a_cordon_is_a_cordon(plan):
    servers = [{"id": 1, "labels": {"lp.id": "010", "lp.v": "1.10", "lp.none": "null"}}]
    node = "metadata:\n  name: a\n  uid: null\n  labels: {id: 010, v: 1.10, none: null}\n"
    result = plan(
        servers,
        node + "spec: {providerID: 'hcloud://1', unschedulable: true}",
        "policy: {existing: keep}\nloadBalancers: {drainCordoned: true}",
    )
    [change] = [line.split() for line in result.out.splitlines() if line.startswith(" ")]
    assert change[:2] == ["+", "node.kubernetes.io/exclude-from-external-load-balancers=true"]


@pytest.mark.parametrize("servers", ["null\n", '{"servers": null}'])
def test_null_is_a_project_with_no_servers(plan, servers):
    result = plan(servers)
    assert (result, result.code) == (plan([]), 1)


def test_the_facts_of_a_saved_server_count(plan):
    server = SERVER | {
        "server_type": {"name": "cx23", "prices": [{"location": "fsn1"}]},
        "image": {"id": 7, "name": None},
        "datacenter": {"location": {"name": "fsn1"}},
    }
    for servers in ([server], yaml.safe_dump([server])):
        out = plan(servers, config="facts: {serverType: t, image: i, location: l}").out
        assert {"t=cx23", "i=7", "l=fsn1"} < set(out.split())


def test_services_among_the_nodes_bring_the_last_target_rule(plan):
    service = {
        "kind": "Service",
        "metadata": {"name": "web", "namespace": "x"},
        "spec": {"type": "LoadBalancer"},
    }
    result = plan(nodes=[NODE, service])
    assert result.code == 1
    assert "last target of Service x/web" in result.err


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"servers": ""}, "s.json:1: the file is empty"),
        ({"servers": "ID  NAME\n1  a"}, "hcloud server list -o json"),
        ({"servers": [NODE]}, 's.json: item 1: "id" is missing'),
        ({"servers": [{"id": 1}]}, '"labels" is missing'),
        ({"servers": [{"id": 1, "labels": {"lp.a": 1.10}}]}, "must be a string"),
        ({"servers": '[{"id": 1, "labels": {"a": "1", "a": "2"}}]'}, '"a" is repeated'),
        ({"servers": [SERVER, SERVER | {"labels": {}}]}, "server 1 is there twice"),
        ({"servers": "[" * 100_000}, "nests deeper"),
        ({"servers": "[" * 65 + "]" * 65}, "limit of 64 levels"),
        ({"servers": '[\n{"id": 1,}]'}, "s.json:2: this is not valid JSON"),
        ({"nodes": [NODE, node_json("a", "hcloud://2")]}, 'Node "a" is there twice'),
        ({"nodes": [NODE | {"status": {"allocatable": {"cpu": "many"}}}]}, '"many" is not a quantity'),
        ({"nodes": "null"}, "there is no list of items"),
        ({"nodes": "NAME  STATUS\na  Ready"}, "kubectl get nodes -o json"),
        ({"nodes": "metadata:\n  name: a\n  name: b"}, '"name" is repeated on line 3'),
        ({"nodes": "items:\n\t- a"}, "n.json:2: this is not valid JSON"),
        ({"nodes": [{"kind": "Secret"}]}, "this is a Secret"),
        (
            {"nodes": json.dumps({"kind": "PodList", "items": [{"metadata": {"name": "a"}}]})},
            "this is a PodList",
        ),
        ({"nodes": '{"kind": "PodList", "items": []}'}, "this is a PodList"),
        ({"nodes": [{"kind": "Pod", "metadata": {"name": "a"}}]}, "this lists Pods, and no Node"),
        ({"servers": '{"kind": "NodeList", "items": []}'}, "this is a NodeList"),
        ({"servers": [SERVER | {"load_balancer_type": {}}]}, "this is not a server"),
        ({"nodes": [SERVER]}, 'n.json: item 1: "metadata" is missing'),
    ],
)
def test_a_wrong_file_is_named_with_its_fix(plan, files, words):
    result = plan(**files)
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_text_from_a_file_cannot_drive_the_terminal(plan):
    result = plan(
        [SERVER | {"labels": {"lp.a": "1", "lp.\x1b[2J": "x"}}], [node_json("a\x07\nerror: b", "hcloud://1")]
    )
    assert "a\\x07\\nerror: b" in result.out
    assert "lp.\\x1b[2J" in result.err
    assert [line.partition(":")[0] for line in result.err.splitlines()] == ["warning", "info"]
