"""The command line as a whole."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress

import pytest

from labelprop import __version__
from labelprop.cli.application import COMMANDS
from tests.testbed.bed import labelprop
from tests.testbed.replica import LABELPROP, Replica, process_environment
from tests.testbed.tools import tool
from tests.testbed.waiting import free_port


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command):
    assert f"labelprop {command}" in labelprop(command, "--help").out.partition("Example")[2]


@pytest.mark.parametrize(
    ("command", "arguments"),
    [("label", "[NODE|CHANGE]..."), ("decode", "{KEY=VALUE}..."), ("drain", "[NODE]...")],
)
def test_help_names_the_arguments(command, arguments):
    usage = labelprop(command, "--help").out.splitlines()[0]
    assert usage == f"Usage: labelprop {command} [OPTIONS] {arguments}"


def test_every_command_has_a_summary_that_is_not_cut_short():
    lines = labelprop("--help").out.partition("Commands:")[2].strip().splitlines()
    summaries = dict(line.split(maxsplit=1) for line in lines)
    assert list(summaries) == list(COMMANDS)
    assert [text for text in summaries.values() if not re.fullmatch(r"[A-Z].{10,}[^.]\.", text)] == []


def test_version():
    assert labelprop("--version").out == f"labelprop {__version__}\n"


def test_the_shell_can_complete_commands():
    asking = {"_LABELPROP_COMPLETE": "complete_bash", "COMP_WORDS": "labelprop enc", "COMP_CWORD": "1"}
    assert subprocess.check_output(LABELPROP, env=process_environment(asking), text=True).split() == [
        "encode"
    ]


def test_the_demo_tells_its_story_in_one_screen():
    result = labelprop("demo")
    first, second, third = (result.out.partition(f"{n}. ")[2].partition(f"\n{n + 1}. ")[0] for n in (1, 2, 3))
    assert all(
        spelling in first
        for spelling in ("lp/tier", "lp-noschedule.dedicated", "node-label.kops.k8s.io.team")
    )
    assert "No changes" in second
    assert "1 of 3 Nodes changed: 1 removed.\nweb-1 keeps set-by=hand, team=payments." in third
    assert "DaemonSet pci/agent   1 pod would be deleted" in result.out.partition("\n4. ")[2]
    assert len(result.out.splitlines()) <= 36


def test_offline_commands_import_no_client():
    script = (
        "import atexit, sys, labelprop.cli as c; atexit.register(lambda: print(*sys.modules, flush=True)); "
        "sys.argv[1:] = ['encode', 'a=b']; c.main()"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded & {"labelprop.cli", "kubernetes", "hcloud", "requests", "apscheduler"} == {"labelprop.cli"}


def test_json_logs_are_one_object_a_line(bed):
    bed.add("a", {"lp/typo": "x"})
    entries = [json.loads(line) for line in bed.sync("--log-format", "json", "-v").err.splitlines()]
    assert [(e["level"], e.get("reason"), e.get("node")) for e in entries] == [
        ("debug", None, None),
        ("warning", "UnknownAlias", "a"),
    ]


def test_a_terminal_gets_progress_and_colour_and_a_pipe_gets_neither(bed):
    bed.fleet(3, {"lp.team": "x"})
    environment = process_environment(bed.environment | {"TERM": "xterm", "NO_COLOR": None})
    piped = subprocess.run([*LABELPROP, "plan"], env=environment, capture_output=True, check=True)
    assert (piped.stderr, b"\x1b" in piped.stdout) == (b"", False)

    ours, theirs = pty.openpty()
    screen = b""
    with (
        subprocess.Popen([*LABELPROP, "sync"], env=environment, stdout=theirs, stderr=theirs),
        suppress(OSError),
    ):
        os.close(theirs)
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    assert b"Patching Nodes" in screen
    assert b"\x1b[32m+ team=x" in screen


CALLERS = """
import atexit, sys, threading
from labelprop.cli import main

watched = {"http.client:putrequest", "labelprop.controller.loop:request_pass"}
seen = set()

def name(frame):
    return f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}"

def note_library(frame, event, _):
    if event == "call" and name(frame) in watched:
        callers = set()
        while frame := frame.f_back:
            callers.add(name(frame))
        seen.update(callers & set(LIBRARIES) or ["some other way"])

threading.setprofile(note_library)
sys.setprofile(note_library)
atexit.register(lambda: open(REPORT, "w").write("\\n".join(seen)))
main()
"""


def test_every_request_and_every_scheduled_pass_goes_through_its_library(bed):
    libraries = [
        "apscheduler.executors.base:run_job",
        "hcloud._client:request",
        "kubernetes.client.api_client:call_api",
    ]
    report = bed.folder / "callers"
    program = (sys.executable, "-c", f"LIBRARIES = {libraries}; REPORT = {str(report)!r}\n{CALLERS}")
    bed.add("a", {"lp.team": "x"})
    bed.configure("schedule: {interval: 1s}")
    replica = bed.enter_context(
        Replica(bed.folder, bed.environment, "run", "--leader-elect", program=program)
    )
    replica.started(timeout=120).passes(2)
    assert replica.terminate() == 0
    assert bed.kube.labels("a") == {"team": "x"}
    assert sorted(report.read_text().split("\n")) == libraries


SIGNAL_DURING_IMPORT = """
import signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As for process 1 of a container, until it has a handler.
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and signal.raise_signal({number}))
from labelprop.cli import main
main()
"""


@pytest.mark.parametrize("module", ["typer", "kubernetes"])
@pytest.mark.parametrize(
    ("command", "number", "code"),
    [
        ("run", signal.SIGTERM, 0),
        ("run", signal.SIGINT, 0),
        ("sync", signal.SIGTERM, 143),
        ("sync", signal.SIGINT, 130),
    ],
)
def test_a_signal_during_start_up_ends_the_process_cleanly(bed, module, command, number, code):
    program = SIGNAL_DURING_IMPORT.format(module=module, number=int(number))
    listen = [f"--listen=127.0.0.1:{free_port()}"] if command == "run" else []
    environment = process_environment(bed.environment)
    done = subprocess.run(
        [sys.executable, "-c", program, command, *listen],
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == code
    assert "Traceback" not in done.stderr


def test_a_wrong_choice_is_still_a_usage_error():
    result = labelprop("sync", "-o", "xml")
    assert (result.code, "'xml' is not one of" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("--help >/dev/full", "No space left on device"),
        ("sync --help >&-", "it is closed"),
        ("demo", "it is closed"),
        ("encode a=b -o json >/dev/full", "No space left on device"),
    ],
)
def test_a_full_or_closed_stdout_gives_one_line_and_fails(command, cause):
    if "/dev/full" in command and not os.access("/dev/full", os.W_OK):
        pytest.skip("this system has no /dev/full")
    reader, writer = os.pipe()
    os.close(reader)
    shell = ["sh", "-c", f'exec "$@" {command}', "sh", *LABELPROP]
    environment = process_environment({"PYTHONUNBUFFERED": None})
    done = subprocess.run(shell, env=environment, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (
        1,
        f"error: cannot write to stdout: {cause}. The output is incomplete.\n",
    )


def test_output_that_is_cut_off_half_way_fails_too():
    """Unbuffered, as in many containers, Python itself drops the rest of a short write without a word."""
    labels = [f"key-{number:050}={'v' * 60}" for number in range(3000)]
    environment = process_environment({"PYTHONUNBUFFERED": "1"})
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*LABELPROP, "encode", *labels], env=environment, **pipes) as process:
        assert process.stdout.read(3) == b"lp."
        process.stdout.close()
        assert (b"it is closed" in process.stderr.read(), process.wait()) == (True, 1)


def test_kubectl_runs_it_as_a_plugin(bed, pytestconfig):
    scripts = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["kubectl-labelprop"].split(":")
    bed.file("kubectl-labelprop", f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
    (bed.folder / "kubectl-labelprop").chmod(0o755)
    bed.add("a", {"lp.team": "x"})
    paths = {"PATH": f"{bed.folder}:{os.environ['PATH']}", "PYTHONPATH": str(pytestconfig.rootpath)}
    kubectl, environment = [tool("kubectl"), "labelprop"], process_environment(bed.environment | paths)

    subprocess.run([*kubectl, "sync", "--context", "test"], env=environment, check=True)
    assert bed.kube.labels("a") == {"team": "x"}
    wrong = subprocess.run([*kubectl, "sync", "--typo"], env=environment, capture_output=True, text=True)
    assert (wrong.returncode, wrong.stderr.startswith("Usage: kubectl labelprop sync")) == (2, True)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("plan -f a.yaml --servers s --nodes n", "-f needs the live cluster"),
        ("plan --prune", "work on files"),
        ("plan --servers - --nodes -", "only one of --servers and --nodes"),
        ("status --namespace Not/One", "is no namespace's name"),
        ("decode lp.a=1 lp.a=2", "is given twice"),
        ("encode -f kube.tf", "does not read Terraform"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(command, words):
    result = labelprop(*command.split(), HCLOUD_TOKEN="unused")
    assert (result.code, result.out) == (2, "")
    assert words in result.err
