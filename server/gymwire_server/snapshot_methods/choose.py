"""Chooses how an environment would be copied, and finds what stands in the way."""

from typing import Any

from gymwire_server.snapshot_methods.adapters import call_hook
from gymwire_server.snapshot_methods.base import Method, StateError, UncopyableError
from gymwire_server.snapshot_methods.clone import CloneState, SealedCloneState
from gymwire_server.snapshot_methods.copy_method import AttributeCopy
from gymwire_server.snapshot_methods.declarations import directory_names
from gymwire_server.snapshot_methods.layers import all_layers, opts_in, simulator_of


def has_directories(env: Any) -> bool:
    return any(directory_names(type(layer)) for layer in all_layers(env))


def choose_method(env: Any) -> Method:
    """Return the method that would save `env`, a new instance, without a replay."""
    simulator = simulator_of(env)
    if opts_in(simulator) and all(hasattr(simulator, name) for name in ("clone_state", "restore_state")):
        return SealedCloneState() if has_directories(env) else CloneState()
    return AttributeCopy(env)


def obstacle_to(method: Method, env: Any) -> str:
    """Return one line on why `method` cannot save `env` as it is now, or an empty string if it can.

    This only captures, because a restore would create a second set of the environment's objects.
    """
    if method.name != "clone_state":
        for layer in all_layers(env):
            if (obstacle := call_hook(layer, "obstacle")) is not None:
                return str(obstacle)
    try:
        method.capture(env)
    except UncopyableError as error:
        return f"it {error.reason}"
    except StateError as error:
        # A bug in clone_state() should fail the first snapshot, and not be hidden by a fallback to replay.
        if method.name != "clone_state":
            return str(error).partition("\n")[0].rstrip(".")
    return ""
