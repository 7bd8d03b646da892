"""Random small clusters: Nodes with labels and taints, a change to them, and workloads that care."""

import random
from dataclasses import dataclass

from tests.testbed.workloads import pod_spec

VALUES = ("1", "2", "3")
LABELS = ("a", "b")
TAINTS = {"x": "NoSchedule", "y": "NoExecute", "p": "PreferNoSchedule"}
LATE = "late"
"""A NoExecute taint that is only ever added, since pods that tolerate it for a second would never settle."""


@dataclass
class Case:
    name: str
    before: dict
    after: dict
    """Each Node's server labels."""
    daemon_sets: dict
    deployments: dict
    """Each one's pod spec."""
    volumes: dict
    """Each claim's affinity."""


def make_case(seed):
    rng = random.Random(seed)
    name = f"c{seed}"
    before = {f"{name}-n{number}": _server_labels(rng) for number in range(rng.randint(2, 4))}
    edits = dict(_edit(rng) for _ in range(rng.randint(1, 3)))
    after = {node: _edited(labels, edits, rng) for node, labels in before.items()}
    for labels in (*before.values(), *after.values()):
        labels["lp.case"] = name  # Its workloads select this, so that many cases can share a cluster.
    case = Case(name, before, after, {f"{name}-agent": pod_spec(**_placement(rng, name))}, {}, {})
    for workload in (f"{name}-web", f"{name}-db"):
        placement = _placement(rng, name)
        if rng.random() < 0.2:
            placement["spread"] = [rng.choice(LABELS)]
        if rng.random() < 0.3:
            placement["tolerations"].insert(
                0, {"key": LATE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
            )
        if workload.endswith("db") and rng.random() < 0.6:
            placement["claim"] = workload
            case.volumes[workload] = _affinity(rng)
        case.deployments[workload] = pod_spec(**placement)
    return case


def _server_labels(rng):
    labels = {f"lp.{key}": rng.choice(VALUES[:2]) for key in LABELS if rng.random() < 0.85}
    taints = {_spelled(key): rng.choice(VALUES[:2]) for key in TAINTS if rng.random() < 0.15}
    return labels | taints


def _spelled(taint):
    return f"lp-{TAINTS.get(taint, 'NoExecute').lower()}.{taint}"


def _edit(rng):
    if rng.random() < 0.55:
        return f"lp.{rng.choice(LABELS)}", rng.choice([None, *VALUES])
    return _spelled(rng.choice([*TAINTS, "y", "y", LATE])), rng.choice([None, "", *VALUES[:2]])


def _edited(labels, edits, rng):
    changed = labels | {key: value for key, value in edits.items() if rng.random() < 0.75}
    return {key: value for key, value in changed.items() if value is not None}


def _placement(rng, case):
    selector = {"case": case} | {key: rng.choice(VALUES[:2]) for key in LABELS if rng.random() < 0.25}
    tolerations = [_toleration(rng) for _ in range(rng.choice([0, 0, 1, 2]))]
    return {
        "selector": selector,
        "affinity": _affinity(rng) if rng.random() < 0.5 else None,
        "tolerations": tolerations,
    }


def _affinity(rng):
    def requirement():
        operator = rng.choice(["In", "In", "NotIn", "Exists", "Exists", "DoesNotExist", "Gt", "Lt"])
        number = {"In": 2, "NotIn": 1, "Gt": 1, "Lt": 1}.get(operator, 0)
        return rng.choice(LABELS), operator, *rng.sample(VALUES, number)

    return [[requirement() for _ in range(rng.choice([1, 1, 2]))] for _ in range(rng.choice([1, 1, 2]))]


def _toleration(rng):
    key = rng.choice(["x", "y", "x", "y", ""])
    effect = rng.choice(["", "", "NoSchedule", "NoExecute"])
    if not key or rng.random() < 0.5:
        return {"key": key, "operator": "Exists", "effect": effect}
    return {"key": key, "value": rng.choice(["", *VALUES[:2]]), "effect": effect}
