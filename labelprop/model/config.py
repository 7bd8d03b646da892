"""The configuration, once it has been read and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from labelprop.model.approvals import Approval
from labelprop.model.codec import Codec
from labelprop.model.groups import Group, GroupIndex
from labelprop.model.policy import Policy
from labelprop.model.schedule import Cron, Interval
from labelprop.model.selector import Selector


@dataclass(frozen=True)
class Config:
    codec: Codec = field(default_factory=Codec)
    copy: Mapping[str, str] = field(default_factory=dict)
    """Existing server keys, each to the Node key that gets its value. Both sides may have one `*`."""
    policy: Policy = field(default_factory=Policy)
    schedule: Interval | Cron = field(default_factory=Interval)
    server_selector: Selector = field(default_factory=Selector)
    budget: float = 0.2
    """Our share of the project's hourly request limit."""
    follow_targets: bool = True
    drain_cordoned: bool = False
    groups: tuple[Group, ...] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    """Facts about a server, each to the Node key that gets it."""
    match_names: bool = False
    given: bool = True
    """False when there is no config, or only an empty file. What a config once made then stays."""
    digest: str = field(default="", compare=False)
    """Of its settings as they were written, whatever their order, layout and comments."""
    is_proposed: bool = field(default=False, compare=False)
    """It differs from the installed one, as that of a pull request does."""
    installed: "Config | None" = field(default=None, compare=False)
    """The one that it would replace, if that is usable."""

    def means_the_same_as(self, other: "Config") -> bool:
        """Equal but for the files and lines that its groups were written on."""

        def meaning(config: Config) -> object:
            groups = {
                g.name: (g.selector, g.names, g.node_selector, {e[:2] for e in g.entries})
                for g in config.groups
            }
            return replace(config, groups=()), groups

        return meaning(self) == meaning(other)

    def approving(self, approvals: Iterable[Approval]) -> "Config":
        return replace(self, policy=replace(self.policy, approvals=(*self.policy.approvals, *approvals)))

    @cached_property
    def group_index(self) -> GroupIndex:
        return GroupIndex(self.groups)

    @cached_property
    def wildcards(self) -> tuple[tuple[str, str], ...]:
        return tuple(rule for rule in self.copy.items() if "*" in rule[0])

    @cached_property
    def annotation_keys(self) -> frozenset[str]:
        return frozenset(e.key.name for group in self.groups for e in group.entries if e.key.is_annotation)


NO_CONFIG = Config(given=False)
