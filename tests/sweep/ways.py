"""The ways to interrupt a command at one of its requests.

`meddle` gets each of the command's requests, on the proxy's threads. `act` runs once the chosen one has arrived.

A write that is already on its way cannot be fenced, so no way delivers one late. It is carried out at once or
never, as the API server does within the Lease's time. Every write that arrives later must have the Lease.
"""

import json
import threading
import time

from labelprop.transport import ATTEMPTS
from tests.sweep.run import RENEW_EVERY, WRITE_WITHIN

UNAVAILABLE = json.dumps(
    {
        "kind": "Status",
        "code": 503,
        "message": "injected",
        "error": {"code": "unavailable", "message": "injected"},
    }
).encode()


class Way:
    """By default, the chosen request is carried out, and its reply waits until `go_on` is set."""

    has_a_rival = True

    def __init__(self, at):
        self.at = at
        self.reached = threading.Event()
        self.go_on = threading.Event()

    def meddle(self, request):
        request.serve()
        if request.name == self.at:
            self.reached.set()
            self.go_on.wait()
        request.answer()

    def act(self, run, start_rival):
        pass


class Killed(Way):
    has_a_rival = False

    def act(self, run, start_rival):
        run.process.kill()


class Failed(Way):
    """The request fails, and so do its retries."""

    has_a_rival = False
    failures = ATTEMPTS

    def meddle(self, request):
        if request.name == self.at:
            self.reached.set()
        if self.reached.is_set() and self.at.startswith(f"{request.kind} #") and self.failures:
            self.failures -= 1
            request.set_reply(503, UNAVAILABLE)
        else:
            request.serve()
        request.answer()


class Frozen(Way):
    """The rival writes meanwhile. The reply is waiting when the command thaws."""

    def act(self, run, start_rival):
        run.freeze()
        self.go_on.set()
        outlast_the_lease(run)
        start_rival().finish()
        run.thaw()


class FrozenWithLateReply(Way):
    """The reply comes after the thaw, once the command has had time to find that it cannot renew the Lease."""

    def act(self, run, start_rival):
        run.freeze()
        had_the_lease = outlast_the_lease(run)
        start_rival().finish()
        run.thaw()
        if had_the_lease:
            time.sleep(RENEW_EVERY)


class CutOff(Way):
    """The command runs on, but its requests hang while the rival writes. Then they fail, and the line is back."""

    def meddle(self, request):
        if request.name == self.at:
            self.reached.set()
        if self.reached.is_set() and not self.go_on.is_set():
            self.go_on.wait()
            request.drop()
        else:
            request.serve()
            request.answer()

    def act(self, run, start_rival):
        outlast_the_lease(run)
        start_rival().finish()


class NodeDeleted(Way):
    """The rival writes at once if the Lease is free. Otherwise the two run side by side."""

    def act(self, run, start_rival):
        with run.cluster.one_write:
            run.cluster.kube.delete_node("spare")
            run.cluster.let_hccm_act()
        rival = start_rival()
        if run.holds_the_lease():
            self.go_on.set()
        rival.finish()


def outlast_the_lease(run):
    """Waits for as long as the holder trusts its last renewal, and skips the rest. False if it is no holder."""
    run.wait_for_its_requests()
    if not run.holds_the_lease():
        return False
    time.sleep(WRITE_WITHIN)
    run.wait_for_its_requests()
    run.cluster.expire_the_lease()
    return True


WAYS = {
    "killed": Killed,
    "failed": Failed,
    "frozen": Frozen,
    "late": FrozenWithLateReply,
    "cut_off": CutOff,
    "deleted": NodeDeleted,
}
