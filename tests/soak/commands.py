"""What runs beside the replicas: a CronJob's `sync`, and an operator with a laptop."""

import itertools
import math
import re
import shlex
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.soak.lock import HolderProxy, let_the_counts_lapse, memory_in, read_lock
from tests.soak.nodes import DRAIN, claims_of, pool_of, short_id
from tests.soak.world import AGENT, EDGE, EVICTING, EXCLUDE_ALIAS, MAX_DISRUPTED, MOVER, SERVICES
from tests.testbed.kube import EXCLUDE, NODES
from tests.testbed.replica import start_labelprop


class Command(NamedTuple):
    process: subprocess.Popen
    log_file: Path


def _wait_a_while(condition):
    """Another fault may keep it from ever holding."""
    ends = time.monotonic() + 15
    while not condition() and time.monotonic() < ends:
        time.sleep(0.05)


class Commands:
    def __init__(self, bed, world, hccm, program, faulty_proxy, by_hand, stop):
        self.hccm, self.confirmed_drains = hccm, 0
        self.bed, self.world, self._program, self._stop = bed, world, program, stop
        self._by_hand, self.prompts_by_hand = by_hand, 0
        self._proxy = bed.enter_context(HolderProxy(bed.plane, by_hand.saw_prompt))
        self._waiting = bed.enter_context(HolderProxy(bed.plane, by_hand.saw_prompt))
        self._faulty = faulty_proxy
        self._numbers = itertools.count()
        self.ever_started = []
        self.forced_until = -math.inf
        """When the brake's counts had last lapsed, and the `sync --force` after that had ended. Infinite meanwhile."""

    def cron_job(self, _):
        self._start("sync").wait()

    def slow_wipe(self, rng):
        """Each server keeps a label, so only the count can trip the brake."""
        self._wipe(rng, MAX_DISRUPTED + 3, pause=0.5, keep=1)

    def sudden_wipe(self, rng):
        self._wipe(rng, MAX_DISRUPTED + 3, pause=0, keep=1)

    def whole_wipe(self, rng):
        """Of too few servers for the count to trip the brake."""
        self._wipe(rng, 3, pause=0, keep=0)

    def typos(self, rng):
        """Edits that would stop a DaemonSet's pods reach one server after another. Then they are undone."""
        good = {f"lp.{AGENT}": "on", "lp-noexecute.typo": None}
        bad = [{f"lp.{AGENT}": "no"}, {f"lp.{AGENT}": None}, {"lp-noexecute.typo": "true"}]
        for name, edit in zip(self.world.agents, rng.sample(bad, len(bad)), strict=True):
            self.world.set(name, edit)
            self._stop.wait(rng.uniform(1, 3))
        for name in self.world.agents:
            self.world.set(name, good)

    def move_daemon_set(self, _):
        with self.bed.hetzner.lock:
            self.world.movers.reverse()
            new, old = self.world.movers
            self.world.set(new, {f"lp.{MOVER}": "on"})
            self.world.set(old, {f"lp.{MOVER}": None})

    def drain_both(self, _):
        """A parallel playbook, on the only two targets of a load balancer."""
        self._race(*(("drain", name, "--timeout=10s") for name in self.world.pair))
        self._race(*(("undrain", name, "--timeout=10s") for name in self.world.pair))

    def drain_beside_sync(self, rng):
        """The servers of all the other Nodes ask for the exclusion meanwhile."""
        drained, undrained, *others = rng.sample(self.world.pooled, len(self.world.pooled))
        for name in others:
            self.world.set(name, {EXCLUDE_ALIAS: "true"})
        self._race(("drain", drained, "--no-wait"), ("undrain", undrained, "--no-wait"), ("sync",))
        self._stop.wait(rng.uniform(0, 3))
        for name in others:
            self.world.set(name, {EXCLUDE_ALIAS: None})
        self.undrain(drained)

    def label_then_drain(self, _):
        """The drain begins while HCCM is working on the prompt that makes the Node a target."""
        name, world = self.world.newcomer, self.world
        has_started, may_go_on = threading.Event(), threading.Event()
        # A command can take seconds to start on a busy machine, so it waits at its first request.
        self._waiting.fault = lambda *_: has_started.set() or (may_go_on.wait(20) and None)
        drain = self._start("drain", name, "--timeout=30s", kubeconfig=self._waiting.kubeconfig())
        has_started.wait(60)
        self.hccm.slow_services[EDGE] = 8
        world.set(name, {"lp.pool": EDGE})
        _wait_a_while(lambda: EDGE in self.hccm.updating_ports)
        may_go_on.set()
        self.hccm.slow_services.clear()
        if drain.wait() == 0:
            self.confirmed_drains += 1
            world.drain_confirmed = len(self.hccm.history[EDGE])
            _wait_a_while(lambda: EDGE not in self.hccm.updating_ports)
            time.sleep(2)
            world.drain_confirmed = None
        world.set(name, {"lp.pool": None})
        self.undrain(name)

    def start_drain(self, name):
        return self._start("drain", name, "--no-wait")

    def undrain(self, name):
        self._start("undrain", name, "--no-wait").wait()

    def slow_take_outs(self, rng):
        """A `push` of a NoExecute taint, so slow that each pass sees one more server. Then it is undone."""
        names = rng.sample(self.world.passing, MAX_DISRUPTED + 4)
        for name in names:
            self.world.set(name, {EVICTING: "true"})
            self._stop.wait(0.7)
        self._stop.wait(2)
        for name in names:
            self.world.set(name, {EVICTING: None})
        self._release()

    def tidy_up(self):
        """Ends what only a person can end: drains, and the brake's hold. Returns what is left of them."""
        for name in self._drained():
            self.world.set(name, {EXCLUDE_ALIAS: None})
            self.undrain(name)
        if not self._is_released() or self._has_half_a_move():
            self._force()
        if (
            not self._is_released()
        ):  # No approval takes a last target, so a wiped one stays held until another serves.
            self.world.staff_pools(self.world.pooled)
        held = [] if self._is_released() else ["`sync --force` does not release the brake"]
        held += [f"{MOVER} has not finished moving"] if self._has_half_a_move() else []
        return held + [f"`undrain` leaves {name} drained" for name in self._drained()]

    def send_held_prompts(self):
        """With the command that `status` prints. A prompt that is held for no reason stays held."""
        if not any(map(self._may_be_held, SERVICES)):
            return
        self._start("status", "-o", "json").wait()
        printed = self.ever_started[-1].log_file.read_text()
        commands = re.findall(r"`kubectl [^`]*?(annotate --overwrite [^`]* service (\S+) [^`]*)`", printed)
        for service, command in {service: command for command, service in commands}.items():
            if self._may_be_held(service):
                self.world.harmed_at[service] = time.monotonic()  # The operator accepts the gap.
                self.bed.kube.kubectl(*shlex.split(command))
                self.prompts_by_hand += 1
                _wait_a_while(lambda service=service: not self._may_be_held(service))

    def _may_be_held(self, service):
        """Its targets are wrong, and an update would delete an addition or every healthy target."""
        names = [node["metadata"]["name"] for node in self.bed.kube.items(NODES) if pool_of(node) == service]
        with self.bed.hetzner.lock:
            expected = {self.world.servers[name].id for name in names if name in self.world.servers}
            balancer = self.hccm.balancers[service]
            healthy = balancer.targets - self.bed.hetzner.down - balancer.unhealthy
            would_destroy = self._by_hand.present(service) or (healthy and healthy.isdisjoint(expected))
            return balancer.targets != expected and bool(would_destroy)

    def _wipe(self, rng, size, pause, keep):
        """A careless script, and then an operator who finds the labels of some servers, or of all."""
        names = rng.sample(self.world.passing, size)
        for name in names * 2:  # To lose one key is an edit, which the brake does not count.
            self.world.add_key(name)
        self._stop.wait(2)
        lost = {}
        for name in names:
            lost[name] = self.world.wipe(name, keep)
            if self._stop.wait(pause):
                return
        for restored in (names[:-2], names[-2:] if rng.random() < 0.5 else ()):
            if self._stop.wait(rng.uniform(2, 4)):
                return
            for name in restored:
                self.world.set(name, lost[name])
        self._release()

    def _release(self):
        while not self._stop.wait(1):
            with suppress(OSError):  # The API server may be down.
                if self._is_released():
                    return
                self._force()

    def _force(self):
        """`--force` leaves the counts, which would hold the everyday removals for the rest of the soak."""
        self.forced_until = math.inf
        try:
            _wait_a_while(lambda: let_the_counts_lapse(self.bed.kube))
            self._start("sync", "--force").wait()
        finally:
            self.forced_until = time.monotonic()

    def _is_released(self):
        """With room for the everyday removals. The brake still counts the Nodes that a wipe has reached."""
        memory = memory_in(read_lock(self.bed.kube))
        counted = " ".join(memory.get("removals", {}).values()).split()
        if "latch" in memory or set(counted) & self._short_ids(self.world.passing):
            return False
        return not self._has_unseen_wipe()

    def _has_unseen_wipe(self):
        """One that no replica has read yet, as when Hetzner was failing. It would trip the brake later."""
        with self.bed.hetzner.lock:
            labels = {name: set(server.labels) for name, server in self.world.servers.items()}
        return any(
            labels[name].isdisjoint(claim["from"])
            for node in self.bed.kube.items(NODES)
            if (name := node["metadata"]["name"]) in self.world.passing and name in labels
            for claim in claims_of(node).values()
        )

    def _has_half_a_move(self):
        """A pass that sees the new Node's label first leaves the old Node's removal to be held as a stop."""
        return self.bed.kube.having(MOVER) != self.world.movers[:1]

    def _short_ids(self, names):
        return {short_id(node) for node in self.bed.kube.items(NODES) if node["metadata"]["name"] in names}

    def _drained(self):
        return [
            node["metadata"]["name"]
            for node in self.bed.kube.items(NODES)
            if DRAIN in claims_of(node).get(EXCLUDE, {}).get("from", ())
        ]

    def _race(self, *commands):
        self._proxy.race()
        for process in [self._start(*command, kubeconfig=self._proxy.kubeconfig()) for command in commands]:
            process.wait()

    def _start(self, *args, kubeconfig=None):
        """With another token than the replicas', since the budget paces only those."""
        kubeconfig = kubeconfig or self._faulty.kubeconfig()
        settings = {"HCLOUD_TOKEN": self.bed.hetzner.token, "KUBECONFIG": kubeconfig}
        settings["HCLOUD_ENDPOINT"] = self._by_hand.endpoint_for(kubeconfig)
        log_file = self.bed.folder / f"command-{next(self._numbers):03}-{'-'.join(args[:2])}.log"
        with log_file.open("w") as log:
            process = start_labelprop(
                [*args, "-v", "--log-format=json"],
                self.bed.environment | settings,
                forker=self.bed.forker,
                program=self._program,
                stdout=log,
                stderr=log,
            )
        self.bed.callback(process.kill)
        self._faulty.processes[kubeconfig] = process
        self.ever_started.append(Command(process, log_file))
        return process
