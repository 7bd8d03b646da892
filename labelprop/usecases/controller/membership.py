"""Expected targets, kept up to date one Node at a time: recomputing them all costs Services times Nodes."""

from collections import defaultdict
from collections.abc import Iterable

from labelprop.core.balancers.targets import expected_targets, is_expected
from labelprop.core.labels.selector import Selector
from labelprop.core.model import Node, Service


class Membership:
    """Services with one selector share one set."""

    def __init__(self) -> None:
        self._nodes: dict[Selector, set[str]] = {}
        self._services: dict[Selector, set[str]] = defaultdict(set)

    def expected(self, service: Service) -> set[str]:
        return set() if service.selector_fault else self._nodes[service.selector]

    def change_service(self, old: Service | None, new: Service | None, nodes: Iterable[Node]) -> None:
        if old:
            self._services[old.selector].discard(old.name)
        if new and not new.selector_fault:
            self._services[new.selector].add(new.name)
            if new.selector not in self._nodes:
                self._nodes[new.selector] = {node.name for node in expected_targets(new, nodes)}
        if old and not self._services[old.selector]:
            del self._services[old.selector]
            self._nodes.pop(old.selector, None)

    def change_node(self, name: str, new: Node | None) -> set[str]:
        """Returns the Services whose expected targets changed."""
        changed = set()
        for selector, members in self._nodes.items():
            if is_expected(selector, new) != (name in members):
                members ^= {name}
                changed |= self._services[selector]
        return changed
