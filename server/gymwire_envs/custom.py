"""Runs anyone's `Dynamics` as the built-ins run theirs."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gymwire_envs._dynamics import Array, Dynamics, State
from gymwire_envs._single import BatchedEnv

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def register_batched(env_id: str, dynamics: Callable[..., Dynamics], **settings: Any) -> None:
    """Registers an environment whose slots a server runs as one batch. `gymnasium.make` gives a single one.

    Args:
        env_id: The id to register.
        dynamics: A subclass of `Dynamics`. Its constructor is given the environment's arguments.
        **settings: As for `gymnasium.register`, such as `max_episode_steps`.

    Raises:
        gymnasium.error.Error: The id is malformed.
    """
    gymnasium.register(env_id, functools.partial(CustomEnv, dynamics), **settings)


class CustomEnv(BatchedEnv["_Guarded"]):
    """One environment over a user's dynamics."""

    def __init__(
        self,
        dynamics: Callable[..., Dynamics],
        /,
        seed: int | None = None,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> None:
        self.dynamics = dynamics(**arguments)
        if render_mode is not None:
            raise ValueError(f"batched dynamics do not render, so render_mode cannot be {render_mode!r}")
        super().__init__(_Guarded(self.dynamics), seed, None)

    def __getattr__(self, name: str) -> Any:
        """Each field of the state can be read as an attribute."""
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._dynamics.fields:
            raise AttributeError(
                f"the state has no field {name!r}. The dynamics' own attribute is 'dynamics.{name}'"
            )
        return self._batch.get_state(self._slots)[name][0]

    def _text(self) -> str:
        raise NotImplementedError

    def _picture(self) -> Array:
        raise NotImplementedError


class _Guarded(Dynamics):
    """Takes care of what the built-ins do by convention, and names a result of the wrong shape.

    The user's methods may return the state's own arrays, or JAX arrays, and may assign to the state's entries.
    """

    def __init__(self, rules: Dynamics) -> None:
        self._rules = rules
        for name in ("fields", "observation_space", "action_space"):
            if not hasattr(rules, name):
                raise ValueError(f"{type(rules).__name__} must have the attribute {name!r}")
        self.fields = dict(rules.fields)
        self.observation_space, self.action_space = rules.observation_space, rules.action_space
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(rules, name), _ARRAY_SPACES):
                raise ValueError(f"{name} must be a Box, Discrete, MultiDiscrete or MultiBinary, got {space}")
        self.read_options = rules.read_options  # type: ignore[method-assign]
        self.check_state = rules.check_state  # type: ignore[method-assign]
        self.refusal = rules.refusal  # type: ignore[method-assign]

    def start(self, state: State) -> None:
        def start(own: State) -> tuple[()]:
            method: Callable[[State], Any] = self._rules.start
            if method(own) is not None:
                raise ValueError("start() must change the state that it is given, and return None")
            return ()

        self._run(start, state)

    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        results = self._run(self._rules.advance, state, actions)
        if len(results) != 2:
            raise ValueError(f"advance() must return (rewards, terminated), got {len(results)} values")
        rewards, terminated = results
        return (
            _checked("advance()'s rewards", rewards, (len(actions),), np.float64),
            _checked("advance()'s terminations", terminated, (len(actions),), np.bool_),
        )

    def observe(self, state: State) -> Array:
        (observations,) = self._run(lambda own: (self._rules.observe(own),), state)
        space = self.observation_space
        return _checked(
            "observe()'s result", observations, (_count(state), *(space.shape or ())), space.dtype
        )

    def infos(self, state: State) -> dict[str, Array]:
        names: list[str] = []

        def columns(own: State) -> tuple[Array, ...]:
            infos = self._rules.infos(own)
            names[:] = infos
            return tuple(infos.values())

        values = self._run(columns, state)
        return dict(zip(names, values, strict=True))

    def _run(self, method: Callable[..., Any], state: State, *arrays: Array) -> list[Array]:
        """Gives a copy of each array that the method returns."""
        count, size = _count(state), self._rules.rows_per_call
        if size is None or count == 0:
            return _call(method, state, arrays)
        pieces = []
        for start in range(0, count, size):
            # The last row is repeated to fill the call.
            rows, used = np.minimum(np.arange(start, start + size), count - 1), min(size, count - start)
            piece = {name: values[rows] for name, values in state.items()}
            pieces.append(
                [result[:used] for result in _call(method, piece, [array[rows] for array in arrays])]
            )
            for name, values in piece.items():
                state[name][start : start + used] = values[:used]
        return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]


def _call(method: Callable[..., Any], state: State, arrays: Any) -> list[Array]:
    own = dict(state)
    results = method(own, *arrays)
    if not isinstance(results, tuple):
        raise ValueError(f"advance() must return (rewards, terminated), got {type(results).__name__}")
    copies = [np.array(result) for result in results]
    # All are copied before any is written, since one entry may now be another's array.
    assigned = {name: np.array(values) for name, values in own.items() if values is not state.get(name)}
    for name, values in assigned.items():
        if name not in state:
            raise ValueError(f"the state has no field {name!r}: declare it in `fields`")
        state[name][...] = _checked(f"the field {name!r}", values, state[name].shape, state[name].dtype)
    return copies


def _count(state: State) -> int:
    return len(state["done"])


def _checked(name: str, values: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    if values.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, with a row for each slot, got {values.shape}")
    return values.astype(dtype, copy=False)
