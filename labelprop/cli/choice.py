"""Which Nodes a command is about, chosen as in kubectl."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labelprop.model.objects import Node
from labelprop.model.problems import BadInput
from labelprop.model.selector import Selector, parse_selector
from labelprop.model.text import did_you_mean, quote

RESOURCES = ("node", "nodes", "no")


@dataclass(frozen=True, slots=True)
class NodeChoice:
    """The named Nodes, or else those that the selector matches. With neither, every Node."""

    names: tuple[str, ...] = ()
    selector: Selector | None = None

    def pick(self, nodes: Mapping[str, Node]) -> list[Node]:
        if unknown := [name for name in self.names if name not in nodes]:
            raise BadInput(
                *(
                    f"there is no Node {quote(name)}.{did_you_mean(name, nodes) or ' See `kubectl get nodes`.'}"
                    for name in unknown
                )
            )
        chosen = [nodes[name] for name in self.names or sorted(nodes)]
        if self.selector and not (chosen := [node for node in chosen if self.selector.matches(node.labels)]):
            raise BadInput(
                f"no Node matches {quote(self.selector.text)}. See `kubectl get nodes --show-labels`."
            )
        return chosen


def choose_nodes(
    names: Sequence[str], selector: str | None = None, everything: bool = False, *, optional: bool = False
) -> NodeChoice:
    """From a command's arguments. With `optional`, choosing none means every Node."""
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
