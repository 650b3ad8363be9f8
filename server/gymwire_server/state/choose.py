"""Chooses the snapshot method for an environment."""

from typing import Any

from gymwire_server.state.adapters import adapter_for, call_hook
from gymwire_server.state.attribute_copy import AttributeCopy
from gymwire_server.state.base import ADVICE, Commit, Method, MethodName, State, StateError, UncopyableError
from gymwire_server.state.clone import CloneState
from gymwire_server.state.layers import all_layers, opts_in, simulator_of


class Replay:
    """No state can be taken: the caller rebuilds the environment and repeats its operations."""

    name: MethodName = "replay"

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def attach(self, env: Any) -> None:
        """Replay tracks nothing inside the environment."""

    def capture(self, env: Any) -> State:
        raise self._refusal()

    def stage(self, env: Any, state: State) -> Commit:
        raise self._refusal()

    def _refusal(self) -> StateError:
        return StateError(f"This environment can only be replayed: {self.reason}. {ADVICE}")


def choose_method(env: Any) -> Method:
    """Return the first method that holds the whole state of `env`, which has been reset and stepped."""
    method = _candidate(env)
    if method.name == "replay":
        return method
    try:
        method.stage(env, method.capture(env))
    except UncopyableError as error:
        return Replay(error.reason)
    except StateError as error:
        # A faulty clone_state() is its author's to hear about, at the first snapshot.
        if method.name != "clone_state":
            return Replay(str(error).partition("\n")[0].rstrip("."))
    return method


def _candidate(env: Any) -> Method:
    simulator = simulator_of(env)
    if opts_in(simulator) and all(hasattr(simulator, name) for name in ("clone_state", "restore_state")):
        return CloneState()
    adapted = [layer for layer in all_layers(env) if adapter_for(type(layer)) is not None]
    if not adapted:
        return AttributeCopy("copy", "all of its state is in Python attributes")
    for layer in adapted:
        obstacle = call_hook(layer, "obstacle")
        if obstacle is not None:
            return Replay(obstacle)
    adapter = adapter_for(type(adapted[-1]))
    return AttributeCopy("adapter", f"{type(adapter).__name__} saves {type(adapted[-1]).__name__}")
