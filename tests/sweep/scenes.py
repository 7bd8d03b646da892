"""The commands to interrupt. Each has a rival that is harmless alone, and harmful together with it.

They share the cluster in `cluster.py`, which also says how a fact is spelled.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.testbed.kube import EXCLUDE, GATE, OWNED, TARGETS


@dataclass(frozen=True)
class Command:
    """Exit 0 promises that the facts in `gives` are so, and that those in `takes` are not."""

    line: str
    gives: tuple = ()
    takes: tuple = ()


@dataclass(frozen=True)
class Scene:
    command: Command
    rival: Command
    arrange: Callable = lambda bed: None
    both_can_win: bool = False
    """Otherwise, whichever of the two comes second must be refused."""
    at_last: tuple = ()
    """Facts that the command may leave to its next run, as long as that one is not interrupted."""


def label(choice, names, pair):
    facts = [fact for name in names for fact in (f"node {name} {pair}", f"server {name} lp.{pair}")]
    return Command(f"label {choice} {pair}", gives=tuple(facts))


def drain(choice, names):
    return Command(
        f"drain {choice} --timeout 3s",
        gives=tuple(f"node {name} {EXCLUDE}=true" for name in names),
        takes=tuple(f"target {name}" for name in names),
    )


def a_join_a_repair_and_a_change(bed):
    bed.add("drifted", {"lp.rack": "r1"})
    bed.sync()
    bed.kube.label("drifted", {"rack": None})
    bed.add("joining", {"lp-noschedule.new": ""}, taints=[GATE])
    for name in BATCH:
        bed.servers[name].labels["lp.disk"] = "hdd"


def a_change_that_hccm_would_miss(bed):
    for name in BATCH:
        bed.servers[name].labels["lp.team"] = "cache"


def a_file_without_team(bed):
    bed.file("groups.yaml", "groups: {batch: {selector: batch=1, labels: {disk: ssd, rack: r2}}}")


def b_was_labelled_by_hand(bed):
    bed.servers["b"].labels = {"owner": "ops"}
    bed.kube.annotate("b", {OWNED: None})
    bed.kube.annotate_service("web", {TARGETS: "{}"})


BATCH = ("a", "spare")
TAKE_THE_OTHER_DISK = label("b", ["b"], "disk=hdd")
TAKE_THE_OTHER_TARGET = drain("b", ["b"])

SCENES = {
    "sync": Scene(
        Command(
            "sync",
            gives=(
                "node a disk=hdd",
                "node spare disk=hdd",
                "node drifted rack=r1",
                "node joining new:NoSchedule",
            ),
            takes=(f"node joining {GATE}",),
        ),
        TAKE_THE_OTHER_DISK,
        a_join_a_repair_and_a_change,
    ),
    "prompt": Scene(
        Command("sync", gives=("node a team=cache", "node spare team=cache")),
        TAKE_THE_OTHER_TARGET,
        a_change_that_hccm_would_miss,
        at_last=("targets are right",),
    ),
    "label": Scene(label("-l batch=1", BATCH, "disk=hdd"), TAKE_THE_OTHER_DISK),
    "same_server": Scene(
        label("-l batch=1", BATCH, "rack=r2"),
        Command(
            "taint a slow:PreferNoSchedule",
            gives=("node a slow:PreferNoSchedule", "server a lp-prefernoschedule.slow="),
        ),
        both_can_win=True,
    ),
    "push": Scene(
        Command(
            "push -f {folder}/groups.yaml --prune --approve team-",
            gives=("node a rack=r2", "server a lp.rack=r2", "node spare rack=r2", "server spare lp.rack=r2"),
            takes=("node a team=db", "server a lp.team=db", "node spare team=ci", "server spare lp.team=ci"),
        ),
        TAKE_THE_OTHER_TARGET,
        a_file_without_team,
    ),
    "drain": Scene(drain("-l batch=1", BATCH), TAKE_THE_OTHER_TARGET),
    "release": Scene(
        Command(
            "release --remove",
            takes=(
                *(f"node {name} {OWNED}" for name in ("a", "b", "spare")),
                "node a disk=ssd",
                "node spare team=ci",
                f"service {TARGETS}",
                "lease exists",
            ),
        ),
        # If the rival comes first, `release` rightly removes its label from the Node.
        Command("label b disk=hdd", gives=("server b lp.disk=hdd",)),
        b_was_labelled_by_hand,
    ),
}
