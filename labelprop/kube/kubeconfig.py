"""Reads kubeconfig files with our own loader, and picks the cluster and the user that kubectl would.

The `kubernetes` package's file reader refuses files that kubectl accepts, and of several it picks another cluster.
"""

# The package's loaders have no type hints.
# mypy: allow-untyped-calls

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode

from labelprop.loader import Items, Map, Tree, is_null, read_documents
from labelprop.model.errors import BadInput
from labelprop.model.text import did_you_mean, printable, quote
from labelprop.shapes import Json, WrongShape, field

WRONG_SHAPE = (ConfigException, ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What the package raises for a kubeconfig, or a plugin's answer, that it cannot use."""
_KINDS = ("cluster", "user", "context")
_NOT_TEXT = ("insecure-skip-tls-verify", "disable-compression", "provideClusterInfo", "extension")
"""Under these keys, booleans and numbers keep their type. Everything else is the text as typed."""


def read_context(paths: str, context: str | None) -> tuple[ConfigNode, ConfigNode]:
    """The cluster and the user of that context, or of the current one. The first file to give a name wins."""
    entries: dict[str, dict[str, ConfigNode]] = {kind: {} for kind in _KINDS}
    for path, document in _read_files(paths).items():
        with as_bad_input(path):
            context = context or field(document, "current-context", str, "")
            for kind in _KINDS:
                for entry in field(document, f"{kind}s", list, []):
                    settings = {key: value for key, value in field(entry, kind, dict, {}).items() if value}
                    entries[kind].setdefault(field(entry, "name", str, ""), ConfigNode(kind, settings, path))

    def find(kind: str, name: str) -> ConfigNode:
        if name not in entries[kind]:  # The package would go on without a missing user.
            hint = did_you_mean(name, entries[kind])
            raise BadInput(f"{printable(paths)}: there is no {kind} {quote(name)}.{hint}")
        return entries[kind][name]

    if not context:
        raise BadInput(f"{printable(paths)}: no context is current. Pass --context.")
    chosen = find("context", context)
    with as_bad_input(chosen.path):
        cluster = find("cluster", field(chosen.value, "cluster", str))
        user_name = field(chosen.value, "user", str, "")
    with as_bad_input(cluster.path):
        is_encrypted = field(cluster.value, "server", str).lower().startswith("https://")
    # The package would send a token over plain HTTP. kubectl sends none, and runs no plugin to get one.
    if user_name and is_encrypted:
        return cluster, find("user", user_name)
    # `kubectl proxy` adds its own credentials, so `as` still counts.
    user = entries["user"].get(user_name, ConfigNode("user", {}, cluster.path))
    names = {key: value for key, value in user.value.items() if key.partition("-")[0] == "as"}
    return cluster, ConfigNode("user", names, user.path)


def folder_of(entry: ConfigNode) -> Path:
    """A relative path starts at the kubeconfig that names it."""
    return Path(entry.path).absolute().parent


@contextmanager
def as_bad_input(*paths: str) -> Iterator[None]:
    """The package's errors can hold a whole user entry, token included, so only our own are quoted."""
    try:
        yield
    except WRONG_SHAPE as error:
        place = printable(" or ".join(dict.fromkeys(paths)))
        cause = f": {error}" if isinstance(error, WrongShape) else ""
        raise BadInput(
            f"{place}: this is not a valid kubeconfig{cause}. Check it with `kubectl config view`."
        ) from None


def _read_files(paths: str) -> dict[str, Json]:
    """Like kubectl, this skips a file that is missing or empty, and reads only the first document of each."""
    found = [path for path in map(os.path.expanduser, paths.split(os.pathsep)) if os.access(path, os.F_OK)]
    files = {}
    for path in dict.fromkeys(found):
        for tree in read_documents(Path(path))[:1]:
            if not isinstance(document := _plain(tree), dict):
                raise BadInput(
                    f'{printable(path)}:{tree.line}: this is not a kubeconfig, which has "clusters", "users" and '
                    '"contexts". If it is in base64, decode it first.'
                )
            files[path] = document
    if not files:
        cause = "the kubeconfig is empty" if found else "there is no such kubeconfig"
        raise BadInput(f"{printable(paths)}: {cause}. Check --kubeconfig or KUBECONFIG.")
    return files


def _plain(tree: Tree, is_typed: bool = False) -> object:
    if isinstance(tree, Map):
        return {str(key): _plain(value, is_typed or key in _NOT_TEXT) for key, value in tree.items()}
    if isinstance(tree, Items):
        return [_plain(item, is_typed) for item in tree]
    if is_null(tree):
        return None
    if is_typed and not tree.style:
        with suppress(ValueError):
            return json.loads(tree)
        return yaml.SafeLoader.bool_values.get(tree.lower(), str(tree))
    return str(tree)
