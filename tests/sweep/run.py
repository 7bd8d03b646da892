"""One labelprop process, with a proxy of its own in front of both APIs. The proxy checks each write."""

import json
import re
import signal
import threading
from collections import Counter
from pathlib import Path
from subprocess import STDOUT
from tempfile import TemporaryFile
from types import SimpleNamespace

from tests.testbed.kube import GATE
from tests.testbed.replica import start_labelprop
from tests.testbed.serving import Serving
from tests.testbed.waiting import until

RENEW_EVERY = 0.15
WRITE_WITHIN = 0.3
# The Lease keeps its real length, so that it never runs out on a busy machine. A trial ends it through the API.
CONSTANTS = {
    "labelprop.reconcile.lock.RENEW_EVERY": RENEW_EVERY,
    "labelprop.reconcile.lock.WRITE_WITHIN": WRITE_WITHIN,
    "labelprop.reconcile.lock.LOOK_EVERY": 0.02,
    "labelprop.reconcile.servers.SETTLE": 0,
    "labelprop.transport.FIRST_WAIT": 0.005,
    "labelprop.balancers.landing.LANDS_WITHIN": 0,
    "labelprop.reconcile.one_pass.CONFIRM_FOR": 0,
}
PATIENCE = 60


class Run(Serving):
    """`meddle(request)` takes the place of `request.serve()` followed by `request.answer()`."""

    def __init__(self, cluster, command, meddle=None):
        self.cluster = cluster
        self.command = command
        self.requests = []
        self.faults = []
        self.code = None
        self.output = ""
        self._meddle = meddle
        self._identity = None
        self._counts = Counter()
        self._mutex = threading.Lock()

    def __enter__(self):
        super().__enter__()
        bed = self.cluster.bed
        settings = bed.environment | {
            "KUBECONFIG": bed.plane.kubeconfig("unused", self.url),
            "HCLOUD_ENDPOINT": f"{self.url}/v1",
            "HCLOUD_TOKEN": bed.hetzner.token,
        }
        args = [word.format(folder=bed.folder) for word in self.command.line.split()]
        self._log = TemporaryFile("w+")
        self.process = start_labelprop(
            args, settings, forker=bed.forker, constants=CONSTANTS, stdout=self._log, stderr=STDOUT
        )
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()
        super().__exit__()

    def finish(self):
        try:
            until(lambda: self.process.poll() is not None, PATIENCE, every=0.005)
        except AssertionError:
            self.faults.append("it does not end")
            self.process.kill()
        self.code = self.process.wait()
        self.wait_for_its_requests()
        self._log.seek(0)
        self.output = self._log.read()

    def holds_the_lease(self):
        return self._identity is not None and self.cluster.holder() == self._identity

    def freeze(self):
        """Waits until every thread sleeps. No fence can stop one that is frozen between its check and its write."""
        threads = Path(f"/proc/{getattr(self.process, 'forked_pid', self.process.pid)}/task")
        until(lambda: not any(map(_is_running, threads.glob("*/stat"))), every=0.002)
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def wait_for_its_requests(self):
        until(lambda: not any(request.is_being_served for request in self.requests), every=0.002)

    def handle(self, http):
        request = Request(self, http)
        with self._mutex:
            self._counts[request.kind] += 1
            request.name = f"{request.kind} #{self._counts[request.kind]}"
            self.requests.append(request)
        if self._meddle:
            self._meddle(request)
        else:
            request.serve()
            request.answer()

    def check_and_write(self, request, write):
        with self.cluster.one_write:
            if request.is_for_the_lease and request.method != "DELETE":
                self._identity = request.holder or self._identity
            elif request.is_for_the_lease and self.cluster.holder() not in (None, "", self._identity):
                self.faults.append("it deletes a Lease that another holds")
            if not (guarded := re.search(r"/(nodes|servers|services)/([^/?]+)", request.path)):
                write()
                return
            if not (self._needs_no_lock(guarded[2]) or self.holds_the_lease()):
                self.faults.append(f"{request.kind} arrives without the Lease")
            write()
            self.faults += self.cluster.harm_after_a_write()

    def _needs_no_lock(self, name):
        """A gated Node's patch, or a repair. A repair is all that `drifted` is ever due."""
        return name == "drifted" or (name == "joining" and GATE in self.cluster.kube.taints(name))


class Request:
    def __init__(self, run, http):
        self.method = http.command
        self.path = http.path
        self.is_for_the_lease = "/leases" in http.path
        self.holder = None
        self.kind = f"{self.method} {_short(http.path)}"
        if self.is_for_the_lease and self.method in ("POST", "PUT"):
            self.holder = json.loads(http.body)["spec"].get("holderIdentity")
            self.kind += "" if self.holder else " to let go"
        self.name = ""
        """Such as "GET nodes #2". It does not depend on the order of different requests."""
        self.status = None
        self.is_being_served = False
        self._run = run
        self._http = http
        self._reply = None

    def serve(self):
        """The API carries the request out. Its reply is kept for `answer`."""
        cluster = self._run.cluster
        api = cluster.bed.hetzner if self.path.startswith("/v1/") else cluster.upstream
        http = self._http
        copy = SimpleNamespace(
            command=http.command, path=http.path, headers=http.headers, body=http.body, reply=self.set_reply
        )
        self.is_being_served = True
        try:
            if self.method == "GET":
                api.handle(copy)
            else:
                self._run.check_and_write(self, lambda: api.handle(copy))
        finally:
            self.is_being_served = False

    def set_reply(self, status, body, headers=None, cut=False):
        self.status = status
        self._reply = (status, body, {k: v for k, v in (headers or {}).items() if k != "Connection"}, cut)

    def answer(self):
        self._http.reply(*self._reply)

    def drop(self):
        self._http.close_connection = True


def _short(path):
    return re.sub(r"^/(v1|api/v1|apis/[^/]+/[^/]+)/(namespaces/[^/]+/)?", "", path.partition("?")[0])


def _is_running(stat):
    try:
        return stat.read_text().rpartition(") ")[2][0] in "RD"
    except OSError:  # The thread has ended.
        return False
