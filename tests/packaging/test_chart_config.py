"""The chart's `config` value: what the chart accepts, labelprop accepts, and it finds typos before a rollout."""

import json
import re
from dataclasses import replace

import pytest
import yaml

from labelprop.files.config import read_config
from labelprop.model.errors import BadInput
from tests.testbed.chart import CHART, CONFIG, by_kind, helm, pod_of, render

SAMPLE = (CONFIG / "labelprop.yaml").read_text()
# The sample with its examples switched on.
FULL = re.sub(r"(?m)^#(?=  )|(?<=:) \{\}$", "", SAMPLE)
TAGS = "node.longhorn.io/default-node-tags"


def meaning(path):
    """The config, apart from where and in which order its groups were written."""
    config = read_config(path)
    groups = {g.name: (g.selector, g.names, {(e.key, e.value) for e in g.entries}) for g in config.groups}
    return replace(config, groups=()), groups


def permitted_annotations(objects):
    variables = objects["ValidatingAdmissionPolicy"]["spec"]["variables"]
    return json.loads(next(v["expression"] for v in variables if v["name"] == "nodeAnnotations"))


def test_the_sample_config_has_every_setting_of_the_schema():
    def settings(schema):
        return {
            key: settings(inner) if key != "facts" else {}
            for key, inner in schema.get("properties", {}).items()
        }

    def shown(config):
        return {key: shown(value) if isinstance(value, dict) else {} for key, value in config.items()}

    schema = json.loads((CHART / "config.schema.json").read_text())
    assert settings(schema) == shown(yaml.safe_load(SAMPLE.replace("# cron:", "cron:")))


def test_the_config_value_is_the_config_file_and_changing_it_rolls_the_pods(save):
    checksums = set()
    for config in (None, FULL, yaml.safe_load(FULL)):
        objects = by_kind(render(config=config))
        installed = meaning(save(objects["ConfigMap"]["data"]["labelprop.yaml"]))
        assert installed == meaning(save(FULL if config else ""))
        assert permitted_annotations(objects) == [
            "labelprop/owned",
            "labelprop/changes",
            *([TAGS] if config else []),
        ]
        checksums.add(pod_of(objects)["metadata"]["annotations"]["checksum/config"])
    assert len(checksums) == 3


@pytest.mark.parametrize(
    ("config", "granted"),
    [
        (None, True),
        ({"loadBalancers": {"drainCordoned": True}}, True),
        ({"loadBalancers": {"enabled": False}}, False),
        ("loadBalancers: {enabled: 'No'}", False),
    ],
)
def test_the_right_to_patch_services_is_granted_unless_following_is_off(config, granted):
    verbs = by_kind(render(config=config))["ClusterRole"]["rules"][1]["verbs"]
    assert ("patch" in verbs) == granted


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FULL.replace("\n", "\r\n"),
        f"%YAML 1.1\n---\n# nothing yet\n---\n{FULL}---\n",
        json.dumps(yaml.safe_load(FULL)),
        f"""
        hetzner:
        policy: {{maxDisrupted: 1000000, noExecute: "No", allow: ~}}
        loadBalancers: {{enabled: yes}}
        groups:
          1: &base
            names: [123]
            labels: {{gpu: true, version: 1.10, commit: 1234e56, empty: ""}}
          2: {{<<: *base, annotations: {{{TAGS}: 5}}}}
        """,
    ],
    ids=["from Windows", "empty documents", "JSON", "unquoted"],
)
def test_a_file_as_people_save_it_is_read_as_labelprop_reads_it(save, text):
    path = save(text)
    objects = by_kind(render(f"--set-file=config={path}"))
    assert meaning(save(objects["ConfigMap"]["data"]["labelprop.yaml"], "installed")) == meaning(path)
    assert "patch" in objects["ClusterRole"]["rules"][1]["verbs"]
    assert permitted_annotations(objects) == ["labelprop/owned", "labelprop/changes", TAGS]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("polcy: {}", "polcy"),
        ("policy: {noExecute: ture}", "noExecute"),
        ("policy: {allow: a}", "allow"),
        ("schedule: {interval: 15}", "interval"),
        ("schedule: {interval: 1m, cron: '@daily'}", "not both"),
        ("hetzner: {match: names}", "match"),
        ("facts: {cputype: a}", "cputype"),
        ("facts: {image: labelprop/image}", "is reserved"),
        ("copy: {'team-*': team}", "one * on each side"),
        ("groups: {db: {labels: {a: b}}}", "a selector or names"),
        ("groups: {db: {selector: a, label: {a: b}}}", "label"),
        ("groups: {db: {selector: a, labels: {a: b c}}}", "b c"),
        ("groups: {db: {selector: a, taints: ['a=b:NoSchedul']}}", "NoSchedul"),
        ("groups: {db: {selector: a, annotations: {a: [ssd]}}}", "annotations"),
        ("groups: {db: {selector: a, annotations: {labelprop/paused: 'true'}}}", "is reserved"),
        ("""groups: {db: {selector: a, annotations: {'a"] + ["b': c}}}""", "] + ["),
    ],
)
def test_a_typo_fails_before_it_rolls_out_as_a_mapping_and_as_text(save, text, words):
    with pytest.raises(BadInput):
        read_config(save(text))
    for config in (text, yaml.safe_load(text)):
        done = helm("template", CHART, values={"config": config})
        assert done.returncode != 0
        assert words in done.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a: b: c", "config is not a YAML mapping"),
        ("prefix: a\n---\nprefix: b", "one YAML document"),
        ("prefix: a".encode("utf-16"), "Save the file as UTF-8"),
        ("groups: {db: {selector: a, annotations: {on: x}}}", "Put that key in quotes"),
    ],
)
def test_a_file_that_helm_would_misread_is_refused(save, content, words):
    done = helm("template", CHART, f"--set-file=config={save(content)}")
    assert done.returncode != 0
    assert words in done.stderr


KEYED_BY_THE_USER = {
    "mappings": "{mappings: {KEY: example.com/a}}",
    "copy": "{copy: {KEY: example.com/a}}",
    "groups": "{groups: {KEY: {selector: a}}}",
    "groups.db.labels": "{groups: {db: {selector: a, labels: {KEY: a}}}}",
    "groups.db.annotations": "{groups: {db: {selector: a, annotations: {KEY: a}}}}",
}


@pytest.mark.parametrize("place", KEYED_BY_THE_USER)
@pytest.mark.parametrize(("key", "misread"), [("on", "true"), ("n", "false"), ("1.10", "1.1"), ("010", "8")])
def test_a_key_that_helm_has_changed_in_a_values_file_is_refused(save, place, key, misread):
    text = KEYED_BY_THE_USER[place].replace("KEY", key)
    done = helm("template", CHART, "--values", save(f"config: {text}"))
    assert done.returncode != 0
    assert f"config.{place}: Helm read a key as {misread}," in done.stderr
    assert "in quotes" in done.stderr
    assert "--set-file" in done.stderr


@pytest.mark.parametrize("place", KEYED_BY_THE_USER)
@pytest.mark.parametrize(
    ("keys", "as_text"), [(["'on'", "'1.10'", "'010'", "1.2.3"], False), (["'true'", "'1.1'", "8"], True)]
)
def test_either_fix_for_such_a_key_installs_it_as_it_was_typed(save, place, keys, as_text):
    for key in keys:
        text = KEYED_BY_THE_USER[place].replace("KEY", key)
        rendered = render(config=text) if as_text else render("--values", save(f"config: {text}"))
        installed = by_kind(rendered)["ConfigMap"]["data"]["labelprop.yaml"]
        assert meaning(save(installed)) == meaning(save(text))
