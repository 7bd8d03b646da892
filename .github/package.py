"""Writes a release's chart and manifests, which name the repository's own image and guides. Run as `make dist`."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from labelprop import __version__
from tests.testbed.chart import CHART, MODES, helm, plain_manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repository", required=True, help="on GitHub, as OWNER/NAME")
    parser.add_argument("--tag", required=True)
    parser.add_argument("--out", required=True, type=Path)
    args = parser.parse_args()
    if not re.fullmatch(r"[-\w]+/[-.\w]+", args.repository, re.ASCII):
        parser.error(f"the repository {args.repository!r} is not OWNER/NAME.")
    if args.tag != f"v{__version__}":
        parser.error(
            f"the tag is {args.tag!r}, but the version is {__version__}. Tag v{__version__}, "
            "or change labelprop/version.py and run `make manifests`."
        )

    home = f"https://github.com/{args.repository}"
    image = f"ghcr.io/{args.repository.lower()}"  # Image names have no capitals.
    with tempfile.TemporaryDirectory() as folder:
        chart = shutil.copytree(CHART, Path(folder, "labelprop"))
        prepend(chart / "values.yaml", "runbookUrl", f"{home}/blob/{args.tag}/")
        replace(chart / "values.yaml", "repository", image)
        with (chart / "Chart.yaml").open("a") as file:
            file.write(f"home: {home}\nsources: [{home}]\n")
        if (done := helm("package", chart, "--destination", args.out)).returncode:
            sys.exit(done.stderr)
        for mode in MODES:
            (args.out / f"{mode}.yaml").write_text(plain_manifest(mode, chart))

    # The workflow reads these two lines.
    print(f"image={image}:{__version__}\ncharts=oci://{image}/charts")


def prepend(path, key, text):
    replace(path, key, rf"{text}\2")


def replace(path, key, value):
    """Edits the text, since `helm show values` should keep the comments."""
    text, count = re.subn(rf"(?m)^( +{key}): (.*)", rf"\1: {value}", path.read_text())
    if count != 1:
        sys.exit(f"{path.name} has the key {key} {count} times, not once.")
    path.write_text(text)


if __name__ == "__main__":
    main()
