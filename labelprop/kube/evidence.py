"""Reads what the cluster itself says about which programs keep a Node's labels and taints."""

import re
from collections import defaultdict
from collections.abc import Iterator

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.model.objects import Evidence
from labelprop.model.problems import ApiFailure
from labelprop.transport.shapes import Json, field

_NFD = "node-feature-discovery"
_LISTS = (
    # The annotation, its program, and whether it lists taints.
    ("talos.dev/owned-labels", "Talos", False),
    ("talos.dev/owned-taints", "Talos", True),
    ("nfd.node.kubernetes.io/feature-labels", _NFD, False),
    ("nfd.node.kubernetes.io/taints", _NFD, True),
    ("cluster.x-k8s.io/labels-from-machine", "Cluster API", False),
    ("cluster.x-k8s.io/taints-from-machine", "Cluster API", True),
)
_KEY = re.compile(r'(?:^|[,\[])[\s"]*([-\w./]+)')
"""The lists are JSON arrays, or have commas between their entries. A taint's value and effect follow its key."""
_PEOPLES_TOOLS = ("kubectl", "kubelet", "labelprop", "k3s")
"""k3s has its kubelet built in, and so writes under its own name."""


def read_evidence(api: Api) -> tuple[dict[str, Evidence], str]:
    """By Node, and why the storage drivers' keys are missing from it, if they are."""
    found: dict[str, Evidence] = defaultdict(lambda: Evidence({}, {}))
    with checked_shapes():
        for name, metadata, _ in _objects(api, Resource("nodes")):
            found[name].keepers.update(_listed_keys(field(metadata, "annotations", dict, {})))
            found[name].writers.update(_writers(metadata))
        try:
            for name, _, spec in _objects(api, Resource("csinodes", "storage.k8s.io")):
                for driver in field(spec, "drivers", list, []):
                    keeper = f"the storage driver {field(driver, 'name', str)}"
                    found[name].keepers.update(
                        ((key, False), keeper) for key in field(driver, "topologyKeys", list, [])
                    )
        except ApiFailure as failure:
            if failure.status != 403:
                raise
            return found, str(failure)
    return found, ""


def _objects(api: Api, resource: Resource) -> Iterator[tuple[str, Json, Json]]:
    for page in api.pages(resource):
        for raw in field(page, "items", list):
            metadata = field(raw, "metadata", dict)
            yield field(metadata, "name", str), metadata, field(raw, "spec", dict, {})


def _listed_keys(annotations: Json) -> Iterator[tuple[tuple[str, bool], str]]:
    for annotation, program, is_taint in _LISTS:
        for key in _KEY.findall(field(annotations, annotation, str, "")):
            # node-feature-discovery leaves its own domain out.
            is_short = program == _NFD and "/" not in key
            yield (f"feature.node.kubernetes.io/{key}" if is_short else key, is_taint), program


def _writers(metadata: Json) -> Iterator[tuple[str, str]]:
    for entry in field(metadata, "managedFields", list, []):
        if (manager := field(entry, "manager", str, "")) and not manager.startswith(_PEOPLES_TOOLS):
            labels = field(
                field(field(entry, "fieldsV1", dict, {}), "f:metadata", dict, {}), "f:labels", dict, {}
            )
            yield from ((key.removeprefix("f:"), manager) for key in labels)
