"""The Lease `labelprop-state`, as others see it: its memory, and which process holds it."""

import itertools
import json
import threading
from contextlib import suppress

from tests.testbed.kube import LEASES, MEMORY, Kube
from tests.testbed.proxy import KubeProxy

LOCK = f"{LEASES}/labelprop-state"


def memory_in(lease):
    return json.loads(lease["metadata"].get("annotations", {}).get(MEMORY, "{}"))


def holder_of(lease):
    return lease["spec"].get("holderIdentity")


def read_lock(kube):
    """A Lease that does not exist reads as free and empty."""
    reply = kube.send("GET", LOCK)
    if reply.status_code == 404:
        return {"metadata": {}, "spec": {}}
    reply.raise_for_status()
    return reply.json()


def let_the_counts_lapse(kube):
    """As ten minutes would, which a soak cannot wait for. False while a labelprop is writing."""
    lease = read_lock(kube)
    memory = memory_in(lease)
    kept = {field: value for field, value in memory.items() if field not in ("removals", "takenOut")}
    if holder_of(lease):
        return False
    if kept == memory:
        return True
    lease["metadata"]["annotations"][MEMORY] = json.dumps(kept)
    return kube.send("PUT", LOCK, lease).ok


class HolderProxy(KubeProxy):
    """Knows which process holds the lock or prompts, since each one signs in with its own suffix to the token."""

    def __init__(self, plane, saw_prompt):
        super().__init__(plane)
        self._saw_prompt = saw_prompt
        self.sign_in = lambda authorization: authorization.rpartition(".")[0]
        self.processes = {}
        """By kubeconfig. Whoever starts a process puts it here."""
        self.killed = []
        self.freezes = []
        """Each is shown every request, and may hold it up."""
        self._numbers = itertools.count()
        self._kubeconfigs = {}
        self._identities = {}
        self._kube = Kube(plane)
        self._mutex = threading.Lock()
        self._wants_a_kill = False

    def kubeconfig(self, user="labelprop"):
        token = f"{self.plane.tokens[user]}.{next(self._numbers)}"
        path = self._kubeconfigs[f"Bearer {token}"] = self.plane.kubeconfig(token, self.url)
        return path

    def kill_a_holder(self, stop):
        """The next one to patch a Node, whose patch then still lands. Returns the process, or None on `stop`."""
        earlier = len(self.killed)
        self._wants_a_kill = True
        while self._wants_a_kill and not stop.wait(0.1):
            pass
        with self._mutex:
            self._wants_a_kill = False
            return self.killed[-1] if len(self.killed) > earlier else None

    def is_holder(self, caller):
        identity = self._identities.get(caller)
        return bool(identity) and identity == holder_of(read_lock(self._kube))

    def handle(self, http):
        caller = self._kubeconfigs[http.headers["Authorization"]]
        for freeze in self.freezes:
            freeze.saw_request(caller, http.command, http.path.partition("?")[0])
        if http.command in ("POST", "PUT") and http.path.startswith(LEASES):
            lease = json.loads(http.body)
            if lease["metadata"]["name"] == "labelprop-state":
                self._identities[caller] = holder_of(lease)
        elif http.command == "PATCH" and "/services/" in http.path:
            self._saw_prompt(caller, http.path.partition("?")[0].rpartition("/")[2])
        elif self._wants_a_kill and http.command == "PATCH" and "/nodes/" in http.path:
            with self._mutex, suppress(OSError):  # The API server may be down.
                self._kill_if_holder(caller)
        return super().handle(http)

    def _kill_if_holder(self, caller):
        if self._wants_a_kill and self.is_holder(caller):
            self.killed.append(self.processes[caller])
            self.processes[caller].kill()
            self._wants_a_kill = False
