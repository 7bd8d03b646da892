"""Reads kubeconfig files by kubectl's rules. No message quotes a value that could be a credential."""

import base64
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote as percent_encoded

import yaml

from labelprop.core.errors import BadInput
from labelprop.core.text import did_you_mean, printable, quote
from labelprop.edges.connection import checked_proxy, is_url, proxy_for
from labelprop.edges.files.text import MIB, file_name, read_text
from labelprop.edges.files.yaml_tree import parse_documents
from labelprop.edges.kube.access import Access, Identity, bearer, read_pem, token_from_file
from labelprop.edges.kube.plugins import ExecPlugin, from_auth_provider
from labelprop.edges.shapes import Json, WrongShape, field

_MOST_BYTES = 16 * MIB
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_CHECK = "Check it with `kubectl config view`."


@dataclass(frozen=True, slots=True, repr=False)
class _Entry:
    """A cluster, user or context."""

    file: Path
    settings: Json

    def text(self, key: str) -> str:
        return field(self.settings, key, str, "")

    def path(self, key: str) -> Path:
        """A relative path starts at the file that names it."""
        return self.file.absolute().parent / self.text(key)

    def pem(self, key: str) -> str:
        if not (data := self.text(f"{key}-data")):
            return read_pem(self.path(key)) if self.text(key) else ""
        try:
            return base64.b64decode("".join(data.split()), validate=True).decode()
        except ValueError:
            raise WrongShape(f'"{key}-data" must be PEM text in base64') from None


def read_kubeconfig(paths: str, context: str | None, environ: Mapping[str, str]) -> Access:
    place = printable(paths)
    files = [Path(os.path.expanduser(path)) for path in paths.split(os.pathsep) if path]  # noqa: PTH111
    if not (documents := {file: _document(file) for file in files if os.access(file, os.F_OK)}):
        raise BadInput(f"{place}: there is no such kubeconfig. Check --kubeconfig or KUBECONFIG.")
    try:
        cluster, user = _choose(documents, context, place)
        return _access(cluster, user, place, environ)
    except WrongShape as error:
        raise BadInput(f"{place}: this is not a valid kubeconfig: {error}. {_CHECK}") from None


def _document(file: Path) -> Json:
    text = read_text(file.absolute(), _MOST_BYTES, file_name(file))
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not.
    try:
        documents = [document for document in yaml.load_all(text, _LOADER) if document is not None] or [{}]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # If the fault is in the syntax, our own parser raises an error that names its cause.
        parse_documents(text, file_name(file), expected="a valid kubeconfig")
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise BadInput(f"{file_name(file)}{line}: this is not a valid kubeconfig. {_CHECK}") from None
    if len(documents) > 1:
        raise BadInput(
            f"{file_name(file)}: this holds several YAML documents. "
            "Give each kubeconfig a file, and list them in KUBECONFIG."
        )
    if not isinstance(documents[0], dict):
        raise BadInput(f"{file_name(file)}: this is not a valid kubeconfig. {_CHECK}")
    return documents[0]


def _choose(documents: Mapping[Path, Json], context: str | None, place: str) -> tuple[_Entry, _Entry]:
    """Of several files, the first that gives a name or the current context wins."""

    def find(kind: str, name: str) -> _Entry:
        entries: dict[str, _Entry] = {}
        for file, document in documents.items():
            for raw in field(document, f"{kind}s", list, []):
                entries.setdefault(_name(raw, "name"), _Entry(file, field(raw, kind, dict, {})))
        if name not in entries:
            raise BadInput(
                f"{place}: there is no {kind} {quote(name)}.{did_you_mean(name, entries)} "
                f"List them with `kubectl config get-{kind}s`."
            )
        return entries[name]

    names = (_name(document, "current-context") for document in documents.values())
    if not (name := context or next(filter(None, names), "")):
        raise BadInput(
            f"{place}: no context is current. Pass --context, or run `kubectl config use-context`."
        )
    chosen = find("context", name)
    cluster, user = find("cluster", _name(chosen.settings, "cluster")), _name(chosen.settings, "user")
    try:
        return cluster, find("user", user)
    except BadInput:
        if user and not cluster.text("server").startswith("http:"):  # `kubectl proxy` needs no user.
            raise
        return cluster, _Entry(chosen.file, {})


def _name(parent: object, key: str) -> str:
    """A name may be an unquoted number, such as 2024."""
    if isinstance(parent, dict) and isinstance(parent.get(key), int | float):
        return str(parent[key])
    return field(parent, key, str, "")


def _access(cluster: _Entry, user: _Entry, place: str, environ: Mapping[str, str]) -> Access:
    authority = cluster.pem("certificate-authority")
    verify = not field(cluster.settings, "insecure-skip-tls-verify", bool, False)
    identity = Identity("", user.pem("client-certificate"), user.pem("client-key"))
    scheme, _, address = cluster.text("server").strip().rpartition("://")
    scheme = scheme.lower() or ("https" if authority or identity.certificate or not verify else "http")
    if not is_url(server := f"{scheme}://{address}"):
        raise WrongShape('"server" must be a URL such as https://HOST:6443')
    if proxy := cluster.text("proxy-url"):
        proxy = checked_proxy(proxy, f"{place}: proxy-url")
    return Access(
        place,
        server,
        _identify(user, cluster, identity),
        authority,
        verify,
        cluster.text("tls-server-name"),
        proxy or proxy_for(server, environ),
        _impersonation(user),
    )


def _identify(user: _Entry, cluster: _Entry, identity: Identity) -> Callable[[], Identity]:
    token, place = user.text("token"), file_name(user.file)
    if user.text("tokenFile") and (not token or os.access(user.path("tokenFile"), os.R_OK)):
        return partial(token_from_file, user.path("tokenFile"), identity)
    if token:
        identity = replace(identity, authorization=bearer(token, place))
    elif provider := field(user.settings, "auth-provider", dict, {}):
        return from_auth_provider(provider, identity, place)
    elif plugin := field(user.settings, "exec", dict, {}):
        return partial(ExecPlugin(plugin, user.file, partial(_cluster_info, cluster)).run, identity)
    elif user.text("username"):
        pair = f"{user.text('username')}:{user.text('password')}"
        identity = replace(identity, authorization=f"Basic {base64.b64encode(pair.encode()).decode()}")
    return lambda: identity


def _cluster_info(cluster: _Entry) -> Json:
    """What a plugin is told under `provideClusterInfo`."""
    keys = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster.settings[key] for key in keys if cluster.settings.get(key)}
    if authority := cluster.pem("certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in field(cluster.settings, "extensions", list, []):
        if field(extension, "name", str, "") == _EXEC_EXTENSION:
            info["config"] = extension.get("extension")
    return info


def _impersonation(user: _Entry) -> list[tuple[str, str]]:
    """Ignoring `as` would act with more rights than the context was meant to have."""
    headers = [("Impersonate-User", user.text("as")), ("Impersonate-Uid", user.text("as-uid"))]
    headers += [("Impersonate-Group", str(group)) for group in field(user.settings, "as-groups", list, [])]
    extra = field(user.settings, "as-user-extra", dict, {})
    for key in extra:
        name = f"Impersonate-Extra-{percent_encoded(str(key), safe='')}"
        headers += [(name, str(value)) for value in field(extra, key, list)]
    return [(name, value.encode().decode("latin-1")) for name, value in headers if value]
