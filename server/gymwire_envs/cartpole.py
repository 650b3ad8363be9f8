"""Two partly observable CartPoles: one hides the velocities, and one blanks whole observations."""

import math
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.spaces import Box
from gymnasium.utils import seeding

from gymwire_envs import _canvas as paint
from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array
from gymwire_envs._engine import Infos, ResetNeeded
from gymwire_envs._single import RENDER_MODES, Rendered, checked_render_mode

_READINGS = ("cart position", "cart velocity", "pole angle", "pole velocity")
_TRACK_COLUMNS, _POLE_ROWS = 49, 5


class _PartialCartPole(Rendered, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Wraps a CartPole of its own. Its renderings show only what the agent observes."""

    gymwire_snapshot = True
    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": RENDER_MODES,
        "render_fps": 50,
        "play_keys": {"left": 0, "right": 1},
    }
    # This replaces the wrapper's read-only property, which would ask the CartPole.
    render_mode: str | None = None
    _title: str
    _visible: tuple[int, ...]

    def __init__(self, seed: int | None, render_mode: str | None) -> None:
        gymnasium.Wrapper.__init__(self, CartPoleEnv())
        self.render_mode = checked_render_mode(render_mode)
        self._blank = False
        self.reseed(seed)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, Infos]:
        """Starts a new episode.

        Args:
            seed: Seeds this episode and the later ones. With None, the generator goes on from where it is.
            options: As for CartPole-v1, whose "low" and "high" bound the starting values.

        Returns:
            The first observation and the info.

        Raises:
            ValueError: The seed or a bound is invalid.
        """
        if seed is not None:
            self.reseed(seed)
        _, info = self.env.reset(options=options)
        self._blank = self._draw_blank()
        return self.observe(), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, Infos]:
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
        if self._cart.state is None:
            raise ResetNeeded("call reset before step")
        # Older Gymnasium's `contains` overflows on a huge integer.
        if (isinstance(action, int) and action not in (0, 1)) or not self.action_space.contains(action):
            raise ValueError(f"action must be an integer from 0 to 1, got {_checks.shown(action)}")
        _, reward, terminated, truncated, info = self.env.step(action)
        self._blank = self._draw_blank()
        return self.observe(), reward, terminated, truncated, info

    def observe(self) -> Array:
        """Observes without taking a step.

        Returns:
            The current observation.
        """
        return self._readings()[list(self._visible)]

    def clone_state(self) -> dict[str, Any]:
        """Saves the complete state, including the random generators.

        Returns:
            Plain data for `restore_state`. It shares no memory with the environment.
        """
        cart = self._cart
        return {
            "physics": None if cart.state is None else [float(value) for value in cart.state],
            "steps_beyond_terminated": cart.steps_beyond_terminated,
            "np_random": _random.generator_data(cart.np_random),
            "np_random_seed": cart.np_random_seed,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Returns to a saved state.

        Args:
            state: What `clone_state` returned, in an environment with the same arguments.

        Raises:
            ValueError: The state is invalid. Nothing has changed.
        """
        _checks.record("the state", state, self.clone_state())
        physics, beyond = state["physics"], state["steps_beyond_terminated"]
        if physics is not None:
            if not isinstance(physics, list | tuple) or len(physics) != len(_READINGS):
                raise ValueError(f"physics must be four numbers or None, got {_checks.shown(physics)}")
            physics = np.array([_checks.number("each of physics", value) for value in physics])
        if beyond is not None:
            beyond = _checks.integer("steps_beyond_terminated", beyond, 0)
        generator = _random.generator_from("np_random", state["np_random"])
        seed = _checks.integer("np_random_seed", state["np_random_seed"], -1)
        cart = self._cart
        cart.state, cart.steps_beyond_terminated = physics, beyond
        cart._np_random, cart._np_random_seed = generator, seed

    def reseed(self, seed: int | None) -> None:
        """Replaces the random generators, so that only what is still to be drawn changes.

        Args:
            seed: The new seed, or None for one from the operating system.

        Raises:
            ValueError: The seed is negative, or is not an integer.
        """
        seed = None if seed is None else _checks.integer("seed", seed, 0)
        self._cart._np_random, self._cart._np_random_seed = seeding.np_random(seed)

    @property
    def _cart(self) -> Any:
        return self.env.unwrapped

    def _draw_blank(self) -> bool:
        return False

    def _readings(self) -> Array:
        if self._blank or self._cart.state is None:
            return np.zeros(len(_READINGS), np.float32)
        return np.array(self._cart.state, np.float32)

    def _captions(self) -> list[tuple[str, str]]:
        return [
            (name, f"{value:+.3f}" if index in self._visible else "hidden")
            for index, (name, value) in enumerate(zip(_READINGS, self._readings(), strict=True))
        ]

    def _track_fraction(self) -> float:
        return float(np.clip(0.5 + self._readings()[0] / (2 * self._cart.x_threshold), 0, 1))

    def _text(self) -> str:
        # The lean is exaggerated, because an episode ends at 12 degrees, which is less than one character.
        lean = float(np.clip(self._readings()[2] / self._cart.theta_threshold_radians, -1, 1))
        cart = _POLE_ROWS + round(self._track_fraction() * (_TRACK_COLUMNS - 1))
        if lean > 0.25:
            stroke = "/"
        elif lean < -0.25:
            stroke = "\\"
        else:
            stroke = "|"
        scene = [" " * (cart + round(lean * row)) + stroke for row in range(_POLE_ROWS, 0, -1)]
        scene.append(" " * (cart - 2) + "[===]")
        if self._blank:
            scene = [""] * _POLE_ROWS + [" " * _POLE_ROWS + "(blank)".center(_TRACK_COLUMNS).rstrip()]
        track = " " * _POLE_ROWS + "-" * _TRACK_COLUMNS
        return "\n".join([*scene, track, *(f"{name:15}{value}" for name, value in self._captions())]) + "\n"

    def _picture(self) -> Array:
        canvas, ground = paint.Canvas(600, 340), 236
        canvas.heading(self._title, "this observation is blank" if self._blank else "")
        canvas.line((48, ground), (552, ground), paint.SLATE, 2)
        for end in (48, 552):
            canvas.line((end, ground - 10), (end, ground + 10), paint.RED, 3)
        if not self._blank:
            x, y = 48 + 504 * self._track_fraction(), ground - 44
            angle = float(self._readings()[2])
            tip = (x + 112 * math.sin(angle), y - 112 * math.cos(angle))
            canvas.line((x, y), (x, y - 112), paint.RULE)
            canvas.box((x, ground - 29), 76, 34, paint.BLUE, radius=7)
            canvas.line((x, y), tip, paint.AMBER, 9)
            canvas.disc(tip, 4.5, paint.AMBER)
            canvas.disc((x, y), 7, paint.WHITE, paint.INK, stroke=2)
            for wheel in (x - 22, x + 22):
                canvas.disc((wheel, ground - 10), 9, paint.INK)
        for index, (name, value) in enumerate(self._captions()):
            seen = index in self._visible and not self._blank
            canvas.text((96 + 136 * index, 278), name, 15, paint.GREY)
            canvas.text((96 + 136 * index, 304), value, 20, paint.INK if seen else paint.GREY)
        return canvas.pixels()


class MaskedCartPole(_PartialCartPole):
    """A CartPole that hides both velocities. The observation is `[cart position, pole angle]`.

    Args:
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    _title = "Masked CartPole"
    _visible = (0, 2)

    def __init__(self, *, seed: int | None = None, render_mode: str | None = None) -> None:
        super().__init__(seed, render_mode)
        full, visible = self._cart.observation_space, list(self._visible)
        self.observation_space = Box(full.low[visible], full.high[visible])


class FlickeringCartPole(_PartialCartPole):
    """A CartPole whose observations, including the first, are sometimes replaced by zeros.

    Args:
        flicker_probability: The chance that an observation is all zeros.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    _title = "Flickering CartPole"
    _visible = (0, 1, 2, 3)

    def __init__(
        self, flicker_probability: float = 0.5, *, seed: int | None = None, render_mode: str | None = None
    ) -> None:
        self._flicker_probability = _checks.probability("flicker_probability", flicker_probability)
        super().__init__(seed, render_mode)

    @property
    def flicker_probability(self) -> float:
        """The chance that an observation is all zeros."""
        return self._flicker_probability

    def clone_state(self) -> dict[str, Any]:
        """Saves the complete state, including the random generators.

        Returns:
            Plain data for `restore_state`. It shares no memory with the environment.
        """
        return super().clone_state() | {
            "blank": self._blank,
            "flicker": _random.generator_data(self._flicker),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Returns to a saved state.

        Args:
            state: What `clone_state` returned, in an environment with the same arguments.

        Raises:
            ValueError: The state is invalid. Nothing has changed.
        """
        _checks.record("the state", state, self.clone_state())
        blank = _checks.flag("blank", state["blank"])
        flicker = _random.generator_from("flicker", state["flicker"])
        super().restore_state(state)
        self._blank, self._flicker = blank, flicker

    def reseed(self, seed: int | None) -> None:
        """Replaces the random generators, so that only what is still to be drawn changes.

        Args:
            seed: The new seed, or None for one from the operating system.

        Raises:
            ValueError: The seed is negative, or is not an integer.
        """
        super().reseed(seed)
        # Flicker has its own generator, so that a seed gives the same episodes as in plain CartPole.
        self._flicker = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))

    def _draw_blank(self) -> bool:
        return self._flicker.random() < self._flicker_probability
