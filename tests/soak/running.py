"""One soak."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.soak.checks import Checks
from tests.soak.faults import Faults
from tests.soak.world import POOLS, World
from tests.testbed.replica import LABELPROP
from tests.testbed.waiting import until


def soak(bed, seed, seconds, lanes, sabotage=None, patience=120):
    """Returns the broken rules, and a line on what happened. The seed fixes the choices, but not the timing."""
    rng = random.Random(seed)
    world = World(bed, random.Random(rng.random()))
    hccm = bed.hccm(**{pool: f"pool={pool}" for pool in POOLS})
    program = (sys.executable, "-m", "tests.soak.sabotage", sabotage) if sabotage else LABELPROP
    faults = Faults(bed, rng, program)
    checks, actions = Checks(bed, world, faults, hccm), 0
    until(lambda: bed.writes("nodes"), timeout=60)

    with ThreadPoolExecutor(len(lanes) + 1) as pool:
        watcher, injectors = pool.submit(checks.watch_nodes), faults.inject(pool, lanes, seconds)
        try:
            ends = time.monotonic() + seconds
            while time.monotonic() < ends and not checks.broken:
                for _ in range(10):
                    with suppress(OSError):  # The API server may be down.
                        world.act()
                        actions += 1
                    time.sleep(0.1)
                checks.look()
            faults.stop.set()
            for injector in injectors:
                injector.result()
            world.calm()
            calmed = time.monotonic()
            while not checks.broken and (differences := checks.differences()):
                if time.monotonic() > calmed + patience:
                    checks.breach("convergence", "\n".join(differences))
                time.sleep(0.5)
                checks.look()
            checks.look()
        finally:
            faults.stop.set()
            checks.stop.set()
        watcher.result()

    story = (
        f"{actions} edits, {faults.injected.total()} faults of {len(faults.injected)} kinds, "
        f"{len(bed.writes('nodes'))} Node patches, {checks.removals} removals, {len(bed.writes('services'))} prompts, "
        f"{len(bed.hetzner.requests)} Hetzner requests; ended {time.monotonic() - calmed:.0f} s after the last fault"
    )
    return checks.broken, story
