"""The configuration, once it has been read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from labelprop.core.codec import Codec
from labelprop.core.policy import Policy
from labelprop.core.schedule import Cron, Interval
from labelprop.core.selector import Selector


@dataclass(frozen=True, slots=True)
class Config:
    codec: Codec = field(default_factory=Codec)
    copy: Mapping[str, str] = field(default_factory=dict)
    """Existing server keys, each to the Node key that gets its value."""
    policy: Policy = field(default_factory=Policy)
    schedule: Interval | Cron = field(default_factory=Interval)
    server_selector: Selector = field(default_factory=Selector)
    budget: float = 0.2
    """Our share of the project's hourly request limit."""
    follow_targets: bool = False
    drain_cordoned: bool = False
