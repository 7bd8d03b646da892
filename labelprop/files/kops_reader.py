"""Reads kops instance groups, and combines their labels and taints with the Cluster's as kops does."""

from collections.abc import Collection, Mapping, Sequence

from labelprop.files.document import Document, Reader
from labelprop.files.yaml_tree import Map, Text
from labelprop.model import kops
from labelprop.model.groups import Entry, Group, KopsGroup
from labelprop.model.selector import equal_to
from labelprop.model.text import did_you_mean, quote

API_VERSIONS = ("kops.k8s.io/v1alpha2", "kops.k8s.io/v1alpha3", "kops/v1alpha2")


def kops_kind(document: Document) -> str:
    """Empty for anything but kops's own: Cluster API has a Cluster too."""
    version = document.tree.get("apiVersion")
    kind = document.tree.get("kind")
    is_kops = isinstance(version, Text) and version.startswith(("kops.k8s.io/", "kops/"))
    return kind if is_kops and isinstance(kind, Text) else ""


def name_of(document: Document, faults: list[str]) -> str:
    reader = Reader(document.file, faults=faults)
    before = len(faults)
    name = reader.text(reader.map(document.tree, "metadata"), "name")
    if not name and len(faults) == before:
        reader.fault(document.tree.line, f"this {kops_kind(document)} has no metadata.name. Give it one.")
    return name


def read_kops_groups(documents: Sequence[Document], faults: list[str]) -> list[Group]:
    clusters: dict[str, Document] = {}
    named = []
    for document in documents:
        reader = Reader(document.file, faults=faults)
        kind = kops_kind(document)
        if kind not in ("Cluster", "InstanceGroup"):
            # To skip a mistyped group would drop its labels without a word.
            if document.tree.get("kind") == "InstanceGroup" or did_you_mean(
                kind, ["InstanceGroup", "Cluster"]
            ):
                reader.fault(
                    document.tree.line,
                    f"write apiVersion: {API_VERSIONS[0]}, and kind: InstanceGroup or Cluster.",
                )
            continue
        if "kind" in (repeats := document.tree.repeats):
            reader.fault(repeats[0].line, "two documents run together here. Put a `---` line above.")
            continue
        if reader.get(document.tree, "apiVersion") not in API_VERSIONS:
            reader.fault(
                document.tree.line_of("apiVersion"),
                f"this API version is unknown. Use {API_VERSIONS[0]} or {API_VERSIONS[1]}.",
            )
        if (name := name_of(document, faults)) and kind == "InstanceGroup":
            named.append((name, document))
        elif name and clusters.setdefault(name, document) is not document:
            reader.fault(document.tree.line, f"the Cluster {quote(name)} is given twice. Keep one.")
    return [group for name, document in named if (group := _read_group(name, document, clusters))]


def _read_group(name: str, document: Document, clusters: Mapping[str, Document]) -> Group | None:
    reader = Reader(document.file, f"group {name}")
    tree = document.tree
    spec = reader.map(tree, "spec")
    roles = {role.strip() for role in reader.text(spec, "role").split(",")} - {""}
    if roles == {"Bastion"}:
        return None
    if not roles or not roles.issubset(kops.ROLES):
        message = f"spec.role must be one of {', '.join(kops.ROLES)}, or several with commas between them."
        reader.fault(spec.line_of("role") or tree.line, message)

    cluster_name = reader.text(reader.map(tree, "metadata", "labels"), kops.CLUSTER)
    if not cluster_name and len(clusters) == 1:
        [cluster_name] = clusters
    labels: dict[str, Entry] = {}
    taints: list[Entry] = []
    cluster_cloud_labels: dict[str, str] = {}
    if cluster := clusters.get(cluster_name):
        wide = Reader(cluster.file, f"cluster {cluster_name}", reader.faults)
        labels, taints, cluster_cloud_labels = _cluster_wide(wide, wide.map(cluster.tree, "spec"), roles)

    kubelet = reader.map(spec, "kubelet")
    labels |= reader.labels(kubelet, "nodeLabels")
    # They override what came so far, and are kops-controller's to set.
    for role_label in (label for role in roles for label in kops.role_labels(role)):
        labels.pop(role_label, None)
    labels |= reader.labels(spec, "nodeLabels")
    taints += [*reader.taints(kubelet, "taints"), *reader.taints(spec, "taints")]
    return Group(
        name,
        (*labels.values(), *taints),
        reader.place(tree.line),
        equal_to({kops.CLUSTER: cluster_name, kops.INSTANCE_GROUP: name}) if cluster_name else None,
        KopsGroup(
            cluster is not None, tuple(labels.values()), _cloud_labels(reader, spec), cluster_cloud_labels
        ),
        tuple(reader.faults),
    )


def _cluster_wide(
    reader: Reader, spec: Map, roles: Collection[str]
) -> tuple[dict[str, Entry], list[Entry], dict[str, str]]:
    kubelet = reader.map(spec, "kubelet")
    taints = reader.taints(kubelet, "taints")
    if kops.has_control_plane_kubelet(roles):
        kubelet = reader.map(spec, "controlPlaneKubelet") or reader.map(spec, "masterKubelet")
        taints += reader.taints(kubelet, "taints")
    return reader.labels(kubelet, "nodeLabels"), taints, _cloud_labels(reader, spec)


def _cloud_labels(reader: Reader, spec: Map) -> dict[str, str]:
    return {str(key): str(value) for key, value in reader.map(spec, "cloudLabels").items()}
