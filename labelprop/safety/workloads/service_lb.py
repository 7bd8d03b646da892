"""k3s's ServiceLB runs on every Node until one Node has the label `enablelb`, with any value.

k3s then gives each of its DaemonSets the selector `enablelb=true`. So one Node's edit can delete pods on all others.
"""

from labelprop.model.selector import Requirement
from labelprop.model.workloads import Workload
from labelprop.safety.workloads.difference import Difference
from labelprop.safety.workloads.effect import Edits
from labelprop.safety.workloads.fit import Layout, NodeSet

_ENABLE_LB = "svccontroller.k3s.cattle.io/enablelb"


def allowed_by_k3s(workload: Workload, layout: Layout) -> NodeSet:
    """Every Node, unless k3s would add that selector to this workload."""
    if workload.awaits_enablelb and layout.having(_ENABLE_LB):
        return layout.meeting(Requirement(_ENABLE_LB, "in", ("true",)))
    return layout.every


def switching_on(workload: Workload, difference: Difference) -> Edits:
    """The edits that would make k3s take Nodes from this workload. Any one of them is enough."""
    taken = allowed_by_k3s(workload, difference.before) & ~allowed_by_k3s(workload, difference.after)
    return difference.of_labels([_ENABLE_LB]) if taken else {}
