"""The "clone_state" method, for classes that save and restore themselves."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gymwire_server.snapshot_methods.base import Commit, MethodName, State, StateError, refusing
from gymwire_server.snapshot_methods.classes import read_attributes, write_attributes
from gymwire_server.snapshot_methods.layers import (
    CHANGED_SETTINGS,
    CONSTRUCTION_RECORDS,
    innermost,
    simulator_of,
)
from gymwire_server.snapshot_methods.own_generators import OwnGenerators, np_random_names
from gymwire_server.snapshot_methods.plain import copy_plain, fields
from gymwire_server.snapshot_methods.wrapper_state import capture_wrappers, stage_wrappers

_COVERED_ELSEWHERE = CONSTRUCTION_RECORDS | {"np_random", "_np_random", "_np_random_seed"}
_ABSENT = object()


class CloneState:
    """Saves the simulator with its own clone_state(), and adds its generators, settings and wrappers."""

    name: MethodName = "clone_state"
    reason = "the class sets `gymwire_snapshot = True`"

    def for_instance(self, is_tested: bool) -> "CloneState":
        return self

    def attach(self, env: Any) -> None:
        """The class needs no preparation."""

    def capture(self, env: Any) -> State:
        simulator = simulator_of(env)
        with refusing("capture the environment"):
            changed = [_changed_settings(layer) for layer in _own_layers(simulator)]
            wrappers = capture_wrappers(env, extra=changed if any(changed) else None)
            data = {
                "simulator": copy_plain(simulator.clone_state(), "The result of clone_state()"),
                "generators": OwnGenerators(simulator, np_random_names(simulator)).capture(),
                "wrappers": wrappers.data,
            }
        return State(data, wrappers.opaque, wrappers.digest_opaque)

    def stage(self, env: Any, state: State) -> Commit:
        simulator = simulator_of(env)
        generators = OwnGenerators(simulator, np_random_names(simulator))
        with refusing("load the snapshot"):
            saved, generator_data, wrapper_data = fields(state.data, "simulator", "generators", "wrappers")
            parsed = generators.parse(generator_data)
            commit_wrappers, changed = stage_wrappers(env, State(wrapper_data, state.opaque))
            layers = _own_layers(simulator)
            if not changed:
                changed = [{} for _ in layers]
            settings = list(zip(layers, changed, strict=True))
            if state.staged is not simulator:
                with generators.preserved():
                    _try_restore(simulator, saved, settings)
                state.staged = simulator
            saved = copy_plain(saved, "The snapshot")

        def commit() -> None:
            for layer, own in settings:
                _apply_settings(layer, own)
            simulator.restore_state(saved)
            generators.load(*parsed)
            commit_wrappers()

        return commit


class SealedCloneState(CloneState):
    """For a class with folders. What clone_state() returns goes into the opaque part of the state.

    There its paths are rebased. And since it is signed, staging need not try restore_state() on it, which
    could not work before the files are in place.
    """

    def capture(self, env: Any, needs_reset: bool = False) -> State:
        """An instance that `needs_reset` may have nothing to clone yet, or be in no shape for it."""
        simulator = simulator_of(env)
        with refusing("capture the environment"):
            try:
                cloned = [simulator.clone_state()]
            except Exception:
                if not needs_reset:
                    raise
                cloned = []
            changed = [_changed_settings(layer) for layer in _own_layers(simulator)]
            generators = OwnGenerators(simulator, np_random_names(simulator)).capture()
            return capture_wrappers(env, extra=(cloned, changed, generators))

    def stage(self, env: Any, state: State) -> Commit:
        if state.opaque is None:
            raise StateError("The snapshot has no payload for the clone_state method.")
        simulator = simulator_of(env)
        generators = OwnGenerators(simulator, np_random_names(simulator))
        with refusing("load the snapshot"):
            commit_wrappers, (cloned, changed, generator_data) = stage_wrappers(env, state)
            parsed = generators.parse(generator_data)
            settings = list(zip(_own_layers(simulator), changed, strict=True))

        def commit() -> None:
            for layer, own in settings:
                _apply_settings(layer, own)
            if cloned:
                simulator.restore_state(cloned[0])
            generators.load(*parsed)
            commit_wrappers()

        return commit


def _own_layers(simulator: Any) -> list[Any]:
    """The simulator and, if it is a wrapper, the layers inside it. `set_attr` can change any of them."""
    layers, core = [simulator], innermost(simulator)
    while layers[-1] is not core and "env" in vars(layers[-1]):
        layers.append(layers[-1].env)
    return layers


def _try_restore(simulator: Any, saved: Any, settings: list[tuple[Any, dict[str, Any]]]) -> None:
    """Restore `saved` and then undo that. It is the only way to learn whether restore_state() accepts it."""
    backups = []  # Holds at most one. None cannot mean "no backup", because clone_state() may return it.
    # An instance that was never reset may have nothing to clone, and has nothing to lose.
    with suppress(AttributeError, TypeError):
        backups.append(copy_plain(simulator.clone_state(), "The result of clone_state()"))
    trial = copy_plain(saved, "The snapshot")
    before = [(layer, read_attributes(layer)) for layer, _ in settings]
    try:
        for layer, changed in settings:
            _apply_settings(layer, changed)
        simulator.restore_state(trial)
    finally:
        for layer, attributes in before:
            write_attributes(layer, attributes)
        for backup in backups:
            simulator.restore_state(backup)


@contextmanager
def noting_settings(env: Any) -> Iterator[None]:
    """Record the attributes that the block changes, around a client's call or assignment.

    They are saved separately, because clone_state() often omits settings.
    """
    layers = _own_layers(simulator_of(env))
    before = [dict(vars(layer)) for layer in layers]
    try:
        yield
    finally:
        for layer, earlier in zip(layers, before, strict=True):
            for name, value in list(vars(layer).items()):
                if name not in _COVERED_ELSEWHERE and value is not earlier.get(name, _ABSENT):
                    _note_setting(layer, name, earlier.get(name, _ABSENT), value)


def _note_setting(layer: Any, name: str, earlier: Any, value: Any) -> None:
    # A new dict each time, so that `_try_restore` can put the old one back.
    notes = dict(vars(layer).get(CHANGED_SETTINGS, {}))
    original = notes[name][0] if name in notes else earlier
    vars(layer)[CHANGED_SETTINGS] = notes | {name: (original, value)}


def _changed_settings(layer: Any) -> dict[str, Any]:
    """The attributes that still hold what the client set. clone_state() saves any changed since."""
    own = vars(layer)
    return {
        name: value
        for name, (original, value) in own.get(CHANGED_SETTINGS, {}).items()
        if own.get(name, _ABSENT) is value and value is not original
    }


def _apply_settings(layer: Any, changed: dict[str, Any]) -> None:
    """Undo the settings that a client made on `layer`, and then make those in `changed`."""
    own = vars(layer)
    for name in _changed_settings(layer):
        original = own[CHANGED_SETTINGS][name][0]
        if original is _ABSENT:
            del own[name]
        else:
            own[name] = original
    own.pop(CHANGED_SETTINGS, None)
    for name, value in changed.items():
        _note_setting(layer, name, own.get(name, _ABSENT), value)
        own[name] = value
