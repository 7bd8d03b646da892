"""`doctor`: runs every check that the ones before it leave possible, and writes nothing."""

from collections.abc import Iterator

from typer import Exit

from labelprop.cli.connection import Connection, connect_hetzner, connected
from labelprop.cli.options import Output
from labelprop.cli.output import show, show_json, styled
from labelprop.commands.doctor.cluster import check_cluster, check_keys_without_config
from labelprop.commands.doctor.installation import (
    Check,
    check_accounts,
    check_hetzner,
    check_leader_config,
    check_memory,
    check_policy,
    check_rights,
    check_served,
    fail,
    ok,
    warn,
)
from labelprop.commands.doctor.placement import check_own_pod, check_placement
from labelprop.commands.doctor.runners import check_runners
from labelprop.commands.status import survey
from labelprop.kube.other_kinds import Served
from labelprop.kube.runners import read_runners
from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.errors import ApiFailure, BadInput, Failure
from labelprop.model.objects import Fleet
from labelprop.model.policy import WorkloadMode
from labelprop.model.problems import on_one_line
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.reconcile.world import World

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_UNUSABLE = Config(digest="unusable")
"""Stands for an installed config that does not parse. No controller runs with it, so no digest may match it."""


@connected
def doctor(connection: Connection, output: Output = "text") -> None:
    """Check the config, token, access rights, pods and matching.

    Each failure comes with its fix. It writes nothing, and exits 1 when a check fails.

    \b
    Examples:
      labelprop doctor
      kubectl -n kube-system exec deploy/labelprop -- labelprop doctor
    """
    checks = []
    for check in _examine(connection):
        checks.append(check)
        if output == "text":
            result = styled(f"{check.result:4}", _COLOURS[check.result])
            show([f"{result}  {check.name:14}  {styled(on_one_line(check.message))}"])
    if output == "json":
        show_json({"checks": [check._asdict() for check in checks]})
    raise Exit(1 if any(check.result == "fail" for check in checks) else 0)


def _examine(connection: Connection) -> Iterator[Check]:
    installation = None
    unreachable = []
    try:
        installation = connection.cluster.installation()
        yield ok("namespace", f"{installation.namespace} ({installation.found_by})")
    except Failure as failure:
        unreachable = [fail("cluster", str(failure))]

    config = None
    try:
        config, check = _check_config(connection, compare=bool(installation and not installation.config_map))
        yield check
    except Failure as failure:
        yield from (fail("config", message) for message in failure.messages)

    cloud = None
    no_token = ""
    try:
        cloud = connect_hetzner()
    except Failure as failure:
        no_token = str(failure)

    seen = None
    cron_job = None
    try:
        if installation:
            api = connection.api
            installed, is_known = _installed_config(connection)
            runners = read_runners(api, installation)
            own = {runner.name: runner.template for runner in runners or ()}
            cron_job = next((r.schedule for r in runners or () if r.schedule and r.replicas), None)
            served = Served(api)
            yield from check_rights(api, installation, config or Config(), served)
            if (config or Config()).policy.workloads is not WorkloadMode.IGNORE:
                yield from check_served(served)
            yield from check_policy(api, installation)
            # The pods go by the installed config, which may need other rights than the given one.
            of_pods = config if installed is None or installed is _UNUSABLE else installed
            yield from check_accounts(api, installation, of_pods or Config(), own, served)
            yield from check_runners(runners, installation, api.now())
        if installation and (usable := config):  # Under the wrong config, the rest would mislead.
            cluster = connection.cluster
            world = World(cluster, Spending(cloud), lambda: usable, Lock(cluster), dry_run=True)
            seen = world.read() if cloud else world.read_cluster(Fleet(failure=no_token, listed=False))
    except Failure as failure:
        unreachable = [fail("cluster", str(failure))]

    yield from check_hetzner(cloud, seen, config, cron_job) if cloud else [fail("token", no_token)]
    yield from unreachable
    if seen:
        yield check_memory(seen, str(world.lock.fault or ""))
        if is_known and not (installed or seen.config).exists:
            yield from check_keys_without_config(seen)
        if installed and not cron_job:
            yield from check_leader_config(seen.memory, installed)
        plan, seen = survey(world, seen)
        yield from check_cluster(seen, plan)
        yield from check_own_pod(own, seen)
        if seen.config.policy.workloads is not WorkloadMode.IGNORE:
            yield from check_placement(seen.workloads or world.read_workloads(), seen)


def _check_config(connection: Connection, *, compare: bool) -> tuple[Config, Check]:
    """With `compare`, the installed config is looked at too."""
    given = connection.given
    if not compare:
        return given, ok("config", "the one given" if given.exists else "none")
    config, origin, is_notable, _ = connection.choose(given, writes=False)
    is_odd = is_notable and (config is given or config.is_proposed)
    return config, (warn if is_odd else ok)("config", origin)


def _installed_config(connection: Connection) -> tuple[Config | None, bool]:
    """The installed config, and whether we could look for it.

    The config is None if there is no ConfigMap, or if `doctor` runs in one of labelprop's own pods.
    """
    try:
        config, place = (NO_CONFIG, "") if connection.config_map else connection.installed_config()
    except ApiFailure:
        return None, False
    except BadInput:
        return _UNUSABLE, True
    return config if place else None, True
