"""Fixtures: one control plane for the whole run (for each worker), and a clean world for each test."""

import compileall
import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.testbed.bed import OFFLINE, Bed
from tests.testbed.control_plane import ControlPlane
from tests.testbed.forking import forking
from tests.testbed.replica import process_environment

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# etcd, Kubernetes, kubectl and Helm have little to do here. With one thread and rare garbage collection, they
# leave more of the CPU to the tests.
os.environ |= {"GOMAXPROCS": "1", "GOGC": "400"}


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package again."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(session.config.rootpath / "labelprop", quiet=1)


def pytest_configure(config):
    """Keeps each worker and its servers on the same CPUs. They wake each other constantly, which is then cheaper."""
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cpus = sorted(os.sched_getaffinity(0))
        shares = min(worker["workercount"], len(cpus))
        os.sched_setaffinity(0, cpus[int(worker["workerid"].removeprefix("gw")) % shares :: shares])


def pytest_collection_finish():
    """Python's garbage collector would otherwise go over everything that has been imported, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def forker():
    if sys.platform != "linux":  # macOS's system libraries are not safe to use after a fork.
        yield None
        return
    with forking(process_environment(OFFLINE)) as program:
        yield program


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")).with_quick_tls() as plane:
        yield plane


@pytest.fixture
def bed(forker, plane, tmp_path, monkeypatch):
    # An edit waits a second for a rival's write before it reads the servers back. Few tests have a rival.
    monkeypatch.setattr("labelprop.reconcile.servers.SETTLE", 0)
    with Bed(plane, tmp_path, forker=forker) as bed:
        yield bed


@pytest.fixture
def save(tmp_path):
    def save(content, name="file.yaml"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="session")
def reference_data(pytestconfig):
    """Other projects' files, which are not ours to ship. CONTRIBUTING.md says where they come from."""
    folder = Path(os.environ.get("LABELPROP_TEST_DATA") or pytestconfig.rootpath.parent / "shared" / "data")
    if not (folder / "hcloud-openapi.json").exists():
        pytest.skip("no reference data: set LABELPROP_TEST_DATA (see CONTRIBUTING.md)")
    return folder
