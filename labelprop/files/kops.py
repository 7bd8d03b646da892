"""Reads kops instance groups, and combines their labels and taints with the Cluster's as kops does."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated

from pydantic import Field

from labelprop.files import kops_fields
from labelprop.files.document import AnyMap, Document, Model, Reader, Table, Taints, Word
from labelprop.files.doubts import buried, unknown_fields
from labelprop.loader import Map, Text
from labelprop.model import kops
from labelprop.model.groups import ENCODED_ANNOTATION, Entry, Group, KopsGroup
from labelprop.model.keys import Key
from labelprop.model.selector import equal_to
from labelprop.model.text import did_you_mean, quote, some

API_VERSIONS = ("kops.k8s.io/v1alpha2", "kops.k8s.io/v1alpha3", "kops/v1alpha2")
_CONTROL_PLANE_KUBELETS = ("controlPlaneKubelet", "masterKubelet")
_LISTS = ("nodeLabels", "taints", "cloudLabels")


class _Metadata(Model):
    name: Word = Text("")
    labels: AnyMap = Map()
    annotations: AnyMap = Map()


class _OwnLabels(Model):
    cluster: Annotated[Word, Field(alias=kops.CLUSTER)] = Text("")


class _OwnAnnotations(Model):
    encoded: Annotated[Word, Field(alias=ENCODED_ANNOTATION)] = Text("")


class Manifest(Model):
    api_version: Word = Text("")
    metadata: _Metadata = _Metadata.model_construct()
    spec: AnyMap = Map()


class _Kubelet(Model):
    node_labels: Table = {}
    taints: Taints = []


class _GroupSpec(_Kubelet):
    role: Word = Text("")
    kubelet: _Kubelet = _Kubelet.model_construct()
    cloud_labels: AnyMap = Map()


class _ClusterSpec(Model):
    kubelet: _Kubelet = _Kubelet.model_construct()
    control_plane_kubelet: AnyMap = Map()
    master_kubelet: AnyMap = Map()
    cloud_labels: AnyMap = Map()


def kops_kind(document: Document) -> str:
    """Empty for anything but kops's own: Cluster API has a Cluster too."""
    version = document.tree.get("apiVersion")
    kind = document.tree.get("kind")
    is_kops = isinstance(version, Text) and version.startswith(("kops.k8s.io/", "kops/"))
    return kind if is_kops and isinstance(kind, Text) else ""


def read_kops_groups(documents: Sequence[Document], faults: list[str]) -> list[Group]:
    clusters: dict[str, tuple[str, Manifest]] = {}
    instance_groups = []
    for document in documents:
        reader = Reader(document.file, faults=faults)
        tree = document.tree
        kind = kops_kind(document)
        if kind not in ("Cluster", "InstanceGroup"):
            # To skip a mistyped group would drop its labels without a word.
            is_mistyped = not kind.isascii() or did_you_mean(kind, ["InstanceGroup", "Cluster"])
            if is_mistyped or tree.get("kind") == "InstanceGroup":
                reader.fault(
                    tree.line, f"write apiVersion: {API_VERSIONS[0]}, and kind: InstanceGroup or Cluster."
                )
            continue
        if "kind" in tree.repeats:
            reader.fault(tree.repeats[0].line, "two documents run together here. Put a `---` line above.")
            continue
        before = len(faults)
        manifest = reader.read(Manifest, tree)
        name = str(manifest.metadata.name)
        if not name and len(faults) == before:
            reader.fault(tree.line, f"this {kind} has no metadata.name. Give it one.")
        if manifest.api_version not in API_VERSIONS:
            message = f"this API version is unknown. Use {API_VERSIONS[0]} or {API_VERSIONS[1]}."
            reader.fault(tree.line_of("apiVersion"), message)
        if name and kind == "InstanceGroup":
            instance_groups.append((document.file, manifest))
        elif name in clusters:
            reader.fault(tree.line, f"the Cluster {quote(name)} is given twice. Keep one.")
        elif name:
            clusters[name] = (document.file, manifest)
    return [group for file, manifest in instance_groups if (group := _read_group(file, manifest, clusters))]


def _read_group(file: str, manifest: Manifest, clusters: Mapping[str, tuple[str, Manifest]]) -> Group | None:
    """`clusters` has the file and the manifest of each Cluster, by its name."""
    name = str(manifest.metadata.name)
    reader = Reader(file, f"group {name}")
    spec = reader.read(_GroupSpec, manifest.spec)
    roles = {role.strip() for role in spec.role.split(",")} - {""}
    if roles == {"Bastion"}:
        return None
    if not roles or not roles.issubset(kops.ROLES):
        message = f"spec.role must be one of {', '.join(kops.ROLES)}, or several with commas between them."
        reader.fault(manifest.spec.line_of("role") or manifest.line, message)

    cluster_name = str(reader.read(_OwnLabels, manifest.metadata.labels).cluster)
    if not cluster_name and len(clusters) == 1:
        [cluster_name] = clusters
    labels: dict[str, Entry] = {}
    taints: list[Entry] = []
    cluster_cloud_labels: list[Entry] = []
    doubts = list(_doubts(reader, manifest, kops_fields.GROUP_SPEC, ["kubelet"]))
    if cluster := clusters.get(cluster_name):
        cluster_file, cluster_manifest = cluster
        wide = Reader(cluster_file, f"cluster {cluster_name}", reader.faults)
        labels, taints, cluster_cloud_labels = _cluster_wide(wide, cluster_manifest.spec, roles)
        kubelets = ["kubelet", *(_CONTROL_PLANE_KUBELETS if kops.has_control_plane_kubelet(roles) else ())]
        doubts += _doubts(wide, cluster_manifest, kops_fields.CLUSTER_SPEC, kubelets)
    elif clusters and cluster_name:
        reader.fault(
            manifest.metadata.labels.line_of(kops.CLUSTER),
            f"it names the Cluster {quote(cluster_name)}, but the input has {some([quote(c) for c in clusters])}. "
            f"Correct its label {kops.CLUSTER}, or give its own Cluster.",
        )

    labels |= _labels(reader, spec.kubelet)
    # They override what came so far, and are kops-controller's to set.
    role_labels = tuple(label for role in sorted(roles) for label in kops.role_labels(role))
    for role_label in role_labels:
        labels.pop(role_label, None)
    labels |= _labels(reader, spec)
    cloud_labels = _cloud_labels(reader, spec.cloud_labels)
    encoded = reader.read(_OwnAnnotations, manifest.metadata.annotations).encoded
    return Group(
        name,
        (*labels.values(), *taints, *spec.kubelet.taints, *spec.taints),
        reader.place(manifest.line),
        equal_to({kops.CLUSTER: cluster_name, kops.INSTANCE_GROUP: name}) if cluster_name else None,
        KopsGroup(
            has_cluster=cluster is not None,
            node_labels=tuple(labels.values()),
            cloud_labels={key.name: value for key, value, _ in cloud_labels},
            cluster_cloud_labels={key.name: value for key, value, _ in cluster_cloud_labels},
            places={key.name: place for key, _, place in (*cluster_cloud_labels, *cloud_labels)},
            encoded=frozenset(encoded.replace(",", " ").split()),
            spec_taints=tuple(spec.taints),
            role_labels=role_labels,
        ),
        tuple(reader.faults),
        doubts=tuple(dict.fromkeys(doubts)),
    )


def _doubts(
    reader: Reader, manifest: Manifest, fields: Collection[str], kubelets: Sequence[str]
) -> Iterator[str]:
    """`fields` are the valid fields of the manifest's spec. `kubelets` are the kubelet sections that apply."""
    tool = kops_fields.RELEASE
    spec = manifest.spec
    yield from unknown_fields(reader, manifest.written, kops_fields.MANIFEST, tool)
    yield from buried(reader, manifest.written, ["spec"], _LISTS, tool)
    yield from unknown_fields(reader, spec, fields, tool)
    yield from buried(reader, spec, ["kubelet", *_CONTROL_PLANE_KUBELETS], _LISTS, tool)
    for name in kubelets:
        yield from unknown_fields(reader, spec.get(name), kops_fields.KUBELET, tool)
        if isinstance(kubelet := spec.get(name), Map):
            yield from buried(reader, kubelet, (), _LISTS, tool)


def _cluster_wide(
    reader: Reader, tree: Map, roles: Collection[str]
) -> tuple[dict[str, Entry], list[Entry], list[Entry]]:
    spec = reader.read(_ClusterSpec, tree)
    kubelet = spec.kubelet
    taints = list(kubelet.taints)
    if kops.has_control_plane_kubelet(roles):
        kubelet = reader.read(_Kubelet, spec.control_plane_kubelet or spec.master_kubelet)
        taints += kubelet.taints
    return _labels(reader, kubelet), taints, _cloud_labels(reader, spec.cloud_labels)


def _labels(reader: Reader, kubelet: _Kubelet) -> dict[str, Entry]:
    return {entry.key.name: entry for entry in reader.entries(kubelet.node_labels)}


def _cloud_labels(reader: Reader, table: Map) -> list[Entry]:
    """Reads cloudLabels without checking them. The labels in our spelling are checked later."""
    return [Entry(Key(str(k)), str(value), reader.place(table.line_of(k))) for k, value in table.items()]
