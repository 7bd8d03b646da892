"""`encode` with arguments, and `decode`."""

import json

import pytest
import yaml

from tests.testbed.bed import labelprop
from tests.testbed.kube import EXCLUDE

LONG = "workloads.platform.example.com/latency-sensitive-scheduling-tier"
AUTOSCALERS_GATE = "startup-taint.cluster-autoscaler.kubernetes.io/labelprop"
ARGUMENTS = (
    "team=1.10",
    f"{EXCLUDE}=",
    "--taint",
    "dedicated=no:NoSchedule",
    "--taint",
    "dedicated:PreferNoSchedule",
)
ENCODED = {
    "lp.team": "1.10",
    "lp/exclude-lb": "",
    "lp-noschedule.dedicated": "no",
    "lp-prefernoschedule.dedicated": "",
}


@pytest.mark.parametrize(
    ("output", "parse"),
    [
        ("text", lambda out: dict(line.split("=") for line in out.split())),
        ("json", json.loads),
        ("yaml", yaml.safe_load),
    ],
)
def test_each_output_reads_back_as_the_same_labels(output, parse):
    result = labelprop("encode", *ARGUMENTS, "-o", output)
    assert (result.code, result.err, parse(result.out)) == (0, "", ENCODED)


def test_decode_gives_one_label_or_taint_a_line():
    result = labelprop("decode", *(f"{key}={value}" for key, value in ENCODED.items()), "backup=nightly")
    assert result.out == f"team=1.10\n{EXCLUDE}=true\ndedicated=no:NoSchedule\ndedicated:PreferNoSchedule\n"
    assert result.err == 'info: "backup=nightly" asks for nothing on the Node.\n'
    assert labelprop("decode", "lp.a=b", "lp-noschedule.c=", "-o", "json").json == {
        "labels": {"a": "b"},
        "taints": [{"key": "c", "value": "", "effect": "NoSchedule"}],
    }


def test_a_long_key_prints_the_mapping_that_fixes_it(save):
    result = labelprop("encode", f"{LONG}=gold")
    assert (result.code, result.out) == (2, "")
    assert "67 characters with the prefix; the limit is 63" in result.err
    config = save(result.err[result.err.index("  mappings:") :])
    assert (
        labelprop("encode", f"{LONG}=gold", "--config", config).out
        == "lp/latency-sensitive-scheduling-tier=gold\n"
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["encode"], "one of the two"),
        (["encode", "team"], 'write "team="'),
        (["encode", "a=b:c"], "not a valid value"),
        (["encode", "a=b\n"], '"b\\n" is not a valid value'),
        (["encode", "A.com/b=c"], "lower-case domain"),
        (["encode", "a=1", "a=2"], "Keep one"),
        (["encode", "labelprop/paused=true"], "reserved"),
        (["encode", "--taint", "labelprop/uninitialized:NoSchedule"], "reserved"),
        (["encode", "--taint", f"{AUTOSCALERS_GATE}:NoSchedule"], "reserved"),
        (["encode", "--taint", "a=b:noschedule"], 'Did you mean "NoSchedule"?'),
        (["encode", "a=b", "-o", "kops"], "-f"),
        (["decode", "lp/nope=1"], "no alias"),
        (["decode", "lp.a=1", "node-label.kops.k8s.io.a=2"], "disagree"),
        (["plan", "--nodes", "n.json"], "go together"),
    ],
)
def test_a_bad_argument_exits_2_with_its_fix(arguments, words):
    result = labelprop(*arguments)
    assert (result.code, result.out) == (2, "")
    assert words in result.err
