"""Fixtures: one control plane for the whole run (for each worker), and a clean world for each test."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.testbed.bed import Bed
from tests.testbed.control_plane import ControlPlane

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    # Both servers are small here, so they can collect garbage less often and leave the CPU to the tests.
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), {"GOGC": "300"}).with_quick_tls() as plane:
        yield plane


@pytest.fixture
def bed(plane, tmp_path):
    with Bed(plane, tmp_path) as bed:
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
