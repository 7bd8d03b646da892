"""Programs that were written against an earlier release keep working."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from typer import Exit

from labelprop.cli.commands.sync import sync
from tests.testbed.kube import EXCLUDE
from tests.testbed.replica import process_environment

FIXTURES = Path(__file__).parent / "fixtures"
IMPORTS = (FIXTURES / "imports-0.1.0.txt").read_text()
PROGRAM = """
import os, time
from labelprop.core.push import Pusher
from labelprop.core.situation import Situation
from labelprop.edges.kube.inspector import Inspector

cloud = Hetzner(lambda: os.environ["HCLOUD_TOKEN"], os.environ["HCLOUD_ENDPOINT"])
api = Api(lambda: load_credentials(os.environ["KUBECONFIG"], None, {}))
cluster, config = Cluster(api), Config(Codec("lp"), {}, Policy(max_disrupted=MaxDisrupted(1, percent=False)))

seen = observe(cloud, cluster, config)
planner = lambda seen, recent: make_plan(seen, config, time.time(), recent)
draft, after = preview(seen, planner)
assert after.nodes["a"].labels == {"team": "x"} != seen.nodes["a"].labels
assert keep_last_target(draft, Situation(seen, config.policy, 0)).nodes == draft.nodes
assert next(apply(cluster, draft.nodes[:1])).plan.applied
plan, seen = converge(cluster, observe(cloud, cluster, config), planner)
assert [p.node.name for p in plan.nodes if p.applied] == ["b"]
announce(cluster, follow_targets(cloud, cluster, config, plan, seen, dry_run=False), seen)

assert sync(cloud, cluster, config, dry_run=True).matched == sync_nodes(cloud, cluster, config)[0].matched == 2
assert read_status(cloud, cluster, config, "a").nodes[0].server.name == "a"
assert {c.result for c in examine(lambda: config, lambda: cloud, lambda: (cluster, Inspector(api)))} == {"ok"}
assert release(cluster, Inspector(api), config, remove=False, dry_run=True)[0].total == 2
assert drain(cloud, cluster, config, ["a"], draining=True, timeout=None).nodes[0].applied
assert Budget(0.2, 3600).spare(pages(100), 15) == 168
"""


def python(program, environment, *flags):
    command = [sys.executable, *flags, "-c", program]
    return subprocess.run(command, env=process_environment(environment), capture_output=True, text=True)


def test_the_old_names_import_and_the_old_calls_work(bed):
    for name in "ab":
        bed.add(name, {"lp.team": "x"})
    done = python(IMPORTS + PROGRAM, bed.environment)
    assert done.returncode == 0, done.stderr
    assert "labelprop.core.codec.Codec has moved to labelprop.core.labels.codec.Codec" in done.stderr
    assert bed.kube.all_labels() == {"a": {"team": "x", EXCLUDE: "true"}, "b": {"team": "x"}}
    assert len(bed.kube.events("NodeChanged")) == 2


def test_a_pass_as_0_2_0_made_it_works(bed):
    bed.add("a", {"lp.team": "x"})
    program = f"""{IMPORTS}
import os
from labelprop.usecases.engine import Engine
from labelprop.usecases.once import converge, observe, settle

cloud = Hetzner(lambda: os.environ["HCLOUD_TOKEN"], os.environ["HCLOUD_ENDPOINT"])
engine = Engine(cloud, Cluster(Api(lambda: load_credentials(os.environ["KUBECONFIG"], None, {{}}))), Config())
observe(engine)
assert not settle(engine).nodes[0].applied
assert converge(engine).nodes[0].applied
assert engine.seen.nodes["a"].labels == {{"team": "x"}}
"""
    done = python(program, bed.environment)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_docs_list_exactly_the_released_names_that_no_longer_import():
    def is_gone(module, name):
        try:
            return not hasattr(import_module(f"labelprop.{module}"), name)
        except ImportError:
            return True

    lines = [line.split() for line in (FIXTURES / "released-names.txt").read_text().splitlines()]
    gone = {(module, name) for module, *names in lines for name in names if is_gone(module, name)}
    table = (FIXTURES.parents[1] / "docs/reference/python.md").read_text().partition("no successor")[2]
    rows = [re.findall(r"`(.*?)`", row) for row in table.splitlines() if row.startswith("| `")]
    assert gone == {(module, name) for module, *names in rows for name in names}


def test_a_commands_function_takes_the_shared_options_by_name_and_by_position(bed, capsys, monkeypatch):
    bed.add("a", {"lp.team": "x"})
    for name, value in bed.environment.items():
        monkeypatch.setenv(name, value)
    config = Path(bed.file("config.yaml", "prefix: other"))
    with pytest.raises(Exit):
        sync(True, False, False, "json", config, kubeconfig=bed.environment["KUBECONFIG"])
    assert json.loads(capsys.readouterr().out)["changes"] == []


def test_labelprop_itself_uses_no_old_name():
    program = (
        "import importlib, pkgutil, labelprop\n"
        "for found in pkgutil.walk_packages(labelprop.__path__, 'labelprop.'):\n"
        "    found.name.endswith('__main__') or importlib.import_module(found.name)"
    )
    done = python(program, {}, "-W", "error:labelprop:DeprecationWarning")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError):
        from labelprop.core.codec import Nothing  # noqa: F401


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_replacing_an_old_name_reaches_the_code_and_can_be_undone():
    from labelprop.core.planning import freshness
    from labelprop.usecases.controller import reconciler

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reconciler, "FRESH_ENOUGH", 1)
        assert freshness.FRESH_ENOUGH == 1
    assert freshness.FRESH_ENOUGH == 60
