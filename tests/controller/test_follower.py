"""Load balancers follow labels in `run`."""

from tests.testbed.kube import EXCLUDE
from tests.testbed.replica import QUICK_HCCM
from tests.testbed.waiting import until

FOLLOW = "loadBalancers: {enabled: true}\n"


def test_only_the_services_whose_set_changed_are_prompted_once_and_a_restart_prompts_none(bed, start):
    names = [server.name for server in bed.fleet(12, labels={"pool": "web"})]
    hccm = bed.hccm(web="pool=web", everything="")
    replica = start(FOLLOW, constants=QUICK_HCCM)
    until(lambda: replica.metric("services_in_step") == 2)
    for name in names[2:]:
        bed.kube.label(name, {"pool": None})
    until(lambda: hccm.targets("web") == names[:2] and replica.metric("prompts_total"))
    until(lambda: replica.metric("services_in_step") == 2)
    prompts = bed.writes("services")
    assert prompts in (["web"], ["web", "web"])
    until(lambda: bed.kube.events("TargetsPrompted"))

    replica.terminate()
    replica = start(FOLLOW, constants=QUICK_HCCM)
    until(lambda: replica.metric("services_in_step") == 2)
    assert bed.writes("services") == prompts


def test_a_missed_join_and_a_target_removed_by_hand_are_healed(bed, start):
    first = bed.add("a")
    hccm = bed.hccm(web="")
    replica = start(FOLLOW, fast=True, constants=QUICK_HCCM)
    until(lambda: replica.metric("services_in_step"))
    hccm.deaf = True
    bed.add("b")
    until(lambda: hccm.ignored)
    hccm.deaf = False
    until(lambda: hccm.targets("web") == ["a", "b"] and replica.metric("prompts_total"))

    until(lambda: replica.metric("services_in_step"))
    hccm.balancers["web"].targets.discard(first.id)
    until(lambda: hccm.targets("web") == ["a", "b"])
    assert bed.writes("services") == ["web", "web"]


def test_a_swap_never_empties_the_load_balancer(bed, start):
    old, new = bed.add("old", {"lp.pool": "web"}), bed.add("new")
    bed.sync()
    hccm = bed.hccm(web="pool=web")
    start(FOLLOW, fast=True, constants=QUICK_HCCM)
    with bed.hetzner.lock:
        old.labels, new.labels = new.labels, old.labels
    until(lambda: hccm.targets("web") == ["new"])
    assert not hccm.was_emptied("web")


def test_a_rolling_reboot_by_the_kured_recipe(bed, start):
    """kured labels the Node, waits for its --drain-delay, reboots, and labels it again."""
    names = [server.name for server in bed.fleet(5)]
    hccm = bed.hccm(web="rebooting!=true")
    start(FOLLOW, constants=QUICK_HCCM)
    for name in names:
        bed.kube.label(name, {"rebooting": "true"})
        until(lambda: name not in hccm.targets("web"), timeout=30)  # The recipe's delay.
        hccm.set_ready(name, False)
        hccm.set_ready(name, True)
        bed.kube.label(name, {"rebooting": "false"})
    until(lambda: hccm.targets("web") == names)
    assert (hccm.outages, hccm.was_emptied("web")) == (set(), False)


def test_cordons_are_drained_at_once_but_a_mass_cordon_meets_the_brake(bed, start):
    names = [server.name for server in bed.fleet(6, {"lp.team": "x"})]
    hccm = bed.hccm(web="")
    replica = start("loadBalancers: {drainCordoned: true}\npolicy: {maxDisrupted: 2}")
    bed.kube.patch(names[0], spec={"unschedulable": True})
    until(lambda: hccm.targets("web") == names[1:])
    for name in names[1:]:
        bed.kube.patch(name, spec={"unschedulable": True})
    until(lambda: replica.metric("held_changes", reason="Braked") >= 4)
    assert len(bed.kube.having(EXCLUDE)) <= 2
    for name in names:
        bed.kube.patch(name, spec={"unschedulable": False})
    until(lambda: hccm.targets("web") == names and not bed.kube.having(EXCLUDE))


def test_prompts_wait_for_the_budget(bed, start):
    bed.fleet(2, labels={"pool": "web"})
    hccm = bed.hccm(one="pool", two="pool=web")
    replica = start(FOLLOW + "hetzner: {budget: 1%}", limit=1700)
    until(lambda: replica.metric("services_in_step") == 2)
    bed.kube.label("node-0000", {"pool": None})
    until(lambda: replica.metric("problems", reason="BudgetSpent"))
    until(lambda: sorted(len(hccm.targets(name)) for name in ("one", "two")) == [1, 2])
    assert bed.hetzner.count() + 8 * len(bed.writes("services")) <= 17


def test_a_silent_watch_cannot_make_us_prompt_toward_an_empty_set(bed, start):
    first, second = bed.fleet(2, labels={"pool": "web"})
    hccm, proxy = bed.hccm(web="pool=web"), bed.proxy()
    replica = start(FOLLOW, constants=QUICK_HCCM)
    until(lambda: replica.metric("services_in_step") and proxy.open_watches == 2)

    def lose_the_other_unseen(request):
        bed.hetzner.fault = None
        proxy.silence_watches()
        bed.kube.label(second.name, {"pool": None})

    bed.hetzner.fault = lose_the_other_unseen
    bed.kube.label(first.name, {"pool": None})
    until(lambda: replica.metric("problems", reason="NoTargets"))
    assert (bed.writes("services"), len(hccm.targets("web"))) == ([], 2)
