"""`doctor`: runs every check that the ones before it leave possible, and writes nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from typer import Exit

from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.installed_config import ParseConfig, choose_config
from labelprop.cli.options import Output
from labelprop.cli.output import show, show_json, styled
from labelprop.commands.doctor.cluster import check_cluster
from labelprop.commands.doctor.installation import (
    ASK_ABOUT_OTHERS,
    LIST_BINDINGS,
    Check,
    Result,
    account_not_checked,
    account_rights,
    check_account,
    check_budget,
    check_leader_config,
    check_memory,
    check_policy,
    check_quota,
    check_right,
    needed_rights,
)
from labelprop.commands.doctor.workloads import (
    WORKLOAD_RIGHTS,
    check_approvals,
    check_own_pod,
    check_placement,
    check_workload_rule,
)
from labelprop.commands.status import survey
from labelprop.files.config import parse_config
from labelprop.hetzner.api import Hetzner
from labelprop.kube.cluster import Cluster
from labelprop.kube.inspector import Inspector
from labelprop.model.config import Config
from labelprop.model.installation import Installation, Right
from labelprop.model.objects import Fleet
from labelprop.model.policy import Policy, WorkloadMode
from labelprop.model.problems import ApiFailure, BadInput, Failure, on_one_line
from labelprop.model.text import count
from labelprop.model.workloads import Workload
from labelprop.planning.snapshot import Snapshot
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.reconcile.world import World

_COLOURS = {Result.OK: "green", Result.WARN: "yellow", Result.FAIL: "red"}


@connected
def doctor(
    output: Output = "text",
    *,
    connection: Connection,
) -> None:
    """Check the config, token, access rights and matching.

    Each failure comes with its fix. It writes nothing, and exits 1 when a check fails.

    \b
    Examples:
      labelprop doctor
      kubectl -n kube-system exec deploy/labelprop -- labelprop doctor
    """
    checks = []
    for check in examine(
        connection.given_config,
        connect_hetzner,
        lambda: (connection.cluster, Inspector(connection.api)),
        None if connection.config_map else parse_config,
    ):
        checks.append(check)
        if output == "text":
            result = styled(f"{check.result:4}", _COLOURS[check.result])
            show([f"{result}  {check.name:14}  {styled(on_one_line(check.message))}"])
    if output == "json":
        show_json({"checks": [asdict(check) for check in checks]})
    raise Exit(1 if any(check.result is Result.FAIL for check in checks) else 0)


def examine(
    load_config: Callable[[], Config],
    connect_cloud: Callable[[], Hetzner],
    connect_cluster: Callable[[], tuple[Cluster, Inspector]],
    parse_config: ParseConfig | None = None,
) -> Iterator[Check]:
    """With `parse_config`, the installed config is looked at too."""
    connection = None
    unreachable = []
    try:
        cluster, inspector = connect_cluster()
        installation = cluster.installation()
        connection = (cluster, inspector)
        yield Check("namespace", Result.OK, f"{installation.namespace} ({installation.found_by})")
    except Failure as failure:
        unreachable = [Check("cluster", Result.FAIL, str(failure))]

    config = None
    try:
        config, check = _check_config(load_config(), connection and connection[0], parse_config)
        yield check
    except Failure as error:
        messages = error.messages if isinstance(error, BadInput) else [str(error)]
        yield from (Check("config", Result.FAIL, message) for message in messages)

    cloud = None
    no_token = ""
    try:
        cloud = connect_cloud()
    except Failure as failure:
        no_token = str(failure)

    seen = None
    cron_job = None
    own = []
    try:
        if connection:
            yield from _check_installation(inspector, installation, config or Config())
            cron_job = inspector.cron_schedule(installation)
            own = list(inspector.own_workloads(installation))
            pods_config = _config_of_the_pods(cluster, parse_config) or config or Config()
            yield from _check_accounts(inspector, installation, pods_config, own)
        if connection and config:  # Under the wrong config, the rest would mislead.
            usable = config
            world = World(cluster, Spending(cloud), lambda: usable, Lock(cluster), dry_run=True)
            seen = world.read() if cloud else world.read_cluster(Fleet(failure=no_token, listed=False))
    except Failure as failure:
        unreachable = [Check("cluster", Result.FAIL, str(failure))]

    if cloud:
        yield from _check_hetzner(cloud, seen, config, cron_job)
    else:
        yield Check("token", Result.FAIL, no_token)
    yield from unreachable
    if seen:
        yield check_memory(seen.memory, installation, world.lock.fault)
        if parse_config and not cron_job:
            yield from check_leader_config(seen.memory, _installed_digest(cluster, parse_config))
        plan, seen = survey(world, seen)
        yield from check_cluster(seen, plan)
        yield from check_approvals(seen.config.policy, seen.now)
        yield from check_own_pod(own, seen)
        if seen.config.policy.workloads is not WorkloadMode.IGNORE:
            workloads = seen.workloads or world.read_workloads()
            if not workloads.failure:  # The check of our rights speaks of that.
                yield check_placement(workloads.all, seen)


def _check_config(given: Config, cluster: Cluster | None, parse: ParseConfig | None) -> tuple[Config, Check]:
    if not (cluster and parse):
        return given, Check("config", Result.OK, "the one given" if given.given else "none")
    config, origin, is_notable, _ = choose_config(cluster, given, parse)
    return config, Check(
        "config", Result.WARN if is_notable and (config is given or config.is_proposed) else Result.OK, origin
    )


def _installed_digest(cluster: Cluster, parse: ParseConfig) -> str | None:
    """None when there is none, or we may not read it. One that does not parse has a digest that nothing matches."""
    try:
        found = cluster.installed_config()
        return found and parse(found[1], found[0]).digest
    except ApiFailure:
        return None
    except BadInput:
        return "unusable"


def _config_of_the_pods(cluster: Cluster, parse: ParseConfig | None) -> Config | None:
    """The installed one, if we can use it. A config that was given may differ, and need other rights."""
    with suppress(ApiFailure, BadInput):
        if parse and (found := cluster.installed_config()):
            place, text = found
            return parse(text, place)
    return None


def _check_installation(inspector: Inspector, installation: Installation, config: Config) -> Iterator[Check]:
    yield from _check_rights(inspector.may, needed_rights(config, installation), config.policy)
    if installation.names:
        yield check_policy(inspector.admission_policy(installation), installation)


def _check_accounts(
    inspector: Inspector, installation: Installation, config: Config, own: Sequence[Workload]
) -> Iterator[Check]:
    """The pods may lack a right that the user has."""
    if installation.config_map:  # This is one of the pods, so its rights have been checked.
        return
    if not installation.accounts:
        if not inspector.may("list", LIST_BINDINGS):
            yield account_not_checked(LIST_BINDINGS)
        return
    if not inspector.may("create", ASK_ABOUT_OTHERS):
        yield account_not_checked(ASK_ABOUT_OTHERS)
        return
    is_controller = any(workload.name.kind == "Deployment" for workload in own)
    rights = account_rights(config, installation, is_controller=is_controller)
    for account in installation.accounts:
        may = partial(inspector.account_may, installation.namespace, account)
        checks = list(_check_rights(may, rights, config.policy))
        yield from check_account(f"{installation.namespace}/{account}", checks, is_in_use=bool(own))


def _check_rights(
    may: Callable[[str, Right], bool], rights: Sequence[Right], policy: Policy
) -> Iterator[Check]:
    for right in rights:
        yield check_right(right, [verb for verb in right.verbs if not may(verb, right)])
    yield check_workload_rule(policy, [right for right in WORKLOAD_RIGHTS if not may("list", right)])


def _check_hetzner(
    cloud: Hetzner, seen: Snapshot | None, config: Config | None, cron_job: str | None
) -> Iterator[Check]:
    try:
        if seen:
            servers = seen.fleet.servers
            failure = seen.fleet.failure
        else:
            servers = cloud.servers((config or Config()).server_selector)
            failure = ""
    except ApiFailure as error:
        failure = str(error)
    if failure:
        yield Check("token", Result.FAIL, failure)
    else:
        yield Check("token", Result.OK, f"Hetzner lists {count(len(servers), 'server')}")
        if config:
            yield check_budget(len(servers), cloud.quota, config, cron_job)
    if cloud.quota:
        yield check_quota(cloud.quota)
