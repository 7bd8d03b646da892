"""A file with very many mistakes gets twenty errors, and a count of the rest."""

import json

import pytest

from labelprop.files.config import parse_config
from labelprop.model.errors import BadInput
from tests.testbed.bed import labelprop
from tests.testbed.manifests import instance_group

UNKNOWN = json.dumps({f"k{n}": "" for n in range(25)})
BAD_LABELS = {f"k {n}": "" for n in range(50)}
GROUPS = f"groups:\n  a: &a {UNKNOWN}\n  b: *a\n"
POOL = {"name": "a", "labels": [{"key": key, "value": "x"} for key in BAD_LABELS]}
FILES = {
    "groups": GROUPS,
    "kops": instance_group("a", f"nodeLabels: {json.dumps(BAD_LABELS)}"),
    "hetzner-k3s": json.dumps({"cluster_name": "shop", "worker_node_pools": [POOL]}),
    "autoscaler": json.dumps({"nodeConfigs": {"a": {"labels": BAD_LABELS}}}),
    "documents": "".join(f"---\nk{n}: v\n" for n in range(50)),
}


@pytest.mark.parametrize("kind", [*FILES, "config"])
def test_the_first_twenty_errors_are_shown_and_the_rest_counted(save, kind):
    args = ("--config", save(GROUPS), "a=b") if kind == "config" else ("-f", save(FILES[kind]))
    result = labelprop("encode", *args)
    lines = result.err.splitlines()
    assert (result.code, len(lines), "and 30 more errors." in lines[-1]) == (2, 21, True), result.err


def test_whoever_else_reads_a_config_gets_the_short_list_too():
    with pytest.raises(BadInput) as raised:
        parse_config(GROUPS, "config")
    assert len(raised.value.messages) == 21


def test_the_mappings_to_add_are_shown_even_when_their_error_is_not(save):
    labels = {f"{'a' * 50}.example.com/k{n}": "" for n in range(21)}
    result = labelprop("encode", "-f", save(json.dumps({"groups": {"a": {"labels": labels}}})))
    assert "and 1 more error." in result.err
    assert all(f"k{n}: {key}\n" in result.err for n, key in enumerate(labels)), result.err
