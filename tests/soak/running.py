"""One soak."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.soak.checks import Checks
from tests.soak.faults import Faults
from tests.soak.sabotage import SABOTAGE
from tests.soak.world import SERVICES, World
from tests.testbed.waiting import until

EDITS_A_SECOND = 5


def soak(bed, seed, seconds, lanes, sabotage=None, patience=150):
    """Returns the broken rules, and a line on what happened. The seed fixes the choices, but not the timing."""
    rng = random.Random(seed)
    world = World(bed, random.Random(rng.random()))
    hccm = bed.hccm(**{pool: f"pool={pool}" for pool in SERVICES})
    hccm.port_seconds = 1.5
    hccm.node_seconds = 0.75  # For each Service in turn, so the last is 3 s late.
    program = (sys.executable, "-m", "tests.soak.sabotage", sabotage) if sabotage else None
    faults = Faults(bed, world, hccm, rng, program)
    checks, actions = Checks(bed, world, faults, hccm), 0
    until(lambda: bed.writes("nodes"), timeout=300, every=0.1)

    def is_over():
        checks.look()
        return SABOTAGE[sabotage].caught_by in checks.broken if sabotage else bool(checks.broken)

    def wait_for(nothing_left):
        deadline = time.monotonic() + patience
        while not is_over() and (left := nothing_left()):
            if time.monotonic() > deadline:
                return checks.breach("convergence", "\n".join(left))
            time.sleep(0.5)
        return None

    def differences():
        faults.commands.send_held_prompts()
        return checks.differences()

    watches = (checks.watch_nodes, checks.watch_memory, checks.watch_events, checks.watch_joins)
    with ThreadPoolExecutor(len(lanes) + len(watches)) as pool:
        watchers = [pool.submit(watch) for watch in watches]
        injectors = faults.inject(pool, lanes, seconds)
        try:
            ends = time.monotonic() + seconds
            while time.monotonic() < ends and not is_over():
                for _ in range(EDITS_A_SECOND):
                    with suppress(OSError):  # The API server may be down.
                        world.act()
                        actions += 1
                    time.sleep(1 / EDITS_A_SECOND)
            faults.stop.set()
            for injector in injectors:
                injector.result()
            calmed = time.monotonic()
            wait_for(faults.commands.tidy_up)
            world.calm()  # From here on the replicas are on their own, but for prompts that they must hold.
            wait_for(differences)
            checks.look()
        finally:
            faults.stop.set()
            checks.stop.set()
        for watcher in watchers:
            watcher.result()

    seen = checks.seen
    story = (
        f"{actions} edits, {faults.injected.total()} faults of {len(faults.injected)} kinds, "
        f"{len(faults.proxy.killed)} holders of the lock killed, "
        f"{sum(freeze.has_lost_the_lock for freeze in faults.proxy.freezes)} frozen until they lost it, "
        f"{len(world.joined_excluded)} ungated joins with an exclusion, "
        f"{len(faults.commands.ever_started)} commands, {len(bed.writes('nodes'))} Node patches, "
        f"{seen['removals']} removals, {checks.brake.holds} holds, {seen['take-outs']} take-outs, "
        f"{seen['gaps by others']} gaps by others, {faults.commands.confirmed_drains} confirmed drains, "
        f"{checks.pods.moves} moves of a DaemonSet, {checks.pods.approved_stops} approved stops, "
        f"{len(bed.writes('services'))} prompts, {len(faults.by_hand.added)} additions by hand, "
        f"{faults.commands.prompts_by_hand} held prompts sent by hand, "
        f"{len(bed.hetzner.requests)} Hetzner requests "
        f"({len(checks.budget.for_joins)} for joins, and at most {checks.budget.busiest} other pages in 10 s); "
        f"ended {time.monotonic() - calmed:.0f} s after the last fault"
    )
    return checks.broken, story
