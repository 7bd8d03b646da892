"""Who changed this, and when? `status NODE` and the Events say so."""

import json
import re
import time

import pytest

from tests.commands.test_status import words
from tests.testbed.kube import CHANGES, EXCLUDE

DAY = 24 * 3600


@pytest.fixture
def run(bed):
    def run(line, stdin=None):
        result = bed.run(*line.split(), stdin=stdin, HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == 0, result.out + result.err
        return result

    return run


def changes(run):
    """The rows of the last changes, without their times."""
    rows = (re.subn(r" \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "", line) for line in words(run("status a").out))
    return [row for row, times in rows if times]


def test_each_keys_last_change_is_shown_with_the_value_before_and_who_made_it(bed, run):
    server = bed.add("a", {"lp.pool": "db", "lp.team": "search", "lp.old": "1", "lp.rack": "r1"})
    bed.configure("groups: {all: {names: [a], labels: {disk: nvme}}}")
    run("sync")
    del server.labels["lp.old"]
    run("sync")
    server.labels["lp.rack"] = "r2"  # `label` takes this along, but its user did not ask for it.
    run("label a team=payments")
    assert changes(run) == [
        "team changed (was search) labelprop, with `labelprop label` yes (the server had search)",
        "rack changed (was r1) the server, through a pass",
        "old removed (was 1) the server, through a sync that labelprop ran",
        "pool added the server, through a sync that labelprop ran",
        "disk added the config's group all, through a sync that labelprop ran",
    ]
    [node] = run("status a -o json").json["nodes"]
    team = {"kind": "label", "key": "team", "effect": None}
    newest = node["lastChanges"][0]
    assert newest.pop("at") in run("status a").out
    assert newest == team | {
        "was": "search",
        "removed": False,
        "by": "label",
        "user": "labelprop",
        "source": "lp.team",
    }
    assert node["handEdits"] == [team | {"value": "payments", "before": "search"}]
    assert node["whyNoRecord"] is None

    server.labels["lp.team"] = "data"  # The record still has the hand edit, but it no longer stands.
    assert "HAND EDIT" not in run("status a").out


def test_an_old_removal_is_left_out_and_the_records_text_stays_text(bed, run):
    def entry(days_ago, **more):
        return {"at": int(time.time()) - days_ago * DAY, "by": "pass", **more}

    keys = {
        "old": entry(31, was="1", removed=True),
        "recent": entry(29, was="1", removed=True, **{"from": "labelprop:cordon"}),
        "k\x1b[2J": entry(1, was="w\nx", by="b\x07", user="u\r"),
    }
    bed.add("a", annotations={CHANGES: json.dumps({"version": 1, "keys": keys})})
    assert changes(run) == [
        r"k\x1b[2J changed (was w\nx) u\r, with `labelprop b\x07`",
        "recent removed (was 1) a cordon, through a pass",
    ]


def test_a_record_that_cannot_be_read_is_named(bed, run):
    bed.add("a")
    for text, why in (
        ("{", "is corrupt"),
        ("[]", "is corrupt"),
        ('{"version":2}', "is from a newer labelprop"),
    ):
        bed.kube.annotate("a", {CHANGES: text})
        assert f"{CHANGES} {why}" in run("status a").out
        assert run("status a -o json").json["nodes"][0]["whyNoRecord"] == f"{CHANGES} {why}"


def test_a_commands_event_names_its_user(bed, run):
    bed.add("a", {"lp.pool": "db"})
    bed.add("b")
    run("sync")
    run("label a team=x")
    run("taint a gpu:PreferNoSchedule")
    run("push -f -", stdin="groups: {all: {names: [a], labels: {disk: nvme}}}")
    run("drain a --no-wait")
    run("undrain a --no-wait")
    assert {event["message"].split(" (")[0] for event in bed.kube.events("NodeChanged")} == {
        "by the server, through a sync that labelprop ran: + pool=db",
        "by labelprop, with `labelprop label`: + team=x",
        "by labelprop, with `labelprop taint`: + gpu:PreferNoSchedule",
        "by labelprop, with `labelprop push`: + disk=nvme",
        f"by labelprop, with `labelprop drain`: + {EXCLUDE}=true",
        f"by labelprop, with `labelprop undrain`: - {EXCLUDE}=true",
    }
