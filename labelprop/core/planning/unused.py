"""Groups that reach no Node, and why that may be."""

from collections.abc import Collection, Iterator

from labelprop.core.config import Config
from labelprop.core.groups import Group
from labelprop.core.model import Node
from labelprop.core.problems import Problem, Reason
from labelprop.core.text import quote

_MOST_HINTS = 5
"""A hint looks at every Node, and the controller plans on every event."""


def unused_groups(reached: Collection[str], nodes: Collection[Node], config: Config) -> Iterator[Problem]:
    unused = (group for group in config.groups if group.name not in reached)
    for number, group in enumerate(unused):
        hint = _hint(group, nodes if number < _MOST_HINTS else (), config)
        yield Problem(Reason.GROUP_UNUSED, f"group {quote(group.name)} reaches no Node. {hint}", group.name)


def _hint(group: Group, nodes: Collection[Node], config: Config) -> str:
    for pattern in group.patterns:
        if ".*" in pattern:
            glob = pattern.replace(".*", "*")
            return f"Its names are glob patterns, not regular expressions. Did you mean {quote(glob)}?"
    if (selector := group.selector) and (terms := [t for t in selector.requirements if not t.accepts(None)]):
        key = terms[0].key
        if any(key in node.labels and selector.matches(node.labels) for node in nodes):
            fix = (
                "Use nodeSelector"
                if group.could_select_nodes(config.policy)
                else "See `hcloud server list -o columns=name,labels`"
            )
            return f"Its selector matches labels of Nodes, but it reads those of servers. {fix}."
    return "Unless its pool is empty for now, check its selector and names."
