"""`export` and the keys that a server has already."""

import pytest

from tests.commands.test_export import export, groups
from tests.testbed.manifests import KOPS


def test_a_comment_marks_each_key_that_the_server_gives(bed):
    node = {"labels": {"team": "x", "disk": "ssd", "rack": "1"}, "taints": ["db:NoSchedule"]}
    given = {"pool": "db", f"{KOPS}team": "x", "lp-noschedule.db": ""}
    bed.add("a", given | {"lp.disk": "ssd"}, **node)
    bed.add("b", given, **node)
    lines = [line.strip().partition(";")[0] for line in export(bed, "--by", "pool").out.splitlines()]
    assert [line for line in lines if "server gives" in line] == [
        'disk: "ssd"  # the server gives this already on 1 of 2 Nodes',
        'team: "x"  # the server gives this already',
        '- "db:NoSchedule"  # the server gives this already',
    ]


@pytest.mark.parametrize(
    ("ours", "kops", "exported"),
    [("data", "typo", {"team": "data"}), ("typo", "data", {"team": "data"}), ("one", "other", {})],
)
def test_of_two_spellings_that_clash_the_owned_value_is_exported(bed, ours, kops, exported):
    server = bed.add("a", {"lp.team": "data", f"{KOPS}team": "data", "lp.disk": "ssd"})
    bed.sync()
    server.labels |= {"lp.team": ours, f"{KOPS}team": kops}
    bed.kube.label("a", {"team": kops})  # As kops-controller does.
    bed.sync()
    result = export(bed, "--owned")
    assert groups(result)["a"]["labels"] == {"disk": "ssd"} | exported
    assert ("left out team (1 Node): the server has two values" in result.err) == (not exported), result.err
