"""The model of HCCM can be slow, fail and show an outage, so that tests which rely on it can fail too."""

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until


def test_a_refused_target_leaves_the_removals_done(bed):
    old, new = bed.add("old", labels={"pool": "web"}), bed.add("new")
    hccm = bed.hccm(web="pool=web")
    hccm.refused, hccm.action_seconds, spent = {new.id}, 0.01, hccm.requests
    bed.kube.label(old.name, {"pool": None})
    bed.kube.label(new.name, {"pool": "web"})
    hccm.resync()
    assert (hccm.targets("web"), hccm.was_emptied("web")) == ([], True)
    assert hccm.requests - spent >= 8


def test_every_kind_of_target_takes_room_and_only_robot_ips_stay(bed):
    bed.add_robot("a-robot")
    bed.kube.add_foreign_service("metallb")
    hccm = bed.hccm(web="")
    balancer = hccm.balancers["web"]
    with bed.hetzner.lock:
        balancer.max_targets, balancer.selectors = 3, ("role=edge",)
        balancer.ips += ("192.0.2.9",)
    bed.fleet(2)
    hccm.resync()
    assert (hccm.targets("web"), len(bed.hetzner.balancers)) == (["a-robot", "node-0000"], 1)


def test_a_node_that_is_down_while_it_is_a_target_is_an_outage(bed):
    bed.add("drained", labels={EXCLUDE: "true"})
    bed.add("serving")
    hccm = bed.hccm(web="")
    for name in bed.servers:
        hccm.set_ready(name, False)
    assert (hccm.targets("web"), hccm.outages) == (["serving"], {("web", "serving")})
    bed.kube.label("drained", {EXCLUDE: None})
    until(lambda: ("web", "drained") in hccm.outages)


def test_an_update_deletes_a_port_that_was_added_by_hand_and_costs_by_ports_and_changes(bed):
    bed.add("a")
    bed.kube.add_service("web", ports=[{"name": f"p{port}", "port": port} for port in range(80, 85)])
    hccm = bed.hccm()
    balancer = until(lambda: hccm.balancers.get("web"))
    hccm.resync()
    balancer.ports, balancer.targets, spent = (*balancer.ports, 22), set(), hccm.requests
    hccm.resync()
    assert (balancer.ports, hccm.requests - spent) == ((80, 81, 82, 83, 84), 20)


def test_the_node_worker_acts_late_on_the_nodes_as_they_were(bed):
    bed.add("a")
    hccm = bed.hccm(web="")
    hccm.node_seconds = 1
    new = bed.add("new")
    until(lambda: hccm.acting_late)
    bed.kube.label("new", {EXCLUDE: "true"})
    until(lambda: any(new.id in targets for targets in hccm.history["web"]))
    until(lambda: hccm.targets("web") == ["a"])


def test_a_node_that_joins_excluded_repairs_nothing(bed):
    bed.add("a")
    hccm = bed.hccm(web="")
    hccm.balancers["web"].targets.clear()
    bed.add("excluded", labels={EXCLUDE: "true"})
    until(lambda: hccm.skips["web"])
    assert hccm.targets("web") == []
