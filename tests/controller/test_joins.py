"""A gated Node needs its own server, and nothing else."""

import json
import time

import pytest

from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until

DB = {"lp.pool": "db"}


def corrupt_the_memory(bed):
    bed.kube.set_memory("{")


def hide_the_load_balancers(bed):
    bed.hetzner.fault = lambda request: 403 if request.path.startswith("/load_balancers") else None


def fail_page_two(bed):
    for number in range(60):
        bed.hetzner.add_server(f"other-{number}")
    bed.hetzner.fault = lambda request: 403 if request.page == 2 else None


def is_ungated(bed, name):
    return bed.kube.taints(name) == [] and bed.kube.labels(name).get("pool") == "db"


@pytest.mark.parametrize("obstacle", [corrupt_the_memory, hide_the_load_balancers])
@pytest.mark.parametrize(
    "labels", [DB, DB | {"lp/exclude-lb": "true"}], ids=["out of a selector", "excluded"]
)
def test_first_labels_wait_neither_for_the_memory_nor_for_the_load_balancers(bed, obstacle, labels):
    bed.add("web")
    bed.add("db", labels, taints=[GATE])
    bed.kube.add_service("web", "pool!=db")
    obstacle(bed)
    reasons = bed.run("sync", "-o", "json").reasons
    assert reasons == (["HetznerFailed"] if obstacle is hide_the_load_balancers else [])
    assert is_ungated(bed, "db")
    assert (EXCLUDE in bed.kube.labels("db")) == ("lp/exclude-lb" in labels)


def test_a_joining_node_is_not_the_last_target_of_a_service_that_its_labels_rule_out(bed):
    bed.add("db", DB, taints=[GATE])
    bed.kube.add_service("pending", "!pool")
    assert bed.sync().reasons == ["NoTargets"]
    assert is_ungated(bed, "db")


@pytest.mark.parametrize("server", ["rules it out", "is missing"])
def test_no_take_out_relies_on_a_joining_node_that_may_not_stay(bed, server):
    web = bed.add("web")
    joining = bed.add("db", DB, taints=[GATE])
    if server == "is missing":
        bed.hetzner.delete_server(joining)
    bed.kube.add_service("web", "pool!=db")
    web.labels = {"lp/exclude-lb": "true"}
    assert "LastTarget" in bed.sync(code=1).reasons
    assert bed.kube.having(EXCLUDE) == []


def test_sync_looks_a_gated_nodes_server_up_when_the_list_fails(bed):
    bed.add("db", DB, taints=[GATE])
    fail_page_two(bed)
    assert bed.sync(code=1).reasons == ["HetznerFailed"]
    assert is_ungated(bed, "db")


def test_run_looks_up_a_node_that_was_gated_before_it_started(bed):
    bed.add("db", DB, taints=[GATE])
    fail_page_two(bed)
    bed.controller()
    until(lambda: is_ungated(bed, "db"), timeout=20)


def test_a_join_does_not_wait_for_a_list_that_the_budget_puts_off(bed):
    bed.kube.set_memory(json.dumps({"version": 1, "nextList": int(time.time()) + 900}))
    replica = bed.controller()
    until(lambda: replica.metric("problems", reason="BudgetSpent"))
    bed.add("db", DB, taints=[GATE])
    until(lambda: is_ungated(bed, "db"), timeout=20)
    assert bed.hetzner.count() == 1


def test_a_node_that_registers_again_has_no_history(bed):
    server = bed.add("db", DB, taints=[GATE])
    replica = bed.controller()
    for _ in range(7):
        until(lambda: is_ungated(bed, "db"), timeout=20)
        bed.kube.delete_node("db")
        bed.kube.add_node("db", f"hcloud://{server.id}", taints=[GATE])
    until(lambda: is_ungated(bed, "db"), timeout=20)
    assert replica.logs("back off") == []
