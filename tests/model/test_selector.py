"""Our selectors mean what the API server's do."""

import pytest

from labelprop.model.errors import BadInput
from labelprop.model.selector import parse_selector
from tests.testbed.kube import NODES

SELECTORS = [
    "", " ", "a", "!a", "! a", "a=1", "a==1", "a = 1 , b", "a!=1", "a=", "a!=", "a in (1,2)", "a in(1)", "a in ()",
    "a in (1,)", "a notin (1, 2),!b", "x.io/c=d", "a>1", "a<2", "in", "in in (in)", "a=1,a=2",
    "a=1,", ",a", "a b", "a in 1", "a in (1", "a=b=c", "!a=1", "a>b", "a=-", "X.io/c", "a in (1 2)", "a: 1", "(a)",
]  # fmt: skip


def test_selectors_match_and_fail_as_on_the_api_server(bed):
    nodes = {
        "n0": {},
        "n1": {"a": "1"},
        "n2": {"a": "2", "b": ""},
        "n3": {"a": "", "x.io/c": "d"},
        "n4": {"in": "in"},
    }
    for name, labels in nodes.items():
        bed.kube.add_node(name, "", labels=labels)

    def ours(text):
        try:
            return [name for name, labels in nodes.items() if parse_selector(text).matches(labels)]
        except BadInput:
            return None

    def theirs(text):
        return bed.kube.having(text) if bed.kube.send("GET", NODES, labelSelector=text).ok else None

    assert {text: ours(text) for text in SELECTORS} == {text: theirs(text) for text in SELECTORS}


def test_a_long_bad_selector_is_refused_in_a_short_message():
    with pytest.raises(BadInput) as error:
        parse_selector("a" * 200_000 + " " * 200_000 + "(")
    assert len(str(error.value)) < 600
