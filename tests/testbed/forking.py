"""Starts labelprop by forking a process that has imported it already, which saves a second of CPU each time.

`launcher.py` stands in for the program. It hands its arguments, environment and streams to the server in this module,
and ends as the forked command does. So a shell can run it, and so can `Popen`.
"""

import gc
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path


@contextmanager
def forking(environment):
    """Gives the command line that runs labelprop through a fork."""
    with tempfile.TemporaryDirectory() as folder:
        address = f"{folder}/socket"
        command = [sys.executable, "-m", __name__, address]
        root = Path(__file__).parents[2]
        with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline(), "the server that forks labelprop did not start"
                yield (sys.executable, "-IS", str(Path(__file__).with_name("launcher.py")), address)
            finally:
                server.kill()


class Forked(subprocess.Popen):
    """A running labelprop. Signals go to the forked command, and not to its launcher."""

    def __init__(self, command, env, constants=None, **streams):
        reader, writer = os.pipe()
        settings = {"FORKED_PID_TO": str(writer), "FORKED_CONSTANTS": json.dumps(constants or {})}
        super().__init__(command, env=env | settings, pass_fds=[writer], **streams)
        os.close(writer)
        with os.fdopen(reader) as pid:
            self.forked_pid = int(pid.readline())

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.forked_pid, number)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 1000
    request_queue_size = 128


class _Supervisor(socketserver.StreamRequestHandler):
    """Tells the launcher the command's process ID, and then its exit code."""

    def handle(self):
        _, streams, _, _ = socket.recv_fds(self.request, 1, 3)
        request = json.loads(self.rfile.readline())
        if (pid := os.fork()) == 0:
            _become_labelprop(streams, *request)
        for stream in streams:
            os.close(stream)
        self.wfile.write(b"%d\n" % pid)
        self.wfile.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_labelprop(streams, args, environment, folder):
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        for name, value in json.loads(environment.get("FORKED_CONSTANTS", "{}")).items():
            module, _, constant = name.rpartition(".")
            setattr(sys.modules[module], constant, value)
        sys.argv[1:] = args
        sys.modules["labelprop.cli"].main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _serve(address):
    application = import_module("labelprop.cli.application")
    application.build_app(application.COMMANDS)
    import_module("labelprop.files.config").parse_config("{}", "")  # pydantic builds its models on first use.
    import_module("kubernetes.utils")
    gc.freeze()  # Or each child's garbage collector would copy all of this process's memory.
    with _Server(address, _Supervisor) as server:
        print("ready", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1])
