"""What `doctor` looks for in the installation: its rights, its admission policy, its memory and its requests."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

from labelprop.hetzner.api import Hetzner
from labelprop.kube.api import Api
from labelprop.kube.installation import admission_policy, may
from labelprop.kube.other_kinds import Served
from labelprop.kube.workloads import KINDS, OPTIONAL_KINDS
from labelprop.model.budget import SLOW_DOWN_AT, Budget, Quota, pages, running_low
from labelprop.model.config import Config, parse_cron
from labelprop.model.errors import ApiFailure, BadInput
from labelprop.model.installation import LEADER_LEASE, MEMORY_LEASE, Installation, Right
from labelprop.model.memory import Memory
from labelprop.model.objects import Fleet
from labelprop.model.policy import Policy, WorkloadMode
from labelprop.model.text import count, format_duration, quote, some
from labelprop.model.workloads import WorkloadName
from labelprop.planning.snapshot import Snapshot

_LEASE_VERBS = ("get", "create", "update")
_GRANT_IT = "Grant it in the role; the chart does so for you."


class Check(NamedTuple):
    """One line of `doctor`'s output."""

    name: str
    result: Literal["ok", "warn", "fail"]
    message: str


def ok(name: str, message: str) -> Check:
    return Check(name, "ok", message)


def warn(name: str, message: str) -> Check:
    return Check(name, "warn", message)


def fail(name: str, message: str) -> Check:
    return Check(name, "fail", message)


def not_checked(name: str, what: str, right: str) -> Check:
    return warn(name, f"not checked: {what}, since this user may not {right}.")


def check_rights(api: Api, installation: Installation, config: Config, served: Served) -> Iterator[Check]:
    """Checks the rights of whoever runs `doctor`."""
    rights = _rights_of_a_pass(config, installation) + _rights_of_run(installation)
    return _check_rights(partial(may, api), rights, config.policy, served)


def check_accounts(
    api: Api, installation: Installation, config: Config, own: Collection[WorkloadName], served: Served
) -> Iterator[Check]:
    """The installed pods may lack a right that the user has. `own` are our Deployment or CronJob."""
    if installation.config_map:  # This is one of those pods, so its rights have been checked.
        return
    verb, resource = (
        ("create", "subjectaccessreviews") if installation.accounts else ("list", "clusterrolebindings")
    )
    if not may(api, verb, Right(resource, (verb,))):
        yield warn(
            "rights",
            f"the installed service account was not checked, since this user may not {verb} {resource}. "
            "Run `doctor` as an administrator, or in labelprop's pod.",
        )
        return
    rights = _rights_of_a_pass(config, installation)
    if any(workload.kind == "Deployment" for workload in own):
        rights += [
            Right("configmaps", ("get",), "", name, installation.namespace) for name in installation.names
        ]
        rights += [right._replace(without_it="") for right in _rights_of_run(installation)]
    for name in installation.accounts:
        account = f"{installation.namespace}/{name}"
        checks = _check_rights(partial(may, api, account=account), rights, config.policy, served)
        if not (faults := [check for check in checks if check.result != "ok"]):
            yield ok("rights", f"the service account {account} has every right that it needs")
        for fault in faults:  # While nothing runs under the account, a missing right is only a warning.
            yield Check(
                "rights", fault.result if own else "warn", f"the service account {account} {fault.message}"
            )


def _rights_of_a_pass(config: Config, installation: Installation) -> list[Right]:
    return [
        Right("nodes", ("get", "list", "patch")),
        Right("services", ("list", "patch") if config.follow_targets else ("list",)),
        Right("events", ("create", "patch")),
        Right("leases", _LEASE_VERBS, "", MEMORY_LEASE, installation.namespace),
    ]


def _rights_of_run(installation: Installation) -> list[Right]:
    elects = "only `run --leader-elect` needs this"
    return [
        Right("nodes", ("watch",), "only `run` needs this"),
        Right("services", ("watch",), "only `run` needs this"),
        Right("leases", _LEASE_VERBS, elects, LEADER_LEASE, installation.namespace),
    ]


def _check_rights(
    has: Callable[[str, Right], bool], rights: Sequence[Right], policy: Policy, served: Served
) -> Iterator[Check]:
    for right in rights:
        if not (denied := ", ".join(verb for verb in right.verbs if not has(verb, right))):
            yield ok("rights", f"may {', '.join(right.verbs)} {right}")
        elif right.without_it:
            yield warn("rights", f"may not {denied} {right}: {right.without_it}. {_GRANT_IT}")
        else:
            yield fail("rights", f"may not {denied} {right}. {_GRANT_IT}")
    if policy.workloads is WorkloadMode.IGNORE:
        yield ok("workloads", "not looked at, since policy.workloads is ignore")
    else:
        yield from _check_workload_rights(has, policy, served)


def _check_workload_rights(
    has: Callable[[str, Right], bool], policy: Policy, served: Served
) -> Iterator[Check]:
    def unlistable(resources: Iterable[str]) -> str:
        return ", ".join(name for name in resources if not has("list", Right(name, ("list",))))

    denied = unlistable(plural for kind, (plural, _) in KINDS.items() if kind not in OPTIONAL_KINDS)
    if denied and policy.holds_harm:
        yield fail(
            "workloads", f"may not list {denied}, so changes that could harm a workload wait. {_GRANT_IT}"
        )
    elif denied:
        yield warn("workloads", f"may not list {denied}, so no plan says what it does to pods. {_GRANT_IT}")
    elif policy.holds_harm:
        yield ok("workloads", "a change that would harm one is held")
    else:
        yield ok("workloads", "harm is only reported, since policy.workloads is warn")
    if denied:  # Then no workload is read, so the optional kinds do not matter.
        return

    of_programs = sorted(kind.resource for kind, _ in served.kinds)
    if left_out := unlistable([*(KINDS[kind][0] for kind in OPTIONAL_KINDS), *of_programs]):
        yield warn("workloads", f"may not list {left_out}, so plans leave those out. {_GRANT_IT}")
    elif of_programs:
        yield ok("workloads", f"plans also look at {', '.join(of_programs)}")


def check_served(served: Served) -> Iterator[Check]:
    for what, why in served.unreadable.items():
        yield warn("workloads", f"plans leave out {what}: {why}")


def check_policy(api: Api, installation: Installation) -> Iterator[Check]:
    def is_matched(account: str, conditions: Sequence[str]) -> bool:
        in_any_namespace = f".endsWith(':{account}')"
        in_this_one = f"'system:serviceaccount:{installation.namespace}:{account}'"
        return all(in_any_namespace in condition or in_this_one in condition for condition in conditions)

    if not installation.names:
        return
    accounts = some(installation.accounts)
    loose = "labelprop's service account can change anything in a Node's spec, and so cordon it"
    if (policy := admission_policy(api, installation.names[0])) is None:
        yield ok("admission", "not checked, since this user may not read admission policies")
    elif not policy.exists:
        yield warn("admission", f"there is no policy {policy.name}, so {loose}. Set admissionPolicy.enabled.")
    elif policy.denies and all(is_matched(account, policy.conditions) for account in installation.accounts):
        yield ok("admission", f"the policy {policy.name} confines the account {accounts}")
    else:
        yield fail(
            "admission",
            f"the policy {policy.name} does not apply to the account {accounts} in {installation.namespace}, so "
            f"{loose}. Install the current chart or manifests, without kustomize's namePrefix.",
        )


def check_memory(seen: Snapshot, lock_fault: str) -> Check:
    if fault := lock_fault or seen.memory.fault:
        return fail("memory", fault)
    lately = count(len(seen.memory.removals), "Node")
    return ok("memory", f"the Lease {seen.installation.memory}; {lately} lost a key in the last ten minutes")


def check_leader_config(memory: Memory, installed: Config) -> Iterator[Check]:
    if memory.config not in ("", installed.digest):
        yield warn(
            "leader",
            "the controller does not run with the installed config, so it may undo what commands do. Look for "
            "BadConfig in its log, or restart it.",
        )


def check_hetzner(
    cloud: Hetzner, seen: Snapshot | None, config: Config | None, cron_job: str | None
) -> Iterator[Check]:
    """`cron_job` is the schedule of the installed CronJob, if that is what runs here."""
    try:
        fleet = seen.fleet if seen else Fleet(cloud.servers((config or Config()).server_selector))
    except ApiFailure as failure:
        fleet = Fleet(failure=str(failure))
    if fleet.failure:
        yield fail("token", fleet.failure)
    else:
        yield ok("token", f"Hetzner lists {count(len(fleet.servers), 'server')}")
        if config:
            yield _check_budget(
                pages(len(fleet.servers)), Budget.of(config.budget, cloud.quota), config, cron_job
            )
    if cloud.quota:
        yield _check_quota(cloud.quota)


def _check_quota(quota: Quota) -> Check:
    if quota.above_reserve < 0:
        return fail("request limit", str(running_low(quota)))
    message = f"{quota.remaining} of {quota.limit} hourly requests left"
    if quota.remaining < quota.limit * SLOW_DOWN_AT:
        return warn("request limit", f"{message}, so passes slow down. Find what spends them.")
    return ok("request limit", message)


def _check_budget(cost: int, budget: Budget, config: Config, cron_job: str | None) -> Check:
    price = f"a pass costs {count(cost, 'request')}"
    share = f"our {budget.hourly} an hour"
    if cron_job and (runs := _runs_in_an_hour(cron_job)):
        message = f"{price}, and the CronJob's schedule {quote(cron_job)} spends {runs * cost}"
        if runs * cost <= budget.hourly:
            return ok("budget", f"{message} of {share}")
        fix = "`sync` does not pace itself. Lengthen cronjob.schedule, raise hetzner.budget, or run the controller."
        return warn("budget", f"{message}, which is more than {share}. {fix}")
    asked = config.schedule.seconds
    message = f"{price}, and one every {format_duration(asked)}"
    if (interval := budget.pace(cost, asked).interval) <= asked:
        return ok("budget", f"{message} fits {share}")
    fix = (
        f"`run` stretches it to {format_duration(interval)}. Lengthen the schedule, or raise hetzner.budget."
    )
    return warn("budget", f"{message} does not fit {share}: {fix}")


def _runs_in_an_hour(schedule: str) -> int | None:
    try:
        return len(parse_cron(schedule.replace("?", "*")).minutes)
    except BadInput:
        return None
