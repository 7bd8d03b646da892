"""An approval lets one change past the brake and the workload rule, and nothing else."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until
from tests.testbed.workloads import Workloads

TODAY = datetime.now(UTC).date()
STRICT = "policy:\n  maxDisrupted: 0\n  noExecute: true\n"


@pytest.mark.parametrize(
    ("before", "after", "groups", "approval"),
    [
        ({"lp.team": "x"}, {}, ("", ""), "team-"),
        ({"lp-noschedule.gpu": "true"}, {}, ("", ""), "gpu:NoSchedule-"),
        ({}, {"lp-noexecute.gpu": "true"}, ("", ""), "gpu=true:NoExecute"),
        ({}, {"lp-noexecute.gpu": ""}, ("", ""), "gpu:NoExecute"),
        ({}, {"lp/exclude-lb": "yes"}, ("", ""), f"{EXCLUDE}=true"),
        ({"lp.team": "x"}, {}, ("labels: {team: data}",) * 2, "team=data"),
        ({}, {}, ("annotations: {example.com/note: hi}", ""), "annotation:example.com/note-"),
    ],
)
@pytest.mark.parametrize("form", ["flag", "config"])
def test_a_hold_prints_the_approval_that_releases_it(bed, before, after, groups, approval, form):
    def configure(group, more=""):
        bed.configure(f"groups: {{all: {{names: [a], {group}}}}}\n{STRICT}{more}")

    # A Node that has nothing of ours is joining, and a removal is counted only if its source gives no more.
    kept = {} if before else {"lp.kept": "1"}
    server = bed.add("a", before | kept)
    configure(groups[0])
    bed.sync()
    server.labels = after | kept
    configure(groups[1])
    message = bed.sync(code=1).err
    assert f"`labelprop sync --approve {approval}`" in message
    if form == "flag":
        result = bed.sync("--approve", approval)
    else:
        line = re.search(r"`(approve: .*)`", message)[1]
        assert re.search(r"until: (\S+)}", line)[1] >= str(TODAY + timedelta(weeks=1))
        configure(groups[1], f"  {line}")
        result = bed.sync()
    assert [change["applied"] for change in result.json["changes"]] == [True]
    assert "removals" not in (bed.kube.memory() or {})


def test_an_approval_ends_with_its_last_day_and_doctor_names_it(bed):
    server = bed.add("a", {"lp.team": "x"})
    bed.sync()
    server.labels = {}
    bed.configure(f"{STRICT}  approve: [{{change: team-, until: {TODAY - timedelta(days=1)}}}]")
    assert bed.sync(code=1).reasons == ["Braked"]
    assert re.search(r"warn +approvals +expired: team- ", bed.run("doctor").out)
    bed.configure(f"{STRICT}  approve: [{{change: team-, until: {datetime.now(UTC).date()}}}]")
    bed.sync()


def test_an_approval_passes_neither_the_last_target_nor_a_protected_key(bed):
    server = bed.add("a", {"lp.pool": "web"})
    bed.sync()
    bed.kube.add_service("web", "pool=web")
    server.labels = {"lp.kubernetes.io/arch": "arm64"}
    result = bed.sync("--approve", "pool-", "--approve", "kubernetes.io/arch=arm64", code=1)
    assert result.reasons == ["LastTarget", "Refused"]
    assert bed.kube.labels("a") == {"pool": "web"}


def test_a_controller_does_not_count_what_it_saw_approved(bed):
    bed.hetzner.set_limit(3_600_000)
    bed.configure("schedule: {interval: 200ms}\npolicy: {maxDisrupted: 2, workloads: warn}")
    servers = bed.fleet(4, {"lp.team": "x", "lp.rack": "r1"})
    replica = bed.controller().started()
    with bed.hetzner.lock:
        for server in servers:
            del server.labels["lp.team"]
    until(lambda: replica.metric("held_changes", reason="Braked") == 4)
    bed.sync("--approve", "team-")
    until(lambda: "latch" not in bed.kube.memory())
    del servers[0].labels["lp.rack"]
    until(lambda: len(bed.kube.having("rack")) == 3)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (
            "workloads: holds",
            "config.yaml:2: policy.workloads: this must be one of warn, hold, ignore. Did you",
        ),
        ("workloads: true", "config.yaml:2: policy.workloads: this must be"),
        ("approve: team-", "must be a list, such as [{change: team-, until: 2027-01-31}]"),
        ("approve: [team-]", "must be a mapping, as in [{change: team-, until: 2027-01-31}]"),
        (
            "approve: [{change: team-}]",
            'config.yaml:2: policy.approve: "until" is missing here',
        ),
        ("approve: [{change: team-, until: 2027-01-31, node: a}]", "settings here are change, until"),
        (
            "approve: [{change: team, until: 2027-01-31}]",
            '"team" neither sets a key nor removes one. Name one change',
        ),
        ("approve: [{change: team-, until: 2027-02-30}]", "is not a day. Write it as in `until: 2027-01-31`"),
        ("approve: [{change: '*-', until: 2027-01-31}]", "is not a valid key"),
        ("approve: [{change: 'a:Never', until: 2027-01-31}]", "has no valid effect"),
    ],
)
def test_a_malformed_approval_or_mode_is_refused_with_its_line_and_an_example(bed, policy, words):
    bed.configure(f"policy:\n  {policy}\n")
    result = bed.run("plan")
    assert result.code == 2
    assert words in result.err


def test_a_malformed_flag_is_refused_with_an_example(bed):
    result = bed.run("sync", "--approve", "team")
    assert result.code == 2
    assert "--approve: " in result.err
    assert "team-, team=data" in result.err


def test_past_ten_workloads_the_approval_has_one_pattern_for_their_namespace(bed):
    server = bed.add("a", {"lp.team": "x", "lp.rack": "1"})
    bed.sync()
    shop = Workloads(bed)
    for number in range(11):
        shop.daemon_set(f"agent-{number}", ["a"], selector={"team": "x"})
    del server.labels["lp.team"]
    printed = re.search(r"`(approve: [^`]*)`", bed.sync(code=1).err)[1]
    assert 'harms: ["*/shop/*"]' in printed
    bed.configure(f"policy:\n  {printed}")
    bed.sync()
    assert bed.kube.labels("a") == {"rack": "1"}
