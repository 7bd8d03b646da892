"""A kops manifest's `cloudLabels`: those that people wrote, and those that `encode` wrote."""

import pytest
import yaml

from tests.testbed.bed import labelprop
from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import cluster, instance_group

BY_HAND = cluster("cloudLabels: {lp.env: prod, lp.team: any}") + instance_group(
    "db", "nodeLabels: {team: data, tier: gold}\ncloudLabels: {lp/exclude-lb: 'true', cost: '7'}"
)


def encode(text, output="json"):
    return labelprop("encode", "-f", "-", "-o", output, stdin=text)


def rewritten(text):
    *_, group = yaml.safe_load_all(encode(text, "kops").out)
    return group["metadata"].get("annotations"), group["spec"].get("cloudLabels")


def test_hand_written_cloud_labels_are_declared_and_listed():
    result = encode(BY_HAND)
    assert result.json == {
        "db": {"lp.team": "data", "lp.tier": "gold", "lp.env": "prod", "lp/exclude-lb": "true"}
    }
    assert f"cloudLabels also declare env=prod, {EXCLUDE}=true." in result.err
    assert yaml.safe_load(encode(BY_HAND, "groups").out)["groups"]["db"]["labels"]["env"] == "prod"


def test_encode_lists_what_it_wrote_and_later_drops_only_that():
    kept = {"lp/exclude-lb": "true", "cost": "7", "lp.team": "data"}
    assert rewritten(BY_HAND) == ({"labelprop/encoded": "lp.team,lp.tier"}, kept | {"lp.tier": "gold"})
    once = encode(BY_HAND, "kops").out
    assert encode(once, "kops").out == once

    edited = once.replace("    tier: gold\n", "")
    assert rewritten(edited) == ({"labelprop/encoded": "lp.team"}, kept)
    assert "dropped lp.tier" in encode(edited, "kops").err
    assert "lp.tier" not in encode(edited).json["db"]


def test_another_spelling_of_the_groups_own_key_is_rewritten():
    text = instance_group("db", f"nodeLabels: {{{EXCLUDE}: ''}}\ncloudLabels: {{lp.{EXCLUDE}: 'false'}}")
    assert rewritten(text) == ({"labelprop/encoded": "lp/exclude-lb"}, {"lp/exclude-lb": ""})


@pytest.mark.parametrize(
    ("old", "new"),
    [("    a: b\n", "    a: c\n"), ("    a: b\n", ""), ("    a: b\n", "    a: b\n    c: d\n")],
    ids=["changed", "removed", "added"],
)
def test_an_edit_leaves_an_encoded_manifest_stale_until_it_is_encoded_again(old, new):
    printed = instance_group("db", "nodeLabels: {a: b}\ncloudLabels: {lp.by-hand: x}")
    edited = encode(printed, "kops").out.replace(old, new)
    texts = (printed, edited, encode(edited, "kops").out)
    assert ["stale" in encode(text).err for text in texts] == [False, True, False]


def test_spec_taints_are_a_warning_whose_fix_works():
    text = instance_group("db", "taints: ['a:NoSchedule']")
    warning = encode(text).err
    assert warning.startswith("warning: <stdin>:9: group db: with spec.taints")
    assert "spec.kubelet.taints" in warning
    assert encode(encode(text, "kops").out).err == ""


def test_a_hand_written_cloud_label_that_cannot_be_read_is_refused():
    result = encode(instance_group("db", "cloudLabels: {lp/exclude-bl: 'true'}"), "kops")
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith('error: <stdin>:9: group db: "lp/exclude-bl" in cloudLabels')
