"""Whatever keys, values and names look like, an export read back by `push` asks for exactly what was there."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from labelprop.cli.formats import format_groups_file
from labelprop.commands.edit.groups import Pusher
from labelprop.commands.export.groups import Machine, export_groups
from labelprop.files.declarations import read_declarations
from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.keys import EFFECTS, Key
from labelprop.model.objects import Node, Server, Taint
from labelprop.model.policy import Policy
from labelprop.planning.desired import desired_by
from tests.testbed.hetzner import valid_label

YAML_WORDS = ("null", "y", "on", "1", "1.10", "0x1F", "1e3", "labels", "names", "groups", "kind")
LONG_WORDS = ("a" * 63, "a" * 62 + "b", "A" + "_" * 61 + "z", "a-" * 22 + "b")
words = st.sampled_from((*YAML_WORDS, *LONG_WORDS, "exclude-lb"))
domains = st.sampled_from(("", "a/", "1.2/", ".".join(["d" * 62] * 4) + "/"))
keys = st.builds(
    lambda domain, word, effect: Key(domain + word, effect), domains, words, st.sampled_from(("", *EFFECTS))
)
fleets = st.dictionaries(
    st.sampled_from((*YAML_WORDS, "Web-1", "Web-2", "Web", "db.example.com")),
    st.dictionaries(keys, words | st.just(""), min_size=1, max_size=4),
    min_size=1,
    max_size=5,
)


@settings(max_examples=100)
@given(fleets, st.sampled_from(("lp", "a.b", "p" * 32)))
def test_an_export_asks_for_exactly_what_the_nodes_have(tmp_path_factory, fleet, prefix):
    machines = []
    for number, (name, values) in enumerate(fleet.items()):
        labels = {key.name: value for key, value in values.items() if not key.effect}
        taints = tuple(Taint(key, value) for key, value in values.items() if key.effect)
        machines.append(Machine(Node(f"n{number}", "", labels, taints), Server(number, name, {})))
    config = Config(Codec(prefix), policy=Policy(no_execute=True))
    export = export_groups(machines, config)
    path = tmp_path_factory.getbasetemp() / "exported.yaml"
    path.write_text("\n".join(format_groups_file(export.groups, prefix, export.codec.mappings)))

    declared = read_declarations([path])
    assert [*declared.faults, *(fault for group in declared.groups for fault in group.faults)] == []
    config = declared.config_for(replace(config, codec=export.codec))
    pusher = Pusher(declared.groups, (), config.codec, prune=False)
    for _, server in machines:
        labels = pusher.plan(server).labels
        assert all(valid_label(key, value) and len(key) <= 63 for key, value in labels.items())
        assert {key: want.value for key, want in desired_by(labels, config).wanted.items()} == fleet[
            server.name
        ]
