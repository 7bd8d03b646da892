"""`encode` and `decode`: translate between Node keys and server labels, with no cluster and no token."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from loguru import logger
from typer import Argument, Option

from labelprop.cli.formats import format_groups, format_groups_file, format_labels
from labelprop.cli.options import FILES, ConfigFile, GroupNames, LogFormat, Output, Verbose, start
from labelprop.cli.output import show, show_json
from labelprop.commands.encode.rewrite import replace_sections, rewrite_manifests
from labelprop.files.config import parse_config
from labelprop.files.declarations import Declarations, read_declarations
from labelprop.loader import file_name, read_text
from labelprop.logs import log_problems
from labelprop.model.codec import Codec
from labelprop.model.config import Config
from labelprop.model.errors import BadInput
from labelprop.model.groups import Group
from labelprop.model.keys import Key
from labelprop.model.problems import Reason
from labelprop.model.text import quote, some
from labelprop.planning.encoding import (
    decode_labels,
    encode_entries,
    encode_groups,
    group_warnings,
    parse_entries,
    printable_groups,
)
from labelprop.planning.manifests import manifest_problems, own_entries, with_cloud_labels

Format = Literal["text", "json", "yaml", "hcloud", "terraform", "kops", "groups"]


def encode(
    labels: Annotated[list[str] | None, Argument(metavar="KEY=VALUE", help="Node labels.")] = None,
    taints: Annotated[
        list[str] | None, Option("--taint", metavar="KEY=VALUE:EFFECT", help="A Node taint.")
    ] = None,
    files: Annotated[list[Path] | None, FILES] = None,
    names: GroupNames = None,
    output: Annotated[
        Format,
        Option(
            "--output",
            "-o",
            help="The format of the result. `groups` prints the input as groups for the config, "
            "or with -f and --config, that config with those groups added or replaced.",
        ),
    ] = "text",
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
      labelprop encode -f hetzner-k3s.yaml -o groups --config labelprop.yaml > new.yaml
    """
    rewritten = config_file if files and output == "groups" else None
    config = start(None if rewritten else config_file, log_format, verbose)
    if bool(files) == bool(labels or taints):
        raise BadInput(
            "give labels and taints as arguments, or files with -f: one of the two. See `encode --help`."
        )
    if files and rewritten:
        _replace_groups(rewritten, read_declarations(files), names or [])
    elif files:
        _encode_files(files, names or [], output, config)
    elif names or output == "kops":
        raise BadInput("--group and -o kops work on files. Give one with -f.")
    else:
        _encode_arguments(labels or [], taints or [], output, config)


def decode(
    labels: Annotated[list[str], Argument(metavar="KEY=VALUE", help="Server labels.")],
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
    for (key, _), value, _ in parse_entries(labels, (), faults):
        if given.setdefault(key, value) != value:
            faults.append(f"{quote(key)} is given twice. A server has one value for a key.")
    desired = decode_labels(given, config, faults)

    log_problems(desired.problems)
    for key in sorted(given.keys() - desired.used - {problem.subject for problem in desired.problems}):
        logger.info("{} asks for nothing on the Node.", quote(f"{key}={given[key]}"))
    _warn_of_refusals(desired.wanted, config)
    if output == "json":
        wanted = desired.wanted.items()
        taints = [{"key": k.name, "value": want.value, "effect": k.effect} for k, want in wanted if k.effect]
        show_json({"labels": {k.name: want.value for k, want in wanted if not k.effect}, "taints": taints})
    else:
        show(key.spell(want.value) for key, want in desired.wanted.items())


def _encode_arguments(labels: Sequence[str], taints: Sequence[str], output: str, config: Config) -> None:
    faults: list[str] = []
    entries = parse_entries(labels, taints, faults)
    if output == "groups":
        show(format_groups_file(_checked([Group("nodes", tuple(entries), "group nodes: ")], config, faults)))
    else:
        encoded = encode_entries(entries, config.codec, faults)
        _warn_of_refusals((entry.key for entry in entries), config)
        show(format_labels(encoded, output))


def _encode_files(files: Sequence[Path], names: Sequence[str], output: str, config: Config) -> None:
    declared = read_declarations(files)
    picked = declared.pick(names)
    config = declared.config_for(config)
    groups = [with_cloud_labels(group, config.codec) for group in picked]
    if output == "groups":
        prefix = declared.prefix.value if declared.prefix else ""
        show(format_groups_file(_checked(groups, config, declared.faults), prefix, declared.mappings))
    elif output == "kops":
        _rewrite_manifests(declared, groups, config)
    else:
        encoded = encode_and_warn(groups, config, declared.faults)
        _warn_of_manifests(groups, config.codec)
        show(format_groups(encoded, output))


def _rewrite_manifests(declared: Declarations, groups: Sequence[Group], config: Config) -> None:
    codec = config.codec
    others = [f"{g.place}-o kops needs kops manifests. Choose another output." for g in groups if not g.kops]
    encode_and_warn(groups, config, [*declared.faults, *others])
    # The rewritten manifests have neither spec.taints nor stale cloudLabels, so we warn of neither.
    moved = [replace(g, kops=replace(g.kops, spec_taints=())) for g in groups if g.kops]
    problems = (problem for group in moved for problem in manifest_problems(group, codec))
    log_problems(problem for problem in problems if problem.reason is not Reason.STALE_CLOUD_LABELS)
    own = [replace(group, entries=own_entries(group)) for group in groups]
    text, remarks = rewrite_manifests(declared.documents, own, codec)
    for remark in remarks:
        logger.warning(remark)
    show([text])


def _replace_groups(path: Path, declared: Declarations, names: Sequence[str]) -> None:
    name = file_name(path)
    text = read_text(path)  # Only once, since it may be a pipe.
    config = parse_config(text, name)
    if not config.exists:
        raise BadInput(
            f"{name} is empty. If the output is redirected to it, the shell has emptied it: restore it, and write "
            "to another file. To start a new config, leave out --config."
        )
    # The config gains the files' new aliases. It takes their prefix too, if its own is the default.
    if config.codec.prefix != Codec().prefix:
        replace(declared, aliases=()).config_for(config)  # Raises if the two prefixes differ.
    codec = declared.config_for(replace(config, exists=False)).codec
    picked = [with_cloud_labels(group, codec) for group in declared.pick(names)]
    groups = _checked(picked, replace(config, codec=codec), declared.faults)
    prefix = codec.prefix if codec.prefix != config.codec.prefix else ""
    mappings = codec.mappings if codec.mappings != config.codec.mappings else {}
    sections = "\n".join(format_groups_file(groups, prefix, mappings))
    result, is_as_typed = replace_sections(text, name, sections)
    if prefix:
        logger.warning(
            f"the prefix becomes {quote(prefix)}, so server labels with the prefix {quote(config.codec.prefix)} "
            "will no longer be read."
        )
    if others := {group.name for group in config.groups} - {group.name for group in groups}:
        kept = some([quote(group) for group in others], len(others))
        logger.info(
            f"{name}: kept the groups that are not in the input: {kept}. Delete any whose pool is gone."
        )
    if not is_as_typed:
        logger.info(f"{name}: its settings are printed as a plain config, without its layout and comments.")
    show([result])


def _checked(groups: Sequence[Group], config: Config, faults: Iterable[str]) -> list[Group]:
    checked = [replace(g, selector=g.wider_selector or g.selector) for g in printable_groups(groups, faults)]
    for group in groups:
        for warning in group_warnings(group, config.policy, encoded=False):
            logger.warning(warning)
        if group.wider_selector:
            logger.info(
                f"{group.place}its selector has two spellings, since hetzner-k3s before 2.2 left the cluster's name "
                "out. That is safe, except for `push --servers-only`: there, keep only the one that your servers have."
            )
        if not group.selects_any:
            logger.warning(f"{group.place}add a selector or names, or it will find no server.")
    _warn_of_manifests(groups, config.codec)
    return checked


def _warn_of_manifests(groups: Iterable[Group], codec: Codec) -> None:
    log_problems(problem for group in groups for problem in manifest_problems(group, codec))


def _warn_of_refusals(keys: Iterable[Key], config: Config) -> None:
    for refusal in filter(None, map(config.policy.refusal, keys)):
        logger.warning("sync will refuse this: {}", refusal)


def encode_and_warn(
    groups: Sequence[Group], config: Config, faults: Iterable[str]
) -> dict[str, dict[str, str]]:
    encoded = encode_groups(groups, config.codec, faults)
    for group in groups:
        for warning in group_warnings(group, config.policy):
            logger.warning(warning)
    return encoded
