"""Options that several commands take, and what they mean: which config, and which Nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Option

from labelprop.cli.output import start_logging
from labelprop.files.config import read_config
from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.errors import BadInput
from labelprop.model.objects import Node
from labelprop.model.problems import Problem, Reason
from labelprop.model.selector import Selector, parse_selector
from labelprop.model.text import did_you_mean, quote

ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        envvar="LABELPROP_CONFIG",
        metavar="FILE",
        help="The config file. Without it, commands that talk to the cluster use the installed config.",
    ),
]
Kubeconfig = Annotated[
    str | None,
    Option(
        "--kubeconfig",
        metavar="FILE",
        help="The kubeconfig file. Default: KUBECONFIG, ~/.kube/config, or the pod's service account.",
    ),
]
Context = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Namespace = Annotated[
    str | None,
    Option(
        "--namespace",
        "-n",
        envvar="LABELPROP_NAMESPACE",
        metavar="NAME",
        help="The namespace that labelprop is installed in. By default, it is found in the cluster.",
    ),
]
NodeSelector = Annotated[
    str | None, Option("--selector", "-l", metavar="SELECTOR", help="Choose Nodes by label, as in kubectl.")
]
AllNodes = Annotated[bool, Option("--all", help="Choose every Node.")]
Output = Annotated[
    Literal["text", "json"], Option("--output", "-o", help="The format of the result, on stdout.")
]
LogFormat = Annotated[Literal["text", "json"], Option("--log-format", help="The format of logs, on stderr.")]
Verbose = Annotated[
    bool,
    Option(
        "--verbose",
        "-v",
        help="Name every Node and server in a diff, and log each Hetzner request and retry.",
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would change, and write nothing.")]
FILES = Option(
    "--file",
    "-f",
    metavar="FILE",
    help="kops manifests, a hetzner-k3s or autoscaler config, or a groups file. "
    "A folder works too, and - means stdin.",
)
GroupNames = Annotated[
    list[str] | None,
    Option("--group", metavar="NAME", help="Use only this group of the files. Can be repeated."),
]
Approve = Annotated[
    list[str] | None,
    Option(
        metavar="CHANGE",
        help="Let one change, such as team- or gpu=true:NoSchedule, past the brake and the workload rule. "
        "Can be repeated.",
    ),
]


def start(config_file: Path | None, log_format: str, verbose: bool) -> Config:
    """Starts the log and reads the config, for a command that does not talk to the cluster."""
    start_logging(log_format, verbose=verbose)
    return load_config(config_file)


def load_config(config_file: Path | None) -> Config:
    if config_file is None:
        return NO_CONFIG
    config = read_config(config_file)
    if not config.exists:
        logger.warning(f"{config_file} is empty, so it counts as no config. To have no settings, write {{}}.")
    return config


RESOURCES = ("node", "nodes", "no")


@dataclass(frozen=True, slots=True)
class NodeChoice:
    """The named Nodes, or else those that the selector matches. With neither, every Node."""

    names: tuple[str, ...] = ()
    selector: Selector | None = None

    def pick(self, nodes: Mapping[str, Node]) -> list[Node]:
        if unknown := [name for name in self.names if name not in nodes]:
            hints = {name: did_you_mean(name, nodes) or " See `kubectl get nodes`." for name in unknown}
            raise BadInput(*(f"there is no Node {quote(name)}.{hint}" for name, hint in hints.items()))
        chosen = [nodes[name] for name in self.names or sorted(nodes)]
        if self.selector and not (chosen := [node for node in chosen if self.selector.matches(node.labels)]):
            raise BadInput(
                f"no Node matches {quote(self.selector.text)}. See `kubectl get nodes --show-labels`."
            )
        return chosen


class Picked:
    """The Nodes that a command chose at its first read. A selector may stop matching once the command has written."""

    def __init__(self, choice: NodeChoice) -> None:
        self._choice = choice
        self._names: list[str] | None = None

    def among(self, nodes: Mapping[str, Node]) -> list[Node]:
        if self._names is None:
            self._names = [node.name for node in self._choice.pick(nodes)]
        return [nodes[name] for name in self._names if name in nodes]

    def gone(self, nodes: Mapping[str, Node]) -> list[Problem]:
        is_named = bool(self._choice.names)
        return [node_gone(name, is_named=is_named) for name in self._names or () if name not in nodes]


def node_gone(name: str, *, is_named: bool) -> Problem:
    """A deleted Node is an error only if the user asked for it by name."""
    reason = Reason.LEFT_ALONE if is_named else Reason.NODE_SKIPPED
    return Problem(reason, "this Node is gone: it was deleted while the command ran.", node=name)


def choose_nodes(
    names: Sequence[str], selector: str | None = None, everything: bool = False, *, optional: bool = False
) -> NodeChoice:
    """Chooses Nodes as kubectl does. With `optional`, choosing none means every Node."""
    ways = bool(names) + (selector is not None) + everything
    if ways > 1:
        raise BadInput("choose Nodes in one way: by name, with -l SELECTOR, or with --all.")
    if not (ways or optional):
        raise BadInput("no Node is chosen. Name one, or give -l SELECTOR or --all.")
    if selector is None:
        return NodeChoice(tuple(dict.fromkeys(map(_node_name, names))))
    if not selector.strip():  # An unset shell variable must not choose every Node.
        raise BadInput("the selector after -l is empty. To choose every Node, give --all.")
    return NodeChoice(selector=parse_selector(selector))


def _node_name(word: str) -> str:
    resource, slash, name = word.partition("/")
    return name if slash and resource.lower() in RESOURCES else word
