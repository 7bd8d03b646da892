"""Installs the programs that the tests need from conda-forge, once, into a cache."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path

PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": "kubernetes-server 1.34.*",
    "kube-controller-manager": "kubernetes-server 1.34.*",
    "kube-scheduler": "kubernetes-server 1.34.*",
    "kubectl": "kubernetes-client 1.34.*",
    "helm": "kubernetes-helm",
    "kustomize": "kustomize",
    "prometheus": "prometheus",
    "actionlint": "actionlint",
    "tofu": "opentofu",
}


def tool(name):
    """The path of a program: from KUBEBUILDER_ASSETS if it is there, or else from the cache."""
    if (assets := os.environ.get("KUBEBUILDER_ASSETS")) and (found := shutil.which(name, path=assets)):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "labelprop-tests")
    prefix = cache / PACKAGES[name].replace(" ", "-").rstrip(".*")
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Test workers start together.
        if not (prefix / "complete").exists():
            asyncio.run(_install(PACKAGES[name], prefix))
            (prefix / "complete").touch()
    return str(prefix / "bin" / name)


async def _install(spec, prefix):
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    for program in PACKAGES:
        print(tool(program), flush=True)
