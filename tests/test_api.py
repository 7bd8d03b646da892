"""The Python API."""

import doctest
import subprocess
import sys

import pytest

import labelprop
from labelprop import BadInput, api, decode, encode, load_config
from tests.testbed.kube import EXCLUDE


def test_decode_undoes_encode():
    labels, taints = {EXCLUDE: "true", "a.io/b": ""}, ["db:NoSchedule", "db=x:NoExecute"]
    encoded = encode(labels, iter(taints))
    assert encoded == {
        "lp/exclude-lb": "true",
        "lp.a.io/b": "",
        "lp-noschedule.db": "",
        "lp-noexecute.db": "x",
    }
    assert decode(encoded | {"backup": "nightly"}) == (labels, taints)


def test_a_config_gives_the_prefix_the_aliases_and_the_copy_rules(save):
    config = load_config(str(save("prefix: acme\nmappings: {t: a.io/team}\ncopy: {pool-*: a.io/*}")))
    assert encode({"a.io/team": "x"}, config=config) == {"acme/t": "x"}
    assert decode({"acme/t": "x", "pool-b": "y", "lp.c": "z"}, config) == (
        {"a.io/team": "x", "a.io/b": "y"},
        [],
    )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: encode({"a": "b c"}), "not a valid value"),
        (lambda: encode({"a=b": "c"}), "not a valid key"),
        (lambda: encode({"k" * 61: "c"}), "mappings:"),
        (lambda: encode({"spot": True}), "must both be strings"),
        (lambda: encode(["a=b"]), "must be a dict"),
        (lambda: encode({}, "a:NoSchedule"), "must be a list of strings"),
        (lambda: encode({}, [{"key": "a"}]), "must be a list of strings"),
        (lambda: encode({}, ["a=b"]), "no valid effect"),
        (lambda: encode({}, ["labelprop/uninitialized:NoSchedule"]), "reserved"),
        (lambda: encode({}, config="labelprop.yaml"), "load_config"),
        (lambda: decode({"lp/nope": ""}), "no alias"),
        (lambda: load_config("/nonexistent.yaml"), "cannot read the file"),
    ],
)
def test_bad_input_is_raised_with_its_fix(call, words):
    with pytest.raises(BadInput, match=words):
        call()


def test_the_examples_in_the_docstrings_hold():
    assert doctest.testmod(api) == (0, 2)


def test_the_names_are_listed():
    assert labelprop.__all__ == ["BadInput", "decode", "encode", "load_config"]
    assert set(labelprop.__all__) < set(dir(labelprop))
    assert not hasattr(labelprop, "Config")


def test_nothing_is_imported_before_it_is_needed():
    script = "import sys, labelprop; print(*sys.modules); labelprop.encode({'a': 'b'}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    imported, used = (set(line.split()) for line in done.stdout.splitlines())
    assert {"labelprop.api", "labelprop.model", "yaml"} & imported == set()
    assert {"labelprop.api", "yaml", "loguru", "typer", "kubernetes", "hcloud"} & used == {"labelprop.api"}
    assert done.stderr == ""
