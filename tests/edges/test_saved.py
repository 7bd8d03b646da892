"""`plan` from saved files."""

import json

import pytest

from tests.testbed.bed import labelprop
from tests.testbed.kube import node_json
from tests.testbed.saving import SAVED_AS

SERVER = {"id": 1, "name": "a", "labels": {"lp/exclude-lb": "true"}}
NODE = node_json("a", "hcloud://1")


@pytest.fixture
def plan(save):
    def plan(servers=(SERVER,), nodes=(NODE,)):
        servers = servers if isinstance(servers, str | bytes) else json.dumps(servers)
        nodes = nodes if isinstance(nodes, str | bytes) else json.dumps({"kind": "List", "items": nodes})
        return labelprop(
            "plan", "--check", "--servers", save(servers, "s.json"), "--nodes", save(nodes, "n.json")
        )

    return plan


@pytest.mark.parametrize("how", ["crlf", "bom", "powershell"])
def test_they_read_the_same_however_they_were_saved(plan, how):
    saved = plan(
        *(SAVED_AS[how](json.dumps(document, indent=2)) for document in ({"servers": [SERVER]}, NODE))
    )
    assert (saved, saved.code) == (plan(), 3)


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
        ({"nodes": [{"kind": "Pod"}]}, "this is a Pod"),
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
    assert len(result.err.splitlines()) == 1
