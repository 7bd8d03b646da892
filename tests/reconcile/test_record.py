"""The annotation `labelprop/changes`: what a patch records, and that a bad record gets in nobody's way."""

import json
import re
import time

import pytest

from tests.testbed.kube import CHANGES, GATE
from tests.testbed.printed import paste
from tests.testbed.webhook import drop_label

DAY = 24 * 3600
ALL = "groups: {all: {names: [a], labels: {team: data}}}"


@pytest.fixture
def run(bed):
    def run(line, stdin=None, code=0):
        result = bed.run(*line.split(), "-o", "json", stdin=stdin, HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == code, result.out + result.err
        return result

    return run


def record(bed):
    return json.loads(bed.kube.annotations("a")[CHANGES])


def recorded(entries, **more):
    return {CHANGES: json.dumps({"version": 1, "keys": entries, **more})}


def removal(days_ago):
    return {"at": int(time.time()) - days_ago * DAY, "by": "pass", "was": "1", "removed": True}


@pytest.mark.parametrize(
    ("line", "by"), [("sync", "pass"), ("push -f -", "push"), ("label a team=data", "label")]
)
def test_the_patch_that_makes_a_change_records_when_how_and_the_value_before(bed, run, line, by):
    bed.add("a", {"lp.team": "data"}, labels={"team": "old"})
    user = bed.kube.kubectl(
        "auth", "whoami", "--kubeconfig", bed.environment["KUBECONFIG"], "-o=jsonpath={..username}"
    )
    run(line, ALL)
    entry = record(bed)["keys"]["team"]
    assert entry.pop("at") == pytest.approx(time.time(), abs=DAY)
    assert entry.pop("user", None) == user
    assert entry == {"by": by, "was": "old", "from": "lp.team"}
    assert bed.writes("nodes") == ["a"]


def test_a_repair_is_not_recorded_and_a_lost_record_causes_no_write(bed):
    bed.add("a", {"lp.team": "data"}, labels={"team": "old"})
    bed.sync()
    before = record(bed)
    bed.kube.label("a", {"team": "drifted"})
    bed.sync()
    assert bed.kube.labels("a") == {"team": "data"}
    assert record(bed) == before
    bed.kube.annotate("a", {CHANGES: None})
    bed.forget_requests()
    bed.sync()
    assert bed.writes("nodes") == []


def test_a_removal_is_forgotten_after_30_days_with_the_next_change(bed):
    entries = {"old": removal(31), "recent": removal(29), "set": {"at": 0, "by": "pass"}}
    server = bed.add("a", annotations=recorded(entries))
    bed.sync()
    assert bed.writes("nodes") == []
    server.labels["lp.team"] = "data"
    bed.sync()
    assert list(record(bed)["keys"]) == ["recent", "set", "team"]


def test_only_the_newest_100_removals_are_kept(bed, run):
    names = [f"key-{number}" for number in range(300)]
    by_hand = {name: {"value": None, "before": "1"} for name in names}
    server_labels = {"lp.team": "data", "lp.disk": "ssd"}
    bed.add("a", server_labels, annotations=recorded(dict.fromkeys(names, removal(1)), handEdits=by_hand))
    bed.sync()
    run("label a team-")
    assert list(record(bed)["keys"]) == [*names[-99:], "disk", "team"]
    assert list(record(bed)["handEdits"]) == [*names[-99:], "team"]


@pytest.mark.parametrize(
    "text", ["{", "[" * 5000, '{"version":1,"keys":{"a":7}}', '{"version":2,"keys":{}}'], ids=range(4)
)
def test_an_unreadable_record_blocks_no_join_and_lets_push_undo_nothing(bed, run, text):
    bed.add("a", {"lp.team": "lent", "lp.canary": "true"}, taints=[GATE], annotations={CHANGES: text})
    bed.sync()
    assert bed.kube.taints("a") == []
    assert run("push -f - --prune --force", ALL, code=1).reasons == ["NeedsApproval"] * 2
    assert bed.kube.labels("a") == {"team": "lent", "canary": "true"}
    run("push -f - --prune --approve team=data --approve canary-", ALL)
    assert bed.kube.labels("a") == {"team": "data"}
    assert bed.kube.annotations("a")[CHANGES] == text


def test_the_advice_for_an_unreadable_record_keeps_a_hand_edit(bed, run):
    bed.add("a", {"lp.team": "lent"}, annotations={CHANGES: "{"})
    bed.sync()
    [problem] = run("push -f - --prune", ALL, code=1).json["problems"]
    paste(bed, re.search("discard the record with `(.*?)`, and then repeat the edit", problem["message"])[1])
    run("label a team=lent")
    assert run("push -f - --prune", ALL).reasons == ["HandEdit"]
    assert bed.kube.labels("a") == {"team": "lent"}


@pytest.mark.parametrize("obstacle", ["refused", "stripped"])
def test_a_change_is_made_without_a_record_that_cannot_be_written(bed, run, obstacle):
    # This leaves room for `labelprop/owned` alone, of the 256 KiB that an object's annotations may take.
    filler = {"theirs": "x" * (256 * 1024 - 150)} if obstacle == "refused" else {}
    bed.add("a", {"lp.team": "data"}, taints=[GATE], annotations=filler)
    if obstacle == "stripped":
        drop_label(bed, CHANGES)
    assert bed.sync().reasons == ["NotRecorded"]
    assert bed.kube.taints("a") == []
    assert "`push` may undo it" in run("label a team=lent", code=1).out
    assert bed.kube.labels("a") == {"team": "lent"}
    assert CHANGES not in bed.kube.annotations("a")


@pytest.mark.parametrize("owns_a_key", [True, False])
def test_release_removes_the_record(bed, run, owns_a_key):
    bed.add("a", {"lp.team": "data"} if owns_a_key else {}, annotations=recorded({"old": removal(1)}))
    bed.sync()
    run("release")
    assert bed.kube.annotations("a") == {}
