"""Exact snapshots for Gymnasium's MuJoCo environments.

Positions and velocities are not enough: rewards read derived quantities that lag a step behind, and
no call recomputes those. So the whole MjData is saved. Its serialised form holds the model too,
which carries whatever domain randomisation has changed.
"""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from gymwire_server.state.arrays import Array, address_of
from gymwire_server.state.base import StateError

mujoco: Any = importlib.import_module("mujoco")  # Its bindings come without type information.

_CACHED_STATES = 4


class _LastCapture:
    """A live copy of the latest capture, which spares a fork or a search the cost of decoding it."""

    def __init__(self) -> None:
        self.key: int | None = None
        self.model_digest = 0
        self.data: Any = None

    def keep(self, env: Any, key: int) -> None:
        self.key = None
        if self.data is None or _layout(self.data.model) != _layout(env.model):
            self.data = mujoco.MjData(env.model)
        mujoco.mj_copyData(self.data, env.model, env.data)
        self.key, self.model_digest = key, _digest(env.model)


class MujocoAdapter:
    attributes = ("model", "data")

    def __init__(self) -> None:
        # Decoding is most of a restore's cost, and a rollout restores one state many times.
        self._decoded: dict[int, tuple[Any, int]] = {}
        self._last = _LastCapture()

    def obstacle(self, env: Any) -> str | None:
        return (
            "its model uses MuJoCo plugins, which may keep state of their own" if env.model.nplugin else None
        )

    def capture(self, env: Any) -> bytes:
        if env.data.model is not env.model:
            raise StateError("`data` was not made from `model`. After replacing one, replace the other too.")
        saved: bytes = env.data.__getstate__()
        self._last.keep(env, xxhash.xxh3_128_intdigest(saved))
        return saved

    def stage(self, env: Any, saved: bytes) -> Callable[[], None]:
        key, own_model = xxhash.xxh3_128_intdigest(saved), _digest(env.model)
        last = self._last
        if (last.key, last.model_digest) == (key, own_model):

            def commit_last() -> None:
                # Another capture may have taken its place since.
                data = last.data if last.key == key else self._decode(key, saved)[0]
                mujoco.mj_copyData(env.data, env.model, data)

            return commit_last

        source, source_model = self._decode(key, saved)
        if source_model != own_model:
            _check_same_structure(source.model, env.model)

        def commit() -> None:
            # In place, since the renderer and the environment's own code hold these objects.
            if source_model != own_model:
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

    def _decode(self, key: int, saved: bytes) -> tuple[Any, int]:
        entry = self._decoded.pop(key, None)
        if entry is None:
            if len(self._decoded) >= _CACHED_STATES:
                del self._decoded[next(iter(self._decoded))]
            data = mujoco.MjData.__new__(mujoco.MjData)
            data.__setstate__(saved)
            entry = data, _digest(data.model)
        self._decoded[key] = entry
        return entry


def _layout(model: Any) -> tuple[bytes, int]:
    return model._sizes.tobytes(), model.narena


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
