"""The "clone_state" method, for classes that save and restore themselves."""

from contextlib import suppress
from typing import Any

from gymwire_server.state.base import Commit, MethodName, State, refusing
from gymwire_server.state.bytecode import attribute_use
from gymwire_server.state.classes import read_attributes, write_attributes
from gymwire_server.state.layers import AS_BUILT, CONSTRUCTION_RECORDS, innermost, simulator_of
from gymwire_server.state.plain import OwnGenerators, copy_plain, fields, np_random_names
from gymwire_server.state.wrapper_state import capture_wrappers, stage_wrappers

_COVERED_ELSEWHERE = CONSTRUCTION_RECORDS | {"np_random", "_np_random", "_np_random_seed"}
_SCALARS = (bool, int, float, str)


class CloneState:
    name: MethodName = "clone_state"
    reason = "the class sets `gymwire_snapshot = True`"

    def attach(self, env: Any) -> None:
        for layer in _own_layers(simulator_of(env)):
            vars(layer).setdefault(AS_BUILT, _settings(layer))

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
        return State(data, wrappers.opaque)

    def stage(self, env: Any, state: State) -> Commit:
        simulator = simulator_of(env)
        generators = OwnGenerators(simulator, np_random_names(simulator))
        with refusing("load the snapshot"):
            saved, generator_data, wrapper_data = fields(state.data, "simulator", "generators", "wrappers")
            parsed = generators.parse(generator_data)
            commit_wrappers, changed = stage_wrappers(env, State(wrapper_data, state.opaque))
            layers = _own_layers(simulator)
            settings = list(zip(layers, changed or [{}] * len(layers), strict=True))
            if state.staged is not simulator:
                with generators.preserved():
                    _rehearse(simulator, saved, settings)
                state.staged = simulator
            saved = copy_plain(saved, "The snapshot")

        def commit() -> None:
            for layer, own in settings:
                _apply_settings(layer, own)
            simulator.restore_state(saved)
            generators.load(*parsed)
            commit_wrappers()

        return commit


def _own_layers(simulator: Any) -> list[Any]:
    """The simulator, and what it wraps if it is a wrapper: set_attr reaches them all."""
    layers, core = [simulator], innermost(simulator)
    while layers[-1] is not core and "env" in vars(layers[-1]):
        layers.append(layers[-1].env)
    return layers


def _rehearse(simulator: Any, saved: Any, settings: list[tuple[Any, dict[str, Any]]]) -> None:
    """Restore and go back, since only restore_state() knows what it accepts."""
    trial = copy_plain(saved, "The snapshot")
    backups = []
    # An instance that was never reset may have nothing to clone, and has nothing to lose.
    with suppress(AttributeError, TypeError):
        backups.append(copy_plain(simulator.clone_state(), "The result of clone_state()"))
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


def _settings(simulator: Any) -> dict[str, Any]:
    """The attributes that play never reassigns, and that clone_state() may well leave out."""
    left_out = attribute_use(type(simulator)).reassigned
    return {
        name: value
        for name, value in vars(simulator).items()
        if name not in left_out and name not in _COVERED_ELSEWHERE
    }


def _changed_settings(simulator: Any) -> dict[str, Any]:
    """The settings that were assigned from outside, as set_attr does."""
    built = vars(simulator).get(AS_BUILT)
    if built is None:
        return {}
    return {
        name: value
        for name, value in _settings(simulator).items()
        if name not in built or not _same(value, built[name])
    }


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and type(first) in _SCALARS and first == second)


def _apply_settings(simulator: Any, changed: dict[str, Any]) -> None:
    own = vars(simulator)
    for name in _changed_settings(simulator):
        built = own[AS_BUILT]
        if name in built:
            own[name] = built[name]
        else:
            del own[name]
    own.update(changed)
