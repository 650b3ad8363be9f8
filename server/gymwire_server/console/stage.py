"""The remote environment that a game is played on, and what a person is shown of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from contextlib import suppress

from gymwire import Denied, EnvError, InvalidRequest
from gymwire.errors import UnknownAttribute
from gymwire.v1 import environments_pb2 as env_pb
from gymwire.wire.values import decode
from gymwire_envs import Maze
from gymwire_server.cli.connection import describe, make
from gymwire_server.cli.options import Environment
from gymwire_server.cli.play_metadata import play_attributes, play_keys
from gymwire_server.console.backend import Backend
from gymwire_server.console.displays import Display, as_text, frame_display, shown_text
from gymwire_server.console.turns import DRIVERS, Driver

_MISSING = (UnknownAttribute, Denied, InvalidRequest, EnvError)


class Stage:
    """The environment is built when it is first needed, and again after `close`.

    Attributes:
        keys: The action of each key that the environment's metadata names.
        action_names: What its actions are called, as far as it says.
        maze: Its maze, if it is a GridMaze.
    """

    def __init__(self, backend: Backend, environment: Environment) -> None:
        self._backend, self._client = backend, backend.client
        self._driver: Driver | None = None
        if environment.arguments.get("render_mode") == "human":
            raise InvalidRequest("the console draws the environment itself: leave render_mode=human out")
        self.description = describe(backend.client, environment)
        metadata = decode(self.description.metadata)
        self.keys = play_keys(metadata)
        self._attributes = play_attributes(metadata)
        self._environment = self._with_rendering(environment, metadata.get("render_modes") or ())
        self.action_names = self._action_meanings() or {
            action: key for key, action in self.keys.items() if len(key) > 1
        }
        self.maze = self._maze()

    def _with_rendering(self, environment: Environment, offered: Collection[str]) -> Environment:
        """Adds a render mode, unless the server's preset or the environment's constructor refuses it."""
        for mode in ("rgb_array", "ansi"):
            if mode in offered and "render_mode" not in environment.arguments:
                drawn = dataclasses.replace(
                    environment, arguments={**environment.arguments, "render_mode": mode}
                )
                with suppress(Denied, InvalidRequest, EnvError):
                    describe(self._client, drawn)
                    return drawn
        return environment

    @property
    def is_built(self) -> bool:
        # If the embedded server has been started again, the client is new and the old environment is gone.
        return self._driver is not None and self._client is self._backend.client

    @property
    def driver(self) -> Driver:
        if self._driver is None or not self.is_built:
            self._client, kind = self._backend.client, self.description.kind
            # Every move has a snapshot of its own, so a log for failover would add nothing.
            self._driver = DRIVERS[kind](make(self._client, self._environment, kind, failover=False))
        return self._driver

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver is not None:
            driver.env.close()

    def frame(self) -> Display | None:
        env = self.driver.env
        if env.render_mode is None:
            return None
        try:
            return frame_display(env.render())
        except (EnvError, InvalidRequest, NotImplementedError) as error:
            return {"kind": "problem", "text": shown_text(f"It cannot be drawn: {error}")}

    def attributes(self) -> list[tuple[str, str]]:
        """The values that the environment's metadata names for a person to see."""
        values = []
        for name in self._attributes:
            with suppress(*_MISSING):
                value = self.driver.env.get_attr(name)
                values.append((shown_text(name.replace("_", " ")), shown_text(as_text(value))))
        return values

    def maze_position(self) -> tuple[int, int] | None:
        if self.maze is None:
            return None
        row, column = self.driver.env.get_attr("position")
        return row, column

    def _action_meanings(self) -> dict[int, str]:
        """Atari games name their actions in this way."""
        if self.description.kind == env_pb.KIND_SINGLE_AGENT and "ale-py" in self.description.versions:
            with suppress(*_MISSING):
                return dict(enumerate(map(str, self.driver.env.call("get_action_meanings"))))
        return {}

    def _maze(self) -> Maze | None:
        """Found by its attributes and not by its id, which a preset changes."""
        with suppress(*_MISSING, ValueError):
            if self.driver.env.get_attr("illegal_moves") in ("stay", "error"):
                return Maze.from_data(self.driver.env.get_attr("maze"))
        return None
