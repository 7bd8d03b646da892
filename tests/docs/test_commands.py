"""Every `console` block is typed into a shell, in the sandbox, and prints what the page shows."""

import os
import subprocess

import pytest

from tests.docs.pages import GUIDES, PAGES, ROOT, blocks, commands
from tests.docs.scenes import ALTERNATIVES, set_up, uninstall, upgrades_chart
from tests.testbed.replica import process_environment

SHOW_EXIT_CODE = "echo $?"
CANNOT_RUN = ("kops ", "helm push ")


def rewrite(page, outdated):
    text = page.read_text()
    for command, output in reversed(outdated):
        text = text[: command.span[0]] + command.updated(output) + text[command.span[1] :]
    page.write_text(text)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_commands_print_what_it_shows(bed, page):
    if upgrades_chart(page):
        bed.callback(uninstall, bed)
    folder, variables = set_up(bed, page)
    path = f"{variables['PATH']}:{os.environ['PATH']}"
    environment = process_environment(variables | {"PATH": path, "HOME": str(bed.folder)})
    typed, outdated, code = commands(page), [], 0
    for command, following in zip(typed, [*typed[1:], None], strict=True):
        if set_scene := ALTERNATIVES.get(command.line):
            set_scene(bed)
        shell = ["bash", "-o", "pipefail", "-c", f"(exit {code}); {{ {command.line}\n}} 2>&1"]
        done = subprocess.run(shell, cwd=folder, env=environment, input="", capture_output=True, text=True)
        code = done.returncode
        output = "".join(f"{line.rstrip()}\n" for line in done.stdout.rstrip().splitlines())
        if not command.shows(output):
            outdated.append((command, output))
        failure_is_shown = "error: " in output.lower() or (following and following.line == SHOW_EXIT_CODE)
        assert code == 0 or failure_is_shown, f"$ {command.line}\n{output}exit code {code}"
    if os.environ.get("UPDATE_DOCS"):
        rewrite(page, outdated)
    else:
        assert not outdated, "".join(
            f"$ {command.line}\n--- the page shows\n{command.shown}--- it printed\n{output}"
            for command, output in outdated
        )


@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_has_no_untested_commands_but_those_that_need_kops_or_a_registry(guide):
    assert commands(GUIDES[guide])
    for block in blocks(GUIDES[guide], "sh"):
        assert any(program in block["body"] for program in CANNOT_RUN), block["body"]
