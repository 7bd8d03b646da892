"""Objects of other programs that select Nodes, and definitions for them that take any fields."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.testbed.waiting import until
from tests.testbed.workloads import pod_spec

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
EDGE = {"edge": "yes"}
ON_EDGE = {"matchLabels": EDGE}
_TEMPLATE = {"template": {"spec": pod_spec(EDGE)}}


class Example(NamedTuple):
    """An object called `it`, which selects the Nodes with edge=yes."""

    api_version: str
    kind: str
    plural: str
    namespace: str | None
    spec: dict

    @property
    def group(self):
        return self.api_version.partition("/")[0]

    @property
    def path(self):
        return f"{self.kind}/{self.namespace or '-'}/it"

    def object(self, **fields):
        metadata = {"name": "it"} | ({"namespace": self.namespace} if self.namespace else {})
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            "metadata": metadata,
            "spec": self.spec,
        } | fields

    def definition(self):
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {
            "name": self.api_version.partition("/")[2],
            "served": True,
            "storage": True,
            "schema": schema,
        }
        # Kubernetes asks for this annotation in any group under k8s.io.
        annotations = {"api-approved.kubernetes.io": "unapproved, for tests"}
        return {
            "metadata": {"name": f"{self.plural}.{self.group}", "annotations": annotations},
            "spec": {
                "group": self.group,
                "names": {"kind": self.kind, "plural": self.plural},
                "scope": "Namespaced" if self.namespace else "Cluster",
                "versions": [version],
            },
        }


_ONE = {"nodeSelector": ON_EDGE}
_ANY = {"nodeSelectors": [ON_EDGE]}
_CALICO = "crd.projectcalico.org/v1"
EXAMPLES = {
    "bgp": Example("cilium.io/v2", "CiliumBGPClusterConfig", "ciliumbgpclusterconfigs", None, _ONE),
    "peering": Example(
        "cilium.io/v2alpha1", "CiliumBGPPeeringPolicy", "ciliumbgppeeringpolicies", None, _ONE
    ),
    "l2": Example(
        "cilium.io/v2alpha1", "CiliumL2AnnouncementPolicy", "ciliuml2announcementpolicies", None, _ONE
    ),
    "egress": Example(
        "cilium.io/v2",
        "CiliumEgressGatewayPolicy",
        "ciliumegressgatewaypolicies",
        None,
        {"egressGateway": _ONE},
    ),
    "firewall": Example(
        "cilium.io/v2", "CiliumClusterwideNetworkPolicy", "ciliumclusterwidenetworkpolicies", None, _ONE
    ),
    "metal-l2": Example("metallb.io/v1beta1", "L2Advertisement", "l2advertisements", "default", _ANY),
    "metal-bgp": Example("metallb.io/v1beta1", "BGPAdvertisement", "bgpadvertisements", "default", _ANY),
    "metal-peer": Example("metallb.io/v1beta2", "BGPPeer", "bgppeers", "default", _ANY),
    "flavor": Example(
        "kueue.x-k8s.io/v1beta1", "ResourceFlavor", "resourceflavors", None, {"nodeLabels": EDGE}
    ),
    "runners": Example(
        "actions.github.com/v1alpha1", "AutoscalingRunnerSet", "autoscalingrunnersets", "default", _TEMPLATE
    ),
    "jobs": Example("keda.sh/v1alpha1", "ScaledJob", "scaledjobs", "default", {"jobTargetRef": _TEMPLATE}),
    "pool": Example(_CALICO, "IPPool", "ippools", None, {"nodeSelector": "edge == 'yes'"}),
    "calico-peer": Example(_CALICO, "BGPPeer", "bgppeers", None, {"peerSelector": "has(edge)"}),
    "upgrade": Example("upgrade.cattle.io/v1", "Plan", "plans", "default", _ONE),
    "linstor": Example(
        "piraeus.io/v1",
        "LinstorSatelliteConfiguration",
        "linstorsatelliteconfigurations",
        None,
        {"nodeSelector": EDGE},
    ),
}


def install_programs(bed, examples):
    """Defines each kind and creates its object, until the test ends."""
    kube = bed.kube
    groups = {example.group for example in examples}

    def served_groups():
        return groups & {group["name"] for group in kube.call("GET", "/apis")["groups"]}

    def create(example):
        place = f"namespaces/{example.namespace}/" if example.namespace else ""
        until(
            lambda: (
                kube.send("POST", f"/apis/{example.api_version}/{place}{example.plural}", example.object()).ok
            )
        )

    def is_listed(example):
        resources = kube.send("GET", f"/apis/{example.api_version}").json().get("resources", [])
        return example.plural in [resource["name"] for resource in resources]

    bed.callback(until, lambda: not served_groups())
    for example in examples:
        bed.create(DEFINITIONS, example.definition())
    # The API server delays each write to a new kind by two seconds, so they are made together.
    with ThreadPoolExecutor(len(examples)) as threads:
        list(threads.map(create, examples))
    until(lambda: served_groups() == groups and all(map(is_listed, examples)))
