"""Makes a Hetzner Cloud server's labels the source of truth for its Kubernetes Node."""

from labelprop.version import __version__ as __version__

__all__ = ["BadInput", "decode", "encode", "load_config"]


TYPE_CHECKING = False  # Type checkers take it for true, and `typing` stays out of the import.
if TYPE_CHECKING:
    from labelprop.api import decode, encode, load_config
    from labelprop.model.errors import BadInput
else:

    def __getattr__(name):
        """Imports the API on first use, so that importing the package costs nothing."""
        if name not in __all__:
            raise AttributeError(f"module 'labelprop' has no attribute {name!r}")
        from labelprop import api

        return getattr(api, name)

    def __dir__():
        return sorted({*globals(), *__all__})
