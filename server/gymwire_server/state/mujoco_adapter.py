"""Exact snapshots for Gymnasium's MuJoCo environments.

Positions and velocities are not enough: rewards read derived quantities that lag a step behind, and
no call recomputes those. So the whole MjData is saved. Its serialised form holds the model too,
which carries whatever domain randomisation has changed.
"""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
import xxhash

from gymwire_server.state.arrays import Array, address_of
from gymwire_server.state.base import StateError

_CACHED_STATES = 4


class MujocoAdapter:
    attributes = ("model", "data")

    def __init__(self) -> None:
        # Decoding is most of a restore's cost, and a rollout restores one state many times.
        self._decoded: dict[int, tuple[Any, int]] = {}

    def obstacle(self, env: Any) -> str | None:
        return (
            "its model uses MuJoCo plugins, which may keep state of their own" if env.model.nplugin else None
        )

    def capture(self, env: Any) -> bytes:
        if env.data.model is not env.model:
            raise StateError("`data` was not made from `model`. After replacing one, replace the other too.")
        return bytes(env.data.__getstate__())

    def stage(self, env: Any, saved: bytes) -> Callable[[], None]:
        source, model_digest = self._decode(saved)
        same_model = model_digest == _digest(env.model)
        if not same_model:
            _check_same_structure(source.model, env.model)

        def commit() -> None:
            # In place, since the renderer and the environment's own code hold these objects.
            if not same_model:
                _copy_fields(source.model, env.model)
            mujoco.mj_copyData(env.data, env.model, source)

        return commit

    def reseed(self, env: Any, seed: int) -> None:
        """MuJoCo has no generator."""

    def lender(self, env: Any, array: Array) -> tuple[str, str] | None:
        owner = array.base
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if owner is None:
            return None
        address = address_of(array)
        for attribute in self.attributes:
            holder = getattr(env, attribute)
            for name in _field_names(type(holder)):
                field = getattr(holder, name)
                if isinstance(field, np.ndarray) and 0 <= address - address_of(field) < field.nbytes:
                    return attribute, name
        return None

    def _decode(self, saved: bytes) -> tuple[Any, int]:
        key = xxhash.xxh3_128_intdigest(saved)
        entry = self._decoded.pop(key, None)
        if entry is None:
            if len(self._decoded) >= _CACHED_STATES:
                del self._decoded[next(iter(self._decoded))]
            data = mujoco.MjData.__new__(mujoco.MjData)
            data.__setstate__(saved)
            entry = data, _digest(data.model)
        self._decoded[key] = entry
        return entry


def _digest(model: Any) -> int:
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return xxhash.xxh3_128_intdigest(buffer.data)


def _field_names(cls: type) -> list[str]:
    return [name for name, member in vars(cls).items() if isinstance(member, property) and name[0] != "_"]


def _check_same_structure(source: Any, target: Any) -> None:
    for name in _field_names(type(source)):
        value = getattr(source, name)
        if name != "signature" and type(value) in (int, bytes) and value != getattr(target, name):
            raise StateError(
                f"The snapshot's MuJoCo model has another structure (`model.{name}` differs). "
                "Restore it into an environment built from the same XML."
            )


def _copy_fields(source: Any, target: Any) -> None:
    cls = type(source)
    for name in _field_names(cls):
        value = getattr(source, name)
        if isinstance(value, np.ndarray):
            if value.flags.writeable:
                getattr(target, name)[...] = value
        elif type(value).__module__.startswith("mujoco"):
            _copy_fields(value, getattr(target, name))
        elif vars(cls)[name].fset is not None:
            setattr(target, name, value)
