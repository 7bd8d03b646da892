"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Option

from labelprop.cli.output import start_logging
from labelprop.files.config import read_config
from labelprop.model.config import NO_CONFIG, Config

ConfigFile = Annotated[
    Path | None,
    Option(
        "--config",
        envvar="LABELPROP_CONFIG",
        metavar="FILE",
        help="The config file. Without it, commands that talk to the cluster use the installed config.",
    ),
]
Kubeconfig = Annotated[
    str | None,
    Option(
        "--kubeconfig",
        metavar="FILE",
        help="The kubeconfig file. Default: KUBECONFIG, ~/.kube/config, or the pod's service account.",
    ),
]
Context = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig context to use.")]
Namespace = Annotated[
    str | None,
    Option(
        "--namespace",
        "-n",
        envvar="LABELPROP_NAMESPACE",
        metavar="NAME",
        help="The namespace that labelprop is installed in. By default, it is found in the cluster.",
    ),
]
NodeSelector = Annotated[
    str | None, Option("--selector", "-l", metavar="SELECTOR", help="Choose Nodes by label, as in kubectl.")
]
AllNodes = Annotated[bool, Option("--all", help="Choose every Node.")]
Output = Annotated[
    Literal["text", "json"], Option("--output", "-o", help="The format of the result, on stdout.")
]
LogFormat = Annotated[Literal["text", "json"], Option("--log-format", help="The format of logs, on stderr.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Log each Hetzner request, and every retry.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would change, and write nothing.")]
FILES = Option(
    "--file",
    "-f",
    metavar="FILE",
    help="kops manifests, a hetzner-k3s or autoscaler config, or a groups file. "
    "A folder works too, and - means stdin.",
)
GroupNames = Annotated[
    list[str] | None,
    Option("--group", metavar="NAME", help="Use only this group of the files. Can be repeated."),
]
Approve = Annotated[
    list[str] | None,
    Option(
        metavar="CHANGE",
        help="Let one change, such as team- or gpu=true:NoSchedule, past the brake and the workload rule. "
        "Can be repeated.",
    ),
]


def start(config_file: Path | None, log_format: str, verbose: bool) -> Config:
    """For a command that does not talk to the cluster."""
    start_logging(log_format, verbose=verbose)
    return load_config(config_file)


def load_config(config_file: Path | None) -> Config:
    if config_file is None:
        return NO_CONFIG
    config = read_config(config_file)
    if not config.given:
        logger.warning(
            "{} is empty, so it counts as no config. To have no settings, write {{}}.", config_file
        )
    return config
