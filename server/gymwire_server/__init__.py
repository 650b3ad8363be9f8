"""The gymwire server: `front` owns the port and the pools, and `worker` runs the environments."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymwire_server.snapshot_methods import Adapter, register_adapter

__all__ = ["Adapter", "register_adapter"]


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that `gymwire --help` need not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gymwire_server import snapshot_methods

    return getattr(snapshot_methods, name)
