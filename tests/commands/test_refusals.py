"""A command that is refused gives its reason, and each piece of advice, once."""

from collections import Counter

import pytest

from tests.testbed.workloads import Workloads


def refusal(bed, command):
    result = bed.run(*command.split(), HCLOUD_TOKEN=bed.hetzner.token)
    assert result.code == 1, result.err
    assert [line for line, times in Counter(result.err.splitlines()).items() if times > 1] == []
    return result.err


@pytest.fixture
def pool(bed):
    for name in "abc":
        bed.add(name, {"lp.pool": "web"})
    bed.sync()


@pytest.mark.usefixtures("pool")
def test_a_label_that_would_harm_a_workload(bed):
    Workloads(bed).daemon_set("agent", list("abc"), selector={"pool": "web"})
    said = refusal(bed, "label --all pool-")
    assert (said.count("would harm"), said.count("--approve pool-")) == (1, 1), said


@pytest.mark.usefixtures("pool")
@pytest.mark.parametrize("command", ["label --all pool-", "drain --all"])
def test_a_command_that_would_take_the_last_target(bed, command):
    bed.hccm(web="pool=web")
    said = refusal(bed, command)
    assert said.count("last target") == 1, said


@pytest.mark.usefixtures("pool")
def test_a_drain_that_would_take_the_last_target_of_several_services(bed):
    bed.hccm(web="pool=web", api="pool=web", everything="")
    said = refusal(bed, "drain --all")
    assert said.count("last target") == 1, said


@pytest.mark.usefixtures("pool")
def test_a_drain_that_would_take_the_last_healthy_target(bed):
    bed.hccm(web="pool=web").balancers["web"].unhealthy.add(bed.servers["c"].id)
    said = refusal(bed, "drain a b")
    assert said.count("no healthy target") == 1, said


@pytest.mark.usefixtures("pool")
def test_a_drain_of_several_nodes_that_would_remove_a_leftover_target(bed):
    hccm = bed.hccm(web="pool=web")
    hccm.deaf = True
    for name in "abc":
        bed.kube.label(name, {"pool": None})
    said = refusal(bed, "drain --all")
    assert said.count("last working target") == 1, said
