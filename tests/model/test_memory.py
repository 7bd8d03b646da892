"""The memory's stored form."""

import json
import uuid
from dataclasses import replace

import pytest

from labelprop.model.memory import (
    EVERY_KEY,
    Attempt,
    CorruptMemory,
    Incoming,
    Latch,
    Memory,
    Stillness,
    format_memory,
    parse_memory,
    short_id,
)

VERSION_1 = (
    '{"version":1,"removals":{"1800000000":"AAAAAAAA BBBBBBBB"},'
    '"latch":{"since":1800000060,"held":[{"keys":["db:NoSchedule","team"],"nodes":"CCCCCCCC"}]},'
    '"takeOuts":{"1800000085":"DDDDDDDD@4711"},"requests":{"a1b2c3":[[1800000000,20,1,8]]},"passCost":20,"limit":3600}'
)


def test_version_1_opens_and_what_is_written_of_it_reads_the_same():
    memory = parse_memory(VERSION_1)
    assert memory == Memory(
        removals={"AAAAAAAA": 1800000000, "BBBBBBBB": 1800000000},
        latch=Latch(1800000060, {"CCCCCCCC": {"team", "db:NoSchedule"}}),
        unsettled={"DDDDDDDD": 1800000085},
    )
    assert parse_memory(format_memory(memory)) == memory
    assert short_id("a") == "ypeBEsob"


def test_version_2_is_written_and_has_the_services():
    text = (
        '{"version":2,"attempts":{"SSSSSSSS":["a02ea578bfe4a620",3,1800000000,"0a1b2c3d",1800000020]},'
        '"incoming":{"SSSSSSSS":["AAAAAAAA BBBBBBBB","4e5f6a7b",1800000030]}}'
    )
    memory = Memory(
        attempts={"SSSSSSSS": Attempt("a02ea578bfe4a620", 3, 1800000000, Stillness("0a1b2c3d", 1800000020))},
        incoming={
            "SSSSSSSS": Incoming(frozenset(["AAAAAAAA", "BBBBBBBB"]), Stillness("4e5f6a7b", 1800000030))
        },
    )
    assert (format_memory(memory), parse_memory(text)) == (text, memory)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": "1"},
        {"removals": []},
        {"removals": {"soon": "A"}},
        {"latch": {"since": 1}},
        {"latch": {"since": 10**30, "held": []}},
        {"latch": {"since": 1, "held": [{"keys": "team", "nodes": "A"}]}},
        {"takeOuts": {"1": 7}},
        {"nextList": -1},
        {"attempts": {"A": ["digest", 1]}},
        {"attempts": {"A": ["digest", "1", 1, "others", 1]}},
        {"incoming": {"A": [7, "targets", 1]}},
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
    memory = Memory(
        latch=Latch(1800000000, held),
        removals={node: 1800000000 + number % 600 for number, node in enumerate(nodes)},
        moved=dict.fromkeys(nodes, 1800000000),
        unsettled=dict.fromkeys(nodes, 1800000030),
    )
    bed.kube.set_memory(format_memory(memory))
    stored = parse_memory(json.dumps(bed.kube.memory()))
    assert stored.latch.held == (held if alike else {node: {EVERY_KEY} for node in nodes})
    assert replace(stored, latch=memory.latch) == memory
