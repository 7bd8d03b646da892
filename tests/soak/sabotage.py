"""labelprop with one rule broken on purpose, to show that the soak's check of that rule can fail."""

import itertools
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from loguru import logger

from labelprop.cli import main
from labelprop.core.balancers import prompts
from labelprop.core.budget import Budget
from labelprop.core.memory import Latch, Memory
from labelprop.core.planning import brake, diff, guards, keepers
from labelprop.core.planning.last_target import keep_last_target
from labelprop.edges.hetzner import api as hetzner
from labelprop.edges.kube import cluster
from labelprop.usecases import drain


def drop_others_taints():
    patch = cluster.node_patch
    cluster.node_patch = lambda before, after: patch(
        before, replace(after, taints=tuple(t for t in after.taints if not t.key.name.startswith("theirs-")))
    )


def misread_some_servers():
    parse, calls = hetzner.parse_server, itertools.count()
    hetzner.parse_server = lambda raw: parse(raw if next(calls) % 13 else raw | {"labels": {}})


def forget_the_last_target():
    guards.RULES = tuple(rule for rule in guards.RULES if rule is not keep_last_target)


def tell_nobody_of_take_outs():
    reserving = Memory.reserving
    Memory.reserving = lambda memory, removing, _, now: reserving(memory, removing, {}, now)


def forget_earlier_removals():
    Memory.recent_removals = lambda *_: {}


def forget_earlier_take_outs():
    brake._still_taken_out = lambda _: set()


def go_by_readiness_alone():
    rank_of = keepers.rank_of
    keepers.rank_of = lambda *args, **more: rank_of(*args, **more)._replace(is_healthy=True)
    prompts._would_lose_the_best = lambda *_: None


def trust_the_targets_at_once():
    drain.in_doubt = lambda *_: []


def never_latch():
    brake.still_latched = lambda *_: Latch()


def ignore_the_budget():
    Budget.shortest_interval = lambda *_: 0.01


def log_the_token():
    parse = hetzner.parse_balancer
    hetzner.parse_balancer = lambda raw: logger.info(os.environ["HCLOUD_TOKEN"]) or parse(raw)


def crash():
    diff.withdraw = None


def never_remove():
    diff.withdraw = lambda *_: ()


class Sabotage(NamedTuple):
    apply: Callable[[], None]
    caught_by: str
    needs: tuple[str, ...] = ()
    """The faults that bring it out, when everyday edits do not."""


SABOTAGE = {
    "others-keys": Sabotage(drop_others_taints, "others-keys"),
    "removals": Sabotage(misread_some_servers, "removals"),
    "last-target": Sabotage(forget_the_last_target, "last-target", ("drain_beside_sync",)),
    "two-processes": Sabotage(tell_nobody_of_take_outs, "last-target", ("drain_both",)),
    "health": Sabotage(go_by_readiness_alone, "last-target", ("unhealthy_targets",)),
    "drain": Sabotage(trust_the_targets_at_once, "drain", ("label_then_drain",)),
    "take-outs": Sabotage(forget_earlier_take_outs, "take-outs", ("slow_take_outs",)),
    "brake": Sabotage(forget_earlier_removals, "brake", ("slow_wipe",)),
    "latch": Sabotage(never_latch, "latch", ("sudden_wipe",)),
    "budget": Sabotage(ignore_the_budget, "budget"),
    "token": Sabotage(log_the_token, "token"),
    "no-crash": Sabotage(crash, "no-crash"),
    "convergence": Sabotage(never_remove, "convergence"),
}

if __name__ == "__main__":
    SABOTAGE[sys.argv.pop(1)].apply()
    main()
