"""One environment of any Gym version, behind today's interface."""

from __future__ import annotations

import copy
import hashlib
import random
from typing import Any

import numpy as np

from gymwire_guest import members
from gymwire_guest.channel import pack
from gymwire_guest.making import Maker, layers_of, parameters_of
from gymwire_guest.spaces import describe_space

_GENERATORS = (np.random.RandomState, np.random.Generator, random.Random)


class Hosted:
    def __init__(self, maker: Maker, arguments: dict[str, Any]) -> None:
        self._maker, self._render_mode = maker, arguments.get("render_mode")
        self.env = maker.make(arguments)
        self.layers = layers_of(self.env)
        self._attributes = vars(self.layers[-1])
        self._reset_parameters = parameters_of(self.layers[-1].reset)
        self._is_old = maker.is_old(self.layers[-1])
        if not self._is_old:
            self._render_mode = None
        self._spaces: Any = None
        self._space_objects: tuple[Any, Any] = (None, None)

    def describe(self) -> dict[str, Any]:
        spec, metadata = self._maker.spec, dict(self.env.metadata)
        for old, new in (("render.modes", "render_modes"), ("video.frames_per_second", "render_fps")):
            if old in metadata:
                metadata[new] = metadata.pop(old)
        return {
            "spaces": self.changed_spaces(),
            "metadata": metadata,
            "render_mode": self._render_mode or getattr(self.env, "render_mode", None),
            "max_episode_steps": getattr(spec, "max_episode_steps", None),
            "reward_threshold": getattr(spec, "reward_threshold", None),
            "nondeterministic": getattr(spec, "nondeterministic", False),
            "kwargs": getattr(spec, "kwargs", None) or getattr(spec, "_kwargs", {}),
            "versions": {self._maker.library.__name__: self._maker.library.__version__},
        }

    def changed_spaces(self) -> Any:
        """The packed spaces, or None if they are as they were last time."""
        self._space_objects = self._attributes.get("observation_space"), self._attributes.get("action_space")
        spaces = {"observation_space": self.env.observation_space, "action_space": self.env.action_space}
        if "reward_space" in self._attributes:
            spaces["reward_space"] = self._attributes["reward_space"]
        described = {name: describe_space(space) for name, space in spaces.items()}
        packed = pack(described)
        if packed == self._spaces:
            return None
        self._spaces = packed
        return described

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        if not self._is_old:
            return self.env.reset(seed=seed, options=options), self.changed_spaces()
        given: dict[str, Any] = {}
        if options is not None:
            if "options" not in self._reset_parameters:
                raise TypeError("its reset() takes no options")
            given["options"] = options
        if seed is not None and "seed" in self._reset_parameters:
            given["seed"] = seed
        # Procgen's takes no seed, since it is seeded when it is made.
        elif seed is not None and parameters_of(getattr(self.layers[-1], "seed", None)):
            self.env.seed(seed)
        return (self.env.reset(**given), {}), self.changed_spaces()

    def autoreset(self) -> Any:
        return pack(self.reset(None, None))

    def step(self, action: Any) -> tuple[Any, ...]:
        """The five results, and any new spaces. All are packed, as the environment may reuse its arrays."""
        result = self.env.step(action)
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise TypeError(f"step() must return four values or five, but returned {result!r:.80}")
        if len(result) == 5:
            observation, reward, terminated, truncated, info = result
        else:
            observation, reward, done, info = result
            truncated = False
            if "TimeLimit.truncated" in info:
                info = dict(info)
                truncated = bool(info.pop("TimeLimit.truncated"))
            terminated = bool(done) and not truncated
        attributes, (observations, actions) = self._attributes, self._space_objects
        spaces = None
        if (
            attributes.get("observation_space") is not observations
            or attributes.get("action_space") is not actions
        ):
            spaces = pack(self.changed_spaces())
        if not (type(reward) is float and type(terminated) is bool and type(truncated) is bool):
            reward, terminated, truncated = pack(reward), pack(terminated), pack(truncated)
        return pack(observation), reward, terminated, truncated, pack(info) if info else {}, spaces

    def render(self) -> Any:
        if not self._is_old:
            return self.env.render()
        return None if self._render_mode is None else self.env.render(mode=self._render_mode)

    def close(self) -> None:
        self.env.close()

    def get(self, name: str) -> tuple[str, Any]:
        """What kind of thing it is, and its value."""
        found = members.find(self._read, name)
        if isinstance(found, self._maker.library.Space):
            return "space", describe_space(found)
        return ("method", None) if callable(found) else ("value", found)

    def call(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> tuple[str, Any]:
        found = members.find_to_call(self._read, self.layers, name)
        return ("value", found(*arguments, **keywords)) if callable(found) else self.get(name)

    def set(self, name: str, value: Any) -> None:
        if "." in name:
            members.set_inside(self._read, self.layers, name, value)
        else:
            setattr(self._holder_of(name), name, value)

    def _read(self, name: str) -> Any:
        return getattr(self._holder_of(name), name)

    def _holder_of(self, name: str) -> Any:
        """Old wrappers pass on what is read from them, but keep what is assigned to them."""
        holders = (layer for layer in self.layers if name in vars(layer) or hasattr(type(layer), name))
        return next(holders, self.layers[-1])

    def generators(self) -> list[Any]:
        held = (value for layer in self.layers for _, value in sorted(vars(layer).items()))
        return [value for value in held if isinstance(value, _GENERATORS)]

    def generator_digest(self) -> bytes:
        return hashlib.sha256(repr(pack(list(map(state_of, self.generators())))).encode()).digest()

    def reseed(self, seed: int) -> bool:
        """Gives False if the environment holds no generator."""
        source, generators = random.Random(seed), self.generators()
        for generator in (*generators, random, np.random):
            if isinstance(generator, np.random.Generator):
                bits: Any = generator.bit_generator
                bits.state = type(bits)(source.getrandbits(64)).state
            else:
                generator.seed(source.getrandbits(32))
        return bool(generators)

    def use_space(self, path: list[Any], name: str, argument: Any) -> Any:
        """Runs `contains`, or `sample` from a seed, on a space whose class the worker does not have."""
        space = self._read(path[0])
        for key in path[1:]:
            space = space.spaces[key]
        if name == "contains":
            return bool(space.contains(argument))
        # The space's own generator must stay as it is, or a replay would not lead to the same state.
        space = copy.deepcopy(space)
        space.seed(argument)
        return space.sample()


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, random.SystemRandom):
        return None
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()
