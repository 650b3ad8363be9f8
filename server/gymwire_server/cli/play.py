"""`gymwire play`: a person plays a single-agent environment through a server."""

from __future__ import annotations

import dataclasses
from contextlib import nullcontext
from typing import Any

import click
import numpy as np
from gymnasium.spaces import Discrete
from rich.console import Group
from rich.live import Live

from gymwire import Denied, EnvError, InvalidRequest, Snapshot, SnapshotError
from gymwire.errors import UnknownAttribute
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.wire.values import decode
from gymwire_server.cli.connection import connected, describe, make
from gymwire_server.cli.keyboard import Keyboard
from gymwire_server.cli.options import Environment, Servers
from gymwire_server.cli.play_metadata import play_attributes, play_keys
from gymwire_server.cli.terminal import coloured, out, short, show, text

_LETTERS = {"up": "w", "left": "a", "down": "s", "right": "d"}
_COMMANDS = {"r": "reset", "m": "snapshot", "b": "restore", "q": "quit"}


@dataclasses.dataclass(frozen=True)
class _Episode:
    observation: Any
    steps: int = 0
    reward: float | None = None
    discounted: float = 0.0
    ending: str = ""


class _Game:
    def __init__(self, env: Any, title: str, discount: float, seed: int | None) -> None:
        self._env, self._title, self._discount = env, title, discount
        self._actions = range(int(env.action_space.start), int(env.action_space.start + env.action_space.n))
        self._named = play_keys(env.metadata)
        self._keys = {_LETTERS[key]: action for key, action in self._named.items() if key in _LETTERS}
        self._keys |= {key: action for key, action in self._named.items() if key not in _COMMANDS}
        self._attributes = play_attributes(env.metadata)
        self._episode = _Episode(env.reset(seed=seed)[0])
        self._saved: tuple[Snapshot, _Episode] | None = None
        self._digits = self._notice = ""

    def press(self, key: str) -> bool:
        """Handles a key, and returns whether the screen needs redrawing."""
        digits, self._digits, self._notice = self._digits, "", ""
        try:
            if key in self._keys:
                self._step(self._keys[key])
            elif key in "0123456789" and len(self._actions) > 10:
                self._digits = digits + key
                self._notice = f"action {self._digits}: press Enter"
            elif key in "0123456789" or (digits and key.isspace()):
                self._step_by_number(int(digits or key))
            elif key == "r":
                self._episode, self._notice = _Episode(self._env.reset()[0]), "reset"
            elif key == "m":
                self._saved = self._env.snapshot(), self._episode
                self._notice = f"snapshot taken at step {self._episode.steps}"
            elif key == "b":
                self._restore()
            else:
                return bool(digits)
        except EnvError as error:
            self._notice = f"{error.type}: {error.message} (r resets, b restores)"
        except (InvalidRequest, SnapshotError) as error:
            self._notice = str(error)
        return True

    def _step_by_number(self, number: int) -> None:
        if number < len(self._actions):
            self._step(self._actions[number])
        else:
            self._notice = f"the actions are 0 to {len(self._actions) - 1}"

    def _step(self, action: Any) -> None:
        before = self._episode
        if before.ending:
            return
        observation, reward, terminated, truncated, _ = self._env.step(action)
        # A reward with several objectives counts as their sum.
        reward = float(np.sum(reward))
        discounted = before.discounted + self._discount**before.steps * reward
        ending = ""
        if terminated:
            ending = "terminated"
        elif truncated:
            ending = "truncated"
        self._episode = _Episode(
            observation, steps=before.steps + 1, reward=reward, discounted=discounted, ending=ending
        )

    def _restore(self) -> None:
        if self._saved is None:
            self._notice = "there is no snapshot yet: m takes one"
            return
        snapshot, episode = self._saved
        self._episode = dataclasses.replace(episode, observation=self._env.restore(snapshot)[0])
        self._notice = f"restored step {episode.steps}"

    def screen(self) -> Group:
        episode = self._episode
        reward = "-" if episode.reward is None else f"{episode.reward:g}"
        score = f"return {episode.discounted:.6g} (discount {self._discount:g})"
        over = f"the episode is over ({episode.ending}): r resets" if episode.ending else ""
        return Group(
            text(self._title, "bold"),
            *self._picture(),
            text(self._readings()),
            text(f"steps {episode.steps}   last reward {reward}   {score}", "bold"),
            text("; ".join(filter(None, [self._notice, over])), "yellow"),
        )

    def _readings(self) -> str:
        """The attributes that the environment wants a person to see, or else the observation."""
        if not self._attributes:
            return f"observation {short(self._episode.observation)}"
        return "   ".join(f"{name.replace('_', ' ')} {self._read(name)}" for name in self._attributes)

    def _read(self, name: str) -> str:
        try:
            return short(self._env.get_attr(name))
        except EnvError as error:
            return f"({error.type}: {error.message})"
        except (Denied, InvalidRequest, UnknownAttribute) as error:
            return f"({error})"

    def _picture(self) -> list[Any]:
        if self._env.render_mode != "ansi":
            return []
        try:
            frame = self._env.render()
        except (EnvError, InvalidRequest, NotImplementedError) as error:
            frame = f"(no picture: {error})"
        return ["", coloured(str(frame)), ""]

    def legend(self) -> str:
        moves = [
            f"{key}/{_LETTERS[key]}" if key in _LETTERS else key
            for key in self._named
            if key not in _COMMANDS
        ]
        numbers = f"0-{len(self._actions) - 1}"
        if len(self._actions) > 10:
            numbers += " and Enter"
        commands = "   ".join(f"{key} {meaning}" for key, meaning in _COMMANDS.items())
        return f"{' '.join([*moves, numbers])} act   {commands}"


def run(servers: Servers, environment: Environment, discount: float, seed: int | None) -> None:
    with connected(servers) as client:
        description = describe(client, environment)
        if description.kind != env_pb.KIND_SINGLE_AGENT:
            raise click.ClickException(f"{description.id} has several agents, and play is for one")
        if "ansi" in (decode(description.metadata).get("render_modes") or ()):
            arguments = {"render_mode": "ansi", **environment.arguments}
            environment = dataclasses.replace(environment, arguments=arguments)
        env = make(client, environment, description.kind)
        if not isinstance(env.action_space, Discrete):
            raise click.ClickException(
                f"keys need a Discrete action space, but {description.id} has {short(env.action_space)}"
            )
        _follow_keys(_Game(env, description.id, discount, seed))


def _follow_keys(game: _Game) -> None:
    """A terminal's screen is redrawn in place. A pipe gets one screen for each key."""
    live = Live(console=out, auto_refresh=False) if out.is_interactive else None

    def draw() -> None:
        if live is None:
            show(game.screen())
        else:
            live.update(Group(game.screen(), text(game.legend(), "dim")), refresh=True)

    with Keyboard() as keyboard, live or nullcontext():
        if live is None:
            show(text(game.legend()), "")
        draw()
        while (key := keyboard.read()) not in (None, "q"):
            if key and game.press(key):
                draw()
