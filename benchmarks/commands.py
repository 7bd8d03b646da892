"""Commands whose time is mostly start-up: a CronJob's tick, and `label`."""

import subprocess
import sys

from benchmarks.measuring import cluster, measure, measure_on, ratios, report, seconds
from tests.testbed.replica import LABELPROP

RELEASED = "9682d38"
"""The commit of 0.1.0."""
CONFIG = """
mappings:
  tier: workloads.platform.example.com/latency-sensitive-scheduling-tier
policy:
  maxDisrupted: 30%
"""
TICK = (*LABELPROP, "sync", "--log-format=json")


def unpack_released(folder):
    """False where git lacks that commit, as in a shallow clone."""
    archive = subprocess.run(["git", "archive", RELEASED, "labelprop"], capture_output=True)
    if archive.returncode:
        return False
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    where = measure([sys.executable, "-c", "import labelprop; print(labelprop.__file__)"], {}, folder=folder)
    assert where.last.startswith(str(folder.resolve())), where.last
    return True


def tick(options):
    print("a CronJob's sync with nothing to do at 100 Nodes, beside 0.1.0")
    with cluster(100, labelled=True) as bed:
        if not unpack_released(folder := bed.folder / "released"):
            print(f"  skipped: git does not have commit {RELEASED}. Run `git fetch --unshallow`.")
            return
        bed.configure(CONFIG)
        bed.install(CONFIG)
        token = bed.file("token", bed.environment.pop("HCLOUD_TOKEN"))
        bed.environment |= {"HCLOUD_TOKEN_FILE": token, "LABELPROP_NAMESPACE": "kube-system"}
        released, ours = [], []
        for _ in range(4 * options.rounds):
            released.append(measure_on(bed, TICK, folder=folder))
            ours.append(measure_on(bed, TICK))
    assert not any(run.writes for run in (*released, *ours))
    report("0.1.0", seconds(released), "s", note=f"{released[-1].mib:.0f} MiB")
    report("this version", seconds(ours), "s", note=f"{ours[-1].mib:.0f} MiB")
    report("  times 0.1.0", ratios(ours, released), under=1.2)


def label(_):
    print("label on one Node at 100 Nodes, with the installed config, start-up included")
    with cluster(100, labelled=True) as bed:
        bed.install(CONFIG)
        bed.environment["HCLOUD_TOKEN"] = bed.hetzner.token
        runs = [measure_on(bed, [*LABELPROP, "label", f"node-000{n}", "tier=gold"]) for n in range(5)]
        assert len(bed.kube.having("tier=gold")) == len(runs)
    report("until the server and the Node have it", seconds(runs), "s", under=1.5)
    report("  Hetzner requests", max(run.requests for run in runs), under=5)
