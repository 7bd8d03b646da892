"""How the fast lane reads servers: in batches, at about one request a second."""

import threading
import time
from collections.abc import Collection

from labelprop.hetzner.api import Hetzner
from labelprop.model.config import Config
from labelprop.model.errors import ApiFailure
from labelprop.model.objects import Lookup, Server
from labelprop.reconcile.world import look_up

BURST = 10
PER_SECOND = 1


class Allowance:
    """`BURST` requests at once, and then `PER_SECOND`. Nodes gather during the wait, so a wave is read by pages."""

    def __init__(self) -> None:
        self._paid_off = 0.0
        """When the allowance will be full again, if no more requests are made."""
        self._mutex = threading.Lock()

    def spend(self) -> None:
        with self._mutex:
            self._paid_off = max(self._paid_off, time.monotonic()) + 1 / PER_SECOND

    @property
    def wait(self) -> float:
        return max(0, self._paid_off - time.monotonic() - (BURST - 1) / PER_SECOND)


def find_servers(cloud: Hetzner, wanted: Collection[Lookup], config: Config) -> dict[Lookup, Server]:
    """Lists the newest servers first, since Nodes that join together mostly have servers that were made together.

    It stops listing when another page is unlikely to save requests, and looks up the rest one by one. A list can skip a
    live server, so only a lookup proves that a server is missing.
    """
    found: dict[Lookup, Server] = {}
    missing = set(wanted)
    if len(missing) > 1:
        try:
            for pages_read, page in enumerate(cloud.newest_servers(config.server_selector), 1):
                on_page = {lookup: s for s in page for lookup in (s.id, s.name) if lookup in missing}
                found |= on_page
                missing -= on_page.keys()
                if len(missing) <= (1 if on_page else pages_read + 1):
                    break
        except ApiFailure:
            # A few Nodes do not wait for a list that fails. Looking up a whole wave would use up minutes of allowance.
            if len(missing) > BURST:
                raise
    return found | look_up(cloud, missing, config)
