"""`encode` and `decode`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from loguru import logger
from typer import Argument, Option

from labelprop.cli.formats import format_groups, format_labels
from labelprop.cli.options import ConfigFile, GroupNames, LogFormat, Output, Verbose
from labelprop.cli.output import show, show_json
from labelprop.cli.render import log_problems
from labelprop.cli.wiring import start
from labelprop.core.config import Config
from labelprop.core.editing.encode import encode_groups, group_warnings
from labelprop.core.errors import BadInput
from labelprop.core.groups import Entry, Group
from labelprop.core.labels.keys import GATE, Key, check_node_key, parse_label, parse_taint
from labelprop.core.planning.desired import desired_by
from labelprop.core.problems import Reason
from labelprop.core.text import quote

Format = Literal["text", "json", "yaml", "hcloud", "terraform", "kops"]
Parsed = TypeVar("Parsed")


def encode(
    labels: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Node labels.")] = None,
    taints: Annotated[
        list[str] | None, Option("--taint", metavar="KEY=VALUE:EFFECT", help="A Node taint.")
    ] = None,
    files: Annotated[
        list[Path] | None,
        Option(
            "--file", "-f", metavar="FILE", help="kops manifests or a groups file; a folder, or - for stdin."
        ),
    ] = None,
    names: GroupNames = None,
    output: Annotated[Format, Option("--output", "-o", help="The tool that will read the result.")] = "text",
    config_file: ConfigFile = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Turn Node labels and taints into server labels.

    \b
    Examples:
      labelprop encode team=payments --taint dedicated=db:NoSchedule
      labelprop encode -f groups.yaml -o terraform > labels.auto.tfvars
      kops get ig -o yaml | labelprop encode -f - -o kops | kops replace -f -
    """
    config = start(config_file, log_format, verbose)
    if bool(files) == bool(labels or taints):
        raise BadInput(
            "give labels and taints as arguments, or files with -f: one of the two. See `encode --help`."
        )
    if files:
        _encode_files(files, names or [], output, config)
    elif names or output == "kops":
        raise BadInput("--group and -o kops work on files. Give one with -f.")
    else:
        faults: list[str] = []
        entries = [Entry(Key(name), value) for name, value in _parse_all(parse_label, labels or [], faults)]
        entries += [Entry(*taint) for taint in _parse_all(_parse_settable_taint, taints or [], faults)]
        show(format_labels(encode_and_warn([Group("", tuple(entries))], config, faults)[""], output))


def decode(
    labels: Annotated[list[str], Argument(metavar="KEY=VALUE...", help="Server labels.")],
    output: Output = "text",
    config_file: ConfigFile = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
) -> None:
    """Turn server labels into Node labels and taints.

    \b
    Examples:
      labelprop decode lp/exclude-lb=true lp-noschedule.dedicated=db
      labelprop decode --config labelprop.yaml lp/tier=gold
    """
    config = start(config_file, log_format, verbose)
    faults: list[str] = []
    given: dict[str, str] = {}
    for key, value in _parse_all(parse_label, labels, faults):
        if given.setdefault(key, value) != value:
            faults.append(f"{quote(key)} is given twice. A server has one value for a key.")
    asks = desired_by(given, config)
    if faults := faults + [p.message for p in asks.problems if p.reason is not Reason.NEAR_MISS]:
        raise BadInput(*faults)

    log_problems(asks.problems)
    for key in sorted(given.keys() - asks.used - {problem.subject for problem in asks.problems}):
        logger.info("{} asks for nothing on the Node.", quote(f"{key}={given[key]}"))
    for refusal in filter(None, map(config.policy.refusal, asks.wanted)):
        logger.warning("sync will refuse this: {}", refusal)
    if output == "json":
        wanted = asks.wanted.items()
        taints = [{"key": k.name, "value": ask.value, "effect": k.effect} for k, ask in wanted if k.effect]
        show_json({"labels": {k.name: ask.value for k, ask in wanted if not k.effect}, "taints": taints})
    else:
        show(key.spell(ask.value) for key, ask in asks.wanted.items())


def encode_and_warn(
    groups: Sequence[Group], config: Config, faults: Iterable[str]
) -> dict[str, dict[str, str]]:
    encoded = encode_groups(groups, config.codec, faults)
    for group in groups:
        for warning in group_warnings(group, config.policy):
            logger.warning(warning)
    return encoded


def _encode_files(files: Sequence[Path], names: Sequence[str], output: str, config: Config) -> None:
    from labelprop.edges.files.declarations import read_declarations
    from labelprop.edges.files.kops_writer import rewrite_manifests

    declared = read_declarations(files)
    groups = declared.pick(names)
    if output != "kops":
        show(format_groups(encode_and_warn(groups, config, declared.faults), output))
        return
    others = [
        f"{group.place}-o kops needs kops manifests. Choose another output."
        for group in groups
        if not group.kops
    ]
    encoded = encode_and_warn(groups, config, [*declared.faults, *others])
    text, remarks = rewrite_manifests(declared.documents, encoded, config.codec)
    for remark in remarks:
        logger.warning(remark)
    show([text])


def _parse_settable_taint(text: str) -> tuple[Key, str]:
    key, value = parse_taint(text)
    if key.name == GATE:  # In a file it is skipped, since it belongs there. Here it is a mistake.
        check_node_key(key.name)
    return key, value


def _parse_all(parse: Callable[[str], Parsed], texts: Iterable[str], faults: list[str]) -> list[Parsed]:
    parsed = []
    for text in texts:
        try:
            parsed.append(parse(text))
        except BadInput as error:
            faults.append(str(error))
    return parsed
