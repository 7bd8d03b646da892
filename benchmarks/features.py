"""What groups cost, and the memory that it takes to use every feature at once."""

import json

import yaml

from benchmarks.measuring import (
    LIFTED_LIMIT,
    MOST_MIB,
    cluster,
    memory_mib,
    ratios,
    report,
    seconds,
    sync_once,
)
from tests.testbed.waiting import until

GROUPS = 200
SERVICES = 10
FACTS = ("serverType", "cpuType", "storageType", "location", "networkZone", "image")


def put_in_groups(bed):
    for number, server in enumerate(bed.servers.values()):
        server.labels |= {"hcloud/node-group": f"g{number % GROUPS}", "cost-centre": f"c{number % 9}"}


def groups_config(**more):
    """Every server is in one. Half go by selector and half by names."""

    def group(number):
        names = [f"node-?{hundreds}{number % 100:02}" for hundreds in ("[02468]", "[13579]")]
        which = (
            {"names": [names[number // 100]]} if number % 2 else {"selector": f"hcloud/node-group=g{number}"}
        )
        return which | {"labels": {"example.com/group": f"g{number}"}, **more}

    return {f"g{number}": group(number) for number in range(GROUPS)}


def configure(bed, **config):
    """Through JSON, so that the YAML has no anchors."""
    bed.configure(yaml.safe_dump(json.loads(json.dumps(config))))


def groups(options):
    size = max(options.sizes)
    print(f"a sync with nothing to do at {size} Nodes, with {GROUPS} groups and with none")
    with cluster(size, labelled=True) as plain, cluster(size, labelled=True) as grouped:
        for bed, config in ((plain, {}), (grouped, groups_config())):
            put_in_groups(bed)
            configure(bed, groups=config)
        assert sync_once(grouped).patches == size
        without, having = [], []
        for _ in range(2 * options.rounds):
            without.append(sync_once(plain))
            having.append(sync_once(grouped))
    assert not any(run.writes for run in (*without, *having))
    report("no groups", seconds(without), "s", note=f"{max(run.mib for run in without):.0f} MiB")
    report(f"{GROUPS} groups", seconds(having), "s")
    report("  times that with none", ratios(having, without), under=1.2)
    report("  Hetzner requests", max(run.requests for run in having), under=without[0].requests)
    report("  peak memory", max(run.mib for run in having), "MiB", under=MOST_MIB)


def turn_everything_on(bed):
    put_in_groups(bed)
    configure(
        bed,
        groups=groups_config(
            taints=["example.com/grouped:PreferNoSchedule"], annotations={"example.com/tags": '["ssd"]'}
        ),
        copy={"cost-*": "example.com/cost-*"},
        facts={fact: f"example.com/{fact.lower()}" for fact in FACTS},
        hetzner={"match": "name"},
        loadBalancers={"enabled": True, "drainCordoned": True},
        schedule={"interval": "1s"},
    )
    bed.hccm(**{f"s{pool}": f"pool=p{pool}" for pool in range(SERVICES)})


def wipe(bed):
    with bed.hetzner.lock:
        for server in bed.servers.values():
            server.labels = {}


def features(options):
    size = max(options.sizes)
    print(f"peak memory at {size} Nodes with every feature on; limit lifted")
    with cluster(size, limit=LIFTED_LIMIT) as bed:
        turn_everything_on(bed)
        first = sync_once(bed)
        assert first.patches == size
        report("sync: the first", first.mib, "MiB", under=MOST_MIB)
        report("sync: nothing to do", sync_once(bed).mib, "MiB", under=MOST_MIB)
        wipe(bed)
        report(
            "sync: the brake holds a wipe of every server", sync_once(bed, code=1).mib, "MiB", under=MOST_MIB
        )
    with cluster(size, limit=LIFTED_LIMIT) as bed:
        turn_everything_on(bed)
        replica = bed.controller("--leader-elect").started(timeout=600)
        replica.passes(3, timeout=300)
        assert len(bed.writes("nodes")) == size
        report("run: the first pass, and three more", memory_mib(replica), "MiB", under=MOST_MIB)
        wipe(bed)
        until(lambda: "latch" in (bed.kube.memory() or {}), timeout=300, every=0.2)
        replica.passes(2, timeout=300)
        report("run: the brake holds a wipe of every server", memory_mib(replica), "MiB", under=MOST_MIB)
