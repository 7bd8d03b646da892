"""A proxy that speaks SOCKS 5 and HTTP on one port. Whatever host it is asked for, it connects to loopback."""

import base64
import re
import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Tunnel(ThreadingTCPServer):
    """`asked` holds (protocol, host, login) for each connection."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address, self.asked = f"127.0.0.1:{self.server_address[1]}", set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            is_socks = self.request.recv(1, socket.MSG_PEEK) == b"\5"
            host, port, login, opening = self._socks() if is_socks else self._http()
            self.server.asked.add(("socks" if is_socks else "http", host, login))
            with socket.create_connection(("127.0.0.1", port)) as server:
                server.sendall(opening)
                other = {server: self.request, self.request: server}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)

    def _read(self, size):
        return self.request.recv(size, socket.MSG_WAITALL)

    def _counted(self):
        return self._read(self._read(1)[0])

    def _socks(self):
        self._read(1)
        login = ""
        if 2 in self._counted():  # The client offers a user and password.
            self.request.sendall(b"\5\2")
            self._read(1)
            login = f"{self._counted().decode()}:{self._counted().decode()}"
            self.request.sendall(b"\1\0")
        else:
            self.request.sendall(b"\5\0")
        is_name = self._read(4)[3] == 3
        host = self._counted().decode() if is_name else socket.inet_ntoa(self._read(4))
        port = int.from_bytes(self._read(2))
        self.request.sendall(b"\5\0\0\1" + bytes(6))
        return host, port, login, b""

    def _http(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self._read(1)):
            head += byte
        method, target = head.decode().split()[:2]
        found = re.search(rb"(?i)proxy-authorization: basic (\S+)", head)
        login = base64.b64decode(found[1]).decode() if found else ""
        if method == "CONNECT":
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            target, head = f"//{target}", b""
        return urlsplit(target).hostname, urlsplit(target).port, login, head
