"""The package works once installed, away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from tests.testbed.replica import process_environment


def test_every_package_that_the_source_imports_is_a_dependency(pytestconfig):
    root = pytestconfig.rootpath
    source = "".join(path.read_text() for path in (root / "labelprop").rglob("*.py"))
    modules = set(re.findall(r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*$)", source, re.MULTILINE))
    others = {"".join(module) for module in modules} - sys.stdlib_module_names - {"labelprop"}
    distributions = packages_distributions()
    imported = {distributions[module][0].lower().replace("_", "-") for module in others}
    dependencies = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    assert imported - {"pydantic-core"} == {re.match(r"[\w-]+", line)[0] for line in dependencies}


@pytest.mark.long
def test_the_dockerfiles_steps_give_a_working_entry_point(bed, pytestconfig):
    """`make image` builds the real thing. Here the first stage runs in a folder, on this Python."""
    text = (pytestconfig.rootpath / "Dockerfile").read_text().replace("\\\n", " ")
    text = text.replace("/opt/", f"{bed.folder}/opt/").replace("/src", f"{bed.folder}/src")
    steps = [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]
    settings = dict(steps)
    (work := Path(settings["WORKDIR"])).mkdir()
    environment = process_environment(
        {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PIP_COMPILE": "no"}
    )
    allowed = (pytestconfig.rootpath / ".dockerignore").read_text().split()
    for instruction, argument in steps[: steps.index(["FROM", "$BASE"])]:
        if instruction == "COPY":
            *sources, destination = argument.split()
            for source in sources:
                assert f"!{source}" in allowed
                path = pytestconfig.rootpath / source
                (shutil.copytree if path.is_dir() else shutil.copy)(path, work / destination)
        elif instruction == "RUN":
            subprocess.run(argument, shell=True, cwd=work, env=environment, check=True)
    shutil.rmtree(work)

    assert [instruction for instruction, _ in steps].count("FROM") == 2
    assert all(int(number) > 0 for number in settings["USER"].split(":"))
    [entry_point] = json.loads(settings["ENTRYPOINT"])
    path = settings["ENV"].removeprefix("PATH=").removesuffix(":$PATH")
    assert Path(path).is_relative_to(settings["COPY"].split()[-1])
    bed.add("a", {"lp.team": "x"})
    environment = process_environment(bed.environment | {"PYTHONPATH": None})
    for command, words in (("demo", "removed"), ("sync", "1 added")):
        program = [shutil.which(entry_point, path=path), command]
        assert words in subprocess.check_output(program, cwd=bed.folder, env=environment, text=True)
    assert bed.kube.labels("a") == {"team": "x"}


@pytest.mark.long
def test_a_wheel_from_a_git_url_installs_and_labels_a_node(bed, tmp_path, pytestconfig):
    """It borrows this environment's dependencies: the tests above show that they are all declared."""
    repository = tmp_path / "repository"
    target = tmp_path / "installed"
    git = ["git", f"--git-dir={repository}", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q", "--bare"], check=True)
    for command in (["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.run([*git, "--work-tree=.", *command], cwd=pytestconfig.rootpath, check=True)
    pip = [sys.executable, "-m", "pip", "-q"]
    url = f"git+{repository.as_uri()}"
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, url], check=True)
    [package] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-compile", "--no-deps", "--target", target, package], check=True)

    def sources(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}

    assert sources(target / "labelprop") == sources(pytestconfig.rootpath / "labelprop")
    bed.add("a", {"lp.team": "x"})
    environment = process_environment(bed.environment | {"PYTHONPATH": str(target)})
    subprocess.run([target / "bin" / "labelprop", "sync"], cwd=tmp_path, env=environment, check=True)
    assert bed.kube.labels("a") == {"team": "x"}
