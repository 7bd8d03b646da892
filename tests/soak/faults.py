"""Two replicas, and what is done to them and to their APIs."""

import random
import signal
import threading
from collections import Counter
from contextlib import suppress

from tests.testbed.proxy import KubeProxy
from tests.testbed.replica import Replica

LIMIT = 144_000
"""High enough for a pass a second, and low enough that the budget, not the schedule, sets that pace."""
CONFIG = """
schedule: {interval: 200ms}
policy: {maxDisrupted: 100%}
loadBalancers: {enabled: true}
"""

# Each lane runs its faults one after another, and the lanes overlap.
ALL = (
    ("hetzner_errors", "cut_bodies", "shifting_pages", "hetzner_hangs", "exhausted_limit"),
    ("lost_replies", "expired_watches", "stalled_watches", "apiserver_restart"),
    ("terminate", "kill", "freeze"),
)
QUICK_TO_HEAL = (
    ("hetzner_errors", "cut_bodies", "shifting_pages"),
    ("lost_replies", "expired_watches"),
    ("terminate",),
)
PAUSES = (15, 35, 45)
"""The longest quiet time in each lane of a three-minute run. Without any, nothing would ever be written."""


class Faults:
    def __init__(self, bed, rng, program):
        self.bed, self.rng, self._program = bed, rng, program
        self.injected, self.stop = Counter(), threading.Event()
        self.proxy = bed.enter_context(KubeProxy(bed.plane))
        self.ever_started = []
        bed.hetzner.set_limit(LIMIT)
        bed.configure(CONFIG)
        self.replicas = [self._start(), self._start()]

    def inject(self, pool, lanes, seconds):
        pauses = [pause * min(1, max(seconds, 30) / 180) for pause in PAUSES]
        return [
            pool.submit(self._deal, *lane, self.rng.random()) for lane in zip(lanes, pauses, strict=False)
        ]

    def _deal(self, kinds, pause, seed):
        """Like a deck of cards, so that a long enough run has every kind."""
        rng = random.Random(seed)
        while kinds:
            for kind in rng.sample(kinds, len(kinds)):
                if self.stop.wait(rng.uniform(pause / 4, pause)):
                    return
                self.injected[kind] += 1
                getattr(self, kind)(rng)
            kinds = [kind for kind in kinds if kind != "exhausted_limit"]  # It idles Hetzner for a minute.

    def hetzner_errors(self, rng):
        self._hetzner(rng, lambda _: rng.choice([None, None, 429, 500, 503, 504, "html", "drop"]))

    def cut_bodies(self, rng):
        self._hetzner(rng, lambda _: rng.choice([None, None, "cut", b"", b'{"servers": []}']))

    def hetzner_hangs(self, rng):
        self._hetzner(rng, lambda _: rng.choice([None, None, None, "hang"]))

    def shifting_pages(self, rng):
        def shift(request):
            """Hides the first server of this page, which is ours as often as not."""
            with self.bed.hetzner.lock:
                servers = self.bed.hetzner.servers
                bystanders = [server.id for server in servers.values() if server.name == "bystander"]
                for server_id in bystanders[: rng.randrange(1, 8)] if request.page == 2 else ():
                    del servers[server_id]
                    self.bed.hetzner.add_server("bystander")

        self._hetzner(rng, shift)

    def exhausted_limit(self, rng):
        self.bed.hetzner.set_limit(LIMIT, remaining=0)
        self.stop.wait(rng.uniform(2, 5))
        self.bed.hetzner.set_limit(LIMIT)

    def lost_replies(self, rng):
        self.proxy.fault = lambda method, _: (
            rng.choice([None, "lose", "drop", 429, 500]) if method == "PATCH" else None
        )
        self.stop.wait(rng.uniform(1, 4))
        self.proxy.fault = None

    def expired_watches(self, _):
        self.proxy.expire_watches()

    def stalled_watches(self, _):
        self.proxy.silence_watches()

    def apiserver_restart(self, _):
        self.bed.plane.stop_apiserver()
        self.bed.plane.start_apiserver()

    def terminate(self, _):
        self._replace_leader(signal.SIGTERM)

    def kill(self, _):
        self._replace_leader(signal.SIGKILL)

    def freeze(self, rng):
        leader = self._leader()
        leader.process.send_signal(signal.SIGSTOP)
        self.stop.wait(rng.uniform(10, 22))
        leader.process.send_signal(signal.SIGCONT)

    def _hetzner(self, rng, fault):
        self.bed.hetzner.fault = fault
        self.stop.wait(rng.uniform(1, 4))
        self.bed.hetzner.fault = None

    def _leader(self):
        for replica in self.replicas:
            with suppress(OSError, AssertionError):
                if replica.metric("leader"):
                    return replica
        return self.replicas[0]

    def _replace_leader(self, number):
        leader = self._leader()
        self.replicas[self.replicas.index(leader)] = self._start()
        leader.process.send_signal(number)

    def _start(self):
        environment = self.bed.environment | {"KUBECONFIG": self.proxy.kubeconfig()}
        replica = Replica(self.bed.folder, environment, "run", "--leader-elect", "-v", program=self._program)
        self.ever_started.append(self.bed.enter_context(replica))
        return replica
