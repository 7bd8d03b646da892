"""A kops instance group, and what kops makes of it. Keys are text here: `team`, or `gpu:NoSchedule`."""

from dataclasses import dataclass, field

import yaml

from tests.testbed.kube import EXCLUDE
from tests.testbed.manifests import CLUSTER, GROUP, KOPS, cluster

LABELS = ("team", "disk", EXCLUDE)
TAINTS = ("db:NoSchedule", "gpu:NoSchedule")
BY_HAND = "rack"
"""The label that people write straight into `cloudLabels`."""
KEYS = (*LABELS, *TAINTS, BY_HAND)
ROLE = "node-role.kubernetes.io/node"


def is_taint(key):
    return ":" in key


def ours(key):
    """The server key, in labelprop's spelling."""
    if is_taint(key):
        return f"lp-noschedule.{key.partition(':')[0]}"
    return "lp/exclude-lb" if key == EXCLUDE else f"lp.{key}"


def given(server_labels, key):
    """The values that a server has for a key. Two are a clash."""
    return {server_labels[name] for name in (ours(key), KOPS + key) if name in server_labels} or {None}


def spell(key, value):
    """A change, as kubectl spells it."""
    if value is None:
        return f"{key}-"
    name, colon, effect = key.partition(":")
    return f"{name}={value}{colon}{effect}"


def parse(change):
    if change.endswith("-"):
        return change[:-1], None
    pair, colon, effect = change.partition(":")
    name, _, value = pair.partition("=")
    return name + colon + effect, value


def identity(pool):
    return {CLUSTER: "prod", GROUP: pool, KOPS + ROLE: ""}


@dataclass
class Manifest:
    name: str
    keys: dict = field(default_factory=dict)
    encoded: dict = field(default_factory=dict)
    """The cloudLabels that the last `encode -o kops` wrote."""

    def encode(self):
        self.encoded = {ours(key): value for key, value in self.keys.items() if key != BY_HAND}

    @property
    def node_labels(self):
        return {key: value for key, value in self.keys.items() if key in LABELS}

    @property
    def taints(self):
        return {key: value for key, value in self.keys.items() if key in TAINTS}

    @property
    def cloud_labels(self):
        return self.encoded | {ours(key): value for key, value in self.keys.items() if key == BY_HAND}

    @property
    def server_labels(self):
        """What kops creates a server with."""
        return identity(self.name) | self.cloud_labels | {KOPS + k: v for k, v in self.node_labels.items()}

    def document(self):
        annotations = {"labelprop/encoded": ",".join(self.encoded)} if self.encoded else {}
        return {
            "apiVersion": "kops.k8s.io/v1alpha2",
            "kind": "InstanceGroup",
            "metadata": {"name": self.name, "labels": {CLUSTER: "prod"}, "annotations": annotations},
            "spec": {
                "role": "Node",
                "nodeLabels": self.node_labels,
                "cloudLabels": self.cloud_labels,
                "kubelet": {"taints": [spell(*taint) for taint in self.taints.items()]},
            },
        }


def file_of(manifests):
    return cluster() + yaml.safe_dump_all(manifest.document() for manifest in manifests)
