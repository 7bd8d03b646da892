"""Joins and repairs come first, and go by a fresh read of their server and by the current config."""

import pytest

from tests.testbed.kube import EXCLUDE
from tests.testbed.waiting import until


@pytest.mark.parametrize("command", ["run", "sync"])
def test_a_pool_that_joins_without_the_gate_is_all_excluded_however_large_it_is(bed, start, command):
    bed.fleet(3, {"lp.team": "web"})
    bed.kube.add_service("web")
    bed.sync()
    replica = start() if command == "run" else None
    pool = [server.name for server in bed.fleet(16, {"lp.team": "batch", "lp/exclude-lb": "true"})]
    if replica:
        until(lambda: bed.kube.having(EXCLUDE) == pool or bed.kube.events("Braked"))
    else:
        bed.sync()
    assert (bed.kube.having(EXCLUDE), bed.kube.having("team=batch")) == (pool, pool)
