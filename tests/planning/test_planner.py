"""Properties of the planner, over small random clusters."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.keys import EXCLUDE, GATE, Key
from labelprop.model.objects import Balancers, Fleet, Node, Server, Service, Taint
from labelprop.model.ownership import Claim, format_claims, readable_claims
from labelprop.model.policy import MaxDisrupted, Policy
from labelprop.model.rotation import expected_targets
from labelprop.model.selector import parse_selector
from labelprop.model.workloads import Workloads
from labelprop.planning.snapshot import Snapshot
from labelprop.safety.planner import make_plan

KOPS = "node-label.kops.k8s.io."
LABELS = ["a", "b", EXCLUDE.name, "kubernetes.io/os", "kops.k8s.io/x"]
SERVER_KEYS = [
    *(spelling + name for spelling in ("lp.", KOPS) for name in LABELS),
    *("lp/exclude-lb", "lp/alias", "lp/unknown", "lp-noschedule.a", "lp-noexecute.a", "copied"),
]
NOW = 10_000
values = st.sampled_from(["", "1", "false", "true"])
server_labels = st.dictionaries(st.sampled_from(SERVER_KEYS), values, max_size=5)
taints = st.dictionaries(
    st.sampled_from([Key("a", "NoSchedule"), Key("t", "NoExecute"), Key(GATE, "NoSchedule")]), values
)
configs = st.builds(
    Config,
    codec=st.builds(Codec, mappings=st.sampled_from([{}, {"alias": "a"}, {"alias": "b"}])),
    copy=st.sampled_from([{}, {"copied": "a"}, {"copied": EXCLUDE.name}]),
    policy=st.builds(Policy, adopt=st.booleans(), no_execute=st.booleans()),
    drain_cordoned=st.booleans(),
)
nodes = st.builds(
    lambda labels, taints, **flags: Node(
        "n", labels=labels, taints=tuple(map(Taint._make, ((*t, None) for t in taints.items()))), **flags
    ),
    st.dictionaries(st.sampled_from(LABELS), values),
    taints,
    cordoned=st.booleans(),
    ready=st.booleans(),
)


def observed(nodes, labels, services=()):
    nodes = [replace(node, name=f"n{i}", provider_id=f"hcloud://{i}") for i, node in enumerate(nodes)]
    servers = {i: Server(i, f"n{i}", server) for i, server in enumerate(labels)}
    return Snapshot(
        Config(), NOW, {node.name: node for node in nodes}, Fleet(servers), services, Balancers(), Workloads()
    )


def plan_under(seen, config, **options):
    return make_plan(replace(seen, config=config), **options)


def after(seen, plan):
    return replace(seen, nodes={**seen.nodes, **{p.node.name: p.after() for p in plan.nodes}})


@given(nodes, st.lists(st.tuples(server_labels, configs), min_size=1, max_size=4))
def test_a_second_pass_plans_nothing_and_only_our_own_is_removed(node, history):
    ever_asked = set()
    for labels, config in history:
        seen = observed([node], [labels])
        owned, before = readable_claims(node.owned), node
        seen = after(seen, plan_under(seen, config))
        assert [
            c for c in plan_under(seen, config).all_changes() if c.held not in ("GateHeld", "Braked")
        ] == []

        node = seen.nodes["n0"]
        had = [*map(Key, before.labels), *(taint.key for taint in before.taints if taint.key.name != GATE)]
        removed = {key for key in had if node.get(key) is None}
        assert removed <= owned.keys() & ever_asked
        assert node.labels.get("kubernetes.io/os") == before.labels.get("kubernetes.io/os")
        assert node.get(Key("t", "NoExecute")) == before.get(Key("t", "NoExecute"))
        ever_asked |= {Key(name) for name in LABELS if any(k.endswith(f".{name}") for k in labels)}
        ever_asked |= {Key(name) for name in config.copy.values() if "copied" in labels}
        ever_asked |= {
            config.codec.decode(k)
            for k in labels
            if k != "lp/unknown" and (k != "lp/alias" or config.codec.mappings)
        }
        ever_asked |= {EXCLUDE} if node.cordoned else set()


@given(nodes, server_labels, configs, st.sampled_from([Fleet(), Fleet(failure="down")]))
def test_with_no_server_to_go_by_nothing_changes(node, labels, config, fleet):
    seen = observed([replace(node, cordoned=False)], [labels])  # A cordon's exclusion needs no server.
    seen = after(seen, plan_under(seen, config))
    assert list(plan_under(replace(seen, fleet=fleet), config, force=True).all_changes()) == []


@given(
    st.lists(st.tuples(nodes, server_labels, server_labels), min_size=1, max_size=4),
    st.lists(st.sampled_from(["", "a", "!a", "a=1", "b!=1", "a,b notin (true)"]), min_size=1, max_size=3),
    configs,
)
def test_every_service_with_a_ready_target_keeps_one_of_them(cluster, selectors, config):
    services = [Service(f"default/s{i}", parse_selector(text)) for i, text in enumerate(selectors)]
    nodes, *rounds = zip(*cluster, strict=True)
    for labels in rounds:
        seen = observed(nodes, labels, services)
        done = after(seen, plan_under(seen, config, force=True))
        for service in services:
            was, now = (
                {n.name for n in expected_targets(service, s.nodes.values()) if n.ready} for s in (seen, done)
            )
            serving = {name for name in was if not seen.nodes[name].gated_from_start}
            assert was & now or not serving
        nodes = done.nodes.values()


@pytest.mark.parametrize(
    ("details", "held"),
    [
        ({"created": NOW - 599}, False),
        ({"created": NOW - 601}, True),
        ({"created": 0, "taints": (Taint(Key(GATE, "NoSchedule")),)}, False),
        ({"created": 0, "deleting": True}, False),
        (
            {
                "created": 0,
                "taints": (Taint(Key("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")),),
            },
            True,
        ),
    ],
)
def test_the_brake_spares_first_labels_and_departing_nodes(details, held):
    seen = observed([Node("n", **details)], [{"lp/exclude-lb": "true"}])
    plan = plan_under(seen, Config(policy=Policy(max_disrupted=MaxDisrupted(0, percent=False))))
    assert any(change.held for change in plan.all_changes()) == held


@pytest.mark.parametrize(
    ("provider_id", "fleet", "cause"),
    [
        ("", Fleet(), "no providerID"),
        ("hcloud://7", Fleet(failure="Hetzner is down."), "Hetzner is down."),
        ("hcloud://7", Fleet(), "not in the Hetzner project"),
    ],
)
def test_a_gate_that_stays_for_five_minutes_is_a_problem_with_its_cause(provider_id, fleet, cause):
    seen = Snapshot(
        Config(), 299, {"n": Node("n", provider_id, taints=(Taint(Key(GATE, "NoSchedule")),))}, fleet
    )
    assert make_plan(seen).nodes == ()
    [node_plan] = make_plan(replace(seen, now=301)).nodes
    [problem] = node_plan.problems
    assert (problem.reason, node_plan.changes) == ("GateStuck", ())
    assert cause in problem.message


@pytest.mark.parametrize(
    ("server_key", "labels"),
    [("lp-noschedule-db", {}), ("lp.noexecute.db", {"noexecute.db": "x"}), ("lp/prefernoschedule.db", {})],
)
def test_a_taint_with_a_wrong_separator_keeps_the_gate(server_key, labels):
    gate = Taint(Key(GATE, "NoSchedule"), "")
    seen = observed([Node("n0", "", taints=(gate,))], [{server_key: "x"}])
    plan = plan_under(seen, Config())
    node = after(seen, plan).nodes["n0"]
    assert (node.labels, node.taints) == (labels, (gate,))
    assert any('"lp-' in p.message and '.db"' in p.message for p in plan.all_problems()), plan


def test_when_an_old_value_keeps_coming_back_kops_controller_is_not_said_to_set_the_new_one():
    owned = format_claims({Key("a"): Claim("new", (KOPS + "a",))})
    seen = observed([Node("n0", "", labels={"a": "old"}, owned=owned)], [{KOPS + "a": "new"}])
    plan = plan_under(replace(seen, contested={"n0": {Key("a"): "new"}}), Config())
    [message] = [p.message for p in plan.all_problems() if p.reason == "KopsApplies"]
    assert ("restores the old value" in message, "sets a=new" in message) == (True, False), message
