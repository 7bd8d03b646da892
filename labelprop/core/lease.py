"""The Lease that replicas elect a leader on."""

from dataclasses import dataclass

LEASE_NAME = "labelprop"


@dataclass(frozen=True, slots=True)
class Lease:
    holder: str = ""
    seconds: int = 0
    acquired: float = 0
    renewed: float = 0
    transitions: int = 0
    version: str = ""
    """Empty for a Lease that does not exist yet."""
