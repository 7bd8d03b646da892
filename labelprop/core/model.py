"""What we keep of servers, Nodes, Services and load balancers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from labelprop.core.labels.keys import EXCLUDE, Key, excludes
from labelprop.core.labels.selector import Selector
from labelprop.core.provider_id import Provider, read_provider_id

OWNED_ANNOTATION = "labelprop/owned"
PAUSED_ANNOTATION = "labelprop/paused"
TARGETS_ANNOTATION = "labelprop/targets"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"

# Softer signs, such as DeletionCandidateOfClusterAutoscaler, can sit on a whole pool for hours.
_DEPARTURE_TAINTS = (AUTOSCALER_TAINT, "karpenter.sh/disrupted")
FACTS = ("serverType", "cpuType", "storageType", "location", "networkZone", "placementGroup", "image")


@dataclass(frozen=True, slots=True)
class Server:
    id: int
    name: str
    labels: Mapping[str, str]
    facts: Mapping[str, str] = field(default_factory=dict)
    """Those of `FACTS` that are not null."""
    addresses: tuple[str, ...] = ()
    """Its IP addresses. The public IPv6 one is a network."""


class Taint(NamedTuple):
    key: Key
    value: str = ""
    added: str | None = None
    """`timeAdded`, which eviction counts from: a patch must hand it back unchanged."""


@dataclass(frozen=True, slots=True)
class Node:
    """Two Nodes are equal when they differ in nothing that we act on."""

    name: str
    provider_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    owned: str | None = None
    """The ownership annotation, unparsed."""
    paused: bool = False
    ready: bool = True
    cordoned: bool = False
    deleting: bool = False
    created: float = 0
    uid: str = ""
    version: str = field(default="", compare=False)
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Only those that the config names, or that are ours."""
    addresses: tuple[str, ...] = ()
    """Its external and internal IP addresses."""
    # Worked out once, since every plan asks them of every Node.
    gated: bool = field(init=False, compare=False)
    excluded: bool = field(init=False, compare=False)
    provider: Provider = field(init=False, compare=False)
    server_id: int | None = field(init=False, compare=False)
    """The Cloud server that HCCM knows it by. For the server whose labels it gets, see `planning.match`."""

    def __post_init__(self) -> None:
        provider, server_id = read_provider_id(self.provider_id)
        object.__setattr__(self, "provider", provider)
        object.__setattr__(self, "server_id", server_id)
        object.__setattr__(self, "gated", any(taint.key.is_gate for taint in self.taints))
        object.__setattr__(self, "excluded", excludes(self.labels.get(EXCLUDE.name)))

    def get(self, key: Key) -> str | None:
        if not key.effect:
            return self.labels.get(key.name)
        if key.is_annotation:
            return self.annotations.get(key.name)
        return next((taint.value for taint in self.taints if taint.key == key), None)

    def has_taint(self, name: str) -> bool:
        return any(taint.key.name == name for taint in self.taints)

    @property
    def departing(self) -> bool:
        return self.deleting or any(map(self.has_taint, _DEPARTURE_TAINTS))

    @property
    def is_robot(self) -> bool:
        return self.provider is Provider.ROBOT


@dataclass(frozen=True, slots=True)
class Service:
    """A `LoadBalancer` Service that HCCM serves. Edges drop every other kind."""

    name: str
    """`namespace/name`."""
    selector: Selector = field(default_factory=Selector)
    selector_fault: str = ""
    balancer_name: str = ""
    provisioned: bool = True
    prompted: str | None = None
    """The targets annotation, unparsed."""
    uid: str = ""
    version: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class LoadBalancer:
    id: int
    name: str
    service_uid: str = ""
    max_targets: int = 25
    targets: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    """The health of each server target, by server ID and then by port."""
    selected: frozenset[int] = frozenset()
    """Servers reached through label-selector targets, which HCCM leaves alone."""
    has_ip_targets: bool = False


@dataclass(frozen=True, slots=True)
class Fleet:
    """What is known of the project's servers."""

    servers: Mapping[int, Server] = field(default_factory=dict)
    failure: str = ""
    """Why the last read failed."""
    awaited: frozenset[int] = frozenset()
    """Servers that are about to be read, and so are not missing."""
    listed: bool = True


@dataclass(frozen=True, slots=True)
class Observed:
    """Both sides, as a pass sees them."""

    nodes: Mapping[str, Node]
    fleet: Fleet
    services: Sequence[Service] | None = ()
    """None when we may not read Services."""


LEASE_NAME = "labelprop"


@dataclass(frozen=True, slots=True)
class Lease:
    holder: str = ""
    seconds: int = 0
    acquired: float = 0
    renewed: float = 0
    transitions: int = 0
    version: str = ""
    """Empty for a Lease that does not exist yet."""
