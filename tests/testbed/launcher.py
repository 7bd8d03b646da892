"""Has the server in `forking.py` run labelprop in our place. It imports little, so that it starts quickly."""

import json
import os
import socket
import sys

address, *args = sys.argv[1:]
with socket.socket(socket.AF_UNIX) as server, server.makefile() as replies:
    server.connect(address)
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps([args, dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
    pid = replies.readline()
    if "FORKED_PID_TO" in os.environ:
        os.write(int(os.environ["FORKED_PID_TO"]), pid.encode())
    code = int(replies.readline())
if code < 0:  # The command was killed by this signal.
    os.kill(os.getpid(), -code)
sys.exit(code)
