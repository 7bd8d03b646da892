"""The options of every command that talks to the cluster, and the cluster, config and project that they name."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, wraps
from pathlib import Path
from typing import Any, NamedTuple

from loguru import logger

from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Namespace, Verbose, load_config
from labelprop.cli.output import progress_bars, start_logging
from labelprop.files.config import parse_config, read_config
from labelprop.hetzner.api import Hetzner
from labelprop.hetzner.token import find_project
from labelprop.kube.api import Api
from labelprop.kube.cluster import Cluster
from labelprop.kube.installation import find_installation, read_installed_config
from labelprop.kube.login import Session
from labelprop.model.config import Config
from labelprop.model.errors import BadInput, Failure, NoRight
from labelprop.model.history import PASS, Author
from labelprop.model.installation import Installation
from labelprop.model.policy import parse_approvals
from labelprop.model.text import quote
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.reconcile.world import World


def connect_hetzner() -> Hetzner:
    return Hetzner(find_project(os.environ))


class Chosen(NamedTuple):
    """The config that a command goes by."""

    config: Config
    origin: str
    """Which one it is, in words."""
    is_notable: bool = False
    """Whether the user should be told."""
    refusal: Failure | None = None
    """Set when this config may be used for a preview only."""


@dataclass(frozen=True)
class Connection:
    """Each field is a command-line option. Nothing is read or contacted until it is first used."""

    config_file: ConfigFile = None
    kubeconfig: Kubeconfig = None
    context: Context = None
    namespace: Namespace = None
    log_format: LogFormat = "text"
    verbose: Verbose = False

    @cached_property
    def api(self) -> Api:
        if self.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", self.namespace):
            fix = "Check --namespace or LABELPROP_NAMESPACE."
            raise BadInput(f"{quote(self.namespace)} is no namespace's name. {fix}")
        return Api(Session(self.kubeconfig, self.context, os.environ))

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.api, self._find_installation)

    @cached_property
    def given(self) -> Config:
        """The config in `--config` or LABELPROP_CONFIG."""
        # The chart's config file is empty by default, so an empty file needs no warning in our own pods.
        if self.config_file and self.config_map:
            return read_config(self.config_file)
        return load_config(self.config_file)

    @property
    def config_map(self) -> str:
        """In the chart's pods: the ConfigMap that LABELPROP_CONFIG is a copy of. Empty anywhere else."""
        is_the_copy = self.config_file == Path(os.environ.get("LABELPROP_CONFIG", ""))
        return os.environ.get("LABELPROP_CONFIG_MAP", "") if is_the_copy and self.namespace else ""

    @contextmanager
    def world(
        self,
        *,
        dry_run: bool,
        approve: Sequence[str] | None = None,
        command: str = PASS,
        lenient: bool = False,
        needs_token: bool = True,
        without_cluster: str = "",
    ) -> Iterator[World]:
        """What a command's pass works on.

        `command` is the name under which its changes are recorded on the Nodes.
        With `lenient`, an installed config that does not parse counts as none. `without_cluster` is advice to add
        to the error when there is no usable kubeconfig.
        """
        given = self.given
        approvals = parse_approvals(approve)
        spending = Spending(connect_hetzner() if needs_token else None)
        try:
            # A credential plugin may prompt, so we log in before any progress bar is drawn.
            cluster = self.cluster
        except BadInput as error:
            raise BadInput(f"{error}{without_cluster}") from None
        told: set[str] = set()

        def read_config() -> Config:
            chosen = self.choose(given, writes=not dry_run, lenient=lenient)
            if chosen.is_notable and chosen.origin not in told:
                told.add(chosen.origin)
                logger.info("config: {}.", chosen.origin.rstrip("."))
            return chosen.config.approving(approvals)

        @cache
        def author() -> Author:
            return Author(command, cluster.user())

        with progress_bars() as progress:
            yield World(
                cluster,
                spending,
                read_config,
                Lock(cluster),
                dry_run=dry_run,
                progress=progress,
                author=author,
            )

    def installed_config(self) -> tuple[Config, str]:
        """The installed config, and the `namespace/name` of its ConfigMap."""
        place, text = read_installed_config(self.api, self.cluster.installation())
        return parse_config(text, f"ConfigMap {place}"), place

    def latest_config(self, *, writes: bool) -> Config:
        """The config that `run` follows. A pipe can be read only once, so only a regular file is read again."""
        if self.config_map:
            return self.installed_config()[0]
        given = read_config(self.config_file) if self.config_file and self._is_regular_file else self.given
        return self.choose(given, writes=writes).config

    def choose(self, given: Config, *, writes: bool, lenient: bool = False) -> Chosen:
        """Chooses between the given config and the installed one. Raises if that one may not be used to write."""
        chosen = Chosen(given, "the pod's own") if self.config_map else self._compare(given, lenient)
        if writes and chosen.refusal:
            raise chosen.refusal
        return chosen

    def _compare(self, given: Config, lenient: bool) -> Chosen:
        namespace = self.cluster.installation().namespace
        try:
            installed, place = self.installed_config()
        except NoRight as failure:
            cause = f"the installed config in the namespace {namespace} cannot be read: {failure}"
            origin = (
                f"{'the one given' if given.exists else 'none'}, since we may not get configmaps in {namespace}, "
                "so the installed one is not checked"
            )
            return Chosen(
                given, origin, True, NoRight(f"nothing is written, because {cause}", failure.status)
            )
        except BadInput as error:
            if lenient:
                return Chosen(given, f"not the installed one, which is unusable: {error.messages[0]}", True)
            if not given.exists:
                raise
            return _proposed(given, "the installed one, which is unusable")
        if not place:
            return Chosen(given, "the one given" if given.exists else "none is given, and none is installed")
        if not installed.exists:
            empty = f"the installed one (ConfigMap {place}), which is empty"
            if not given.exists:
                return Chosen(given, f"none is given, so {empty}")
            if given.means_the_same_as(Config()):
                return Chosen(given, "the one given, which has no settings")
            return _proposed(replace(given, installed=installed), empty)
        if not given.exists:
            return Chosen(installed, f"the installed one, from the ConfigMap {place}", is_notable=True)
        if given.means_the_same_as(installed):
            return Chosen(given, f"the one given, which is the same as the installed one (ConfigMap {place})")
        return _proposed(replace(given, installed=installed), f"the installed one (ConfigMap {place})")

    @cached_property
    def _is_regular_file(self) -> bool:
        return self.config_file is not None and self.config_file.is_file()

    def _find_installation(self) -> Installation:
        if self.namespace and self.config_map:
            return Installation(self.namespace, found_by="as given", config_map=self.config_map)
        given = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        by_flag = self.config_file and self.config_file != Path(os.environ.get("LABELPROP_CONFIG", ""))
        return replace(
            find_installation(self.api, self.namespace),
            kubectl_flags=tuple(word for flag, value in given.items() if value for word in (flag, value)),
            config_flags=("--config", str(self.config_file)) if by_flag else (),
        )


def _proposed(given: Config, installed: str) -> Chosen:
    refusal = BadInput(
        f"the given config differs from {installed}, so nothing is written: the two would undo each other's "
        "changes. Install it first, or leave out --config and LABELPROP_CONFIG. `labelprop plan` previews it."
    )
    origin = f"the one given, which differs from {installed}"
    return Chosen(replace(given, is_proposed=True), origin, is_notable=True, refusal=refusal)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter with the options of a `Connection`. typer reads them from the signature."""
    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(Connection).parameters
    signature = inspect.Signature([*own, *shared.values()])

    @wraps(command)
    def with_options(**options: Any) -> None:
        connection = Connection(**{name: options.pop(name) for name in shared})
        start_logging(connection.log_format, verbose=connection.verbose, timestamps=command.__name__ == "run")
        command(connection, **options)

    vars(with_options)["__signature__"] = signature
    with_options.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return with_options
