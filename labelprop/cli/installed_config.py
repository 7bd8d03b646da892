"""Chooses between the config that a command was given and the one that is installed in the cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from labelprop.kube.cluster import Cluster
from labelprop.model.config import Config
from labelprop.model.problems import BadInput, Failure, NoRight

ParseConfig = Callable[[str, str], Config]
"""Takes a config's text, and what to call it in messages."""


class Chosen(NamedTuple):
    config: Config
    origin: str
    """Which one it is, in words."""
    is_notable: bool = False
    """Whether the user should be told."""
    refusal: Failure | None = None
    """Why it may be used for a preview only."""


def choose_config(cluster: Cluster, given: Config, parse: ParseConfig, *, lenient: bool = False) -> Chosen:
    """Raises `BadInput` when none is given and the installed one does not parse, unless it is `lenient`."""
    try:
        place, text = cluster.installed_config() or ("", "")
        installed = parse(text, f"ConfigMap {place}")
    except NoRight as failure:
        return _without_the_installed_one(given, failure, cluster.installation().namespace)
    except BadInput as error:
        if lenient:
            return Chosen(
                given, f"not the installed one, which is unusable: {error.messages[0]}", is_notable=True
            )
        if not given.given:
            raise
        return _proposed(given, "the installed one, which is unusable")
    if not installed.given:
        return Chosen(given, "the one given" if given.given else "none is given, and none is installed")
    if not given.given:
        return Chosen(installed, f"the installed one, from the ConfigMap {place}", is_notable=True)
    if given.means_the_same_as(installed):
        return Chosen(given, f"the one given, which is the same as the installed one (ConfigMap {place})")
    return _proposed(replace(given, installed=installed), f"the installed one (ConfigMap {place})")


def _proposed(given: Config, installed: str) -> Chosen:
    refusal = BadInput(
        f"the given config differs from {installed}, so nothing is written: the two would undo each other's "
        "changes. Install it first, or leave out --config and LABELPROP_CONFIG. `labelprop plan` previews it."
    )
    origin = f"the one given, which differs from {installed}"
    return Chosen(replace(given, is_proposed=True), origin, is_notable=True, refusal=refusal)


def _without_the_installed_one(given: Config, failure: NoRight, namespace: str) -> Chosen:
    refusal = NoRight(
        f"nothing is written, because the installed config in the namespace {namespace} cannot be read: {failure}",
        failure.status,
    )
    origin = f"{'the one given' if given.given else 'none'}, since we may not get configmaps in {namespace}"
    return Chosen(given, origin, is_notable=True, refusal=refusal)
