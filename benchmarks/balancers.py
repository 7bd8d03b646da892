"""`run` following load balancers, against the model of HCCM."""

import time

from benchmarks.measuring import MOST_MIB, POOL_SIZE, cluster, cpu_seconds, memory_mib, report
from tests.testbed.waiting import until

FOLLOW = "loadBalancers: {enabled: true}\nschedule: {interval: 1h}"


def following(bed, pools):
    hccm = bed.hccm(**{f"s{pool}": f"pool=p{pool},!rebooting" for pool in range(pools)})
    bed.configure(FOLLOW)
    bed.hetzner.set_limit(3600)
    replica = bed.controller().started(timeout=120)
    until(lambda: replica.metric("services_in_step") == pools)
    return hccm, replica


def take_out(bed, hccm, number):
    """Seconds from a Node's label to its target's end."""
    name, started = f"node-{number:04}", time.perf_counter()
    bed.kube.label(name, {"rebooting": "true"})
    until(lambda: name not in hccm.targets(f"s{number // POOL_SIZE}"), every=0.02)
    return time.perf_counter() - started


def balancers(options):
    print("load balancers at 100 Nodes and 4 Services")
    with cluster(100, labelled=True) as bed:
        hccm, replica = following(bed, 4)
        report(
            "a selector label change reaches the targets",
            [take_out(bed, hccm, n) for n in range(0, 100, 10)],
            "s",
            under=2,
        )
        until(lambda: replica.metric("services_in_step") == 4)
        bed.forget_requests()
        started = time.perf_counter()
        for step, number in enumerate(sorted(range(1, 100, 2), key=lambda n: n % POOL_SIZE)):
            time.sleep(max(0, started + step * 0.019 - time.perf_counter()))
            bed.kube.label(f"node-{number:04}", {"rebooting": "true"})
        note = f"relabelled in {time.perf_counter() - started:.2f} s"
        until(lambda: sum(len(hccm.targets(name)) for name in hccm.balancers) == 40)
        until(lambda: replica.metric("services_in_step") == 4)
        updates = bed.writes("services")
        report(
            "50 Nodes relabelled: most updates of one Service",
            max(map(updates.count, updates)),
            under=2,
            note=note,
        )

    size = max(options.sizes)
    pools = size // POOL_SIZE
    print(f"load balancers at {size} Nodes and {pools} Services")
    with cluster(size, labelled=True) as bed:
        hccm, replica = following(bed, pools)
        time.sleep(5)
        cpu, changes = cpu_seconds(replica), range(0, size, size // 20)
        for number in changes:
            take_out(bed, hccm, number)
            time.sleep(1.5)  # Long enough for the confirming read, which belongs to the cost.
        note = f"mean of {len(changes)}, from the event to the confirmed targets"
        report(
            "CPU for a label change",
            1000 * (cpu_seconds(replica) - cpu) / len(changes),
            "ms",
            under=50,
            note=note,
        )
        report("peak memory", memory_mib(replica), "MiB", under=MOST_MIB)
