"""The part of an API that calls one environment and interprets its results."""

from __future__ import annotations

import copy
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium import spaces

from gymwire.wire.spaces import AnySpace
from gymwire.wire.timesteps import Game, Timestep

Result = Timestep | Game
R = TypeVar("R", Timestep, Game)


class Driver(Generic[R]):
    """Holds no state. `last` is always the latest result of the environment that is passed with it."""

    def reset(self, env: Any, seed: Any, options: Any) -> R:
        raise NotImplementedError

    def step(self, env: Any, action: Any) -> R:
        raise NotImplementedError

    def check(self, env: Any, last: R | None, action: Any, name: str) -> None:
        """Refuses a malformed action. With no `last`, checks only what holds in any state."""
        raise NotImplementedError

    def random_action(self, env: Any, last: R, generator: np.random.Generator) -> Any:
        raise NotImplementedError

    def is_over(self, result: R) -> bool:
        raise NotImplementedError

    def must_pass(self, result: R) -> bool:
        """Whether the next step must have None as its action, because the agent in turn has finished."""
        return False

    def digest_fields(self, result: R) -> Any:
        """What a digest covers. Infos are left out, because they may hold timings."""
        raise NotImplementedError

    def view(self, result: R, infos: bool = True) -> R:
        """The result as a reset would report it."""
        raise NotImplementedError

    def as_step(self, fresh: R, lost: bool = False) -> R:
        """A reset's result in the form of a step's: an autoreset, or the truncation of a lost slot."""
        raise NotImplementedError

    def after_autoreset(self, final: R, fresh: R) -> R:
        """The step that only resets, after an episode whose last result was `final`."""
        return self.as_step(fresh)

    def after_loss(self, env: Any, fresh: R) -> R:
        """The step that truncates a lost slot."""
        return self.as_step(fresh, lost=True)

    def with_final(self, final: R, fresh: R) -> R:
        """An episode's last step, and the reset that follows it within the same step."""
        raise NotImplementedError

    def refreshed(self, env: Any, last: R) -> R:
        """The last result, after a method or a setter has run."""
        return last

    def with_observation(self, last: R, observation: Any) -> R:
        """The last result with what an adapter's `observe` has given: in a game, a dict by agent."""
        raise NotImplementedError

    def to_data(self, result: R) -> list[Any]:
        """What a snapshot keeps of the last result."""
        raise NotImplementedError

    def from_data(self, data: Any) -> R:
        """Raises TypeError or ValueError for data that `to_data` cannot have given."""
        raise NotImplementedError

    def get(self, env: Any, name: str) -> Any:
        """Reads an attribute of the environment or of what it wraps."""
        try:
            return getattr(env, name)
        except AttributeError:
            return getattr(env.unwrapped, name)

    def set(self, env: Any, name: str, value: Any) -> None:
        setattr(env if name in vars(env) else env.unwrapped, name, value)


def sample_action(space: AnySpace, observation: Any, info: Any, generator: np.random.Generator) -> Any:
    """A random action, among the legal ones if the observation or the info has an action mask."""
    masks = [
        part["action_mask"]
        for part in (observation, info)
        if isinstance(part, dict) and "action_mask" in part
    ]
    if isinstance(space, spaces.Discrete):
        legal = np.flatnonzero(masks[0]) if masks and np.any(masks[0]) else range(int(space.n))
        return int(space.start) + int(legal[generator.integers(len(legal))])
    # Sample from a copy, because the space's own generator is part of the environment's snapshots.
    if isinstance(space, spaces.Box):
        box = copy.copy(space)
        box._np_random = generator
        return box.sample()
    copied = copy.deepcopy(space)
    copied.seed(int(generator.integers(2**31)))
    return sample(copied, *masks[:1])


def sample(space: AnySpace, *arguments: Any, **keywords: Any) -> Any:
    try:
        return space.sample(*arguments, **keywords)
    except NotImplementedError as error:
        raise TypeError(
            f"expected a space that can be sampled, but {type(space).__name__} does not implement sample()"
        ) from error
