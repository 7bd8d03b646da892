"""The watched copy of the Nodes, which several of the controller's threads share."""

import threading
from concurrent.futures import wait

from labelprop.kube.api import Api
from labelprop.kube.cluster import Cluster
from labelprop.kube.login import Session
from labelprop.model.installation import Installation
from labelprop.parallel import in_background
from tests.testbed.waiting import until


def test_a_listener_may_wait_for_a_thread_that_reads_the_copy(bed):
    """The controller's listener takes the report's mutex, whose holder may be reading the Nodes for an Event."""
    was_read = []

    def listener(old, new):
        was_read.append(bool(wait([in_background(nodes.copy)], timeout=5).done))

    cluster = Cluster(Api(Session(bed.environment["KUBECONFIG"], None, {})), Installation)
    nodes = cluster.watch_nodes(listener)
    stop = threading.Event()
    bed.callback(stop.set)
    in_background(lambda: nodes.follow(stop, lambda failure: None))
    until(lambda: nodes.is_listed)
    bed.add("joins")
    assert until(lambda: was_read) == [True]
