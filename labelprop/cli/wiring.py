"""Builds the edges. Each is imported on first use, so that offline commands start fast."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from loguru import logger

from labelprop.cli.output import start_logging
from labelprop.core.config import NO_CONFIG, Config
from labelprop.core.errors import BadInput
from labelprop.core.installation import DEFAULT_NAMESPACE, Installation
from labelprop.core.text import quote

if TYPE_CHECKING:
    from labelprop.edges.hetzner.api import Hetzner
    from labelprop.edges.kube.api import Api
    from labelprop.edges.kube.cluster import Cluster
    from labelprop.usecases.installed_config import ConfigSources


def start(config_file: Path | None, log_format: str, verbose: bool, *, timestamps: bool = False) -> Config:
    start_logging(log_format, verbose=verbose, timestamps=timestamps)
    return load_config(config_file)


def load_config(config_file: Path | None) -> Config:
    if config_file is None:
        return NO_CONFIG
    from labelprop.edges.files.config import read_config

    config = read_config(config_file)
    if not config.given:
        logger.warning(
            "{} is empty, so it counts as no config. To have no settings, write {{}}.", config_file
        )
    return config


def connect_hetzner() -> "Hetzner":
    from labelprop.edges.hetzner.api import Hetzner
    from labelprop.edges.token import find_project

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
    def api(self) -> "Api":
        from labelprop.edges.kube.api import Api
        from labelprop.edges.kube.credentials import load_credentials

        if self.namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", self.namespace):
            raise BadInput(
                f"{quote(self.namespace)} is no namespace's name. Check --namespace or LABELPROP_NAMESPACE."
            )
        return Api(partial(load_credentials, self.kubeconfig, self.context, os.environ))

    @cached_property
    def cluster(self) -> "Cluster":
        from labelprop.edges.kube.cluster import Cluster

        return Cluster(self.api, self._find_installation)

    @property
    def is_installed_pod(self) -> bool:
        """Such a pod has the installed config as a file, and no right to look for another."""
        return self._is_in_pod and self.config_file is not None

    @property
    def _is_in_pod(self) -> bool:
        """And talking to its own cluster, as itself."""
        return "KUBERNETES_SERVICE_HOST" in os.environ and not (
            self.kubeconfig or os.environ.get("KUBECONFIG")
        )

    def given_config(self) -> Config:
        return load_config(self.config_file)

    def config(self, given: Config, *, writes: bool = False, lenient: bool = False) -> Config:
        """The given config, or else the installed one. With `lenient`, one that does not parse is as none."""
        from labelprop.usecases.installed_config import choose_config

        if self.is_installed_pod or self._config_map:
            return given
        self.cluster.installation()
        chosen = choose_config(self.cluster, given, parse_config, lenient=lenient)
        if writes and chosen.refusal:
            raise chosen.refusal
        if chosen.is_notable:
            logger.info("config: {}.", chosen.origin.rstrip("."))
        return chosen.config

    def config_sources(self) -> "ConfigSources":
        """What `run` follows. A pipe can be read only once, so it is not followed."""
        from labelprop.edges.files.text import file_name, read_text
        from labelprop.edges.files.yaml_tree import MOST_BYTES
        from labelprop.usecases.installed_config import ConfigSources

        def installed() -> tuple[str, str] | None:
            found = self.cluster.installed_config()
            return found and (f"ConfigMap {found[0]}", found[1])

        if (path := self.config_file) is None:
            return ConfigSources(parse_config, installed)
        return ConfigSources(
            parse_config,
            installed if self._config_map else None,
            (lambda: (file_name(path), read_text(path, MOST_BYTES))) if path.is_file() else None,
        )

    @property
    def _config_map(self) -> str:
        """The chart names the ConfigMap that LABELPROP_CONFIG is a copy of. It says nothing of another --config."""
        is_the_copy = self.config_file == Path(os.environ.get("LABELPROP_CONFIG", ""))
        return os.environ.get("LABELPROP_CONFIG_MAP", "") if is_the_copy and self.namespace else ""

    def _find_installation(self) -> Installation:
        from labelprop.edges.kube.credentials import own_namespace
        from labelprop.edges.kube.installation import find_installation

        if self.namespace and (self.is_installed_pod or self._config_map):
            return Installation(self.namespace, found_by="as given", config_map=self._config_map)
        fallback = (
            own_namespace(os.environ)
            if self._is_in_pod
            else os.environ.get("POD_NAMESPACE", DEFAULT_NAMESPACE)
        )
        found = find_installation(self.api, self.namespace, fallback)
        if self.is_installed_pod:  # Its paths would mean nothing to whoever reads its messages.
            return found
        given = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        by_flag = self.config_file and self.config_file != Path(os.environ.get("LABELPROP_CONFIG", ""))
        return replace(
            found,
            kubectl_flags=tuple(word for flag, value in given.items() if value for word in (flag, value)),
            config_flags=("--config", str(self.config_file)) if by_flag else (),
        )


def parse_config(text: str, name: str) -> Config:
    from labelprop.edges.files import config

    return config.parse_config(text, name)
