"""Two replicas, and what is done to them, to their APIs and to HCCM."""

import math
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

from tests.soak.by_hand import ByHand
from tests.soak.commands import Commands
from tests.soak.frozen import Freeze
from tests.soak.lock import LOCK, HolderProxy
from tests.soak.world import EXCLUDE_ALIAS, MAX_DISRUPTED, POOLS, SERVICES
from tests.testbed.replica import Replica

LIMIT = 72_000
"""Enough for a pass every two seconds. The budget must set that pace, not the schedule or a busy machine."""
CONFIG = f"""
schedule: {{interval: 200ms}}
policy: {{maxDisrupted: {MAX_DISRUPTED}, noExecute: true}}
"""

# Each lane runs its faults one after another, and the lanes overlap. The number is the longest quiet time in a
# three-minute run. Without any, nothing would ever be written.
ALL = {
    ("hetzner_errors", "cut_bodies", "shifting_pages", "hetzner_hangs", "low_limit"): 20,
    ("lost_replies", "expired_watches", "stalled_watches", "apiserver_restart", "etcd_restore"): 30,
    ("terminate", "kill", "kill_holder", "freeze"): 40,
    ("slow_hccm", "refused_targets", "deleted_server"): 20,
    ("unhealthy_targets", "not_ready_nodes"): 30,
    ("slow_wipe", "sudden_wipe", "whole_wipe", "slow_take_outs"): 25,
    ("typos", "move_daemon_set"): 15,
    ("drain_both", "drain_beside_sync", "label_then_drain"): 15,
    ("cron_job", "deleted_lease"): 20,
    ("added_by_hand",): 30,
    ("ungated_wave", "ungated_join"): 30,
    ("frozen_command", "frozen_leader"): 35,
}
QUICK_TO_HEAL = {
    ("hetzner_errors", "cut_bodies", "shifting_pages"): 15,
    ("lost_replies", "expired_watches"): 35,
    ("terminate",): 60,
    ("slow_hccm", "refused_targets"): 20,
    ("slow_wipe",): 6,
    ("typos", "move_daemon_set"): 12,
    ("drain_both", "drain_beside_sync"): 40,
    ("cron_job",): 40,
    ("added_by_hand",): 30,
    ("ungated_join",): 30,
}
ONCE = ("apiserver_restart", "etcd_restore", "kill_holder", "frozen_command", "frozen_leader")
"""Each stops all work for long."""


class Faults:
    def __init__(self, bed, world, hccm, rng, program):
        self.bed, self.world, self.hccm, self.rng, self._program = bed, world, hccm, rng, program
        self.injected, self.stop = Counter(), threading.Event()
        self.by_hand = bed.enter_context(ByHand(bed.hetzner, hccm))
        self.proxy = bed.enter_context(HolderProxy(bed.plane, self.by_hand.saw_prompt))
        self.ever_started = []
        self._signalling = threading.Lock()
        """Held by the fault that has the leader, so that no other fault wakes or ends a frozen one."""
        self.restored_at = -math.inf
        """When the memory was last taken back, or deleted. Infinite while that is under way."""
        self.etcd_restored_at = -math.inf
        bed.hetzner.set_limit(LIMIT)
        bed.configure(CONFIG)
        self.commands = Commands(bed, world, hccm, program, self.proxy, self.by_hand, self.stop)
        self.replicas = [self._start(), self._start()]

    def inject(self, pool, lanes, seconds):
        scale = min(1, max(seconds, 30) / 180)
        return [
            pool.submit(self._deal, kinds, pause * scale, self.rng.random()) for kinds, pause in lanes.items()
        ]

    def _deal(self, kinds, pause, seed):
        """Like a deck of cards, so that a long enough run has every kind."""
        rng = random.Random(seed)
        while kinds:
            for kind in rng.sample(kinds, len(kinds)):
                if self.stop.wait(rng.uniform(pause / 4, pause)):
                    return
                self.injected[kind] += 1
                (getattr(self, kind, None) or getattr(self.commands, kind))(rng)
            kinds = [kind for kind in kinds if kind not in ONCE]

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

    def low_limit(self, rng):
        """Some seconds' refill short of a quarter, below which passes wait. An empty one would outlast the soak."""
        seconds = rng.uniform(4, 10)
        self.bed.hetzner.set_limit(LIMIT, remaining=LIMIT / 4 - seconds * LIMIT / 3600)
        self.stop.wait(seconds)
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

    def etcd_restore(self, rng):
        """Only labelprop writes in between, so all that the restore undoes is for labelprop to do again."""
        with self.world.cluster_lock:
            backup = self.bed.plane.backup()
            self.bed.plane.advance(500)
            self.stop.wait(rng.uniform(3, 6))
            self.restored_at = self.etcd_restored_at = math.inf
            self.bed.plane.restore(backup)
            self.restored_at = self.etcd_restored_at = time.monotonic()

    def deleted_lease(self, _):
        with self.world.cluster_lock, suppress(OSError):
            self.restored_at = math.inf
            try:
                self.bed.kube.send("DELETE", LOCK)
            finally:
                self.restored_at = time.monotonic()

    def added_by_hand(self, rng):
        """Then a Node changes pools. None joins for a while, or HCCM would delete the additions by itself."""
        with self.world.cluster_lock:
            for service in rng.sample(SERVICES, 3):
                self.by_hand.add(service, rng.choice(["server target", "IP target", "port"]))
            self.world.edit_pool()
            self.stop.wait(rng.uniform(3, 6))

    def ungated_wave(self, _):
        """More Nodes than the brake would let out of rotation, if it counted them."""
        with suppress(OSError):  # The API server may be down.
            self.world.join_excluded(MAX_DISRUPTED + 4)

    def ungated_join(self, _):
        with suppress(OSError):
            self.world.join_excluded(1)

    def slow_hccm(self, rng):
        self.hccm.action_seconds = 1
        self.stop.wait(rng.uniform(10, 20))
        self.hccm.action_seconds = 0

    def unhealthy_targets(self, rng):
        """As under externalTrafficPolicy: Local, where most Nodes have none of the Service's pods."""
        with self.bed.hetzner.lock:
            failing = {self.world.servers[name].id for name in rng.sample(self.world.pooled, 4)}
        self._set_unhealthy(failing)
        self.stop.wait(rng.uniform(30, 50))
        self._set_unhealthy(set())

    def not_ready_nodes(self, rng):
        names = rng.sample(self.world.pooled, 2)
        self._set_ready(names, False)
        self.stop.wait(rng.uniform(15, 35))
        self._set_ready(names, True)

    def _set_unhealthy(self, server_ids):
        with self.bed.hetzner.lock:
            self.world.harmed_at |= dict.fromkeys(POOLS, time.monotonic())
            for pool in POOLS:
                self.hccm.balancers[pool].unhealthy = server_ids

    def _set_ready(self, names, ready):
        while True:
            with self.world.cluster_lock, suppress(OSError):  # The API server may be down.
                self.world.not_ready = set() if ready else set(names)
                for name in set(names).intersection(self.world.pooled):
                    self.world.harmed_at |= dict.fromkeys(POOLS, time.monotonic())
                    self.hccm.set_ready(name, ready)
                return
            time.sleep(1)

    def refused_targets(self, rng):
        self.hccm.refused = {self.world.servers[name].id for name in rng.sample(self.world.pooled, 3)}
        self.stop.wait(rng.uniform(5, 15))
        self.hccm.refused = set()
        self.hccm.resync()  # Whoever mends the network must do this, since labelprop's attempts are bounded.

    def deleted_server(self, rng):
        with self.bed.hetzner.lock:
            targets = {pool: self.by_hand.node_targets(pool) for pool in POOLS}
            name = rng.choice([name for name in self.world.pooled if [name] not in targets.values()])
            self.world.harmed_at |= {pool: time.monotonic() for pool in POOLS if name in targets[pool]}
            self.world.delete_pooled_server(name)
        self.stop.wait(rng.uniform(10, 35))
        while True:
            with suppress(OSError):  # The API server may be down.
                return self.world.replace_pooled_node(name)
            time.sleep(1)

    def terminate(self, _):
        self._replace_leader(signal.SIGTERM)

    def kill(self, _):
        self._replace_leader(signal.SIGKILL)

    def kill_holder(self, _):
        """Whichever replica or command has the lock, in the middle of its writes."""
        killed = self.proxy.kill_a_holder(self.stop)
        self.replicas = [self._start() if replica.process is killed else replica for replica in self.replicas]

    def freeze(self, rng):
        with self._signalling:
            leader = self._leader()
            leader.process.send_signal(signal.SIGSTOP)
            self.stop.wait(rng.uniform(10, 22))
            leader.process.send_signal(signal.SIGCONT)

    def frozen_command(self, _):
        """Other faults may keep a `drain` from getting as far as the freeze, so it is tried until one does."""
        name = self.world.pair[0]
        was_frozen = False
        while not (was_frozen or self.stop.is_set()):
            drain = self.commands.start_drain(name)
            was_frozen = self._freeze_beside_a_rival([drain])
            drain.wait()
            self.commands.undrain(name)

    def frozen_leader(self, _):
        """The server no longer asks for the exclusion when the leader wakes."""
        name = self.world.pair[0]
        was_frozen = False
        while not (was_frozen or self.stop.is_set()):
            with self._signalling:
                self.world.set(name, {EXCLUDE_ALIAS: "true"})
                was_frozen = self._freeze_beside_a_rival(
                    [replica.process for replica in self.replicas],
                    meanwhile=lambda: self.world.set(name, {EXCLUDE_ALIAS: None}),
                )
            self.stop.wait(5)  # If a `sync` made the exclusion first, a pass must lift it.

    def _freeze_beside_a_rival(self, processes, meanwhile=lambda: None):
        """False if none of those processes came to the freeze with the lock."""
        freeze = Freeze(self, processes)
        self.proxy.freezes.append(freeze)
        is_frozen = freeze.catch(15)
        meanwhile()
        if not is_frozen:
            return False
        elsewhere = self.world.agents[0]
        try:
            self.commands.start_drain(elsewhere).wait()
        finally:
            freeze.thaw()
        self.commands.undrain(elsewhere)
        return True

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
        with self._signalling:
            leader = self._leader()
            self.replicas[self.replicas.index(leader)] = self._start()
            leader.process.send_signal(number)

    def _start(self):
        kubeconfig = self.proxy.kubeconfig()
        endpoint = self.by_hand.endpoint_for(kubeconfig)
        environment = self.bed.environment | {"KUBECONFIG": kubeconfig, "HCLOUD_ENDPOINT": endpoint}
        replica = Replica(
            self.bed.folder,
            environment,
            "run",
            "--leader-elect",
            "-v",
            program=self._program,
            forker=self.bed.forker,
        )
        self.proxy.processes[kubeconfig] = replica.process
        self.ever_started.append(self.bed.enter_context(replica))
        return replica
