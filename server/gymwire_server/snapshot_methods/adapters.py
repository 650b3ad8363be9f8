"""Adapters: how a class that holds a native simulator gets exact snapshots."""

import functools
import importlib
from collections.abc import Callable, Collection
from importlib import metadata
from typing import Any, Protocol

from gymwire_server.snapshot_methods.base import StateError
from gymwire_server.snapshot_methods.classes import full_name


class Adapter(Protocol):
    """Saves and restores the attributes of an environment that a copy cannot hold.

    gymwire copies all the others, and the wrappers, itself. One adapter serves every instance of
    its class, and `env` is always that instance, without wrappers::

        class EngineAdapter:
            attributes = ("engine",)

            def capture(self, env):
                return env.engine.save()

            def stage(self, env, saved):
                checkpoint = env.engine.parse(saved)
                return lambda: env.engine.load(checkpoint)

        register_adapter(EngineEnv, EngineAdapter())

    A package can instead list its adapter under the entry point group `gymwire.adapters`, with the
    full name of the environment's class as the entry's name.

    An adapter may also have any of these methods:

    - `attach(env)` runs once for each instance, before its first reset.
    - `obstacle(env)` returns None, or one line on why this environment must be replayed instead.
    - `reseed(env, seed)` seeds the simulator's own generator from a 64-bit number, and must not
      fail. Without it, a restore with a seed is refused; if there is no generator, do nothing.
    - `generator_state(env)` returns that generator's state as bytes.
    - `comparable(env, saved)` returns what a state's digest is to cover in place of `saved`, which
      `capture` has just given. Use it to leave out what has no effect, such as addresses and timings.
    - `lender(env, array)` returns `(attribute, field)` if `array` is a view of the contiguous
      array `env.<attribute>.<field>`, so that it is restored as a view; otherwise None.

    And it may have `neutral_arguments`: a dict from each constructor argument that does not touch the
    state, to the attributes which that argument sets. A state then fits an environment in which those
    arguments differ, and a restore leaves those attributes alone. If they change the observations, add
    `observe(env)`, which returns the present one.
    """

    @property
    def attributes(self) -> Collection[str]:
        """The names of the attributes that this adapter saves. A restore keeps their objects in place."""

    def capture(self, env: Any) -> Any:
        """Saves the state of `attributes`, without changing anything.

        Args:
            env: The environment, without its wrappers.

        Returns:
            That state, as bytes, arrays or other plain objects.
        """

    def stage(self, env: Any, saved: Any) -> Callable[[], None]:
        """Checks a saved state and prepares to restore it, without changing the environment yet.

        Args:
            env: The environment, without its wrappers.
            saved: What `capture` returned.

        Returns:
            A function that does the restore, and must not fail. It is called once the copied attributes are
            back.

        Raises:
            Exception: Raise any exception if `saved` cannot be restored. The restore is then refused.
        """


# Each is a module and a class, imported on first use so that no simulator is loaded until it is needed.
_BUILT_IN = {
    "ale_py.env.AtariEnv": ("atari_adapter", "AtariAdapter"),
    "pettingzoo.classic.chess.chess.raw_env": ("chess_adapter", "ChessAdapter"),
}
_ENTRY_POINT_GROUP = "gymwire.adapters"
_registered: dict[type, Adapter] = {}
_resolved: dict[type, Adapter | None] = {}


def register_adapter(cls: type, adapter: Adapter) -> None:
    """Has snapshots use an adapter for an environment class and its subclasses.

    If several classes in an environment's method resolution order have an adapter, the nearest one wins.

    Args:
        cls: The environment's class.
        adapter: An object with the members that `Adapter` describes.

    Raises:
        TypeError: `cls` is not a class, or `adapter` lacks `attributes`, `capture` or `stage`.
    """
    if not isinstance(cls, type):
        raise TypeError(f"Expected an environment class, got {cls!r}.")
    _check_adapter(cls, adapter)
    _registered[cls] = adapter
    _resolved.clear()


def registered_adapters() -> list[tuple[type, Adapter]]:
    """The adapters registered in this process, which a client passes on to its embedded server."""
    return list(_registered.items())


def _check_adapter(cls: type, adapter: Any) -> None:
    missing = [name for name in ("attributes", "capture", "stage") if not hasattr(adapter, name)]
    if missing:
        raise TypeError(f"The adapter for {cls.__name__} lacks {', '.join(missing)}.")


def adapter_for(cls: type) -> Adapter | None:
    """The adapter for `cls`, or None. Raises StateError if its entry point cannot be loaded."""
    if cls not in _resolved:
        _resolved[cls] = _nearest_adapter(cls)
    return _resolved[cls]


def _nearest_adapter(cls: type) -> Adapter | None:
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
        if full_name(base) in _entry_points():
            return _load_entry_point(base, _entry_points()[full_name(base)])
        if full_name(base) in _BUILT_IN:
            module, name = _BUILT_IN[full_name(base)]
            adapter: Adapter = getattr(importlib.import_module(f"{__package__}.{module}"), name)()
            return adapter
    return None


@functools.cache
def _entry_points() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=_ENTRY_POINT_GROUP)}


def _load_entry_point(cls: type, entry: metadata.EntryPoint) -> Adapter:
    try:
        loaded = entry.load()
        adapter: Adapter = loaded() if isinstance(loaded, type) else loaded
        _check_adapter(cls, adapter)
    except Exception as error:
        raise StateError(
            f"The entry point {entry.value!r} in {_ENTRY_POINT_GROUP} is no adapter for {entry.name}: "
            f"{type(error).__name__}: {error}"
        ) from error
    return adapter


def call_hook(layer: Any, name: str, *arguments: Any) -> Any:
    """Call an optional method of the adapter for `layer`; return None if there is none."""
    hook = getattr(adapter_for(type(layer)), name, None)
    return None if hook is None else hook(layer, *arguments)
