"""Where labelprop is installed in a cluster. Every process that talks to it shares a config and a memory."""

import shlex
from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_NAMESPACE = "kube-system"
NAME_LABEL = "app.kubernetes.io/name"
DEFAULT_NAME = "labelprop"
CONFIG_KEY = "labelprop.yaml"
MEMORY_LEASE = "labelprop-state"
LEADER_LEASE = "labelprop"


@dataclass(frozen=True, slots=True)
class Installation:
    namespace: str = DEFAULT_NAMESPACE
    names: tuple[str, ...] = ()
    """The names of its ClusterRoleBindings, if we could see any. The chart gives its other objects the same name."""
    accounts: tuple[str, ...] = ()
    """The service accounts that they bind."""
    found_by: str = "the default"
    kubectl_flags: tuple[str, ...] = ()
    """The --kubeconfig and --context that this process was given."""
    config_flags: tuple[str, ...] = ()
    config_map: str = ""
    """The ConfigMap that this pod's config file is a copy of, if the chart has told us."""

    @property
    def memory(self) -> str:
        return f"{self.namespace}/{MEMORY_LEASE}"

    @property
    def delete_memory(self) -> str:
        return self.kubectl("-n", self.namespace, "delete", "lease", MEMORY_LEASE)

    def labelprop(self, *words: str) -> str:
        """A command to paste. It reaches this cluster and installation, and not whichever is the default."""
        namespace = () if self.namespace == DEFAULT_NAMESPACE else ("--namespace", self.namespace)
        return shlex.join(["labelprop", *words, *self.kubectl_flags, *namespace, *self.config_flags])

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *self.kubectl_flags, *words])


class Right(NamedTuple):
    resource: str
    verbs: tuple[str, ...]
    without_it: str = ""
    """For an optional right: what does not work without it."""
    name: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.resource} ({self.namespace}/{self.name})" if self.name else self.resource


class AdmissionPolicy(NamedTuple):
    name: str
    exists: bool
    denies: bool
    """Whether a binding puts it in force."""
    conditions: tuple[str, ...]
