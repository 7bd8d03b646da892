"""Reads what `-f` names: files, folders and stdin, holding kops manifests or groups files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from labelprop.core.errors import BadInput
from labelprop.core.groups import Group
from labelprop.core.text import did_you_mean, quote, some
from labelprop.edges.files.document import Document
from labelprop.edges.files.groups_file import read_groups
from labelprop.edges.files.kops_reader import read_kops_groups
from labelprop.edges.files.text import STDIN, file_name
from labelprop.edges.files.yaml_tree import TEMPLATE, UNRENDERED, Items, Map, Text, Tree, read_documents

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class Declarations:
    groups: Sequence[Group]
    documents: Sequence[Document]
    faults: Sequence[str]
    """Those that belong to no one group. The caller reports them together with the groups' own."""

    def pick(self, names: Sequence[str]) -> Sequence[Group]:
        """All groups when no name is given."""
        known = [group.name for group in self.groups]
        if unknown := [name for name in names if name not in known]:
            hints = [
                did_you_mean(name, known) or f" There are: {some([quote(n) for n in known])}."
                for name in unknown
            ]
            missing = [
                f"--group {quote(name)} is not in the input.{hint}"
                for name, hint in zip(unknown, hints, strict=True)
            ]
            raise BadInput(*self.faults, *(missing if known else []))
        return [group for group in self.groups if not names or group.name in names]


def read_declarations(paths: Sequence[Path]) -> Declarations:
    faults: list[str] = []
    documents: list[Document] = []
    for path in _files(paths, faults):
        try:
            documents += _documents(path, faults)
        except BadInput as error:
            faults += error.messages
    groups = [group for d in documents if "kind" not in d.tree for group in read_groups(d, faults)]
    groups += read_kops_groups(documents, faults)

    first: dict[str, Group] = {}
    for group in groups:
        if first.setdefault(group.name, group) is not group:
            other = first[group.name].place.partition(": group ")[0]
            faults.append(f"{group.place}this group is also at {other}. Keep one, or rename one.")
    if not groups and not faults:
        names = ", ".join(map(file_name, paths))
        faults.append(f'{names}: there is no group here. Give kops InstanceGroups, or a file with "groups:".')
    return Declarations(groups, documents, faults)


def _files(paths: Sequence[Path], faults: list[str]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        try:
            found = _in_folder(path) if path != STDIN and path.is_dir() else [path]
        except OSError as error:
            faults.append(f"{file_name(path)}: cannot read this: {error.strerror}. Check the path.")
            continue
        if not found:
            faults.append(f"{file_name(path)}: the folder has no .yaml, .yml or .json file. Check the path.")
        files.update((file.absolute(), file) for file in found)
    return list(files.values())


def _in_folder(folder: Path) -> list[Path]:
    """As `kubectl -f` does: not the subfolders."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in _SUFFIXES and not path.is_dir())


def _documents(path: Path, faults: list[str]) -> Iterator[Document]:
    name, trees = file_name(path), read_documents(path)
    if not trees:
        faults.append(f"{name}:1: the file is empty. Check the command that made it.")
    for tree in _flattened(trees):
        if isinstance(tree, Map) and ("kind" in tree or "groups" in tree):
            yield Document(name, tree)
        elif isinstance(tree, Text) and TEMPLATE.search(tree):
            faults.append(f"{name}:{tree.line}: {UNRENDERED}")
        else:
            hint = (
                "".join(did_you_mean(key, ["groups", "kind"]) for key in list(tree)[:5])
                if isinstance(tree, Map)
                else ""
            )
            faults.append(f'{name}:{tree.line}: this document has neither "kind" (kops) nor "groups".{hint}')


def _flattened(trees: Sequence[Tree]) -> Iterator[Tree]:
    for tree in trees:
        if isinstance(tree, Map) and str(tree.get("kind")).endswith("List") and "items" in tree:
            tree = tree["items"]
        yield from _flattened(tree) if isinstance(tree, Items) else [tree]
