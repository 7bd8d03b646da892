"""The options of every command that talks to the cluster, and the cluster, config and project that they name."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from loguru import logger

from labelprop.cli.installed_config import Chosen, choose_config
from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Namespace, Verbose, load_config
from labelprop.cli.output import start_logging
from labelprop.files.config import parse_config
from labelprop.files.text import file_name, read_text
from labelprop.files.yaml_tree import MOST_BYTES
from labelprop.hetzner.api import Hetzner
from labelprop.hetzner.token import find_project
from labelprop.kube.api import Api
from labelprop.kube.cluster import Cluster
from labelprop.kube.installation import find_installation
from labelprop.kube.login import Session
from labelprop.model.approvals import Approval
from labelprop.model.config import Config
from labelprop.model.installation import Installation
from labelprop.model.problems import BadInput
from labelprop.model.text import quote
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.spending import Spending
from labelprop.reconcile.world import World


def connect_hetzner() -> Hetzner:
    project = find_project(os.environ)
    return Hetzner(project.token, project.endpoint, token_origin=project.origin)


@dataclass(frozen=True)
class Connection:
    """The cluster that a command's options name, and our installation in it."""

    config_file: Path | None
    kubeconfig: str | None
    context: str | None
    namespace: str | None

    @cached_property
    def api(self) -> Api:
        if self.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", self.namespace):
            raise BadInput(
                f"{quote(self.namespace)} is no namespace's name. Check --namespace or LABELPROP_NAMESPACE."
            )
        return Api(Session(self.kubeconfig, self.context, os.environ))

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.api, self._find_installation)

    @cached_property
    def _is_regular_file(self) -> bool:
        return self.config_file is not None and self.config_file.is_file()

    def given_config(self) -> Config:
        return load_config(self.config_file)

    def world(
        self,
        cloud: Hetzner | None,
        given: Config,
        *,
        dry_run: bool,
        approvals: Sequence[Approval] = (),
        lenient: bool = False,
        **options: Any,
    ) -> World:
        """For a command's pass. With `lenient`, an installed config that does not parse is as none."""
        told: set[str] = set()

        def current() -> Config:
            chosen = self._choose(given, writes=not dry_run, lenient=lenient)
            if chosen.is_notable and chosen.origin not in told:
                told.add(chosen.origin)
                logger.info("config: {}.", chosen.origin.rstrip("."))
            return chosen.config.approving(approvals)

        return World(self.cluster, Spending(cloud), current, Lock(self.cluster), dry_run=dry_run, **options)

    def latest_config(self, given: Config, *, writes: bool) -> Config:
        """What `run` follows. A pipe can be read only once, so it is not read again."""
        if self.config_map:
            place, text = self.cluster.installed_config() or ("", "")
            return parse_config(text, f"ConfigMap {place}")
        if self.config_file and self._is_regular_file:
            given = parse_config(read_text(self.config_file, MOST_BYTES), file_name(self.config_file))
        return self._choose(given, writes=writes).config

    def _choose(self, given: Config, *, writes: bool, lenient: bool = False) -> Chosen:
        if self.config_map:
            return Chosen(given, "the pod's own")
        self.cluster.installation()
        chosen = choose_config(self.cluster, given, parse_config, lenient=lenient)
        if writes and chosen.refusal:
            raise chosen.refusal
        return chosen

    @property
    def config_map(self) -> str:
        """The chart names the ConfigMap that LABELPROP_CONFIG is a copy of. It says nothing of another --config."""
        is_the_copy = self.config_file == Path(os.environ.get("LABELPROP_CONFIG", ""))
        return os.environ.get("LABELPROP_CONFIG_MAP", "") if is_the_copy and self.namespace else ""

    def _find_installation(self) -> Installation:
        if self.namespace and self.config_map:
            return Installation(self.namespace, found_by="as given", config_map=self.config_map)
        found = find_installation(self.api, self.namespace)
        given = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        by_flag = self.config_file and self.config_file != Path(os.environ.get("LABELPROP_CONFIG", ""))
        return replace(
            found,
            kubectl_flags=tuple(word for flag, value in given.items() if value for word in (flag, value)),
            config_flags=("--config", str(self.config_file)) if by_flag else (),
        )


def _connect(
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
    *,
    timestamps: bool,
) -> Connection:
    start_logging(log_format, verbose=verbose, timestamps=timestamps)
    return Connection(config_file, kubeconfig, context, namespace)


def connected(command: Callable[..., None], *, timestamps: bool = False) -> Callable[..., None]:
    """Gives a command those options in place of its `connection` parameter. typer reads them from the signature.

    They follow the command's positional parameters, so an option that is added later must be keyword-only.
    """
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "connection"]
    shared = [p for p in inspect.signature(_connect).parameters.values() if p.name != "timestamps"]
    signature = inspect.Signature(sorted([*own, *shared], key=lambda parameter: parameter.kind))

    @wraps(command)
    def with_options(*args: object, **options: object) -> None:
        given = signature.bind(*args, **options).arguments
        for_connection = {p.name: given.pop(p.name) for p in shared if p.name in given}
        command(**given, connection=_connect(**for_connection, timestamps=timestamps))

    vars(with_options)["__signature__"] = signature
    with_options.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return with_options
