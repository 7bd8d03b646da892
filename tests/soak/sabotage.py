"""labelprop with one rule broken on purpose, to show that the soak's check of that rule can fail."""

import itertools
import os
import sys
from dataclasses import replace

from loguru import logger

from labelprop.cli import main
from labelprop.core.budget import Budget
from labelprop.core.planning import diff as node_planner
from labelprop.core.planning import guards
from labelprop.core.planning.last_target import keep_last_target
from labelprop.edges.hetzner import api as hetzner
from labelprop.edges.kube import cluster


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


def ignore_the_budget():
    Budget.shortest_interval = lambda *_: 0.01


def log_the_token():
    parse = hetzner.parse_balancer
    hetzner.parse_balancer = lambda raw: logger.info(os.environ["HCLOUD_TOKEN"]) or parse(raw)


def crash():
    node_planner.withdraw = None


def never_remove():
    node_planner.withdraw = lambda *_: ()


SABOTAGE = {
    "others-keys": drop_others_taints,
    "removals": misread_some_servers,
    "last-target": forget_the_last_target,
    "budget": ignore_the_budget,
    "token": log_the_token,
    "no-crash": crash,
    "convergence": never_remove,
}

if __name__ == "__main__":
    SABOTAGE[sys.argv.pop(1)]()
    main()
