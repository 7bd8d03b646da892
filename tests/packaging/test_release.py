"""What can be checked of a release without GitHub: the workflows' syntax, and the files that they publish."""

import subprocess
import sys

import pytest

from labelprop import __version__
from tests.testbed.chart import MODES, ROOT, by_kind, pod_of, render
from tests.testbed.replica import process_environment
from tests.testbed.tools import tool

TAG = f"v{__version__}"


def package(repository, tag, out):
    command = [
        sys.executable,
        ".github/package.py",
        f"--repository={repository}",
        f"--tag={tag}",
        f"--out={out}",
    ]
    environment = process_environment({"PYTHONPATH": str(ROOT)})
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_actionlint_accepts_the_workflows():
    workflows = sorted(ROOT.glob(".github/workflows/*"))
    done = subprocess.run([tool("actionlint"), *workflows], cwd=ROOT, capture_output=True, text=True)
    assert (len(workflows), done.returncode) == (2, 0), done.stdout + done.stderr


def test_a_release_names_the_repositorys_own_image_and_guide(tmp_path):
    done = package("Acme/node-labels", TAG, tmp_path)
    image = f"ghcr.io/acme/node-labels:{__version__}"
    assert done.stdout == f"image={image}\ncharts=oci://ghcr.io/acme/node-labels/charts\n", done.stderr

    chart = by_kind(
        render(chart=tmp_path / f"labelprop-{__version__}.tgz", controller={"alerts": {"enabled": True}})
    )
    for objects in (chart, *(by_kind((tmp_path / f"{mode}.yaml").read_text()) for mode in MODES)):
        assert pod_of(objects)["spec"]["containers"][0]["image"] == image
    assert {
        rule["annotations"]["runbook_url"] for rule in chart["PrometheusRule"]["spec"]["groups"][0]["rules"]
    } == {f"https://github.com/Acme/node-labels/blob/{TAG}/docs/guides/troubleshooting.md"}


@pytest.mark.parametrize(
    ("repository", "tag", "words"), [("acme/labelprop", "v0.0.1", f"Tag {TAG}"), ("", TAG, "not OWNER/NAME")]
)
def test_a_wrong_tag_or_repository_builds_nothing(tmp_path, repository, tag, words):
    done = package(repository, tag, tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert words in done.stderr
