"""Reads kubeconfig files, and finds a context's cluster and user in them.

The package's own reader takes the last `current-context` of several files, where kubectl takes the first. It also
refuses an empty or UTF-16 file, and its errors can quote a credential. No message here does.
"""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from labelprop.files.text import MIB, file_name, read_text
from labelprop.files.yaml_tree import parse_documents
from labelprop.kube.login.client import read_pem
from labelprop.model.problems import BadInput
from labelprop.model.text import did_you_mean, printable, quote
from labelprop.transport.shapes import Json, WrongShape, field

_MOST_BYTES = 16 * MIB
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
CHECK = "Check it with `kubectl config view`."


@dataclass(frozen=True, slots=True, repr=False)
class Entry:
    """A cluster, user or context."""

    file: Path
    name: str
    settings: Json

    def text(self, key: str) -> str:
        return field(self.settings, key, str, "")

    def path(self, key: str) -> Path:
        """A relative path starts at the file that names it."""
        return self.file.absolute().parent / self.text(key)

    def pem(self, key: str) -> str:
        if not (data := self.text(f"{key}-data")):
            return read_pem(self.path(key)) if self.text(key) else ""
        try:
            return base64.b64decode("".join(data.split()), validate=True).decode()
        except ValueError:
            raise WrongShape(f'"{key}-data" must be PEM text in base64') from None


def read_context(paths: str, context: str | None) -> tuple[Entry, Entry]:
    """The cluster and the user of that context, or of the current one."""
    place = printable(paths)
    files = [Path(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]  # noqa: PTH111
    if not (documents := {file: read_document(file) for file in files if os.access(file, os.F_OK)}):
        raise BadInput(f"{place}: there is no such kubeconfig. Check --kubeconfig or KUBECONFIG.")
    return _choose(documents, context, place)


def entries(document: Json, kind: str, file: Path) -> list[Entry]:
    return [
        Entry(file, _name(raw, "name"), field(raw, kind, dict, {}))
        for raw in field(document, f"{kind}s", list, [])
    ]


def read_document(file: Path) -> Json:
    text = read_text(file.absolute(), _MOST_BYTES, file_name(file))
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    try:
        documents = [document for document in yaml.load_all(text, _LOADER) if document is not None] or [{}]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # If the fault is in the syntax, our own parser raises an error that names its cause.
        parse_documents(text, file_name(file), expected="a valid kubeconfig")
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise BadInput(f"{file_name(file)}{line}: this is not a valid kubeconfig. {CHECK}") from None
    if len(documents) > 1:
        raise BadInput(
            f"{file_name(file)}: this holds several YAML documents. "
            "Give each kubeconfig a file, and list them in KUBECONFIG."
        )
    if not isinstance(documents[0], dict):
        raise BadInput(f"{file_name(file)}: this is not a valid kubeconfig. {CHECK}")
    return documents[0]


def _choose(documents: Mapping[Path, Json], context: str | None, place: str) -> tuple[Entry, Entry]:
    """Of several files, the first that gives a name or the current context wins."""

    def find(kind: str, name: str) -> Entry:
        found: dict[str, Entry] = {}
        for file, document in documents.items():
            for entry in entries(document, kind, file):
                found.setdefault(entry.name, entry)
        if name not in found:
            raise BadInput(
                f"{place}: there is no {kind} {quote(name)}.{did_you_mean(name, found)} "
                f"List them with `kubectl config get-{kind}s`."
            )
        return found[name]

    names = (_name(document, "current-context") for document in documents.values())
    if not (name := context or next(filter(None, names), "")):
        raise BadInput(
            f"{place}: no context is current. Pass --context, or run `kubectl config use-context`."
        )
    chosen = find("context", name)
    cluster = find("cluster", _name(chosen.settings, "cluster"))
    user = _name(chosen.settings, "user")
    try:
        return cluster, find("user", user)
    except BadInput:
        if user and not cluster.text("server").startswith("http:"):  # `kubectl proxy` needs no user.
            raise
        return cluster, Entry(chosen.file, "", {})


def _name(parent: object, key: str) -> str:
    """A name may be an unquoted number, such as 2024."""
    if isinstance(parent, dict) and isinstance(parent.get(key), int | float):
        return str(parent[key])
    return field(parent, key, str, "")
