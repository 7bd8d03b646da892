"""The memory's stored form."""

import json
import uuid
from dataclasses import replace

import pytest

from labelprop.core.memory import (
    EVERY_KEY,
    CorruptMemory,
    Latch,
    Memory,
    Spent,
    TakeOut,
    format_memory,
    parse_memory,
    short_id,
)

VERSION_1 = (
    '{"version":1,"removals":{"1800000000":"AAAAAAAA BBBBBBBB"},'
    '"latch":{"since":1800000060,"held":[{"keys":["db:NoSchedule","team"],"nodes":"CCCCCCCC"}]},'
    '"takeOuts":{"1800000085":"DDDDDDDD@4711"},"requests":{"a1b2c3":[[1800000000,20,1,8]]},"passCost":20,"limit":3600}'
)


def test_version_1_opens_whole_and_is_written_as_it_was():
    memory = parse_memory(VERSION_1)
    assert memory == Memory(
        {"AAAAAAAA": 1800000000, "BBBBBBBB": 1800000000},
        Latch(1800000060, {"CCCCCCCC": {"team", "db:NoSchedule"}}),
        {"DDDDDDDD": TakeOut(1800000085, "4711")},
    )
    assert (memory.requests, memory.pass_cost) == ({"a1b2c3": (Spent(1800000000, 20, 1, 8),)}, 20)
    assert (format_memory(memory), short_id("a")) == (VERSION_1, "ypeBEsob")


@pytest.mark.parametrize(
    "damage",
    [
        {"version": "1"},
        {"removals": []},
        {"removals": {"soon": "A"}},
        {"latch": {"since": 1}},
        {"latch": {"since": 10**30, "held": []}},
        {"latch": {"since": 1, "held": [{"keys": "team", "nodes": "A"}]}},
        {"takeOuts": {"1": "A"}},
        {"requests": {"a": [[1, 2]]}},
        {"passCost": -1},
    ],
)
def test_a_damaged_field_makes_it_corrupt(damage):
    with pytest.raises(CorruptMemory):
        parse_memory(json.dumps(json.loads(VERSION_1) | damage))


@pytest.mark.parametrize("alike", [True, False])
def test_it_fits_its_annotation_with_5000_nodes_held_with_20_keys_each(bed, alike):
    nodes = [short_id(str(uuid.UUID(int=number))) for number in range(5000)]
    held = {
        n: frozenset(f"example.com/{'' if alike else n}-{'x' * 40}-{k}" for k in range(20)) for n in nodes
    }
    memory = replace(
        Memory(latch=Latch(1800000000, held)).reserving([], dict.fromkeys(nodes, "1234567890"), 1800000000),
        removals={node: 1800000000 + number % 600 for number, node in enumerate(nodes)},
        requests={f"p{n}": tuple(Spent(1800000000 + m, 100, 10, 10) for m in range(60)) for n in range(3)},
    )
    bed.kube.set_memory(format_memory(memory))
    stored = parse_memory(json.dumps(bed.kube.memory()))
    assert stored.latch.held == (held if alike else {node: {EVERY_KEY} for node in nodes})
    assert (stored.removals, stored.take_outs) == (memory.removals, memory.take_outs)
