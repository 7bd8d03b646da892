"""What 0.2.0 left in a cluster means the same today."""

from pathlib import Path

import pytest
import yaml

from labelprop.core.memory import short_id

STORED = yaml.safe_load((Path(__file__).parent / "fixtures" / "0.2.0" / "nodes.yaml").read_text())
HELD = ["held-1", "held-2"]


@pytest.fixture
def upgraded(bed):
    """The API server gives each Node a new UID, so the memory's names for them are replaced."""
    memory = STORED["memory"]
    for name, node in STORED["nodes"].items():
        bed.add(name, node["server"], **{part: node[part] for part in ("labels", "taints", "annotations")})
        memory = memory.replace(short_id(node["uid"]), short_id(bed.kube.node(name)["metadata"]["uid"]))
    bed.kube.set_memory(memory)
    return bed


def configure(bed, **changes):
    # With this limit, only the stored hold can keep the two labels.
    bed.configure(yaml.safe_dump(STORED["config"] | {"policy": {"maxDisrupted": 100}} | changes))


def test_no_node_is_written_and_the_hold_stands_until_it_is_approved(upgraded):
    configure(upgraded)
    changes = upgraded.sync(code=1).json["changes"]
    assert [(c["node"], c["key"], c["held"]) for c in changes] == [(name, "team", "Braked") for name in HELD]
    assert upgraded.writes("nodes") == []

    upgraded.sync("--approve", "team-")
    assert [name for name in HELD if "team" in upgraded.kube.labels(name)] == []
    upgraded.sync()
    assert "latch" not in upgraded.kube.memory()


def test_every_key_that_it_recorded_is_still_ours_to_remove(upgraded):
    configure(upgraded, groups={}, copy={}, facts={})
    upgraded.sync("--force")
    assert upgraded.run("undrain", "drained", "--no-wait").code == 0
    assert upgraded.kube.all_labels() == {name: {} for name in STORED["nodes"]} | {"drained": {"team": "web"}}
    assert upgraded.kube.taints("grouped") == []
    assert upgraded.kube.annotations("grouped") == {}
