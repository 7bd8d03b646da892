"""What a Node's `spec.providerID` says. No other code interprets one."""

import re
from enum import Enum, auto

_CLOUD_SERVER = re.compile(r"hcloud://([0-9]{1,19})")


class Provider(Enum):
    UNSET = auto()
    """HCCM has not initialised the Node yet, or there is no HCCM."""
    CLOUD = auto()
    ROBOT = auto()
    """One of Hetzner's dedicated servers, which have no labels."""
    OTHER = auto()


def read_provider_id(text: str) -> tuple[Provider, int | None]:
    """The provider, and the ID of a Hetzner Cloud server."""
    if match := _CLOUD_SERVER.fullmatch(text):
        return Provider.CLOUD, int(match[1])
    if text.startswith(("hrobot://", "hcloud://bm-")):
        return Provider.ROBOT, None
    return Provider.OTHER if text else Provider.UNSET, None
