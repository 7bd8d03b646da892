"""Chooses between the config that a command was given and the one that is installed in the cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from labelprop.core.config import Config
from labelprop.core.errors import ApiFailure, BadInput
from labelprop.usecases.ports import Cluster

ParseConfig = Callable[[str, str], Config]
"""Takes a config's text, and what to call it in messages."""
ReadConfig = Callable[[], tuple[str, str] | None]
"""Gives a config's name and its text, or None when there is none."""


class ConfigSources(NamedTuple):
    """Where `run` looks for a newer config."""

    parse: ParseConfig
    installed: ReadConfig | None = None
    file: ReadConfig | None = None
    """Used where there is no `installed`, or no right to read it."""


class Chosen(NamedTuple):
    config: Config
    origin: str
    """Which one it is, in words."""
    is_notable: bool = False
    """Whether the user should be told."""


def choose_config(cluster: Cluster, given: Config, parse: ParseConfig) -> Chosen:
    """Raises `BadInput` when none is given, and the installed one does not parse."""
    installation = cluster.installation()
    plain = Chosen(given, "the one given" if given.given else "none is given, and none is installed")
    try:
        if not (found := cluster.installed_config()):
            return plain
        place, text = found
        installed = parse(text, f"ConfigMap {place}")
    except ApiFailure as failure:
        if failure.status != 403:
            raise
        origin = (
            f"none, since we may not get ConfigMaps in {installation.namespace}. Keys that a config made stay as "
            "they are. Grant that right, or give the config with --config"
        )
        return plain if given.given else Chosen(given, origin, is_notable=bool(installation.names))
    except BadInput:
        if not given.given:
            raise
        return Chosen(
            replace(given, is_proposed=True),
            "the one given; the installed one cannot be used",
            is_notable=True,
        )
    if not given.given:
        return Chosen(installed, f"the installed one, from the ConfigMap {place}", is_notable=True)
    if given.means_the_same_as(installed):
        return Chosen(given, f"the one given, which is the same as the installed one (ConfigMap {place})")
    origin = (
        f"the one given, which differs from the installed one (ConfigMap {place}). The installed labelprop may "
        "undo what this command does"
    )
    return Chosen(replace(given, is_proposed=True), origin, is_notable=True)
