"""Starts etcd and kube-apiserver."""

import base64
import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import requests
import urllib3

from tests.testbed.kube import Kube
from tests.testbed.tools import tool
from tests.testbed.waiting import free_port, until

# "labelprop" may do anything and is audited; "limited" has only the rights that a test grants it.
USERS = {"admin": "system:masters", "labelprop": "system:masters", "limited": "limited"}
CONTROLLERS = "daemonset,deployment,replicaset,taint-eviction-controller,persistentvolume-binder"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    # Logged on arrival, so that a request is in the log before its client has the reply.
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [
        {"level": "None", "users": ["admin", "system:apiserver", "system:anonymous"]},
        {"level": "Metadata"},
    ],
}


class ControlPlane:
    def __init__(self, folder, environment=None, apiserver_flags=()):
        self.folder = Path(folder)
        self._apiserver_flags = apiserver_flags
        self._environment = os.environ | (environment or {})
        self.url = f"https://127.0.0.1:{free_port()}"
        self.ca = str(self.folder / "apiserver.crt")
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self._etcd_url = f"http://127.0.0.1:{free_port()}"
        self._peer_url = f"http://127.0.0.1:{free_port()}"
        self._processes = {}
        self._audit, self._audit_read, self._audit_lock = [], 0, threading.Lock()

    def __enter__(self):
        rows = [f'{self.tokens[user]},{user},{user},"{group}"\n' for user, group in USERS.items()]
        (self.folder / "tokens.csv").write_text("".join(rows))
        (self.folder / "audit-policy.json").write_text(json.dumps(AUDIT_POLICY))
        (self.folder / "signing.key").write_text(_signing_key())
        try:
            self._start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self._kill(name)

    def with_quick_tls(self):
        """Call it before the start. Handshakes with the API server's own RSA key take much of a short test."""
        extensions = (
            "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:kubernetes",
            "keyUsage=critical,digitalSignature,keyCertSign",
        )
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=apiserver"
        files = ["-keyout", self.folder / "apiserver.key", "-out", self.ca]
        additions = [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run([*command.split(), *files, *additions], check=True, capture_output=True)
        return self

    def start_apiserver(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--cert-dir={self.folder}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            "--authorization-mode=Node,RBAC",
            f"--token-auth-file={self.folder}/tokens.csv",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.folder}/signing.key",
            f"--service-account-signing-key-file={self.folder}/signing.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
            "--enable-admission-plugins=NodeRestriction",
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--audit-policy-file={self.folder}/audit-policy.json",
            f"--audit-log-path={self.folder}/audit.log",
            "--delete-collection-workers=8",
            "--etcd-count-metric-poll-period=0",
            "--audit-log-maxsize=100000",
            *self._apiserver_flags,
        )
        until(self._ready, timeout=120, every=0.1)

    def start_controllers(self, controllers=CONTROLLERS, user="admin", scheduler_flags=()):
        """The real scheduler, and the controllers that make, delete and evict pods. By default neither has a port."""
        flags = [
            f"--kubeconfig={self.kubeconfig(self.tokens[user])}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ]
        self._start(
            "kube-controller-manager",
            *flags,
            f"--controllers={controllers}",
            "--pvclaimbinder-sync-period=1s",
            f"--flex-volume-plugin-dir={self.folder}/flex",
        )
        self._start("kube-scheduler", *flags, *scheduler_flags)

    @contextmanager
    def controllers_paused(self):
        """No pod is replaced meanwhile."""
        process = self._processes["kube-controller-manager"]
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def stop_apiserver(self):
        self._kill("kube-apiserver")

    def backup(self):
        """A copy of etcd's data, for `restore`. etcd is frozen meanwhile, so that the copy is of one moment."""
        copy, etcd = self.folder / f"backup-{secrets.token_hex(4)}", self._processes["etcd"]
        etcd.send_signal(signal.SIGSTOP)
        try:
            return shutil.copytree(self.folder / "etcd", copy, ignore=shutil.ignore_patterns("*.tmp"))
        finally:
            etcd.send_signal(signal.SIGCONT)

    def restore(self, backup):
        """The API server comes back on the backup's revision. This uses the backup up."""
        self.stop_apiserver()
        self._kill("etcd")
        shutil.rmtree(self.folder / "etcd")
        backup.rename(self.folder / "etcd")
        self._start_etcd()
        self.start_apiserver()

    def advance(self, revisions):
        """Moves etcd's revision on, as a busy cluster does, with a key that the API server never reads."""
        for _ in range(revisions):
            self._etcd("put", {"key": _encoded("/filler")})

    def erase(self, *kinds):
        """Deletes every object of these kinds straight from etcd, which is much cheaper than through the API."""
        ranges = [
            {"key": _encoded(f"/registry/{kind}/"), "range_end": _encoded(f"/registry/{kind}0")}
            for kind in kinds
        ]
        self._etcd("txn", {"success": [{"request_delete_range": keys} for keys in ranges]})

    def _etcd(self, call, body):
        reply = urllib3.request("POST", f"{self._etcd_url}/v3/kv/{call}", json=body, timeout=60)
        assert reply.status == 200, reply.data

    def kubelet(self, node):
        """A client whose `send` and `call` have the identity and the rights of that Node's kubelet."""
        kube = Kube(self)
        kube.http.headers.update(
            {"Impersonate-User": f"system:node:{node}", "Impersonate-Group": "system:nodes"}
        )
        kube.kubeconfig = None  # It would be the administrator's.
        return kube

    def serving_tls(self):
        """For a server of the test's own. The API server's certificate is valid for loopback."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.ca, self.folder / "apiserver.key")
        return tls

    def kubeconfig(self, token, url=None):
        path = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        cluster = {"server": url or self.url, "certificate-authority": self.ca}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path.write_text(json.dumps(document))
        return str(path)

    def audit(self):
        """Every request that is not the test's own, as (verb, resource, name)."""
        with self._audit_lock, (self.folder / "audit.log").open("rb") as log:
            log.seek(self._audit_read)
            for line in log:
                if line.endswith(b"\n"):
                    self._audit_read += len(line)
                    # A kill can cut a line.
                    entry = json.loads(line) if line.count(b'"auditID"') == 1 else {}
                    if target := entry.get("objectRef"):
                        self._audit.append((entry["verb"], target.get("resource"), target.get("name")))
            return list(self._audit)

    def _ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        try:
            headers = {"Authorization": f"Bearer {self.tokens['admin']}"}
            paths = ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
            return all(
                requests.get(self.url + p, headers=headers, verify=self.ca, timeout=5).ok for p in paths
            )
        except OSError:
            return False

    def _start_etcd(self):
        self._start(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--unsafe-no-fsync",
        )

    def _start(self, name, *flags):
        with (self.folder / f"{name}.log").open("a") as log:
            command = [tool(name), *flags]
            self._processes[name] = subprocess.Popen(command, stdout=log, stderr=log, env=self._environment)

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()


def _encoded(key):
    return base64.b64encode(key.encode()).decode()


def _signing_key():
    """A P-256 key for service account tokens. SEC 1 lets the public half be left out, so no library is needed."""
    der = (
        bytes.fromhex("303102010104207f")
        + secrets.token_bytes(31)
        + bytes.fromhex("a00a06082a8648ce3d030107")
    )
    return f"-----BEGIN EC PRIVATE KEY-----\n{base64.encodebytes(der).decode()}-----END EC PRIVATE KEY-----\n"
