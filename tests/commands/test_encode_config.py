"""`encode` and the config: replacing its groups, and the alias that it needs for a long key."""

import pytest
import yaml

from tests.testbed.bed import labelprop

GROUPS = "groups: {db: {selector: pool=db, labels: {team: data}}}\n"
PRINTED = 'groups:\n  db:\n    selector: "pool=db"\n    labels:\n      team: "data"\n'
OLD = "groups:\n  old:\n    names: [a]\n    labels: {\n      x: y\n    }\n"
BEFORE = "# Ours\nmappings: {v: example.com/v}  # short\n\n"
AFTER = "\n# Careful\npolicy:\n  maxDisrupted: 010\n"
LONG = "workloads.platform.example.com/latency-sensitive-scheduling-tier"


@pytest.fixture
def encode(tmp_path):
    def run(config, groups=GROUPS):
        (path := tmp_path / "labelprop.yaml").write_text(config)
        return labelprop("encode", "-f", "-", "-o", "groups", "--config", str(path), stdin=groups)

    return run


def test_the_configs_other_groups_stay_and_are_named(encode):
    result = encode(BEFORE + OLD + AFTER)
    assert (result.code, result.out) == (0, BEFORE + OLD + PRINTED.removeprefix("groups:\n") + AFTER)
    assert 'kept the groups that are not in the input: "old"' in result.err


def test_a_group_is_replaced_where_it_stands(encode):
    start = "groups:  # ours\n    # The database\n"
    end = "# Robot\n    metal: {names: [metal-*]}  # by hand\n"
    new = '    db:\n      selector: "pool=db"\n      labels:\n        team: "data"\n'
    assert encode(f"{start}    db:\n        names: [a]\n{end}").out == start + new + end


@pytest.mark.parametrize(
    "config",
    [
        '{"groups": {"old": {"names": ["a"]}}}',
        "groups: {old: {names: [a]}}",
        "config:\n  groups: {old: {names: [a]}}",
    ],
)
def test_other_groups_stay_where_the_layout_cannot(encode, config):
    groups = {"old": {"names": ["a"]}} | yaml.safe_load(GROUPS)["groups"]
    assert yaml.safe_load(encode(config).out) == {"groups": groups}


def test_groups_are_added_to_a_config_without_any(encode):
    assert encode(BEFORE + AFTER).out == BEFORE + AFTER + PRINTED


@pytest.mark.parametrize(
    "config",
    [
        '{"policy": {"maxDisrupted": 3}, "groups": {}}',
        "groups: {db: {names: [a], labels: {n: &n 3}}}\npolicy: {maxDisrupted: *n}",
        "config: |\n  policy: {maxDisrupted: 3}\n",
    ],
    ids=["JSON", "an anchor in the old groups", "Helm values"],
)
def test_settings_are_kept_where_the_layout_cannot_be(encode, config):
    assert yaml.safe_load(encode(config).out) == {"policy": {"maxDisrupted": 3}} | yaml.safe_load(GROUPS)


def test_the_files_prefix_and_mappings_are_merged_in(encode):
    printed = yaml.safe_load(encode(BEFORE, "prefix: acme\nmappings: {w: example.com/w}\n" + GROUPS).out)
    assert (printed["prefix"], printed["mappings"]) == ("acme", {"v": "example.com/v", "w": "example.com/w"})


@pytest.mark.parametrize(
    ("config", "spelling", "words"),
    [
        ("prefix: ours", "prefix: acme\n", "the same prefix"),
        (BEFORE, "mappings: {v: example.com/w}\n", "the same mappings"),
        ("", "", "the shell has emptied it"),
    ],
)
def test_a_config_that_disagrees_or_is_empty_is_refused(encode, config, spelling, words):
    result = encode(config, spelling + GROUPS)
    assert (result.code, result.out, words in result.err) == (2, "", True)


def test_a_long_key_gets_one_message_with_every_step(tmp_path):
    result = labelprop("encode", f"{LONG}=gold")
    assert (result.code, result.err.count("error: ")) == (2, 1)
    assert "--set-file config=labelprop.yaml" in result.err
    advice = result.err[result.err.index("  mappings:") :]
    (path := tmp_path / "labelprop.yaml").write_text(advice)
    assert labelprop("encode", f"{LONG}=gold", "--config", str(path)).code == 0
