"""Load balancers follow labels in `sync`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.testbed.kube import SELECTOR, TARGETS
from tests.testbed.waiting import until

OFF = "loadBalancers: {enabled: false}\n"
NAME = "load-balancer.hetzner.cloud/name"


@pytest.fixture
def hccm(bed):
    for name in "ab":
        bed.add(name, {"lp.pool": "web"})
    bed.sync()
    hccm = bed.hccm(web="pool=web", everything="")
    bed.forget_requests()
    return hccm


def test_a_target_goes_stale_with_following_off_and_leaves_with_it_on(bed, hccm):
    bed.configure(OFF)
    bed.servers["b"].labels = {}
    bed.sync()
    seen = hccm.reconciles["everything"]
    bed.kube.annotate_service("everything", {"marker": "HCCM has had its turn once it has seen this"})
    until(lambda: hccm.reconciles["everything"] > seen)
    assert (hccm.targets("web"), bed.writes("services")) == (["a", "b"], [])

    bed.configure("{}")
    assert (bed.run("plan", "--check").code, bed.writes("services")) == (3, [])
    result = bed.sync()
    assert (result.reasons, hccm.targets("web"), bed.writes("services")) == ([], ["a"], ["web"])
    assert result.json["changes"] == [
        {"kind": "targets", "action": "change", "service": "default/web"}
        | {"missing": [], "extra": [bed.servers["b"].id], "attempt": 1, "applied": True}
    ]
    assert "asked HCCM to update targets" in bed.kube.kubectl("describe", "service", "web")
    bed.sync()
    assert bed.writes("services") == ["web"]


def test_what_hccm_notices_by_itself_is_not_prompted(bed, hccm):
    bed.servers["b"].labels["lp/exclude-lb"] = "true"
    assert bed.sync().reasons == []
    assert (hccm.targets("everything"), bed.writes("services")) == (["a"], [])


def test_repairs_back_off_and_are_bounded_across_runs(bed, hccm, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.one_pass.CONFIRM_FOR", 0)  # HCCM will not act.

    def age_annotation(**fields):
        long_ago = (datetime.now(UTC) - timedelta(minutes=10)).isoformat()
        bed.kube.annotate_service(
            "web", {TARGETS: json.dumps(bed.kube.prompt("web") | {"time": long_ago} | fields)}
        )

    hccm.deaf = True
    hccm.balancers["web"].targets.discard(bed.servers["a"].id)
    for _ in range(2):
        assert (bed.sync().reasons, bed.kube.prompt("web")["attempt"]) == (["TargetsPending"], 1)
    age_annotation(attempt=4)
    assert (bed.sync().reasons, bed.kube.prompt("web")["attempt"]) == (["TargetsPending"], 5)
    age_annotation()
    stuck = bed.sync("--context", "test").err
    assert "lacks server 1001 after 5 attempts" in stuck
    assert "kubectl --context test annotate --overwrite -n default service web labelprop/targets=" in stuck
    assert (bed.writes("services"), len(bed.kube.events("TargetsStuck"))) == (["web", "web"], 1)


def test_other_kinds_of_target_are_left_out_and_an_adopted_balancer_is_found_by_name(bed, hccm):
    hccm.balancers["web"].ips, hccm.balancers["web"].selected = ("192.0.2.9",), (77,)
    hccm.balancers["everything"].labels = {"hcloud-ccm/service-uid": "stale"}
    assert (bed.sync().reasons, bed.writes()) == ([], [])


def test_a_robot_node_that_leaves_a_selector_prompts_once(bed, hccm):
    bed.kube.add_node("robot", "hrobot://7", labels={"pool": "web"})
    bed.sync()
    bed.kube.label("robot", {"pool": None})
    bed.sync()
    bed.sync()
    assert bed.writes("services") == ["web", "web"]


def test_each_services_trouble_is_its_own(bed, hccm):
    hccm.deaf = True
    bed.servers["a"].labels["role"] = "edge"
    bed.kube.add_service("unparsed", "pool web")
    bed.kube.add_service("unprefixed", "role=edge")
    bed.kube.add_service("waiting", "pool=web")
    bed.kube.add_service("other-class", "pool=none", loadBalancerClass="example.com/other")
    bed.hetzner.add_balancer("shared")
    for name in ("twin-1", "twin-2"):
        bed.kube.add_service(name, annotations={NAME: "shared"})
    hccm.balancers["everything"].max_targets = 1
    hccm.balancers["everything"].targets.pop()
    hccm.balancers["web"].targets.clear()

    result = bed.sync()
    assert {p["service"].removeprefix("default/"): p["reason"] for p in result.json["problems"]} == {
        "unparsed": "BadSelector",
        "unprefixed": "NoTargets",
        "twin-1": "LoadBalancerShared",
        "twin-2": "LoadBalancerShared",
        "everything": "TooManyTargets",
        "web": "TargetsPending",
    }
    assert '"role" lacks our prefix' in result.err
    assert bed.writes("services") == ["web"]


def test_hccm_is_never_prompted_toward_an_empty_set(bed, hccm):
    bed.kube.annotate_service("everything", {SELECTOR: "!gone"})
    until(lambda: hccm.reconciles["everything"] > 1)
    for name in "ab":
        bed.kube.label(name, {"gone": "true"})
    assert (bed.sync().reasons, bed.writes("services"), hccm.targets("everything")) == (
        ["NoTargets"],
        [],
        ["a", "b"],
    )


def test_prompts_count_against_the_budget(bed, hccm):
    bed.configure("hetzner: {budget: 1%}")
    bed.hetzner.set_limit(1800)  # 18 an hour: the reads, and one prompt.
    for balancer in hccm.balancers.values():
        balancer.targets.clear()
    assert (bed.sync().reasons, len(bed.writes("services"))) == (["BudgetSpent"], 1)


def test_a_prompt_that_is_dated_in_the_future_delays_nothing(bed, hccm):
    bed.servers["b"].labels = {}
    bed.sync()
    ahead = (datetime.now(UTC) + timedelta(hours=12)).isoformat()
    hccm.deaf = True
    bed.kube.annotate_service(
        "web", {TARGETS: json.dumps(bed.kube.prompt("web") | {"time": ahead, "attempt": 5})}
    )
    bed.kube.set_memory('{"version": 2}')
    until(lambda: hccm.ignored)
    hccm.deaf = False
    hccm.balancers["web"].targets.clear()
    assert (bed.sync().reasons, hccm.targets("web")) == ([], ["a"])


def test_no_prompt_goes_by_targets_that_were_read_before_the_writes(bed, hccm):
    """The targets would show such a prompt before it had landed, so a `drain` would confirm too soon."""
    bed.servers["b"].labels = {}

    def hccm_acts_for_another_reason(method, path):
        if method == "PATCH" and "/nodes/" in path:
            hccm.balancers["web"].targets.discard(bed.servers["b"].id)

    bed.proxy().fault = hccm_acts_for_another_reason
    bed.sync()
    assert (hccm.targets("web"), bed.writes("services")) == (["a"], [])


@pytest.mark.parametrize(("status", "reasons"), [(422, ["WriteFailed"]), (409, [])])
def test_a_prompt_that_is_refused_is_reported_and_one_that_conflicts_is_sent_again(
    bed, hccm, status, reasons
):
    faults = iter([status])
    bed.proxy().fault = lambda method, path: (
        next(faults, None) if method == "PATCH" and "/services/" in path else None
    )
    bed.kube.label("b", {"pool": None})
    bed.servers["b"].labels = {}
    assert bed.run("sync", "-o", "json").reasons == reasons
    assert hccm.targets("web") == (["a", "b"] if reasons else ["a"])


def test_no_prompt_is_sent_without_the_lock(bed, hccm):
    hccm.balancers["web"].targets.discard(bed.servers["a"].id)
    bed.proxy().fault = lambda method, path: 403 if method != "GET" and "/leases" in path else None
    assert bed.sync(code=1).reasons == ["MemoryUnreadable"]
    assert bed.writes("services") == []


def test_an_unreadable_record_counts_as_no_prompt(bed, hccm):
    hccm.deaf = True
    bed.kube.annotate_service("web", {TARGETS: "{"})
    until(lambda: hccm.ignored)
    hccm.deaf = False
    hccm.balancers["web"].targets.discard(bed.servers["a"].id)
    assert bed.sync().reasons == []
    assert bed.kube.prompt("web")["attempt"] == 1


def test_a_load_balancer_that_was_deleted_is_not_taken_for_someone_elses(bed, hccm):
    hccm.balancers["web"].targets.discard(bed.servers["a"].id)
    bed.sync()
    del bed.hetzner.balancers[hccm.balancers["web"].id]
    assert bed.sync().reasons == ["LoadBalancerMissing"]
