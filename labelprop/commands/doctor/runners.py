"""What `doctor` looks for in labelprop's own Deployment or CronJob: whether it has its Secrets, and runs."""

from collections.abc import Iterable, Iterator, Sequence

from labelprop.commands.doctor.installation import Check, fail, not_checked, ok, warn
from labelprop.model.installation import Installation
from labelprop.model.runners import OwnPod, Runner, SecretUse
from labelprop.model.text import count, some

_TIME_TO_START = 120
"""A CronJob's pod counts as stuck once it has been pending for this many seconds.

Its status may give no reason, as when a volume cannot be mounted.
"""


def check_runners(
    runners: Sequence[Runner] | None, installation: Installation, now: float
) -> Iterator[Check]:
    namespace = installation.namespace
    if runners is None:
        yield not_checked(
            "pods", "labelprop's pods and Secret", f"list deployments and cronjobs in {namespace}"
        )
    elif installation.names and not runners:
        missing = f"{namespace} has no Deployment or CronJob named {some(installation.names)}"
        yield warn("pods", f"{missing}. Unless labelprop runs in some other way, install the chart again.")
    for runner in runners or ():
        yield from (_check_secret(secret, installation) for secret in runner.secrets)
        if not runner.replicas:
            state = "suspended" if runner.schedule else "scaled to 0"
            yield warn("pods", f"{runner.name} is {state}, so no pass is made. Undo that when you are done.")
            continue
        if runner.pods is None:
            yield not_checked("pods", f"the pods of {runner.name}", f"list pods in {namespace}")
        elif not runner.schedule:
            yield _check_replicas(runner, runner.pods, installation)
        elif stuck := [pod for pod in runner.pods if _is_stuck(pod, now)]:
            yield _not_ready(runner, stuck, installation)
        if runner.schedule:
            yield _check_last_run(runner, installation)


def _is_stuck(pod: OwnPod, now: float) -> bool:
    return pod.is_pending and (bool(pod.obstacle) or now - pod.created > _TIME_TO_START)


def _check_secret(secret: SecretUse, installation: Installation) -> Check:
    name = f"the Secret {secret.name}"
    if secret.exists is None and installation.config_map:  # Our own pods are not meant to read Secrets.
        return ok("secret", f"not checked: {name}, since labelprop's pods may not get secrets")
    if secret.exists is None:
        return not_checked("secret", name, "get it")
    if not secret.exists:
        fix = "Create it, or name another in the chart's values, such as token.secret."
        return fail("secret", f"{name} does not exist, so labelprop's pods cannot start. {fix}")
    if secret.lacking:
        fix = "Add it, or name another key in the chart's values, such as token.key."
        return fail("secret", f"{name} has nothing under the key {some(secret.lacking)}. {fix}")
    return ok("secret", f"{name} has what the pods read from it")


def _check_replicas(runner: Runner, pods: Sequence[OwnPod], installation: Installation) -> Check:
    if waiting := [pod for pod in pods if not pod.is_ready]:
        return _not_ready(runner, waiting, installation)
    if len(pods) < runner.replicas:
        look = installation.kubectl("-n", runner.name.namespace, "describe", "deployment", runner.name.name)
        cause = f" ({runner.refusal})" if runner.refusal else ""
        return fail(
            "pods", f"{runner.name} has {len(pods)} of {count(runner.replicas, 'pod')}{cause}. See `{look}`."
        )
    return ok("pods", f"{runner.name} has {count(len(pods), 'ready pod')}")


def _not_ready(runner: Runner, pods: Iterable[OwnPod], installation: Installation) -> Check:
    named = {pod.name: f"{pod.name} ({pod.obstacle})" if pod.obstacle else pod.name for pod in pods}
    look = installation.kubectl("-n", runner.name.namespace, "describe", "pod", min(named))
    return fail("pods", f"{runner.name} has pods that are not ready: {some(named.values())}. See `{look}`.")


def _check_last_run(runner: Runner, installation: Installation) -> Check:
    namespace = runner.name.namespace
    if runner.runs is None:
        return not_checked("last run", f"the runs of {runner.name}", f"list jobs in {namespace}")
    if not runner.runs:
        return warn("last run", f"no run of {runner.name} has finished yet. Look again once one is due.")
    last = max(runner.runs)
    if not last.has_failed:
        return ok("last run", f"the Job {last.name} succeeded")
    look = installation.kubectl("-n", namespace, "logs", f"job/{last.name.partition('/')[2]}")
    return fail(
        "last run",
        f"the Job {last.name} failed ({last.cause}). See `{look}`. If it has no log, its pod never started: "
        "check the image and the Secret.",
    )
