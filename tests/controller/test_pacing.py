"""What joins and exclusions cost, and that they do not wait for a pass that the budget has stretched."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from labelprop.model.budget import Budget, Purpose
from tests.testbed.kube import EXCLUDE, GATE
from tests.testbed.waiting import until

TEAM = {"lp.team": "x"}


@pytest.mark.parametrize("share", [0.01, 0.02, 0.2, 1])
def test_passes_polls_and_all_other_work_together_fit_the_budget(share):
    budget = Budget(share, 3600)
    for pace in (budget.pace(cost, 15) for cost in range(1, 200)):
        for purpose, kept_for_joins in ((Purpose.SPARE, 0.1), (Purpose.URGENT, 0.05)):
            others = budget.beside_passes(pace, purpose)
            assert others > 0
            assert pace.hourly + others <= budget.hourly * (1 - kept_for_joins) + 1e-6


def test_only_a_fleet_whose_passes_are_far_apart_is_polled():
    budget = Budget(0.2, 3600)
    assert [budget.pace(pages, 15).poll_interval for pages in (4, 10, 100)] == [None, 30, 30]


@pytest.mark.parametrize("by_name", [False, True])
def test_a_wave_of_joins_costs_about_what_its_pages_do(bed, start, by_name):
    bed.add("first")
    start("hetzner: {match: name}" if by_name else "")
    servers = [bed.hetzner.add_server(f"n{number}", TEAM) for number in range(120)]
    bed.forget_requests()

    def join(server):
        bed.kube.add_node(
            server.name, f"k3s://{server.name}" if by_name else f"hcloud://{server.id}", taints=[GATE]
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(join, servers))
    until(lambda: len(bed.kube.having("team")) == 120)
    assert bed.hetzner.count() <= 15


def test_the_exclusion_does_not_wait_for_a_stretched_pass(bed, start):
    """With this limit, lists of 3,000 servers are a minute apart, and polls 3.6 s."""
    for number in range(3000):
        bed.hetzner.add_server(f"other-{number}")
    server, other = bed.fleet(2, TEAM)
    replica = start(fast=True, limit=30_000)
    other.labels = {"lp.team": "y"}
    server.labels["lp/exclude-lb"] = "true"
    until(lambda: bed.kube.having(EXCLUDE) == [server.name])
    del server.labels["lp/exclude-lb"]
    until(lambda: bed.kube.having(EXCLUDE) == [])
    assert replica.metric("passes_total") == 1
    assert bed.kube.having("team=y") == []


def test_a_pass_for_an_exclusion_leaves_a_wipe_to_the_full_pass(bed, start):
    servers = bed.fleet(3, TEAM)
    start("loadBalancers: {drainCordoned: true}")
    for server in servers:
        server.labels = {}
    bed.kube.kubectl("cordon", servers[0].name)
    until(lambda: bed.kube.having(EXCLUDE) == [servers[0].name])
    assert len(bed.kube.having("team")) == 3
