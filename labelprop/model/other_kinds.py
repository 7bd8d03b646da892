"""The kinds of other programs that select Nodes: where each keeps its selector, and what harms it.

To support another kind, add a row and run `make manifests`. That updates the chart's rights and the docs.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from labelprop.model.keys import EXCLUDE
from labelprop.model.selector import Requirement


class Syntax(Enum):
    """How a field says which Nodes it means."""

    LABEL_SELECTOR = auto()
    LABEL_SELECTORS = auto()
    """A list, of which any may match."""
    LABEL_MAP = auto()
    NODE_AFFINITY = auto()
    """An object with `nodeSelectorTerms`."""
    EXPRESSION = auto()
    """Text in the program's own language. We only pick out the label keys."""
    POD_TEMPLATE = auto()


class HarmedWhen(Enum):
    """Each value is what the docs say of it."""

    LAST_NODE_LOST = "It would lose its last Node"
    NODES_CHANGE = "It would gain or lose any Node"
    POD_HAS_NO_PLACE = "A CronJob with its pod template would be"
    KEY_CHANGES = "A label that its expression names would be removed or changed"
    NEVER = "Never, since its labels are meant as switches"


class OtherKind(NamedTuple):
    program: str
    kind: str
    group: str
    plural: str
    versions: tuple[str, ...]
    """The API versions that have the `fields`. We read the first version that the cluster serves."""
    harmed_when: HarmedWhen
    fields: Mapping[str, Syntax]
    """Together they make one selector, so a Node must match them all."""
    places: tuple[str, ...] = ("spec",)
    """The paths to the `fields`. Each place has a selector of its own, and `[]` stands for every item of a list."""
    fallback: str = ""
    """The place that counts when the object has none of the others."""
    is_optional: bool = False
    """A place without the fields selects no Node. Otherwise it selects every Node."""
    implied: tuple[Requirement, ...] = ()
    """What the program itself asks of a Node."""

    @property
    def resource(self) -> str:
        """As kubectl spells it. Two programs may use the same plural."""
        return f"{self.plural}.{self.group}"


_NODE_SELECTOR = {"nodeSelector": Syntax.LABEL_SELECTOR}
_NODE_SELECTORS = {"nodeSelectors": Syntax.LABEL_SELECTORS}
_NOT_EXCLUDED = (Requirement(EXCLUDE.name, "absent"),)

OTHER_KINDS = (
    OtherKind(
        program="Cilium",
        kind="CiliumBGPClusterConfig",
        group="cilium.io",
        plural="ciliumbgpclusterconfigs",
        versions=("v2", "v2alpha1"),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTOR,
    ),
    OtherKind(
        program="Cilium",
        kind="CiliumBGPPeeringPolicy",
        group="cilium.io",
        plural="ciliumbgppeeringpolicies",
        versions=("v2", "v2alpha1"),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTOR,
    ),
    OtherKind(
        program="Cilium",
        kind="CiliumL2AnnouncementPolicy",
        group="cilium.io",
        plural="ciliuml2announcementpolicies",
        versions=("v2", "v2alpha1"),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTOR,
    ),
    # The first matching Node by name is the gateway, so even a new Node can break connections.
    OtherKind(
        program="Cilium",
        kind="CiliumEgressGatewayPolicy",
        group="cilium.io",
        plural="ciliumegressgatewaypolicies",
        versions=("v2",),
        harmed_when=HarmedWhen.NODES_CHANGE,
        fields=_NODE_SELECTOR,
        places=("spec.egressGateways[]",),
        fallback="spec.egressGateway",
    ),
    # With a node selector it is a host firewall, which may deny the traffic of a Node that it gains.
    OtherKind(
        program="Cilium",
        kind="CiliumClusterwideNetworkPolicy",
        group="cilium.io",
        plural="ciliumclusterwidenetworkpolicies",
        versions=("v2",),
        harmed_when=HarmedWhen.NODES_CHANGE,
        fields=_NODE_SELECTOR,
        places=("spec", "specs[]"),
        is_optional=True,
    ),
    OtherKind(
        program="MetalLB",
        kind="L2Advertisement",
        group="metallb.io",
        plural="l2advertisements",
        versions=("v1beta1",),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTORS,
        implied=_NOT_EXCLUDED,
    ),
    OtherKind(
        program="MetalLB",
        kind="BGPAdvertisement",
        group="metallb.io",
        plural="bgpadvertisements",
        versions=("v1beta1",),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTORS,
        implied=_NOT_EXCLUDED,
    ),
    OtherKind(
        program="MetalLB",
        kind="BGPPeer",
        group="metallb.io",
        plural="bgppeers",
        versions=("v1beta2", "v1beta1"),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields=_NODE_SELECTORS,
    ),
    OtherKind(
        program="Kueue",
        kind="ResourceFlavor",
        group="kueue.x-k8s.io",
        plural="resourceflavors",
        versions=("v1beta2", "v1beta1"),
        harmed_when=HarmedWhen.LAST_NODE_LOST,
        fields={"nodeLabels": Syntax.LABEL_MAP},
    ),
    OtherKind(
        program="actions-runner-controller",
        kind="AutoscalingRunnerSet",
        group="actions.github.com",
        plural="autoscalingrunnersets",
        versions=("v1alpha1",),
        harmed_when=HarmedWhen.POD_HAS_NO_PLACE,
        fields={"template": Syntax.POD_TEMPLATE},
    ),
    OtherKind(
        program="KEDA",
        kind="ScaledJob",
        group="keda.sh",
        plural="scaledjobs",
        versions=("v1alpha1",),
        harmed_when=HarmedWhen.POD_HAS_NO_PLACE,
        fields={"template": Syntax.POD_TEMPLATE},
        places=("spec.jobTargetRef",),
    ),
    OtherKind(
        program="Calico",
        kind="IPPool",
        group="crd.projectcalico.org",
        plural="ippools",
        versions=("v1",),
        harmed_when=HarmedWhen.KEY_CHANGES,
        fields={"nodeSelector": Syntax.EXPRESSION},
    ),
    OtherKind(
        program="Calico",
        kind="BGPPeer",
        group="crd.projectcalico.org",
        plural="bgppeers",
        versions=("v1",),
        harmed_when=HarmedWhen.KEY_CHANGES,
        fields={"nodeSelector": Syntax.EXPRESSION, "peerSelector": Syntax.EXPRESSION},
    ),
    OtherKind(
        program="system-upgrade-controller",
        kind="Plan",
        group="upgrade.cattle.io",
        plural="plans",
        versions=("v1",),
        harmed_when=HarmedWhen.NEVER,
        fields=_NODE_SELECTOR,
        is_optional=True,
    ),
    OtherKind(
        program="Piraeus",
        kind="LinstorSatelliteConfiguration",
        group="piraeus.io",
        plural="linstorsatelliteconfigurations",
        versions=("v1",),
        harmed_when=HarmedWhen.NEVER,
        fields={"nodeSelector": Syntax.LABEL_MAP, "nodeAffinity": Syntax.NODE_AFFINITY},
    ),
)
