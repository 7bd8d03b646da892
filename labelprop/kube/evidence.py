"""For `export`: reads what the cluster itself says about which programs manage a Node's labels and taints."""

from collections import defaultdict
from collections.abc import Iterator

from labelprop.kube.api import Api, Resource, checked_shapes
from labelprop.kube.listed_keys import listed_keys
from labelprop.kube.parsing import object_name
from labelprop.model.errors import ApiFailure
from labelprop.model.objects import Evidence
from labelprop.shapes import Json, field, inner

_PEOPLES_TOOLS = ("kubectl", "kubelet", "labelprop", "k3s")
"""k3s has its kubelet built in, and so writes under its own name."""


@checked_shapes()
def read_evidence(api: Api) -> tuple[dict[str, Evidence], str]:
    """The evidence by Node. If we may not read the storage drivers' keys, the second value says so."""
    found: dict[str, Evidence] = defaultdict(lambda: Evidence({}, {}))
    for raw in api.items(Resource("nodes")):
        found[object_name(raw)].keepers.update(listed_keys(inner(raw, "metadata", "annotations")))
        found[object_name(raw)].writers.update(_writers(raw["metadata"]))
    try:
        for raw in api.items(Resource("csinodes", "storage.k8s.io")):
            for driver in field(inner(raw, "spec"), "drivers", list, []):
                keeper = f"the storage driver {field(driver, 'name', str)}"
                for key in field(driver, "topologyKeys", list, []):
                    found[object_name(raw)].keepers[key, False] = keeper
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        return found, str(failure)
    return found, ""


def _writers(metadata: Json) -> Iterator[tuple[str, str]]:
    for entry in field(metadata, "managedFields", list, []):
        if (manager := field(entry, "manager", str, "")) and not manager.startswith(_PEOPLES_TOOLS):
            labels = inner(entry, "fieldsV1", "f:metadata", "f:labels")
            yield from ((key.removeprefix("f:"), manager) for key in labels)
