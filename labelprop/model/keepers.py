"""The keys that other programs are known to set by themselves."""

from functools import lru_cache

from labelprop.model.policy import matches_any

KEPT_BY = {
    # Each sets these keys by itself, and would fight us over a value that we had frozen.
    "kops": ("kops.k8s.io/*", "*.kops.k8s.io/*"),
    "node-feature-discovery": (
        "feature.node.kubernetes.io/*",
        "*.feature.node.kubernetes.io/*",
        "profile.node.kubernetes.io/*",
        "*.profile.node.kubernetes.io/*",
        "nfd.node.kubernetes.io/*",
    ),
    "NVIDIA's GPU operator": (
        "nvidia.com/gpu.*",
        "nvidia.com/gpu-*",
        "nvidia.com/*.state",
        "nvidia.com/cuda*",
        "nvidia.com/gfd.*",
        "nvidia.com/mig*",
        "nvidia.com/mps.*",
        "nvidia.com/vgpu.*",
    ),
    "Cluster API": ("cluster.x-k8s.io/*", "*.cluster.x-k8s.io/*"),
    "Karpenter": ("karpenter.sh/*",),
    "k3s or RKE2": (
        "k3s.io/*",
        "egress.k3s.io/*",
        "rke2.io/*",
        "*.rke2.io/*",
        "*.rke2.cattle.io/*",
        "rke.cattle.io/*",
        "p2p.k3s.cattle.io/*",
        "node-role.kubernetes.io/etcd",
    ),
    "kured": ("kured", "rebooting", "kured.dev/*", "weave.works/kured*"),
    "system-upgrade-controller": ("plan.upgrade.cattle.io/*",),
    "Talos": ("*.talos.dev/*",),
    "Flatcar's update operator": ("flatcar-linux-update.v1.flatcar-linux.net/*",),
    "KubeVirt": (
        "kubevirt.io/schedulable",
        "kubevirt.io/cpumanager",
        "kubevirt.io/ksm-*",
        "*.node.kubevirt.io/*",
    ),
    "a storage driver": (
        "csi.hetzner.cloud/*",
        "openebs.io/nodename",
        "openebs.io/nodeid",
        "topology.*.csi/*",
        "topology.*.csi.*/*",
    ),
}
_SET_BY_PEOPLE = ("nvidia.com/mig.config", "nvidia.com/gpu.workload.config")
"""The patterns above match these, but they are how people tell the GPU operator what to do with a Node."""


@lru_cache(maxsize=4096)
def keeper_of(name: str) -> str | None:
    if name in _SET_BY_PEOPLE:
        return None
    return next((keeper for keeper, patterns in KEPT_BY.items() if matches_any(name, patterns)), None)
