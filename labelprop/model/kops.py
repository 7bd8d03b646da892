"""The labels that kops writes on servers, and which of them it depends on."""

from collections.abc import Collection, Mapping

from labelprop.model.keys import EXCLUDE, Key, excludes

PREFIX = "node-label.kops.k8s.io."
CLUSTER = "kops.k8s.io/cluster"
INSTANCE_GROUP = "kops.k8s.io/instance-group"
PKI = "kops.k8s.io/kops-controller-pki"
CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
CONTROL_PLANE_ROLES = ("ControlPlane", "Master")
COMPONENT_ROLES = {
    "Etcd": "node-role.kubernetes.io/etcd",
    "Scheduler": "node-role.kubernetes.io/scheduler",
    "KubeControllerManager": "node-role.kubernetes.io/kube-controller-manager",
}
"""The roles that run one part of the control plane, each with its Node label."""

_WORKER = "node-role.kubernetes.io/node"
_API_SERVER = "node-role.kubernetes.io/api-server"
_ROLE_LABELS = frozenset({*CONTROL_PLANE_LABELS, _WORKER, _API_SERVER})
_LABELS_BY_ROLE = {
    **dict.fromkeys(CONTROL_PLANE_ROLES, (CONTROL_PLANE_LABELS[0], PKI, EXCLUDE.name)),
    "Node": (_WORKER,),
    "APIServer": (_API_SERVER,),
    **{role: (label,) for role, label in COMPONENT_ROLES.items()},
    "Bastion": (),
}
ROLES = tuple(_LABELS_BY_ROLE)


def is_control_plane(server_labels: Mapping[str, str]) -> bool:
    return server_labels.get("kops.k8s.io/instance-role") in CONTROL_PLANE_ROLES or any(
        PREFIX + name in server_labels for name in CONTROL_PLANE_LABELS
    )


def depends_on(key: Key, *, control_plane: bool) -> bool:
    """Whether kops, when it spells this key, does so for its own sake."""
    if key == EXCLUDE:
        return control_plane
    return key.name in _ROLE_LABELS or key.name.startswith(("kops.k8s.io/", "node-role.kops.k8s.io/"))


def label_against_exclusion(server_labels: Mapping[str, str]) -> str | None:
    """The server label, if there is one, by which kops-controller would undo an exclusion within seconds."""
    value = server_labels.get(PREFIX + EXCLUDE.name, "")
    return None if excludes(value) else f"{PREFIX}{EXCLUDE.name}={value}"


def refusal(key: Key, server_labels: Mapping[str, str]) -> str | None:
    """Why not to set a label that kops-controller would take off again, as a role that the Node should not have."""
    is_kops = CLUSTER in server_labels or INSTANCE_GROUP in server_labels
    if is_kops and not key.effect and key.name in _ROLE_LABELS and PREFIX + key.name not in server_labels:
        return f"{key} is one of kops's roles, so kops-controller would remove it again. Choose another key."
    return None


def role_labels(role: str) -> tuple[str, ...]:
    """The Node labels that kops gives an instance group for one of its roles."""
    return _LABELS_BY_ROLE.get(role, ())


def has_control_plane_kubelet(roles: Collection[str]) -> bool:
    """Whether a group starts from the Cluster's `controlPlaneKubelet`."""
    return any(role in CONTROL_PLANE_ROLES or role in COMPONENT_ROLES for role in roles)
