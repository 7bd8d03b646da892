"""Configs and groups files, as each release read them, still open whole."""

import json
from pathlib import Path

from labelprop.files.config import read_config
from labelprop.model.codec import Codec
from labelprop.model.config import Config, parse_cron
from labelprop.model.policy import MaxDisrupted, Policy
from labelprop.model.selector import parse_selector
from tests.testbed.bed import labelprop

FIXTURES = Path(__file__).parents[1] / "fixtures"
TIER = "workloads.platform.example.com/latency-sensitive-scheduling-tier"


def test_a_config_of_the_first_release():
    assert read_config(FIXTURES / "0.1.0" / "config.yaml") == Config(
        codec=Codec("acme", {"tier": TIER, "010": "example.com/rack"}),
        copy={"hcloud/node-group": "example.com/node-group"},
        policy=Policy(False, ("topology.kubernetes.io/*",), True, MaxDisrupted(3, percent=False)),
        schedule=parse_cron("30 4 * * 1"),
        server_selector=parse_selector("cluster=prod,!scratch"),
        budget=0.125,
        follow_targets=True,
        drain_cordoned=True,
    )


def test_a_groups_file_of_the_first_release_opens_once_its_own_top_level_keys_are_renamed():
    path = FIXTURES / "0.1.0" / "groups.yaml"
    refused = labelprop("encode", "-f", path, "-o", "json")
    assert (refused.code, refused.out) == (2, "")
    text = path.read_text()
    for key in ("prefix", "mappings"):
        assert f'If "{key}" is not meant for labelprop, rename it.' in refused.err
        text = text.replace(f"\n{key}:", f"\nour-{key}:")
    assert '"names" is outside "groups"' in refused.err
    text = text.replace("\nnames:", "\nour-names:")

    result = labelprop("encode", "-f", "-", "-o", "json", stdin=text)
    assert result.json == {
        "web": {"lp.team": "payments", "lp.version": "1.10"},
        "db": {
            "lp.example.com/disk": "nvme",
            "lp.spot": "no",
            "lp.empty": "",
            "lp-noschedule.dedicated": "db",
        },
        "spare": {},
    }


def test_a_config_of_the_second_release():
    config = read_config(FIXTURES / "0.2.0" / "config.yaml")
    assert config.copy == {"hcloud/node-group": "example.com/node-group", "team-*": "example.com/team-*"}
    assert config.facts == {"cpuType": "example.com/cpu-type", "image": "example.com/image"}
    assert config.match_names
    assert [
        (g.name, g.selector, g.names, [e.key.spell(e.value) for e in g.entries]) for g in config.groups
    ] == [
        (
            "db",
            parse_selector("hcloud/node-group=db"),
            (),
            ["example.com/disk=nvme", "example.com/version=1.10", "dedicated=db:NoSchedule"],
        ),
        (
            "storage",
            None,
            ("prod-pool-storage-*", "metal-[0-9]"),
            ['annotation node.longhorn.io/default-node-tags=["ssd"]'],
        ),
    ]


def test_a_groups_file_of_the_second_release():
    result = labelprop("encode", "-f", FIXTURES / "0.2.0" / "groups.yaml", "-o", "json")
    assert result.json == {
        "db": {"acme/tier": "gold", "acme.spot": "false", "acme-noschedule.dedicated": "db"}
    }
    [warning] = result.err.splitlines()
    assert 'group db: left out its annotations ("example.com/runbook")' in warning


def test_a_config_of_the_third_release():
    config = read_config(FIXTURES / "0.3.0" / "config.yaml")
    arm, storage = config.groups
    assert arm.node_selector == parse_selector("kubernetes.io/arch=arm64")
    assert [entry.key.spell(entry.value) for entry in arm.entries] == ["arch=arm64:NoSchedule"]
    assert storage.names == ("storage-*", "!storage-2")
    assert config.policy.workloads == "hold"
    assert [(str(approval), str(approval.until)) for approval in config.policy.approvals] == [
        ("legacy-", "2027-01-31"),
        ("gpu=true:NoSchedule", "2027-02-28"),
    ]


def test_a_groups_file_that_the_third_release_exported():
    result = labelprop("encode", "-f", FIXTURES / "0.3.0" / "groups.yaml", "-o", "json")
    assert result.json == {"storage-2": {"lp.role": "web"}, "web": {"lp.agent": "on", "lp.role": "web"}}
    assert result.err == ""


def test_a_groups_file_that_the_fourth_release_exported_encodes_as_it_did():
    folder = FIXTURES / "0.4.0"
    result = labelprop(
        "encode", "-f", folder / "groups.yaml", "--config", folder / "config.yaml", "-o", "json"
    )
    assert result.json == json.loads((folder / "groups-encoded.json").read_text())
    assert result.err == ""
