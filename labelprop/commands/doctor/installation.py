"""What `doctor` looks for in the installation: its rights, its share of requests, and its admission policy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from labelprop.model.budget import SLOW_DOWN_AT, Budget, Quota, pages, running_low
from labelprop.model.config import Config
from labelprop.model.installation import MEMORY_LEASE, AdmissionPolicy, Installation, Right
from labelprop.model.memory import Memory
from labelprop.model.objects import LEASE_NAME
from labelprop.model.problems import BadInput
from labelprop.model.schedule import format_duration, parse_cron
from labelprop.model.text import count, quote, some


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    result: Result
    message: str


LIST_BINDINGS = Right("clusterrolebindings", ("list",))
ASK_ABOUT_OTHERS = Right("subjectaccessreviews", ("create",))

_LEASE_VERBS = ("get", "create", "update")


def needed_rights(config: Config, installation: Installation) -> list[Right]:
    """Those of whoever runs `doctor`."""
    return _rights_of_a_pass(config, installation) + _rights_of_run(installation)


def account_rights(config: Config, installation: Installation, *, is_controller: bool) -> list[Right]:
    """Those of the installed pods, apart from reading workloads."""
    rights = _rights_of_a_pass(config, installation)
    if is_controller:
        rights += [
            Right("configmaps", ("get",), "", name, installation.namespace) for name in installation.names
        ]
        rights += [right._replace(without_it="") for right in _rights_of_run(installation)]
    return rights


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
        Right("leases", _LEASE_VERBS, elects, LEASE_NAME, installation.namespace),
    ]


def check_right(right: Right, denied: Sequence[str]) -> Check:
    if not denied:
        return Check("rights", Result.OK, f"may {', '.join(right.verbs)} {right}")
    loss = f": {right.without_it}" if right.without_it else ""
    message = f"may not {', '.join(denied)} {right}{loss}. Grant it in the role; the chart does so for you."
    return Check("rights", Result.WARN if right.without_it else Result.FAIL, message)


def check_account(account: str, checks: Sequence[Check], *, is_in_use: bool) -> Iterator[Check]:
    """`checks` are of the account's rights. Without a Deployment or CronJob that uses it, no lack is a failure."""
    who = f"the service account {account}"
    faults = [check for check in checks if check.result is not Result.OK]
    if not faults:
        yield Check("rights", Result.OK, f"{who} has every right that it needs")
    for fault in faults:
        yield Check("rights", fault.result if is_in_use else Result.WARN, f"{who} {fault.message}")


def account_not_checked(lacking: Right) -> Check:
    message = (
        f"the installed service account was not checked, since this user may not {', '.join(lacking.verbs)} "
        f"{lacking}. Run `doctor` as an administrator, or in labelprop's pod."
    )
    return Check("rights", Result.WARN, message)


def check_memory(memory: Memory, installation: Installation, lock_fault: str) -> Check:
    if fault := lock_fault or memory.fault:
        return Check("memory", Result.FAIL, fault)
    lately = count(len(memory.removals), "Node")
    return Check(
        "memory", Result.OK, f"the Lease {installation.memory}; {lately} lost a key in the last ten minutes"
    )


def check_leader_config(memory: Memory, installed_digest: str | None) -> Iterator[Check]:
    if memory.config and installed_digest not in (None, memory.config):
        message = (
            "the controller does not run with the installed config, so it may undo what commands do. Look for "
            "BadConfig in its log, or restart it."
        )
        yield Check("leader", Result.WARN, message)


def check_policy(policy: AdmissionPolicy | None, installation: Installation) -> Check:
    def is_matched(account: str, conditions: Sequence[str]) -> bool:
        in_any_namespace = f".endsWith(':{account}')"
        in_this_one = f"'system:serviceaccount:{installation.namespace}:{account}'"
        return all(in_any_namespace in condition or in_this_one in condition for condition in conditions)

    if policy is None:
        return Check("admission", Result.OK, "not checked, since this user may not read admission policies")
    loose = "labelprop's service account can change anything in a Node's spec, and so cordon it"
    if not policy.exists:
        return Check(
            "admission",
            Result.WARN,
            f"there is no policy {policy.name}, so {loose}. Set admissionPolicy.enabled.",
        )
    if policy.denies and all(is_matched(account, policy.conditions) for account in installation.accounts):
        return Check(
            "admission",
            Result.OK,
            f"the policy {policy.name} confines the account {some(installation.accounts)}",
        )
    message = (
        f"the policy {policy.name} does not apply to the account {some(installation.accounts)} in "
        f"{installation.namespace}, so {loose}. Install the current chart or manifests, without kustomize's namePrefix."
    )
    return Check("admission", Result.FAIL, message)


def check_quota(quota: Quota) -> Check:
    if quota.above_reserve < 0:
        return Check("request limit", Result.FAIL, str(running_low(quota)))
    message = f"{quota.remaining} of {quota.limit} hourly requests left"
    if quota.remaining < quota.limit * SLOW_DOWN_AT:
        return Check("request limit", Result.WARN, f"{message}, so passes slow down. Find what spends them.")
    return Check("request limit", Result.OK, message)


def check_budget(servers: int, quota: Quota | None, config: Config, cron_job: str | None = None) -> Check:
    """`cron_job` is the schedule of the installed CronJob, if that is what runs here."""
    cost = pages(servers)
    budget = Budget.of(config.budget, quota)
    price = f"a pass costs {count(cost, 'request')}"
    share = f"our {budget.hourly} an hour"
    if cron_job and (runs := _runs_in_an_hour(cron_job)):
        message = f"{price}, and the CronJob's schedule {quote(cron_job)} spends {runs * cost}"
        if runs * cost <= budget.hourly:
            return Check("budget", Result.OK, f"{message} of {share}")
        fix = "`sync` does not pace itself. Lengthen cronjob.schedule, raise hetzner.budget, or run the controller."
        return Check("budget", Result.WARN, f"{message}, which is more than {share}. {fix}")
    asked = config.schedule.seconds
    message = f"{price}, and one every {format_duration(asked)}"
    interval = budget.pace(cost, asked).interval
    if interval <= asked:
        return Check("budget", Result.OK, f"{message} fits {share}")
    fix = (
        f"`run` stretches it to {format_duration(interval)}. Lengthen the schedule, or raise hetzner.budget."
    )
    return Check("budget", Result.WARN, f"{message} does not fit {share}: {fix}")


def _runs_in_an_hour(schedule: str) -> int | None:
    try:
        return len(parse_cron(schedule.replace("?", "*")).minutes)
    except BadInput:
        return None
