"""Reads what `-f` names: files, folders and stdin, holding groups or a bootstrap tool's config."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loguru import logger

from labelprop.files import autoscaler, hetzner_k3s
from labelprop.files.config import our_config
from labelprop.files.document import Document
from labelprop.files.groups import Spelling, read_groups_file, read_spellings
from labelprop.files.kops import read_kops_groups
from labelprop.loader import (
    STDIN,
    TEMPLATE,
    UNRENDERED,
    Items,
    Map,
    Text,
    Tree,
    file_name,
    parse_documents,
    read_documents,
)
from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group
from labelprop.model.text import did_you_mean, quote, some

_SUFFIXES = (".yaml", ".yml", ".json")
_INSTEAD = (
    'Write its labels and taints under "groups:" in labelprop\'s config, with a selector or names that find '
    "its servers"
)
_POOL_KINDS = ("MachineDeployment", "MachineSet", "MachinePool", "NodePool", "Provisioner")


@dataclass(frozen=True, slots=True)
class Declarations:
    groups: Sequence[Group]
    documents: Sequence[Document]
    faults: Sequence[str]
    """The faults that belong to no single group. The caller reports them together with the groups' own."""
    prefix: Spelling | None = None
    aliases: Sequence[Spelling] = ()

    def config_for(self, config: Config) -> Config:
        """The config to encode with: `config`, with the files' prefix and mappings. They must agree."""
        prefix = config.codec.prefix
        mappings = dict(config.codec.mappings)
        faults = []
        if self.prefix and config.exists and self.prefix.value != prefix:
            faults.append(
                f"{self.prefix.where}: the prefix is {quote(self.prefix.value)} here and {quote(prefix)} in the "
                "config, so sync would not read these labels. Give both the same prefix."
            )
        alias_of = {name: alias for alias, name in mappings.items()}
        for alias, name, where in self.aliases:
            theirs = alias if alias in mappings else alias_of.get(name)
            if theirs and (theirs, mappings[theirs]) != (alias, name):
                faults.append(
                    f'{where}: "{alias}: {name}" disagrees with "{theirs}: {mappings[theirs]}" in the config. '
                    "Give both the same mappings."
                )
            elif not theirs and config.exists and alias not in config.codec.table:
                faults.append(
                    f'{where}: the config lacks "{alias}: {name}". Add it there for sync to read it.'
                )
        if faults:
            raise BadInput(*self.faults, *faults)
        codec = Codec(self.prefix.value if self.prefix else prefix, mappings | self.mappings)
        return replace(config, codec=codec)

    @property
    def mappings(self) -> dict[str, str]:
        return {alias: name for alias, name, _ in self.aliases if alias}

    def pick(self, names: Sequence[str]) -> Sequence[Group]:
        """All groups when no name is given."""
        known = [group.name for group in self.groups]
        if unknown := [name for name in names if name not in known]:
            listed = f" There are: {some([quote(name) for name in known])}."
            missing = [
                f"--group {quote(n)} is not in the input.{did_you_mean(n, known) or listed}" for n in unknown
            ]
            raise BadInput(*self.faults, *(missing if known else []))
        return [group for group in self.groups if not names or group.name in names]


def read_declarations(paths: Sequence[Path]) -> Declarations:
    faults: list[str] = []
    documents: list[Document] = []
    for path in _files(paths, faults):
        try:
            if path.suffix == ".tf":  # kube-hetzner's config.
                raise BadInput(f"{file_name(path)}: labelprop does not read Terraform. {_INSTEAD}.")
            documents += _documents(file_name(path), read_documents(path), faults)
        except BadInput as error:
            faults += error.messages
    groups = [*_groups_in(documents, faults), *read_kops_groups(documents, faults)]
    # Look inside ConfigMaps and Deployments only as a last resort: a folder of manifests can hold unrelated ones.
    if not groups:
        inside = [
            inner for d in documents if "kind" in d.tree for inner in _unwrapped(d.file, d.tree, faults)
        ]
        groups = list(_groups_in(inside, faults))
        documents += inside

    first: dict[str, Group] = {}
    for group in groups:
        if first.setdefault(group.name, group) is not group:
            other = first[group.name].place.partition(": group ")[0]
            faults.append(f"{group.place}this group is also at {other}. Keep one, or rename one.")
    unread = [(d.tree.get("kind") in _POOL_KINDS, advice) for d in documents if (advice := _advice(d))]
    pools = [advice for is_pool, advice in unread if is_pool]
    if groups:
        for advice in pools:
            logger.warning(advice)
    else:
        faults += pools or [advice for _, advice in unread[:1]]
    if not groups and not faults:
        names = ", ".join(map(file_name, paths))
        faults.append(
            f"{names}: there is no group here. Give kops InstanceGroups, a hetzner-k3s or autoscaler config "
            'with pools, or a file with "groups:".'
        )
    ours = [document for document in documents if _reader_of(document.tree) is read_groups_file]
    written = [spelling for document in ours for spelling in read_spellings(document, faults)]
    spellings = _agreed(written, faults)
    prefix = next((spelling for spelling in spellings if not spelling.alias), None)
    return Declarations(groups, documents, faults, prefix, [s for s in spellings if s.alias])


def _groups_in(documents: Sequence[Document], faults: list[str]) -> Iterator[Group]:
    for document in documents:
        if read := _reader_of(document.tree):
            yield from read(document, faults)
        if read is read_groups_file:
            for key in document.tree.keys() & {*hetzner_k3s.POOLS[:2], autoscaler.POOLS}:
                place = f"{document.file}:{document.tree.line_of(key)}"
                logger.warning(
                    f'{place}: {quote(key)} is ignored beside "groups". Give it a file of its own.'
                )


def _unwrapped(name: str, tree: Tree, faults: list[str]) -> list[Document]:
    """The configs inside another file. Other charts have a value `config` too, so ours must have groups."""
    try:
        inner = list(autoscaler.configs_in(tree, name))
        # Helm values may hold the config, and also the template that turns it into the variable.
        inner = [t for t in inner if not (isinstance(t, Text) and TEMPLATE.search(t))] or inner
        inner = inner or [t for t in our_config(tree, name) or () if isinstance(t, Map) and "groups" in t]
        return list(_documents(name, inner, faults)) if inner else []
    except BadInput as error:
        faults += error.messages
        return []


def _reader_of(tree: Map) -> Callable[[Document, list[str]], list[Group]] | None:
    """The reader for this kind of document. A manifest with a `kind` has none, since kops's are read together."""
    if "kind" in tree:
        return None
    if "groups" in tree:
        return read_groups_file
    if any(key in tree for key in hetzner_k3s.POOLS):
        return hetzner_k3s.read_pools
    return autoscaler.read_pools if autoscaler.is_autoscalers(tree) else None


def _advice(document: Document) -> str | None:
    """What to do with a manifest of a tool that we know, and do not read."""
    version = document.tree.get("apiVersion")
    api = version.partition("/")[0] if isinstance(version, Text) else ""
    where = f"{document.file}:{document.tree.line}"
    if api.endswith("cluster.x-k8s.io"):
        example = '`selector: caph-cluster-CLUSTER=owned` and `names: ["MACHINE-NAME-*"]`'
        return f"{where}: labelprop does not read Cluster API manifests. {_INSTEAD}, such as {example}."
    if api.startswith("karpenter."):
        return f"{where}: labelprop does not read Karpenter manifests. {_INSTEAD}."
    return None


def _agreed(spellings: Sequence[Spelling], faults: list[str]) -> list[Spelling]:
    """Several files may give a prefix and mappings, as long as they make one table."""
    by_alias: dict[str | None, Spelling] = {}
    by_key: dict[str, Spelling] = {}
    for spelling in spellings:
        earlier = by_alias.get(spelling.alias) or (by_key.get(spelling.value) if spelling.alias else None)
        if not earlier:
            by_alias[spelling.alias] = spelling
            if spelling.alias:
                by_key[spelling.value] = spelling
        elif earlier[:2] != spelling[:2]:
            what = "mapping" if spelling.alias else "prefix"
            faults.append(
                f"{spelling.where}: this {what} disagrees with {earlier.where}. Make them the same."
            )
    return list(by_alias.values())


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
    """Like `kubectl -f`, this does not look in subfolders."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in _SUFFIXES and not path.is_dir())


def _documents(name: str, trees: Sequence[Tree], faults: list[str]) -> Iterator[Document]:
    if not trees:
        faults.append(f"{name}:1: the file is empty. Check the command that made it.")
    for tree in _flattened(trees):
        where = f"{name}:{tree.line}"
        if isinstance(tree, Map) and ("kind" in tree or _reader_of(tree)):
            yield Document(name, tree)
        elif isinstance(tree, Text) and TEMPLATE.search(tree):
            faults.append(f"{where}: {UNRENDERED}")
        elif isinstance(tree, Text) and (text := autoscaler.decoded(tree, where)):
            inner = name.removesuffix(" (decoded)") + " (decoded)"
            yield from _documents(inner, parse_documents(text, inner), faults)
        elif inside := _unwrapped(name, tree, faults):
            yield from inside
        else:
            known = ["groups", "kind", *hetzner_k3s.POOLS, autoscaler.POOLS]
            hints = (did_you_mean(key, known) for key in (list(tree)[:20] if isinstance(tree, Map) else ()))
            faults.append(
                f'{where}: this document has none of "groups", "kind" (kops), "worker_node_pools" (hetzner-k3s) '
                f'and "nodeConfigs" (the autoscaler).{"".join(dict.fromkeys(hints))}'
            )


def _flattened(trees: Sequence[Tree]) -> Iterator[Tree]:
    for tree in trees:
        if isinstance(tree, Map) and str(tree.get("kind")).endswith("List") and "items" in tree:
            tree = tree["items"]
        yield from _flattened(tree) if isinstance(tree, Items) else [tree]
