"""The six options of every command that talks to the cluster, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps

from labelprop.cli.options import ConfigFile, Context, Kubeconfig, LogFormat, Namespace, Verbose
from labelprop.cli.output import start_logging
from labelprop.cli.wiring import Connection


def _connect(
    config_file: ConfigFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
    log_format: LogFormat = "text",
    verbose: Verbose = False,
    *,
    timestamps: bool,
) -> Connection:
    start_logging(log_format, verbose=verbose, timestamps=timestamps)
    return Connection(config_file, kubeconfig, context, namespace)


def connected(command: Callable[..., None], *, timestamps: bool = False) -> Callable[..., None]:
    """Gives a command those options in place of its `connection` parameter. typer reads them from the signature.

    They follow the command's positional parameters, so an option that is added later must be keyword-only.
    """
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "connection"]
    shared = [p for p in inspect.signature(_connect).parameters.values() if p.name != "timestamps"]
    signature = inspect.Signature(sorted([*own, *shared], key=lambda parameter: parameter.kind))

    @wraps(command)
    def with_options(*args: object, **options: object) -> None:
        given = signature.bind(*args, **options).arguments
        for_connection = {p.name: given.pop(p.name) for p in shared if p.name in given}
        command(**given, connection=_connect(**for_connection, timestamps=timestamps))

    vars(with_options)["__signature__"] = signature
    with_options.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return with_options
