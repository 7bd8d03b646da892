"""What some edits do to one workload, as the judging fills it in."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from labelprop.model.workloads import Edit, Harm, Impact, Workload
from labelprop.safety.workloads.fit import NodeSet

Edits = Mapping[Edit, NodeSet]
"""Each edit, with the Nodes that it is made on."""


@dataclass
class Effect:
    """What the edits do to one workload, and which of them do it."""

    workload: Workload
    before: NodeSet = 0
    """The Nodes that its pods fit today. `after` is the same once the edits are made."""
    after: NodeSet = 0
    lost: NodeSet = 0
    """The Nodes that one of its pods fits today, and would no longer fit."""
    stopped: Counter[str] = field(default_factory=Counter)
    """Its stopped pods, by Node."""
    at_risk: int = 0
    involved: dict[Edit, NodeSet] = field(default_factory=dict)
    """The edits that take a Node from it, give it one, or stop one of its pods."""
    harm: Harm | None = None
    harmful: dict[Edit, NodeSet] = field(default_factory=dict)
    """The edits to hold, on the Nodes where they cost it something."""
    why: str = ""
    """What would happen to it, in words. This may be set even if it is not harmed."""
    unknown: str = ""

    @property
    def gained(self) -> NodeSet:
        return self.after & ~self.before

    @property
    def impact(self) -> Impact:
        return Impact(
            self.workload.name,
            self.before.bit_count(),
            self.after.bit_count(),
            self.stopped.total(),
            self.at_risk,
            self.harm,
            tuple(sorted(self.harmful or self.involved, key=str)),
            self.why,
            self.gained.bit_count() if self.workload.template else 0,
            self.unknown,
        )

    def add_harm(self, harm: Harm, edits: Edits, why: str = "") -> None:
        """If it is harmed in several ways, the first one is reported."""
        if not edits:
            return
        if why and not (self.harm and self.why):
            self.why = why
        self.harm = self.harm or harm
        merge(self.harmful, edits)


def made_on(nodes: NodeSet, *edits: Edits) -> dict[Edit, NodeSet]:
    """These edits, each narrowed to these Nodes. An edit that is made on none of them is left out."""
    return {edit: there for each in edits for edit, where in each.items() if (there := where & nodes)}


def merge(into: dict[Edit, NodeSet], edits: Edits) -> None:
    for edit, nodes in edits.items():
        into[edit] = into.get(edit, 0) | nodes
