"""Where the first release kept the adapter interface. New code imports it from `gymwire_server`."""

from gymwire_server.snapshot_methods import Adapter, register_adapter

__all__ = ["Adapter", "register_adapter"]
