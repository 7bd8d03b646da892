"""What runs labelprop in a cluster, and how that is going."""

from collections.abc import Sequence
from typing import NamedTuple

from labelprop.model.workloads import PodSpec, WorkloadName


class SecretUse(NamedTuple):
    name: str
    exists: bool | None
    """None when we may not look."""
    lacking: tuple[str, ...]
    """The keys that the pod needs, and that are missing or empty."""


class OwnPod(NamedTuple):
    name: str
    created: float
    is_pending: bool
    is_ready: bool
    obstacle: str
    """Kubernetes' reason why it does not start, such as ImagePullBackOff."""


class Run(NamedTuple):
    """A Job that has finished."""

    created: float
    name: str
    has_failed: bool
    cause: str


class Runner(NamedTuple):
    """labelprop's Deployment or CronJob. `pods` and `runs` are None when we may not list them."""

    name: WorkloadName
    template: PodSpec
    replicas: int
    """A CronJob has 1, or 0 while it is suspended."""
    schedule: str
    """Empty for a Deployment."""
    refusal: str
    """Why Kubernetes does not create its pods, if it has said."""
    secrets: tuple[SecretUse, ...]
    pods: Sequence[OwnPod] | None
    runs: Sequence[Run] | None
