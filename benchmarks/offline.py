"""The commands that need no network."""

import tempfile
from pathlib import Path

from benchmarks.measuring import measure, report
from tests.testbed.manifests import instance_group
from tests.testbed.replica import LABELPROP


def encode(_):
    def times(*args):
        return [measure([*LABELPROP, "encode", *args], {}).seconds for _ in range(5)]

    spec = "maxSize: 3\nnodeLabels: {a: b, c: d, e: f, example.com/g: h, i: j}\ntaints: [k:NoSchedule]"
    with tempfile.TemporaryDirectory() as folder:
        (groups := Path(folder, "groups.yaml")).write_text(
            "".join(instance_group(f"g{n}", spec) for n in range(1000))
        )
        print("encode, start-up included")
        report("one label", times("a=b"), "s", under=0.5)
        report("one label, with a config", times("a=b", "--config", "config/labelprop.yaml"), "s", under=0.5)
        report("1,000 instance groups, -o json", times("-f", groups, "-o", "json"), "s", under=3)
        report("1,000 instance groups, -o kops", times("-f", groups, "-o", "kops"), "s", under=3)
