"""Writes server labels and reads them back, for `push`, `label` and `taint`.

Hetzner replaces a server's labels as a set, and has no way to say "unless they changed". So a rival that read
a server just before our write undoes that write with its own. Reading back at once would miss this, since the
rival's write can still be on its way. We wait for longer than a read and a write take, and only then look.
A rival that takes longer still between its read and its write cannot be seen from here.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from loguru import logger

from labelprop.hetzner.api import Hetzner
from labelprop.logs import Progress
from labelprop.model.budget import RESERVE, Meter, Quota, pages
from labelprop.model.errors import ApiFailure, Failure, Overtaken
from labelprop.model.objects import Server
from labelprop.model.plan import ServerPlan, Written
from labelprop.model.problems import Problem, Reason
from labelprop.model.selector import Selector
from labelprop.model.text import count
from labelprop.reconcile.round import Round
from labelprop.signals import signals_interrupt

ATTEMPTS = 5
"""How often we write a server again. When several writers race, each attempt lets at least one of them finish."""
SETTLE = 1.0
"""The least time, in seconds, between our last write and the read that confirms it."""
_LONGEST_SETTLE = 10
_THIS_SERVER_ONLY = (409, 422, 423)


def write_servers(
    this_round: Round, servers: Sequence[Server], edit: Callable[[Server], ServerPlan], written: Written
) -> None:
    """Adds to `written`. If the round ends first, it reads back what it has written, and then raises `Overtaken`."""
    world = this_round.world
    seen = this_round.seen
    size = max(len(seen.nodes), len(seen.fleet.servers))
    cloud = world.spending.cloud(world.purpose)
    earlier = written.edits
    written.confirmed.clear()  # This round's read is newer.
    writer = ServerWriter(
        cloud, edit, world.progress, seen.config.server_selector, size, this_round.fence, written
    )
    with signals_interrupt():  # A write that hangs must not outlast a signal.
        writer.write(servers)
    this_round.journal.writes += written.edits != earlier
    this_round.seen = seen.with_servers(written.confirmed)
    if writer.overtaken:
        raise writer.overtaken


def patient_meter() -> Meter:
    """Waits for the project's limit to refill instead of draining it."""
    told = False

    def meter(quota: Quota | None) -> None:
        nonlocal told
        # Room for a read and its write.
        if quota and (wait := quota.refilled_at(RESERVE + 2 / quota.limit) - time.monotonic()) > 0:
            if not told:
                logger.info(
                    f"only {quota.remaining} Hetzner requests are left, so we go at the pace that they refill."
                )
            told = True
            time.sleep(wait)

    return meter


@dataclass(slots=True)
class ServerWriter:
    cloud: Hetzner
    plan: Callable[[Server], ServerPlan | None]
    """Asked again before each write, about the server as it is then."""
    progress: Progress
    selector: Selector
    fleet_size: int
    """About how many servers `selector` lists. We read back with that list if it takes fewer requests."""
    fence: Callable[[], None] = lambda: None
    """Called between the read of a server and its write. It raises `Overtaken` to end the writing."""
    result: Written = field(default_factory=Written)
    overtaken: Overtaken | None = field(init=False, default=None)
    _slowest: float = field(init=False, default=0)

    def write(self, servers: Sequence[Server]) -> Written:
        """Unless the result has a failure, every write has been read back."""
        try:
            for _ in range(ATTEMPTS):
                servers = self._undone(self._write_each(servers))
                if self.overtaken or not servers:
                    return self.result
                logger.info(f"someone else overwrote our labels on {count(len(servers), 'server')}.")
            for server in servers:
                self._fail(
                    server, "someone else keeps overwriting its labels. Let them finish, or stop them."
                )
        except KeyboardInterrupt:
            self.result.failures.append(Problem(Reason.WRITE_FAILED, "interrupted."))
            self.result.is_cut_short = True
        return self.result

    def _write_each(self, servers: Sequence[Server]) -> list[ServerPlan]:
        """Stops after a failure that the next server would meet too."""
        written = []
        for number, server in enumerate(servers, 1):
            try:
                plan = self._write_one(server.id)
                self.result.done[server.id] = plan or self.result.done.get(server.id)
                if plan:
                    written.append(plan)
            except Overtaken as cause:
                self.overtaken = cause
                break
            except Failure as failure:
                self._fail(server, str(failure))
                if isinstance(failure, ApiFailure) and failure.status not in _THIS_SERVER_ONLY:
                    self.result.is_cut_short = True
                    break
            self.progress("Writing servers", number, len(servers))
        return written

    def _write_one(self, server_id: int) -> ServerPlan | None:
        written = None
        read_at = 0.0

        def relabel(server: Server) -> Mapping[str, str] | None:
            nonlocal written, read_at
            plan = self.plan(server)
            read_at = time.monotonic()
            if plan and plan.changes:
                self.fence()
                written = plan
                return plan.labels
            # This may be a second attempt, after a write that Hetzner made although we got no answer.
            written = written if written and written.shows_on(server) else None
            if not written:
                self.result.confirmed[server.id] = server
            return None

        if not self.cloud.update_labels(server_id, relabel):
            return None
        self._slowest = max(self._slowest, time.monotonic() - read_at)
        return written

    def _undone(self, written: Sequence[ServerPlan]) -> list[Server]:
        """Reads the servers back, and returns those on which someone else has undone our write."""
        if not written:
            return []
        # When Hetzner is slow for us, it is slow for a rival too.
        time.sleep(max(SETTLE, min(3 * self._slowest, _LONGEST_SETTLE)))
        again = []
        try:
            for plan, server in self._read_back(written):
                if server is None:
                    self.result.done[plan.server.id] = None
                elif plan.shows_on(server):
                    self.result.confirmed[server.id] = server
                else:
                    del self.result.done[server.id]
                    if self.plan(server):
                        again.append(server)
                    else:
                        self._fail(server, "someone else replaced its labels, and no group selects it now.")
        except Failure as failure:
            message = f"the labels were written, but we could not check that they are still there: {failure}"
            self.result.failures.append(Problem(Reason.WRITE_FAILED, message))
            return []
        return again

    def _read_back(self, written: Sequence[ServerPlan]) -> Iterator[tuple[ServerPlan, Server | None]]:
        by_list = pages(self.fleet_size) < len(written)
        listed = self.cloud.servers(self.selector, self.progress) if by_list else {}
        for plan in written:
            # A list can skip a live server, so only a look-up shows that one has gone.
            yield plan, listed.get(plan.server.id) or self.cloud.server(plan.server.id)

    def _fail(self, server: Server, message: str) -> None:
        self.result.failures.append(Problem(Reason.WRITE_FAILED, message, "", server.name, server.id))
