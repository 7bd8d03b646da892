"""Builds the edges. Each is imported on first use, so that offline commands start fast."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from labelprop.cli.output import start_logging
from labelprop.core.config import NO_CONFIG, Config

if TYPE_CHECKING:
    from labelprop.edges.hetzner.api import Hetzner
    from labelprop.edges.kube.api import Api
    from labelprop.edges.kube.cluster import Cluster


def start(config_file: Path | None, log_format: str, verbose: bool, *, timestamps: bool = False) -> Config:
    start_logging(log_format, verbose=verbose, timestamps=timestamps)
    return load_config(config_file)


def load_config(config_file: Path | None) -> Config:
    if config_file is None:
        return NO_CONFIG
    from labelprop.edges.files.config import read_config

    return read_config(config_file)


def connect_hetzner() -> "Hetzner":
    from labelprop.edges.hetzner.api import Hetzner
    from labelprop.edges.token import find_project

    project = find_project(os.environ)
    return Hetzner(project.token, project.endpoint, token_origin=project.origin)


def connect_api(kubeconfig: str | None, context: str | None) -> "Api":
    from labelprop.edges.kube.api import Api
    from labelprop.edges.kube.credentials import load_credentials

    return Api(partial(load_credentials, kubeconfig, context, os.environ))


def connect_cluster(kubeconfig: str | None, context: str | None) -> "Cluster":
    from labelprop.edges.kube.cluster import Cluster

    return Cluster(connect_api(kubeconfig, context))
