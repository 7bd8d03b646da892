"""Load balancers are never emptied or misreported, even when HCCM is slow, down or refused."""

import re
import shlex

import pytest

from tests.testbed.hetzner import Hetzner
from tests.testbed.kube import EXCLUDE, SELECTOR
from tests.testbed.printed import paste, take_the_way_back
from tests.testbed.waiting import until

OFF = "loadBalancers: {enabled: false}\n"
WEB = {"lp.pool": "web"}
OUT = {"lp/exclude-lb": "true"}


@pytest.fixture
def hccm(bed):
    """One load balancer, whose targets are a and b."""
    bed.add("a", {"role": "edge"})
    bed.add("b")
    return bed.hccm(web="")


@pytest.fixture
def swapped(bed):
    """The selector's label has just moved from three servers to three others."""
    old, new = bed.fleet(3, WEB), bed.fleet(3)
    bed.sync()
    hccm = bed.hccm(web="pool=web")
    for leaving, coming in zip(old, new, strict=True):
        leaving.labels, coming.labels = coming.labels, leaving.labels
    return hccm, new


def findings(result):
    return " ".join(check["message"] for check in result.json["checks"] if check["result"] != "ok")


@pytest.mark.parametrize("trouble", ["Hetzner refuses", "HCCM is down"])
def test_the_last_old_target_stays_until_a_new_one_is_real(bed, swapped, trouble, monkeypatch):
    monkeypatch.setattr("labelprop.reconcile.one_pass.CONFIRM_FOR", 0)  # The new targets will not come.
    hccm, new = swapped
    hccm.deaf = trouble == "HCCM is down"
    hccm.refused = set() if hccm.deaf else {server.id for server in new}
    for _ in range(2):
        assert "LastTarget" in bed.sync(code=1).reasons
        assert len(bed.kube.having("pool")) == 4

    hccm.deaf, hccm.refused = False, set()
    hccm.resync()
    bed.sync()
    until(lambda: hccm.targets("web") == [server.name for server in new])
    assert not hccm.was_emptied("web")


def test_with_following_off_the_hold_gives_the_command_that_makes_hccm_look(bed, swapped):
    hccm, new = swapped
    bed.configure(OFF)
    bed.sync(code=1)
    [hold] = [problem for problem in bed.sync(code=1).json["problems"] if problem["reason"] == "LastTarget"]
    command = re.search(
        r"kubectl ((?:-n \S+ )?annotate .*?)(?:`|\.? [A-Z]|\.?$)", hold["message"], re.MULTILINE
    )
    bed.kube.kubectl(*shlex.split(command[1]))
    until(lambda: len(hccm.targets("web")) == 4)
    bed.sync()
    assert bed.kube.having("pool") == [server.name for server in new]


def test_a_ready_node_whose_server_is_deleted_does_not_count_as_remaining(bed, hccm):
    bed.hetzner.delete_server(bed.servers["b"])
    bed.servers["a"].labels = OUT
    assert "LastTarget" in bed.sync(code=1).reasons
    assert bed.kube.having(EXCLUDE) == []


@pytest.mark.parametrize("rival", [["drain", "a", "--no-wait"], ["sync"]], ids=["drain", "sync"])
def test_of_two_processes_that_each_take_out_a_target_one_wins(bed, hccm, rival):
    bed.servers["a"].labels = OUT
    bed.proxy().race()
    processes = [bed.process("drain", "b", "--no-wait"), bed.process(*rival)]
    assert sorted(process.wait(120) for process in processes) == [0, 1]
    hccm.resync()
    assert (len(hccm.targets("web")), hccm.was_emptied("web")) == (1, False)


@pytest.mark.parametrize("by", ["drain", "kubectl"])
def test_sync_sees_that_the_other_target_left_while_it_waited_for_hetzner(bed, hccm, by):
    def exclude_the_other(request):
        bed.hetzner.fault = None
        if by == "drain":
            bed.process("drain", "b", "--no-wait").wait(60)
        else:
            bed.kube.kubectl("label", "node", "b", f"{EXCLUDE}=true")

    hccm.deaf = True  # So Hetzner goes on showing both.
    bed.servers["a"].labels = OUT
    bed.hetzner.fault = exclude_the_other
    result = bed.run("sync", "-o", "json")
    assert (bed.kube.having(EXCLUDE), result.code, result.reasons) == (
        ["b"],
        1,
        ["LastTarget", "TargetsPending"],
    )


@pytest.fixture
def stale(bed):
    """The selector matches no Node any more, but HCCM has not looked, so its old target still serves."""
    bed.add("old", labels={"pool": "web"})
    bed.add("unrelated")
    bed.add("drained")
    assert bed.run("drain", "drained").code == 0
    hccm = bed.hccm(web="pool=web")
    bed.kube.label("old", {"pool": None})
    return hccm


@pytest.mark.parametrize("command", [["drain", "unrelated"], ["sync"]], ids=["drain", "sync"])
def test_an_exclusion_waits_while_it_would_make_hccm_empty_another_load_balancer(bed, stale, command):
    bed.servers["unrelated"].labels = OUT
    result = bed.run(*command, "-o", "json")
    assert (result.code, bed.kube.having(EXCLUDE), stale.targets("web")) == (1, ["drained"], ["old"])
    assert "LastTarget" in result.reasons
    assert "default/web" in result.err
    assert re.search("kubectl label .*unrelated", result.err)

    stale.set_ready("old", False)  # Now there is no traffic to lose.
    assert (bed.run(*command).code, bed.kube.having(EXCLUDE)) == (0, ["drained", "unrelated"])


@pytest.mark.parametrize("way", ["back", "on"])
def test_such_a_hold_is_ended_by_either_command_that_it_prints(bed, stale, way):
    bed.servers["unrelated"].labels = OUT
    message = bed.sync(code=1).err
    if way == "back":
        take_the_way_back(bed, message)
    else:
        paste(bed, re.search("If you really mean it: (.*)", message)[1])
    assert "LastTarget" not in bed.run("sync", "-o", "json").reasons
    assert ("unrelated" in bed.kube.having(EXCLUDE)) == (way == "on")


def test_lifting_an_exclusion_waits_for_the_same_reason(bed, stale):
    result = bed.run("undrain", "drained")
    assert (result.code, bed.kube.having(EXCLUDE), stale.targets("web")) == (1, ["drained"], ["old"])
    assert re.search("default/web.*kubectl label .*drained", result.err, re.DOTALL)

    bed.kube.label("old", {"pool": "web"})
    assert (bed.run("undrain", "drained").code, bed.kube.having(EXCLUDE)) == (0, [])


def test_a_service_of_metallb_blocks_nothing_and_is_named(bed, hccm):
    bed.kube.add_foreign_service("metal")
    for command, targets in (("drain", ["b"]), ("undrain", ["a", "b"])):
        result = bed.run(command, "a", "-o", "json")
        assert (result.code, result.reasons, hccm.targets("web")) == (0, ["NotHetzners"], targets)
        assert result.json["problems"][0]["service"] == "default/metal"


def test_a_service_of_metallb_keeps_its_last_node(bed):
    bed.add("a")
    bed.add("b")
    bed.kube.add_foreign_service("metal")
    assert [bed.run("drain", name).code for name in "ab"] == [0, 1]
    assert bed.kube.having(EXCLUDE) == ["a"]


def test_a_token_of_another_project_does_not_make_every_service_someone_elses(bed, hccm):
    other = bed.enter_context(Hetzner())
    result = bed.run("drain", "a", HCLOUD_TOKEN=other.token, HCLOUD_ENDPOINT=other.endpoint)
    assert (result.code, bed.writes("nodes")) == (1, [])
    assert "token" in result.err


def test_a_robot_node_is_drained_and_confirmed_by_its_ip_target(bed):
    bed.add("a")
    bed.add_robot("robot")
    hccm = bed.hccm(web="")
    hccm.action_seconds = 0.3
    assert (bed.run("drain", "robot").code, hccm.targets("web")) == (0, ["a"])
    assert (bed.run("undrain", "robot").code, hccm.targets("web")) == (0, ["a", "robot"])
    hccm.deaf = True
    assert bed.run("drain", "robot", "--timeout", "0s", "-o", "json").reasons == ["TimedOut"]


def test_following_repairs_a_missing_ip_target(bed):
    bed.add("a")
    bed.add_robot("robot")
    hccm = bed.hccm(web="")
    bed.sync()
    hccm.resync()
    hccm.balancers["web"].ips = ()
    bed.sync()
    until(lambda: hccm.targets("web") == ["a", "robot"], timeout=10)


def test_drain_says_at_once_that_a_label_selector_target_holds_the_server(bed, hccm):
    hccm.balancers["web"].selectors = ("role=edge",)
    result = bed.run("drain", "a", "--timeout", "10s", "-o", "json")
    assert (result.code, result.reasons) == (1, ["StillTargeted", "Unconfirmed"])
    assert "!lp/exclude-lb" in result.err


def test_an_excluded_node_that_still_gets_traffic_is_shown_until_the_selector_is_fixed(bed, hccm):
    hccm.balancers["web"].selectors = ("role=edge",)
    bed.servers["a"].labels |= OUT
    result = bed.run("sync", "-o", "json")
    assert (bed.kube.having(EXCLUDE), result.reasons) == (["a"], ["StillTargeted"])
    until(lambda: hccm.targets("web") == ["b"])
    assert "!lp/exclude-lb" in result.err
    assert "!lp/exclude-lb" in bed.run("status").out
    assert "!lp/exclude-lb" in findings(bed.run("doctor", "-o", "json"))

    hccm.balancers["web"].selectors = ("role=edge,!lp/exclude-lb",)
    assert "StillTargeted" not in bed.run("status").out


def test_ip_and_label_selector_targets_count_toward_capacity(bed):
    bed.add("a")
    bed.add("b")
    bed.add_robot("robot")
    bed.hetzner.add_server("no-node", {"role": "edge"})
    assert bed.run("drain", "b").code == 0
    hccm = bed.hccm(web="")
    hccm.balancers["web"].selectors, hccm.balancers["web"].max_targets = ("role=edge",), 3

    undrain = bed.run("undrain", "b", "--timeout", "10s", "-o", "json")
    assert (undrain.reasons, "full" in undrain.err) == (["TooManyTargets", "Unconfirmed"], True)
    assert (bed.sync().reasons, bed.writes("services")) == (["TooManyTargets"], [])


def test_drain_refuses_what_kops_controller_would_undo(bed, hccm):
    bed.servers["a"].labels = {f"node-label.kops.k8s.io.{EXCLUDE}": "false"}
    bed.kube.label("a", {EXCLUDE: "false"})
    result = bed.run("drain", "a")
    assert (result.code, bed.writes("nodes")) == (1, [])
    assert "kops" in result.err


def test_a_deleted_server_is_not_prompted_for(bed, hccm):
    bed.hetzner.delete_server(bed.servers["a"])
    assert (bed.sync().reasons, bed.writes("services")) == (["ServerMissing"], [])


def test_drain_does_not_blame_the_token_for_a_deleted_server(bed, hccm):
    bed.hetzner.delete_server(bed.servers["a"])
    assert "token" not in bed.run("drain", "a").err.lower()


@pytest.mark.parametrize(("value", "words"), [("true", "exclu"), ("false", "1.27")])
def test_doctor_explains_a_load_balancer_that_the_exclude_label_has_emptied(bed, hccm, value, words):
    hccm.deaf = True
    for name in "ab":
        bed.kube.label(name, {EXCLUDE: value})
    hccm.balancers["web"].targets.clear()  # As an HCCM before 1.27 does for either value.
    assert words in findings(bed.run("doctor", "-o", "json"))


def test_hccm_is_not_prompted_while_it_works_through_ten_services(bed):
    server, _ = bed.fleet(2)
    services = [f"s{number}" for number in range(10)]
    hccm = bed.hccm(**dict.fromkeys(services, ""))
    hccm.action_seconds = 0.7  # Seven seconds in all, which is longer than any fixed wait before a prompt.
    server.labels = OUT
    bed.sync()
    assert bed.writes("services") == []
    until(lambda: all(hccm.targets(service) == ["node-0001"] for service in services))


def test_two_load_balancers_with_one_uid_are_a_problem_and_no_guess(bed, hccm):
    bed.hetzner.add_balancer("twin", labels=dict(hccm.balancers["web"].labels))
    assert (bed.run("sync", "-o", "json").reasons, bed.writes("services")) == (["LoadBalancerAmbiguous"], [])


def test_a_prompt_is_charged_at_the_eight_requests_that_it_can_cost(bed):
    bed.fleet(2, WEB)
    bed.add("stays", WEB)
    bed.sync()
    hccm = bed.hccm(**{f"s{number}": "pool=web" for number in range(5)})
    bed.configure("hetzner: {budget: 1%}")
    bed.hetzner.set_limit(3000)
    hccm.action_seconds, bed.servers["node-0000"].labels = 0.01, {}
    result = bed.sync()
    assert 0 < 8 * len(bed.writes("services")) <= 30
    assert "BudgetSpent" in result.reasons


def test_with_following_off_only_a_pass_with_a_take_out_reads_the_load_balancers(bed):
    bed.configure(OFF)
    server, _ = bed.fleet(2, WEB | {"lp.team": "x"})
    bed.sync()
    bed.hccm(web="pool=web")
    for labels in (server.labels, WEB | {"lp.new": "1"}):
        server.labels = labels
        bed.sync()
    assert bed.hetzner.count("/load_balancers.*") == 0
    server.labels = WEB | OUT
    bed.sync()
    assert bed.hetzner.count("/load_balancers.*") > 0


def test_a_take_out_waits_when_the_load_balancers_cannot_be_read(bed, hccm):
    bed.servers["a"].labels = OUT | {"lp.team": "x"}
    bed.hetzner.fault = lambda request: 403 if request.path.startswith("/load_balancers") else None
    bed.sync(code=1)
    assert bed.kube.labels("a") == {"team": "x"}


def test_draining_many_nodes_lists_their_servers(bed):
    names = [server.name for server in bed.fleet(60)]
    assert bed.run("drain", *names, "--no-wait").code == 0
    assert len(bed.kube.having(EXCLUDE)) == 60
    assert bed.hetzner.count("/servers.*") <= 3


def on_first_request(bed, path, action):
    def fault(request):
        if request.path == path:
            bed.hetzner.fault = None
            action()

    bed.hetzner.fault = fault


@pytest.mark.parametrize("command", [["sync"], ["drain", "a", "--no-wait"]])
def test_a_take_out_stops_when_the_other_target_fails_after_our_list(bed, hccm, command):
    bed.servers["a"].labels = OUT
    on_first_request(bed, "/load_balancers", lambda: bed.kube.set_ready("b", False))
    assert (bed.run(*command).code, bed.kube.having(EXCLUDE)) == (1, [])
    assert (bed.run(*command).code, bed.kube.having(EXCLUDE)) == (1, [])


@pytest.mark.parametrize("why", ["no longer selected", "departing"])
def test_no_exclusion_makes_hccm_drop_the_last_ready_target(bed, why):
    for name in ("ready", "down"):
        bed.add(name, labels={"pool": "web"})
    bed.add("unrelated")
    bed.hccm(web="pool=web").set_ready("down", False)
    if why == "departing":
        bed.kube.add_taint("ready", "ToBeDeletedByClusterAutoscaler=1:NoSchedule")
    else:
        bed.kube.label("ready", {"pool": None})
    result = bed.run("drain", "ready" if why == "departing" else "unrelated")
    assert (result.code, bed.kube.having(EXCLUDE)) == (1, [])
    assert "none of the Nodes that it now selects is ready" in result.err


def test_with_a_token_of_another_project_a_cordon_excludes_nothing(bed, hccm):
    bed.configure("loadBalancers: {drainCordoned: true}")
    bed.kube.patch("a", spec={"unschedulable": True})
    with Hetzner() as other:
        result = bed.sync(code=1, HCLOUD_TOKEN=other.token, HCLOUD_ENDPOINT=other.endpoint)
    assert (result.reasons, bed.kube.having(EXCLUDE)) == (["LastTarget", "NothingMatched"], [])


def test_no_service_is_prompted_toward_a_node_that_has_just_left(bed):
    bed.add("old", {"lp.pool": "web"}, labels={"pool": "web"})
    bed.add("new", {"lp.ready": "yes"})
    hccm = bed.hccm(one="pool=web", two="pool=web")
    hccm.deaf = True
    for name in ("one", "two"):
        bed.kube.annotate_service(name, {SELECTOR: "ready"})
    on_first_request(bed, "/load_balancers", lambda: bed.kube.label("new", {"ready": None}))
    bed.sync()
    assert bed.writes("services") == []


def test_drain_waits_for_a_server_that_shifting_pages_hid(bed):
    fillers = [bed.hetzner.add_server(f"x{number}") for number in range(50)]
    bed.fleet(2)
    bed.hccm(web="").deaf = True

    def shift(request):
        if request.page == 2:
            bed.hetzner.servers.pop(fillers[0].id, None)

    bed.hetzner.fault = shift
    assert "TimedOut" in bed.run("drain", "node-0000", "--timeout", "0s", "-o", "json").reasons


def test_a_sync_that_is_stopped_while_it_waits_for_hccm_reports_its_changes(bed):
    bed.add("a", labels={"pool": "web"})
    bed.add("b", WEB)
    bed.hccm(web="pool=web").deaf = True
    process = bed.process("sync")
    until(lambda: bed.kube.prompt("web"))
    process.terminate()
    assert ("+ pool=web" in process.communicate()[0], len(bed.kube.events("NodeChanged"))) == (True, 1)
