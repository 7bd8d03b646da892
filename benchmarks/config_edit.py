"""How soon an edit of the installed config reaches the Nodes."""

import time

from benchmarks.measuring import cluster, report
from tests.testbed.waiting import until

CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/labelprop"


def config(number):
    return f"schedule: {{interval: 1h}}\ngroups: {{all: {{names: ['*'], labels: {{edit: e{number}}}}}}}"


def config_edit(_):
    print("an edit of the ConfigMap at 100 Nodes")
    with cluster(100, labelled=True) as bed:
        bed.install(config(0))
        replica = bed.controller().started()
        times, requests = [], []
        for number in range(1, 6):
            passes = replica.metric("passes_total")
            bed.forget_requests()
            began = time.monotonic()
            bed.kube.call("PATCH", CONFIG_MAP, {"data": {"labelprop.yaml": config(number)}})
            until(lambda before=passes: replica.metric("passes_total") > before, every=0.05)
            times.append(time.monotonic() - began)
            requests.append(bed.hetzner.count("/servers"))
            assert len(bed.kube.having(f"edit=e{number}")) == 100
        report("until every Node has it", times, "s", under=5)
        report("  Hetzner requests, of which one list takes 2", max(requests), under=2)
