"""The config file, as people write and save it."""

import pytest

from labelprop.files.config import parse_config, read_config
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.policy import Policy, WorkloadMode
from tests.testbed.bed import labelprop
from tests.testbed.saving import SAVED_AS

CLEAN = "prefix: x\nmappings:\n  tier: example.com/tier\npolicy:\n  noExecute: true\n  allow: ['a/*']\n"
GROUP = "groups:\n  db:\n    names: [a]\n    "
BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}, *a{i - 1}]\n" for i in range(1, 30)
)


def test_the_sample_config_is_the_defaults_but_holds_harm(pytestconfig):
    sample = read_config(pytestconfig.rootpath / "config" / "labelprop.yaml")
    assert sample == Config(policy=Policy(workloads=WorkloadMode.HOLD))


@pytest.mark.parametrize("text", ["{}", "policy:\nmappings: ~\nschedule:\n  cron:\n"])
def test_no_settings_means_the_defaults(save, text):
    assert read_config(save(text)) == Config()


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n---\n"])
def test_an_empty_file_is_no_config(save, text):
    assert not read_config(save(text)).exists


@pytest.mark.parametrize("how", SAVED_AS)
def test_it_reads_the_same_however_it_was_saved(save, how):
    assert read_config(save(SAVED_AS[how](CLEAN))) == read_config(save(CLEAN)) != Config()


def test_aliases_and_keys_are_the_text_as_typed(save):
    config = read_config(save("mappings:\n  no: on\n  1.10: 010\n  null: true\ncopy:\n  0x1F: 1e3\n"))
    assert (config.codec.mappings, config.copy) == (
        {"no": "on", "1.10": "010", "null": "true"},
        {"0x1F": "1e3"},
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("prefix: a\nmapings: {}", 2, 'Did you mean "mappings"?'),
        ("policy:\n  no_execute: true", 2, 'Did you mean "noExecute"?'),
        ("policy:\nnoExecute: true", 2, 'Did you mean "policy.noExecute"?'),
        ("hetzner:\n  token: SECRET", 2, "labelSelector, budget"),
        ("prefix: a\nprefix: b", 2, "given twice"),
        ("mappings:\n  a: x\n  a: y", 3, "given twice"),
        ("mappings:\n  a: x\n  b: x", 3, "already has the alias"),
        ("mappings:\n  exclude-lb: x", 2, "is built in"),
        ("mappings:\n  example.com/long: short", 2, "alias: Node key"),
        ("mappings:\n  a: labelprop/paused", 2, "reserved"),
        ("mappings:\n  a:", 2, "not a valid key"),
        ("mappings:\n  - a", 1, "must be a mapping"),
        ("copy:\n  'a b': c", 2, "not a valid key"),
        ("prefix: LP", 1, "lower-case"),
        ("prefix: kops", 1, "would claim labels of kops"),
        ("prefix: ${PREFIX}", 1, "unrendered template"),
        ("prefix: {{ .prefix }}", 1, "unrendered template"),
        ("schedule:\n  interval: 15", 2, "Give it a unit"),
        ("schedule:\n  interval: 0s", 2, "too short"),
        ("schedule:\n  interval: 1s\n  cron: '@hourly'", 3, "not both"),
        ("schedule:\n  cron: */5 * * * *", 2, "in quotes"),
        ("schedule:\n  cron: 0 0 30 2 *", 2, "never run"),
        ("schedule:\n  cron: 60 * * * *", 2, "not a valid minute"),
        ("hetzner:\n  budget: 0.2", 2, "from 1% to 100%"),
        ("hetzner:\n  labelSelector: a b", 2, "not a label selector"),
        ("hetzner:\n  labelSelector: !staging", 2, "in quotes"),
        ("hetzner:\n  labelSelector: size>3", 2, 'have no "<" or ">"'),
        ("groups:\n  a:\n    labels: {b: c}", 2, "say which servers it is for"),
        ("groups:\n  a:\n    nodeSelector: ' '\n    names: [a]", 3, "must be a selector"),
        (
            "policy:\n  approve:\n  - {change: a-, until: 2099-01-01, harms: [agent]}",
            3,
            "KIND/NAMESPACE/NAME",
        ),
        ("policy:\n  approve:\n  - {change: a-, until: 2099-01-01, harms: [pod/a/b]}", 3, "write the kind"),
        ("policy:\n  <<: text", 2, "merges mappings only"),
        ("prefix: " + "[" * 70 + "]" * 70, 1, "nests deeper"),
        ("policy:\n  existing: steal", 2, "one of adopt, keep"),
        ("policy:\n  allow: a/*", 2, "must be a list"),
        ("policy:\n  noExecute: maybe", 2, "true or false"),
        ("policy:\n  maxDisrupted: -1", 2, "percentage"),
        ("policy:\n\tnoExecute: true", 2, "spaces, not tabs"),
        ("prefix: a\n---\nprefix: b", 3, "one document"),
        ("prefix:\u00a0a\ncopy: {}", 1, "no-break space"),
        ('{\n// ours\n"prefix": "a"}', 2, "comment cannot start with //"),
        ("mappings:\n  a:\u00a0b", 2, "must be a mapping"),
        ("```yaml\nprefix: a\n```", 1, "Markdown block"),
        ("just words", 1, "must be a mapping"),
        ("prefix: \x1b[2J", 1, "control character"),
        (b"# caf\xe9\n", 1, "Save the file as UTF-8"),
        pytest.param("[" * 100_000, 1, "limit of 64 levels", id="deep"),
        pytest.param(BOMB, 12, "limit of 1,000,000 values", id="alias bomb"),
        ("a: &a [*a]", 1, "no earlier anchor"),
        ("policy:\n  approve:\n  - change: team-", 3, '"until" is missing'),
        ("hetzner:\n  match: names", 2, 'Did you mean "name"?'),
        ("facts:\n  cpu_type: a", 2, 'Did you mean "cpuType"?'),
        ("facts:\n  example.com/cpu: cpuType", 2, "fact: Node key"),
        ("facts:\n  image: labelprop/owned", 2, "reserved"),
        ("copy:\n  team-*: example.com/team", 2, "one * on each side"),
        ("copy:\n  team: example.com/*", 2, "one * on each side"),
        ("copy:\n  a-*-*: b-*-*", 2, "one * on each side"),
        ("copy:\n  a-*: labelprop/*", 2, '"labelprop/*" is reserved'),
        ("copy:\n  a b*: c*", 2, '"a b*" is not a valid key'),
        ("copy:\n  *: *", 2, "in quotes"),
        ("groups: [db]", 1, "must be a mapping"),
        ("groups:\n  db:\n    labels: {a: b}", 2, "Add a selector"),
        ("groups:\n  db:\n    selector: ' '", 2, "Add a selector"),
        ("groups:\n  db: {names: [a]}\n  db: {names: [b]}", 3, "given twice"),
        ("groups:\n  db:\n    selector: a b", 3, "not a label selector"),
        ("groups:\n  db:\n    selector: {pool: db}", 3, "one piece of text"),
        ("groups:\n  db:\n    name: [a]", 3, 'Did you mean "names"?'),
        ("groups:\n  db:\n    names: db-*", 3, 'must be a list, such as ["db-*"]'),
        ("groups:\n  db:\n    selector: a=b\n    names: []", 4, '"names" is empty'),
        ("groups:\n  db:\n    names:\n    - a\n    - db-[0-9", 5, "can match no server"),
        ("groups:\n  db:\n    names: ['^db-.+$']", 3, "glob pattern"),
        ("groups:\n  db:\n    names: ['db-[9-0]']", 3, "runs backwards"),
        (GROUP + "labels: {a: b c}", 4, "not a valid value"),
        (GROUP + "labels: {labelprop/paused: true}", 4, "reserved"),
        (GROUP + "taints: ['a=1:NoSchedule', 'a=2:NoSchedule']", 4, "Keep one"),
        (GROUP + "annotations: {labelprop/owned: x}", 4, "reserved"),
        (GROUP + "annotations: {a b: x}", 4, "not a valid key"),
        (GROUP + 'annotations: {tags: ["ssd"]}', 4, "Put JSON in single quotes"),
        pytest.param(
            GROUP + f"annotations:\n      a: {'é' * 2**16}\n      b: {'x' * 2**17}",
            6,
            "256 KiB",
            id="oversized",
        ),
    ],
)
def test_a_mistake_names_its_line_and_its_fix(save, text, line, words):
    path = save(text)
    result = labelprop("encode", "a=b", "--config", path)
    assert (result.code, result.out) == (2, "")
    assert result.err.startswith(f"error: {path}:{line}: ")
    assert words in result.err
    assert "SECRET" not in result.err


def test_every_mistake_comes_once_in_the_order_of_the_lines():
    text = "facts: {cpu: a}\n" + "\n" * 8 + "groups: {db: {}}\nprefix: a\nprefix: b\n"
    with pytest.raises(BadInput) as caught:
        parse_config(text, "ConfigMap kube-system/labelprop")
    assert [message.partition(": ")[0] for message in caught.value.messages] == [
        f"ConfigMap kube-system/labelprop:{line}" for line in (1, 10, 12)
    ]


def test_a_key_in_a_group_needs_no_alias_however_long_it_is():
    key = f"{'a' * 60}.example.com/{'b' * 63}"
    [group] = parse_config(GROUP + f"labels: {{{key}: x}}", "config").groups
    assert [entry.key.name for entry in group.entries] == [key]


def test_a_missing_or_huge_file_is_refused(save):
    assert "cannot read the file" in labelprop("decode", "a=b", LABELPROP_CONFIG="/none").err
    assert "limit of 16 MiB" in labelprop("decode", "a=b", "--config", save("#" * 2**24 + "\n")).err
