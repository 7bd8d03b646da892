"""What we keep of servers, Nodes, Services and load balancers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from labelprop.model.keys import EXCLUDE, Key, excludes
from labelprop.model.memory import short_id
from labelprop.model.ownership import lacks_first_keys
from labelprop.model.selector import Selector

_CLOUD_SERVER = re.compile(r"hcloud://([0-9]{1,19})")


class Provider(Enum):
    UNSET = auto()
    """HCCM has not initialised the Node yet, or there is no HCCM."""
    CLOUD = auto()
    ROBOT = auto()
    """One of Hetzner's dedicated servers, which have no labels."""
    OTHER = auto()


def read_provider_id(text: str) -> tuple[Provider, int | None]:
    """The provider, and the ID of a Hetzner Cloud server."""
    if match := _CLOUD_SERVER.fullmatch(text):
        return Provider.CLOUD, int(match[1])
    if text.startswith(("hrobot://", "hcloud://bm-")):
        return Provider.ROBOT, None
    return Provider.OTHER if text else Provider.UNSET, None


OWNED_ANNOTATION = "labelprop/owned"
CHANGES_ANNOTATION = "labelprop/changes"
PAUSED_ANNOTATION = "labelprop/paused"
TARGETS_ANNOTATION = "labelprop/targets"
MEMORY_ANNOTATION = "labelprop/state"
AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler"

# Softer signs, such as DeletionCandidateOfClusterAutoscaler, can sit on a whole pool for hours.
DEPARTURE_TAINTS = (AUTOSCALER_TAINT, "karpenter.sh/disrupted")
JOINING_FOR = 10 * 60
"""A Node with no gate counts as joining for at most this many seconds after it was created."""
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
    allocatable: Mapping[str, int] = field(default_factory=dict, compare=False)
    """Its room for pods, in thousandths of each resource's unit. Empty when the Node does not say."""
    history: str | None = None
    """The annotation that records our changes, unparsed."""
    listed_taints: frozenset[str] = frozenset()
    """The names of the taints that other programs list as their own."""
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

    def is_joining(self, now: float) -> bool:
        """Whether it is gated, or is under ten minutes old and still lacks some of its first keys."""
        return self.gated or (self.awaits_first_keys and now - self.created < JOINING_FOR)

    @property
    def awaits_first_keys(self) -> bool:
        """Whether we have given it no key yet, or only some of its first ones."""
        return self.owned is None or lacks_first_keys(self.owned)

    @property
    def short_id(self) -> str:
        """What the installation's memory knows it by."""
        return short_id(self.uid or self.name)

    @property
    def gated_from_start(self) -> bool:
        """Whether it still has the gate that it registered with. No traffic and no pod depends on such a Node."""
        return self.gated and self.awaits_first_keys

    @property
    def departing(self) -> bool:
        return self.deleting or any(map(self.has_taint, DEPARTURE_TAINTS))

    @property
    def is_robot(self) -> bool:
        return self.provider is Provider.ROBOT


@dataclass(frozen=True, slots=True)
class Service:
    """A `LoadBalancer` Service that HCCM serves. We keep no other kind."""

    name: str
    """`namespace/name`."""
    selector: Selector = field(default_factory=Selector)
    selector_fault: str = ""
    balancer_name: str = ""
    provisioned: bool = True
    """Whether it has an address yet."""
    prompted: str | None = None
    """The targets annotation, unparsed."""
    ports: frozenset[int] = frozenset()
    created: float = 0
    uid: str = ""
    version: str = field(default="", compare=False)
    balancer_type: str = ""
    """The type that its annotation names, if it has one."""

    @property
    def short_id(self) -> str:
        """What the installation's memory knows it by."""
        return short_id(self.uid or self.name)


Health = Mapping[int, str]
"""The state of one target, by port."""


class SelectorTarget(NamedTuple):
    """A target that follows server labels by itself. HCCM leaves these alone."""

    selector: str
    servers: Mapping[int, Health]


@dataclass(frozen=True, slots=True)
class LoadBalancer:
    id: int
    name: str
    service_uid: str = ""
    max_targets: int = 25
    targets: Mapping[int, Health] = field(default_factory=dict)
    """Its server targets, by server ID."""
    ips: Mapping[str, Health] = field(default_factory=dict)
    """Its IP targets: Robot servers, and any that were added by hand."""
    selectors: tuple[SelectorTarget, ...] = ()
    ports: frozenset[int] = frozenset()
    type: str = ""

    @property
    def selected(self) -> frozenset[int]:
        """The servers that its label-selector targets reach."""
        return frozenset(server_id for target in self.selectors for server_id in target.servers)

    @property
    def own_health(self) -> list[Health]:
        """The health of its server and IP targets, which are the ones that HCCM adds and removes."""
        return [*self.targets.values(), *self.ips.values()]

    @property
    def selected_health(self) -> list[Health]:
        return [ports for target in self.selectors for ports in target.servers.values()]


@dataclass(frozen=True, slots=True)
class Balancers:
    """What Hetzner shows for the cluster's Services. One with no load balancer here is judged by Nodes alone."""

    by_service: Mapping[str, tuple[LoadBalancer, ...]] = field(default_factory=dict)
    """A Service has more than one only if several carry its UID."""
    foreign: frozenset[str] = frozenset()
    """Services that have an address, and no load balancer in the project."""
    others: tuple[LoadBalancer, ...] = ()
    """The project's load balancers that belong to no Service."""
    failure: str = ""

    def of(self, service: Service) -> tuple[LoadBalancer, ...]:
        return self.by_service.get(service.name, ())


Lookup = int | str
"""How one server is asked for: by its ID, or by its name."""


@dataclass(frozen=True, slots=True)
class Fleet:
    """What is known of the project's servers."""

    servers: Mapping[int, Server] = field(default_factory=dict)
    failure: str = ""
    """Why the last read failed."""
    listed: bool = True
    """Whether all servers were listed. Otherwise only some were looked up."""
    absent: frozenset[Lookup] = frozenset()
    """Servers that were asked for one by one, and are not there."""
    is_ours: bool = False
    """Whether an earlier read has found some Node's server in this project."""

    def lacks(self, lookup: Lookup) -> bool:
        """Whether a successful read has shown that this server does not exist. Ask only if it is not in `servers`."""
        return lookup in self.absent or (self.listed and not self.failure)


@dataclass(frozen=True, slots=True)
class Lease:
    holder: str = ""
    seconds: int = 0
    acquired: float = 0
    renewed: float = 0
    transitions: int = 0
    version: str = ""
    """Empty for a Lease that does not exist yet."""
    uid: str = ""
    memory: str | None = None
    """The annotation that holds our memory, unparsed."""


class Evidence(NamedTuple):
    """What the cluster says about other programs' keys on one Node."""

    keepers: dict[tuple[str, bool], str]
    """The programs that list a key as their own, by its name and whether it is a taint."""
    writers: dict[str, str]
    """The programs that last set a label. Some set it once and some keep it, so only a person can judge."""


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    """Derived from what it is about, so that the API server refuses a second copy."""
    about: Node | Service | None
    reason: str
    message: str
    warning: bool = False
