"""Random small clusters: Nodes with labels, taints and room, a change to them, and workloads that care.

Each case has its own Nodes, namespace and keys, so that many can share one cluster and one plan. Any case can have any
feature. Most also have a focus, which makes the features of one kind of harm likely to come together.
"""

import random
from dataclasses import dataclass, field
from itertools import count, islice

from tests.testbed.workloads import REQUIRED, pod_spec

HOST = "kubernetes.io/hostname"
GPU = "example.com/gpu"
VALUES = ("1", "2", "3")
EFFECTS = {"x": "NoSchedule", "y": "NoExecute", "p": "PreferNoSchedule", "late": "NoExecute"}
"""No Node starts with the taint `late`, so a template can change its mind about it and move no pod."""
PRIORITIES = {
    "spare": {"value": -10},
    "zero": {"value": 0},
    "usual": {"value": 100, "globalDefault": True},
    "high": {"value": 1000},
    "polite": {"value": 1000, "preemptionPolicy": "Never"},
}
"""The PriorityClasses, which all cases share."""
FOCUSES = {"none": 5, "arrival": 5, "move": 3, "limit": 3, "storage": 3, "admission": 2, "queue": 2}
"""Each with its weight."""
KEY_IN_FOCUS = {"limit": "a", "storage": "zone", "admission": "b"}
"""The label that such a case most often changes."""


@dataclass
class Node:
    name: str
    before: dict
    after: dict
    """Its server's labels."""
    room: dict
    trouble: str
    """Empty, "cordoned" or "dead"."""
    resident: dict | None
    """The spec of a bare pod that takes some of its room."""
    volume_limit: int | None


@dataclass
class Workload:
    kind: str
    name: str
    spec: dict
    replicas: int
    """0 for one that sleeps, and for a DaemonSet."""
    volumes: list = field(default_factory=list)
    """The affinity of each volume. A StatefulSet has one for each pod, and any other kind has one in all."""
    is_unbound: bool = False
    """It has no volume yet, and will get one from the case's StorageClass."""
    new_tolerations: list | None = None
    """What its template says once its pods are running."""

    @property
    def sleeps(self):
        return not self.replicas and self.kind != "DaemonSet"


@dataclass
class Case:
    seed: int
    name: str
    nodes: list
    workloads: list
    runtime_class: dict
    """The node selector of its RuntimeClass."""
    stale_volumes: bool
    """Each claim also has a Released volume, and one whose claimRef has no namespace."""
    namespace_selector: str
    """For the admission plugin PodNodeSelector."""
    allowed_topologies: list
    """Of the StorageClass that all its claims name."""
    restarts_in_turn: bool = False

    @property
    def daemon_sets(self):
        return [workload.name for workload in self.workloads if workload.kind == "DaemonSet"]

    @property
    def turns(self):
        """Its other workloads, in the groups in which they are restarted."""
        names = [workload.name for workload in self.workloads if workload.replicas]
        return [[name] for name in names] if self.restarts_in_turn else [names]


def seeds_from(first, number):
    """Seeds whose case changes nothing are skipped."""
    changing = (seed for seed in count(first) if any(n.before != n.after for n in make_case(seed).nodes))
    return list(islice(changing, number))


def make_case(seed, copy=""):
    """Copies of a case differ only in their names, and in the order in which their workloads are made."""
    case = _Dice(seed, f"c{seed}{copy}").case()
    random.Random(case.name).shuffle(case.workloads)
    return case


class _Dice(random.Random):
    def __init__(self, seed, name):
        super().__init__(seed)
        self._seed = seed
        self._name = name
        (self._focus,) = self.choices(list(FOCUSES), FOCUSES.values())
        self._has_priorities = self._chance(0.2, arrival=0.7, move=0.5, queue=1)
        self._has_limits = self._chance(0.1, limit=1, storage=0.3)

    def case(self):
        number_of_edits = (
            0 if self._chance(0, arrival=0.7, move=0.7, queue=0.7) else self.choice([1, 1, 2, 3])
        )
        edits = dict(self._edit() for _ in range(number_of_edits))
        nodes = [self._node(number, edits) for number in range(self.randint(2, 4))]
        workloads = [self._running("web", near=None)]
        if self._chance(0.5, queue=1):
            workloads.append(self._running("db", near="web"))
        if self._focus == "queue":  # Some of its pods wait, until the change gives it another Node.
            workloads[0].spec["nodeSelector"][self._key("web")] = "1"
            self._give_a_label(nodes, f"lp.{self._key('web')}")
        if self._chance(0.25, storage=1, admission=0.5):
            workloads.append(self._sleeping())
        if self._chance(0.15, arrival=1, move=1, admission=0.6):
            workloads.append(self._daemon_set("agent", nodes))
            if self._chance(0.2):
                workloads.append(self._daemon_set("proxy", nodes))
        if self._chance(0.08):
            workloads.append(self._pinned(nodes[0]))
        self._expose_nobody(nodes, workloads)
        zones = {"key": self._key("zone"), "values": self.sample(VALUES, self.choice([1, 1, 1, 2]))}
        return Case(
            self._seed,
            self._name,
            nodes,
            workloads,
            runtime_class={self._key("b"): "1"},
            stale_volumes=self._chance(0.2),
            namespace_selector=f"{self._key('b')}=1" if self._chance(0.05, admission=1) else "",
            allowed_topologies=[{"matchLabelExpressions": [zones]}] if self._chance(0.9) else [],
        )

    def _chance(self, share, **share_by_focus):
        return self.random() < share_by_focus.get(self._focus, share)

    def _key(self, key):
        return f"{self._name}-{key}"

    def _taint(self, key):
        return f"lp-{EFFECTS[key].lower()}.{self._key(key)}"

    def _value(self):
        return self.choice(["1", "1", "1", "2"])

    def _edit(self):
        if self._focus in KEY_IN_FOCUS and self._chance(0.7):
            return f"lp.{self._key(KEY_IN_FOCUS[self._focus])}", self.choice([None, *VALUES])
        if self._chance(0.6):
            return f"lp.{self._key(self.choice(['a', 'a', 'b', 'zone']))}", self.choice([None, *VALUES])
        return self._taint(self.choice(["x", "x", "x", *EFFECTS])), self.choice([None, "", "1", "2"])

    def _node(self, number, edits):
        before = {f"lp.{self._key(key)}": self._value() for key in "ab" if self._chance(0.9)}
        if self._chance(0.9, storage=1):
            before[f"lp.{self._key('zone')}"] = self.choice(VALUES)
        before |= {self._taint(key): self._value() for key in "xyp" if self._chance(0.08)}
        before["lp.case"] = self._name
        edited = before | {key: value for key, value in edits.items() if self._chance(0.55, storage=0.75)}
        name = f"{self._name}-n{number}"
        return Node(
            name,
            before,
            {key: value for key, value in edited.items() if value is not None},
            {
                "cpu": "2" if self._chance(0.33, arrival=0.7, move=0.6, queue=0.7) else "4",
                "memory": "8Gi",
                "pods": "110",
                GPU: self.choice("0012"),
            },
            self.choice(["cordoned", "dead"]) if number and self._chance(0.05, move=0.25) else "",
            self._resident(name) if self._chance(0.12, arrival=0.25, move=0.4, queue=0.3) else None,
            self.choice([1, 1, 1, 2, 2, None]) if self._has_limits else None,
        )

    def _resident(self, node):
        spec = pod_spec({HOST: node}, tolerations=[{"operator": "Exists"}])
        container = spec["containers"][0]
        container["resources"] = {"requests": {"cpu": self.choice("12")}}
        if self._chance(0.1, arrival=0.3, move=0.5):
            container["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return spec | self._priority()

    def _priority(self, *more):
        name = self.choice(["", "", *PRIORITIES, *more]) if self._has_priorities else ""
        return {"priorityClassName": name} if name else {}

    def _running(self, name, near):
        kind = "StatefulSet" if self._chance(0.5, limit=0.8) else "Deployment"
        workload = Workload(kind, name, self._spec(name, near), self.randint(1, 3))
        self._add_volumes(workload)
        if kind == "StatefulSet" and self._chance(0.3):
            tolerations = workload.spec["tolerations"]
            both = [tolerations, [*tolerations, {"key": self._key("late"), "operator": "Exists"}]]
            workload.spec["tolerations"], workload.new_tolerations = self.sample(both, 2)
        return workload

    def _sleeping(self):
        kind = self.choice(["CronJob", "Deployment", "StatefulSet"])
        workload = Workload(kind, "sleeper", self._spec("sleeper", near="web"), 0)
        workload.is_unbound = self._chance(0.1, storage=0.85)
        if not workload.is_unbound:
            self._add_volumes(workload)
        return workload

    def _daemon_set(self, name, nodes):
        spec = self._placement() | self._priority("high", "system-node-critical", "system-node-critical")
        container = spec["containers"][0]
        if self._chance(0.3, arrival=0.7, move=0.6):
            container["resources"] = {"requests": {"cpu": self.choice(["500m", "1", "2"])}}
        if self._chance(0.15, arrival=0.4, move=0.5):
            container["ports"] = [{"containerPort": 80, "hostPort": 80}]
        if self._chance(0.1, arrival=0.35):
            self._lift_a_taint(nodes)
        elif self._chance(0.2, arrival=1, move=1):
            spec["nodeSelector"][self._key(name)] = "1"
            self._give_a_label(nodes, f"lp.{self._key(name)}")
        # Whether a new NoSchedule taint harms a DaemonSet is our policy, which Kubernetes cannot judge.
        closing = self._taint("x")
        if self._chance(0.3) or any(n.after.get(closing) not in (None, n.before.get(closing)) for n in nodes):
            spec["tolerations"].append({"operator": "Exists", "effect": "NoSchedule"})
        return Workload("DaemonSet", name, spec, 0)

    def _lift_a_taint(self, nodes):
        taint = self._taint(self.choice("xxy"))
        for node in self.sample(nodes, self.choice([1, 1, 2])):
            node.before[taint] = "1"
            node.after.pop(taint, None)

    def _give_a_label(self, nodes, key):
        """One Node gains it. Another may lose it, so that what selects it moves."""
        losing, *others = nodes
        gaining, *others = self.sample(others, len(others))
        gaining.after[key] = "1"
        if self._chance(0.3, arrival=0, move=1):
            losing.before[key] = "1"
        elif self._chance(0.3):
            losing.after[key] = "1"
        for node in others:
            if self._chance(0.3):
                node.before[key] = node.after[key] = "1"

    def _pinned(self, node):
        """It tolerates NoExecute, or its controller would make pods without end."""
        selector = {"case": self._name, self._key("a"): "1"}
        tolerations = [{"operator": "Exists", "effect": "NoExecute"}]
        return Workload("Deployment", "pinned", pod_spec(selector, None, tolerations, nodeName=node.name), 1)

    def _add_volumes(self, workload):
        if self._chance(0.2, limit=0.95):
            number = max(workload.replicas, 1) if workload.kind == "StatefulSet" else 1
            workload.volumes = [[[self._reach()]] for _ in range(number)]

    def _reach(self):
        if self._chance(0.1, limit=0.8):
            return HOST, "Exists"
        return self._key("zone"), "In", *self.sample(VALUES, 2)

    def _placement(self):
        selector = {"case": self._name}
        if self._chance(0.4, arrival=0.1, move=0.1, queue=0.1, limit=0.8, storage=0.1, admission=0.2):
            selector[self._key("a")] = self._value()
        has_affinity = self._chance(0.25 if self._focus == "none" else 0.08)
        affinity = [[self._requirement()] for _ in range(self.choice([1, 2]))] if has_affinity else None
        spec = pod_spec(selector, affinity, [self._toleration() for _ in range(self.choice([0, 0, 1]))])
        if self._chance(0.1):
            spec["runtimeClassName"] = self._name
        return spec

    def _spec(self, name, near):
        spec = self._placement() | self._priority()
        container = spec["containers"][0]
        affinity = spec.setdefault("affinity", {})
        if self._chance(0.35, arrival=0.7, move=0.6, queue=0.9):
            container["resources"] = {"requests": {"cpu": self.choice(["500m", "1", "2"])}}
        elif self._chance(0.15):
            container["resources"] = {"limits": {GPU: "1"}}
        if self._chance(0.15, arrival=0.3):
            container["ports"] = [{"containerPort": 80, "hostPort": self.choice([80, 443])}]
        if self._chance(0.2):
            affinity["podAntiAffinity"] = {
                REQUIRED: [self._pod_term(self.choice([name, name, near or name]))]
            }
        if self._chance(0.2 if near else 0.05):
            affinity["podAffinity"] = {REQUIRED: [self._pod_term(near or name)]}
        if self._chance(0.25):
            spec["topologySpreadConstraints"] = [self._spread(name)]
        return spec

    def _pod_term(self, app):
        key = self.choice([HOST, self._key("zone")])
        return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}

    def _spread(self, app):
        spread = self._pod_term(app) | {
            "maxSkew": self.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
        }
        if self._chance(0.25):
            spread["nodeTaintsPolicy"] = "Honor"
        if self._chance(0.15):
            spread["minDomains"] = self.choice([2, 3])
        # Over host names, this would count the Nodes of every other case.
        if self._chance(0.25) and spread["topologyKey"] != HOST:
            spread["nodeAffinityPolicy"] = "Ignore"
        return spread

    def _requirement(self):
        operator = self.choice(["In", "In", "NotIn", "NotIn", "Exists", "Exists", "DoesNotExist", "Gt", "Lt"])
        number = {"In": 2, "NotIn": 1, "Gt": 1, "Lt": 1}.get(operator, 0)
        return self._key(self.choice("ab")), operator, *self.sample(VALUES, number)

    def _toleration(self):
        key = self.choice([self._key("x"), self._key("x"), self._key("y"), ""])
        effect = self.choice(["", "", "NoSchedule", "NoExecute"])
        if not key:  # One that tolerated NoSchedule would also start on a dead Node.
            return {"operator": "Exists", "effect": "NoExecute"}
        if self._chance(0.5):
            return {"key": key, "operator": "Exists", "effect": effect}
        return {"key": key, "value": self.choice(["", "1", "2"]), "effect": effect}

    def _expose_nobody(self, nodes, workloads):
        """To lift a taint that a pod names is harm by definition, so there is nothing to ask the scheduler."""
        named = {
            toleration.get("key") for workload in workloads for toleration in workload.spec["tolerations"]
        }
        kept = [self._taint(key) for key in "xy" if self._key(key) in named]
        for node in nodes:
            node.after = {key: node.before[key] for key in kept if key in node.before} | node.after
