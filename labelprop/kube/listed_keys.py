"""Reads the annotations in which other programs list the labels and taints that they keep on a Node."""

import re
from collections.abc import Iterator

from labelprop.shapes import Json, field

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


def listed_keys(annotations: Json) -> Iterator[tuple[tuple[str, bool], str]]:
    """Yields ((the key's name, whether it is a taint), the program that keeps it)."""
    for annotation, program, is_taint in _LISTS:
        for key in _KEY.findall(field(annotations, annotation, str, "")):
            # node-feature-discovery leaves its own domain out.
            is_short = program == _NFD and "/" not in key
            yield (f"feature.node.kubernetes.io/{key}" if is_short else key, is_taint), program
