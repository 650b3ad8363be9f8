"""Single environments, each a view of one slot of a batch."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium
import numpy as np
from gymnasium.utils import seeding
from typing_extensions import Self

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, State
from gymwire_envs._engine import Batch, Infos, Slots

DynamicsT = TypeVar("DynamicsT", bound=Dynamics)

RENDER_MODES = ["ansi", "rgb_array"]


class Rendered(ABC):
    """Chooses between an environment's text and its picture."""

    render_mode: str | None

    def render(self) -> Any:
        """Draws the current state.

        Returns:
            Text if `render_mode` is "ansi", and a uint8 array of shape (height, width, 3) if it is
            "rgb_array". With no render mode it warns, and returns None.
        """
        if self.render_mode is None:
            gymnasium.logger.warn('render() gives None until you pass render_mode="ansi" or "rgb_array"')
            return None
        return self._text() if self.render_mode == "ansi" else self._picture()

    @abstractmethod
    def _text(self) -> str: ...

    @abstractmethod
    def _picture(self) -> Array: ...


def checked_render_mode(render_mode: Any) -> str | None:
    mode: str | None = _checks.one_of("render_mode", render_mode, [None, *RENDER_MODES])
    return mode


class SlotView(Rendered, Generic[DynamicsT]):
    """Keeps its state in one slot of a batch.

    The constructor makes a private batch of one slot. `Batch.view` makes a view into a larger batch.
    """

    gymwire_snapshot = True
    _batch_class: ClassVar[type[Batch]] = Batch

    def __init__(self, dynamics: DynamicsT, seed: int | None, render_mode: str | None) -> None:
        self.render_mode = checked_render_mode(render_mode)
        self._dynamics = dynamics
        self._batch = self._batch_class(self, 1, seed=seed)
        self._slot = 0
        self._slots: Slots = None

    def clone_state(self) -> dict[str, Any]:
        """Saves the complete state, including the random generators.

        Returns:
            Plain data for `restore_state`. It shares no memory with the environment.
        """
        return {name: first_row(values) for name, values in self._batch.get_state(self._slots).items()}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Returns to a saved state.

        Args:
            state: What `clone_state` returned, in an environment with the same arguments.

        Raises:
            ValueError: The state is invalid. Nothing has changed.
        """
        self._batch.set_state(self._slots, self._checked_row(state))

    def reseed(self, seed: int | None) -> None:
        """Replaces the random generators, so that only what is still to be drawn changes.

        Args:
            seed: The new seed, or None for one from the operating system.

        Raises:
            ValueError: The seed is negative, or is not an integer.
        """
        self._batch.reseed_slots(self._slots, [seed])

    def _bound_to(self, batch: Batch, slot: int) -> Self:
        view = copy.copy(self)
        view._batch, view._slot, view._slots = batch, slot, np.array([slot])
        return view

    def _read(self, field: str) -> int:
        return int(self._batch._state[field][self._slot])

    def _write(self, **fields: Any) -> None:
        self._batch.set_state(self._slots, self._checked_row(SlotView.clone_state(self) | fields))

    def _checked_row(self, state: Any) -> State:
        fields = self._batch.fields
        _checks.record("the state", state, fields)
        row = {name: field.one_row(name, state[name]) for name, field in fields.items()}
        self._batch.check_state(row, 1)
        return row


class BatchedEnv(SlotView[DynamicsT], gymnasium.Env[Any, Any]):
    """A Gymnasium environment over batched dynamics.

    The dynamics never use `np_random`. It is seeded and saved all the same, because wrappers draw from it.
    """

    def __init__(self, dynamics: DynamicsT, seed: int | None, render_mode: str | None) -> None:
        super().__init__(dynamics, seed, render_mode)
        self.observation_space = dynamics.observation_space
        self.action_space = copy.deepcopy(dynamics.action_space)
        if seed is not None:
            self._seed_np_random(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Infos]:
        """Starts a new episode.

        Args:
            seed: Seeds this episode and the later ones. With None, the generator goes on from where it is.
            options: Settings for this episode. Keys that the environment does not know are ignored.

        Returns:
            The first observation and the info.

        Raises:
            ValueError: The seed or an option is invalid. Nothing has changed.
        """
        observations, infos = self._batch.reset_slots(self._slots, None if seed is None else [seed], options)
        if seed is not None:
            self._seed_np_random(seed)
        return first_row(observations), first_info(infos)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Infos]:
        """Takes one step.

        Args:
            action: A member of `action_space`.

        Returns:
            The observation, the reward, whether the episode terminated, whether it was truncated, and the
            info.

        Raises:
            ValueError: The action is not allowed. Nothing has changed.
            gymnasium.error.ResetNeeded: The environment has never been reset.
        """
        actions = [action]
        self._batch.check_actions(self._slots, actions)
        observations, rewards, terminated, truncated, infos = self._batch.step_slots(self._slots, actions)
        return first_row(observations), rewards.item(), terminated.item(), truncated.item(), first_info(infos)

    def observe(self) -> Any:
        """Observes without taking a step.

        Returns:
            The current observation.
        """
        return first_row(self._batch.observe_slots(self._slots)[0])

    def clone_state(self) -> dict[str, Any]:
        """Saves the complete state, including the random generators.

        Returns:
            Plain data for `restore_state`. It shares no memory with the environment.
        """
        return {
            "slot": super().clone_state(),
            "np_random": _random.generator_data(self.np_random),
            "np_random_seed": self.np_random_seed,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Returns to a saved state.

        Args:
            state: What `clone_state` returned, in an environment with the same arguments.

        Raises:
            ValueError: The state is invalid. Nothing has changed.
        """
        _checks.record("the state", state, ["slot", "np_random", "np_random_seed"])
        generator = _random.generator_from("np_random", state["np_random"])
        seed = _checks.integer("np_random_seed", state["np_random_seed"], -1)
        super().restore_state(state["slot"])
        self._np_random, self._np_random_seed = generator, seed

    def reseed(self, seed: int | None) -> None:
        """Replaces the random generators, so that only what is still to be drawn changes.

        Args:
            seed: The new seed, or None for one from the operating system.

        Raises:
            ValueError: The seed is negative, or is not an integer.
        """
        super().reseed(seed)
        self._seed_np_random(seed)

    def _bound_to(self, batch: Batch, slot: int) -> Self:
        view = super()._bound_to(batch, slot)
        # The copy is shallow, so without this all views would share one generator.
        view._np_random = view._np_random_seed = None
        return view

    def _seed_np_random(self, seed: int | None) -> None:
        self._np_random, self._np_random_seed = seeding.np_random(None if seed is None else int(seed))


def first_row(values: Array) -> Any:
    """The first row: a Python scalar, or an array that owns its memory."""
    return values.item(0) if values.ndim == 1 else values[0].copy()


def first_info(infos: Infos) -> Infos:
    return {
        key: first_info(values) if isinstance(values, dict) else first_row(values)
        for key, values in infos.items()
        if not key.startswith("_")
    }
