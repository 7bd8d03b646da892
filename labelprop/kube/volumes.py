"""What a pod's volumes ask of its Node: to be in the right place, and to have an attachment free for each."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from labelprop.kube.listing import Listing
from labelprop.kube.pod_specs import parse_choice
from labelprop.model.workloads import Attachment, Choice, PodSpec
from labelprop.shapes import Json, field, inner

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class Claim(NamedTuple):
    """A claim that a pod names, or that is made for the pod from a template."""

    name: str
    """Empty for a generic ephemeral volume. That dies with its pod, so the next pod always gets a new one."""
    storage_class: str | None = ""
    """The class that it is made with, if it does not exist. None is the default class, and empty is no class."""


class _Volume(NamedTuple):
    """A volume that exists, or that a StorageClass would make."""

    driver: str = ""
    nodes: Choice | None = None
    """The Nodes that can attach it. None for every Node."""
    unknown: str = ""


def claims_of(pod_spec: Json) -> tuple[Claim, ...]:
    claims = []
    for volume in field(pod_spec, "volumes", list, []):
        if named := inner(volume, "persistentVolumeClaim"):
            claims.append(Claim(field(named, "claimName", str)))
        elif template := inner(volume, "ephemeral", "volumeClaimTemplate"):
            claims.append(Claim("", class_of(template)))
    return tuple(claims)


def class_of(claim: Json) -> str | None:
    annotations = inner(claim, "metadata", "annotations")
    for parent, name in ((annotations, _OLD_CLASS), (inner(claim, "spec"), "storageClassName")):
        if parent.get(name) is not None:
            return field(parent, name, str)
    return None


class Volumes:
    """Each kind is read only once a claim calls for it."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self.limits: dict[str, dict[str, int]] = {}
        """How many volumes a Node can attach, by driver and then by Node, for the drivers that are in use."""

    def added_to(self, spec: PodSpec, claims: Iterable[Claim]) -> PodSpec:
        for claim in claims:
            name = f"{spec.namespace}/{claim.name}" if claim.name else ""
            volume = self._volume(name, claim.storage_class)
            if volume.nodes is not None:
                unknown = spec.unknown or volume.unknown
                spec = spec._replace(volumes=(*spec.volumes, volume.nodes), unknown=unknown)
            if volume.driver and self._is_limited(volume.driver):
                spec = spec._replace(attachments=(*spec.attachments, Attachment(volume.driver, name)))
        return spec

    def is_tied_to_nodes(self, namespace: str, claim: Claim) -> bool:
        """Whether it is bound to a volume with a node affinity."""
        return self._bound.get(f"{namespace}/{claim.name}", _Volume()).nodes is not None

    def _volume(self, claim: str, storage_class: str | None) -> _Volume:
        if claim and claim in self._bound:
            return self._bound[claim]
        if claim:
            storage_class = self._unbound.get(claim, storage_class)
        return _Volume() if storage_class == "" else self._classes.get(storage_class, _Volume())

    def _is_limited(self, driver: str) -> bool:
        if driver not in self.limits:
            self.limits[driver] = {node: of[driver] for node, of in self._csi_nodes.items() if driver in of}
        return bool(self.limits[driver])

    @cached_property
    def _bound(self) -> dict[str, _Volume]:
        """The volumes, each by its claim."""
        volumes = {}

        def add(raw: Json) -> None:
            spec = field(raw, "spec", dict)
            claim = inner(spec, "claimRef")
            # A released volume keeps its claimRef, and a new claim may have the same name.
            if claim and inner(raw, "status").get("phase") not in ("Released", "Failed"):
                name = f"{field(claim, 'namespace', str, '')}/{field(claim, 'name', str, '')}"
                driver = field(inner(spec, "csi"), "driver", str, "")
                volumes[name] = _parse_volume(driver, inner(spec, "nodeAffinity", "required"))

        self._listing.need("PersistentVolume")
        self._listing.each("PersistentVolume", add)
        return volumes

    @cached_property
    def _unbound(self) -> dict[str, str | None]:
        """The class that will make each claim's volume. A claim that names its volume has none."""
        return self._listing.by_name(
            "PersistentVolumeClaim", lambda raw: "" if inner(raw, "spec").get("volumeName") else class_of(raw)
        )

    @cached_property
    def _classes(self) -> dict[str | None, _Volume]:
        """The default class is under None too. Of several defaults, Kubernetes takes the newest."""
        classes: dict[str | None, _Volume] = {}
        defaults = []

        def add(raw: Json) -> None:
            metadata = raw["metadata"]
            classes[metadata["name"]] = _parse_class(raw)
            if inner(metadata, "annotations").get(_IS_DEFAULT) == "true":
                defaults.append((field(metadata, "creationTimestamp", str, ""), metadata["name"]))

        self._listing.need("StorageClass")
        self._listing.each("StorageClass", add)
        if defaults:
            newest = max(created for created, _ in defaults)
            classes[None] = classes[min(name for created, name in defaults if created == newest)]
        return classes

    @cached_property
    def _csi_nodes(self) -> dict[str, dict[str, int]]:
        self._listing.need("CSINode")
        return self._listing.by_name("CSINode", _parse_limits)


def _parse_volume(driver: str, affinity: Json) -> _Volume:
    if not affinity:
        return _Volume(driver)
    unknown: list[str] = []
    # The scheduler ignores matchFields in a volume's affinity.
    nodes = tuple(term._replace(name=()) for term in parse_choice(affinity, unknown))
    return _Volume(driver, nodes, next(iter(unknown), ""))


def _parse_class(raw: Json) -> _Volume:
    """Its `allowedTopologies` become the node affinity of the volumes that it makes."""
    provisioner = field(raw, "provisioner", str, "")
    if provisioner == _NO_PROVISIONER:
        return _Volume()
    terms = []
    for topology in field(raw, "allowedTopologies", list, []):
        expressions = [
            {"key": field(each, "key", str), "operator": "In", "values": field(each, "values", list, [])}
            for each in field(topology, "matchLabelExpressions", list, [])
        ]
        terms.append({"matchExpressions": expressions})
    return _parse_volume(provisioner, {"nodeSelectorTerms": terms} if terms else {})


def _parse_limits(csi_node: Json) -> dict[str, int]:
    """A driver with no count has no limit."""
    return {
        field(driver, "name", str): field(driver["allocatable"], "count", int)
        for driver in field(inner(csi_node, "spec"), "drivers", list, [])
        if inner(driver, "allocatable").get("count") is not None
    }
