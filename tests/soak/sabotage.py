"""labelprop with one rule broken on purpose, to show that the soak's check of that rule can fail.

Each sabotage replaces one function. Where it can, that is one which reads or writes a format that does not change.
"""

import itertools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from loguru import logger

from labelprop.balancers.landing import unsettled_nodes
from labelprop.balancers.prompts import would_delete_what_is_not_ours
from labelprop.cli import main
from labelprop.hetzner.parsing import parse_balancer, parse_server
from labelprop.kube.parsing import node_patch
from labelprop.model.budget import Budget
from labelprop.model.memory import parse_memory
from labelprop.model.ownership import lacks_first_keys
from labelprop.planning.diff import withdraw
from labelprop.reconcile.lock import Lock
from labelprop.reconcile.round import Round
from labelprop.safety.brake import Loss, loss_of
from labelprop.safety.last_target import keep_last_target
from labelprop.safety.workloads.impact import effects


def swap(function, replacement):
    """Where it is defined, so that later imports get the replacement, and wherever it has been imported already."""
    for name, module in list(sys.modules.items()):
        if name.startswith("labelprop.") and vars(module).get(function.__name__) is function:
            setattr(module, function.__name__, replacement)


def drop_others_taints():
    def without_theirs(before, after):
        taints = tuple(taint for taint in after.taints if not taint.key.name.startswith("theirs-"))
        return node_patch(before, replace(after, taints=taints))

    swap(node_patch, without_theirs)


def misread_some_servers():
    """They lack one label. If they lacked all, the brake would hold that as a wipe."""
    calls = itertools.count()

    def without_a_label(raw):
        return raw | {"labels": dict(list(raw["labels"].items())[:-1])}

    swap(parse_server, lambda raw: parse_server(raw if next(calls) % 13 else without_a_label(raw)))


def skip_the_last_target_rule():
    swap(keep_last_target, lambda plan, _: plan)


def see_no_harm():
    swap(effects, lambda *_: {})


def only_count_wipes():
    swap(loss_of, lambda node_plan: min(loss_of(node_plan), Loss.MUCH))


def never_take_the_lock():
    Lock.take_and_store = lambda *_: True
    Lock.check = lambda _: None


def skip_the_fence():
    Round.fence = lambda _: None


def count_joins():
    swap(lacks_first_keys, lambda _: False)


def take_every_target_for_healthy():
    swap(
        parse_balancer,
        lambda raw: parse_balancer(json.loads(json.dumps(raw).replace("unhealthy", "healthy"))),
    )


def trust_the_targets_at_once():
    swap(unsettled_nodes, lambda *_: set())


def prompt_despite_additions():
    swap(would_delete_what_is_not_ours, lambda *_: None)


def forget(field):
    """One field of the stored memory."""

    def parse_without_it(text):
        return parse_memory(text and json.dumps({k: v for k, v in json.loads(text).items() if k != field}))

    swap(parse_memory, parse_without_it)


def ignore_the_budget():
    Budget.shortest_interval = lambda *_: 0.01


def log_the_token():
    swap(parse_balancer, lambda raw: logger.info(os.environ["HCLOUD_TOKEN"]) or parse_balancer(raw))


def crash_on_a_removal():
    swap(withdraw, None)


def never_remove():
    swap(withdraw, lambda *_: ())


class Sabotage(NamedTuple):
    apply: Callable[[], None]
    caught_by: str
    needs: tuple[str, ...] = ()
    """The faults that bring it out, when everyday edits do not."""


SABOTAGE = {
    "others-keys": Sabotage(drop_others_taints, "others-keys"),
    "removals": Sabotage(misread_some_servers, "removals"),
    "last-target": Sabotage(skip_the_last_target_rule, "last-target", ("drain_beside_sync",)),
    "lock": Sabotage(never_take_the_lock, "last-target", ("drain_both",)),
    "fence": Sabotage(skip_the_fence, "fence", ("frozen_command",)),
    "joins": Sabotage(count_joins, "joins", ("ungated_wave",)),
    "health": Sabotage(take_every_target_for_healthy, "last-target", ("unhealthy_targets",)),
    "drain": Sabotage(trust_the_targets_at_once, "drain", ("label_then_drain",)),
    "by-hand": Sabotage(prompt_despite_additions, "by-hand", ("added_by_hand",)),
    "take-outs": Sabotage(partial(forget, "takenOut"), "take-outs", ("slow_take_outs",)),
    "brake": Sabotage(partial(forget, "removals"), "brake", ("slow_wipe",)),
    "latch": Sabotage(partial(forget, "latch"), "latch", ("sudden_wipe",)),
    "wipe": Sabotage(only_count_wipes, "wipe", ("whole_wipe",)),
    "pods": Sabotage(see_no_harm, "pods", ("typos",)),
    "budget": Sabotage(ignore_the_budget, "budget"),
    "token": Sabotage(log_the_token, "token"),
    "no-crash": Sabotage(crash_on_a_removal, "no-crash"),
    "convergence": Sabotage(never_remove, "convergence"),
}

if __name__ == "__main__":
    SABOTAGE[sys.argv.pop(1)].apply()
    main()
