"""Properties of the planner over every kind of source, against a model that shares no code with it."""

from dataclasses import replace
from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from labelprop.model.config import NO_CONFIG, Config
from labelprop.model.groups import Entry, Group
from labelprop.model.keys import ANNOTATION, Key
from labelprop.model.objects import Fleet, Node, Server
from labelprop.model.selector import parse_selector
from labelprop.model.workloads import Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import make_plan

A, B, TAINT, NOTE = Key("a"), Key("b"), Key("a", "NoSchedule"), Key("a", ANNOTATION)
KEYS = (A, B, TAINT, NOTE)
THEIRS = {"theirs": "1"}
SPELLINGS = {"lp.a": A, "lp.b": B, "lp-noschedule.a": TAINT}

values = st.sampled_from(["1", "2"])
servers = st.builds(
    Server,
    st.just(1),
    st.just("n"),
    st.dictionaries(st.sampled_from([*SPELLINGS, "pool", "x-a", "x-b"]), values),
    st.dictionaries(st.just("location"), values),
)
groups = st.tuples(
    st.dictionaries(st.sampled_from(KEYS), values, min_size=1),
    st.sampled_from([("pool", ()), ("pool=1", ("n*",)), ("", ("n",)), ("", ("other-*",))]),
)
configs = st.builds(
    Config,
    groups=st.lists(groups, max_size=2).map(
        lambda found: tuple(
            Group(
                f"g{n}",
                tuple(Entry(*e) for e in keys.items()),
                "",
                parse_selector(s) if s else None,
                names=names,
            )
            for n, (keys, (s, names)) in enumerate(found)
        )
    ),
    copy=st.sampled_from([{}, {"pool": "a"}, {"x-*": "*"}, {"x-*": "*", "pool": "b"}]),
    facts=st.sampled_from([{}, {"location": "a"}, {"location": "b"}]),
    match_names=st.just(True),
)
histories = st.lists(st.tuples(servers, configs), min_size=1, max_size=4)
provider_ids = st.sampled_from(["hcloud://1", "k3s://n"])


def offers(server, config):
    """For each source in order of strength, its (key, value) pairs."""

    def selects(group):
        by_name = not group.names or any(fnmatchcase("n", pattern) for pattern in group.names)
        if not group.selector:
            return by_name
        pool = server and server.labels.get("pool")
        return by_name and (pool == "1" if group.selector.text == "pool=1" else bool(pool))

    labels, facts = (server.labels, server.facts) if server else ({}, {})
    return [
        [(SPELLINGS[key], value) for key, value in labels.items() if key in SPELLINGS],
        [entry[:2] for group in config.groups if selects(group) for entry in group.entries],
        [(Key(name), labels[key]) for key, name in config.copy.items() if key in labels],
        [(Key(key[2:]), value) for key, value in labels.items() if key[:2] == "x-" and "x-*" in config.copy],
        [(Key(name), facts[fact]) for fact, name in config.facts.items() if fact in facts],
    ]


def expected(key, node, server, config):
    for pairs in offers(server, config):
        if found := {value for offered, value in pairs if offered == key}:
            return found.pop() if len(found) == 1 else node.get(key)
    return None


def synced(node, fleet, config):
    plan = make_plan(Snapshot(config, 0, {"n": node}, fleet, workloads=Workloads()), force=True)
    return plan.nodes_after({"n": node})["n"]


@given(st.sampled_from(["hcloud://1", "k3s://n", "hrobot://1"]), histories)
def test_a_node_gets_the_strongest_sources_value_and_loses_only_what_it_got(provider_id, history):
    node = Node("n", provider_id, THEIRS, annotations=THEIRS)
    for server, config in history:
        fleet = Fleet({1: server})
        before, node = node, synced(node, fleet, config)
        source = None if node.is_robot else server
        assert [node.get(key) for key in KEYS] == [expected(key, before, source, config) for key in KEYS]
        assert THEIRS.items() <= node.labels.items() & node.annotations.items()
        assert synced(node, fleet, config) == node


@given(
    provider_ids,
    servers,
    configs,
    configs,
    st.sampled_from([Fleet(failure="down"), Fleet(listed=False), Fleet()]),
)
def test_while_its_server_is_unread_or_missing_no_config_removes_anything(
    provider_id, server, first, then, fleet
):
    node = synced(Node("n", provider_id), Fleet({1: server}), first)
    assert synced(node, fleet, then) == node


@given(servers, configs)
def test_having_no_config_removes_nothing_and_an_empty_one_does(server, config):
    fleet = Fleet({1: server})
    node = synced(Node("n", "hcloud://1"), fleet, config)
    assert synced(node, fleet, NO_CONFIG) == node
    assert synced(node, fleet, Config()) == synced(Node("n", "hcloud://1"), fleet, Config())


@given(servers, configs)
def test_every_value_that_goes_or_falls_back_in_a_wipe_counts_toward_the_brake(server, config):
    node = synced(Node("n", "hcloud://1"), Fleet({1: server}), config)
    wiped = replace(server, labels={})
    plan = make_plan(Snapshot(config, 0, {"n": node}, Fleet({1: wiped}), workloads=Workloads()))
    counted = {change.key for change in plan.all_changes() if change.is_removal}
    assert counted == {key for key in KEYS if node.get(key) not in (None, expected(key, node, wiped, config))}
