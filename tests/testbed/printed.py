"""Runs the commands that a message prints, as someone who pastes them would."""

import re
import shlex


def paste(bed, line):
    """Runs a line with labelprop or kubectl, or a pipe of them. Each command must succeed."""
    output = None
    for command in line.split(" | "):
        program, *words = shlex.split(command)
        if program == "kubectl":
            output = bed.kube.kubectl(*words, stdin=output)
            continue
        assert program == "labelprop", line
        result = bed.run(*words, stdin=output, HCLOUD_TOKEN=bed.hetzner.token)
        assert result.code == 0, f"{command}: {result.err}"
        output = result.out


def ways_back(message):
    """The commands that undo what is held, each once."""
    return list(dict.fromkeys(re.findall(r"- (?:To undo it,|Also) [^`\n]*`([^`]*)`", message)))


def take_the_way_back(bed, message):
    commands = ways_back(message)
    assert commands, message
    for command in commands:
        paste(bed, command)
