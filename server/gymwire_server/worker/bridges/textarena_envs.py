"""TextArena's `Env`, as a single-agent environment or as a turn-based game.

Both make the calls of TextArena's own loop: `get_observation` once before each move, and `close` at the end.
That matters, because reading an observation empties the player's queue of messages.
"""

from __future__ import annotations

import enum
import functools
import importlib
import numbers
from typing import Any

import pettingzoo

from gymwire.wire.json_space import Json
from gymwire_server.awaiting import resolved
from gymwire_server.snapshot_methods.classes import ancestry
from gymwire_server.snapshot_methods.layers import all_layers, innermost
from gymwire_server.worker.bridges.base import Bridge, SingleAgentBridge, text_space

# The games that two cannot play, by their class. TextArena records this nowhere but in its assertions.
_FEWEST_PLAYERS = {
    "CharacterConclaveEnv": 3,
    "CodenamesEnv": 4,
    "SecretMafiaEnv": 6,
    "SettlersOfCatanEnv": 4,
    "TabooEnv": 4,
    "ThreePlayerGOPSEnv": 3,
    "ThreePlayerIPDEnv": 3,
    "ThreePlayerTicTacToeEnv": 3,
}
_MAX_PLAYERS = 1000


class TextArenaBridge(Bridge):
    """Plays one of TextArena's games.

    Attributes:
        num_players: For resets that do not give it as an option.
        clear_transcript: Whether a reset makes the observation wrappers forget earlier games. In TextArena
            they never do.
    """

    num_players: int
    clear_transcript: bool
    is_playing: bool

    def _set_up(self, env: Any, num_players: int, clear_transcript: bool) -> None:
        _settle_default_roles()
        self.env = env
        self.num_players = _checked_count(num_players)
        self.clear_transcript, self.is_playing = bool(clear_transcript), False

    def _gives_text(self) -> bool:
        """Without an observation wrapper, a game gives a list of messages."""
        return any(
            "textarena.core.ObservationWrapper" in ancestry(type(each)) for each in all_layers(self.env)
        )

    def _new_observation_space(self) -> Json:
        return text_space() if self._gives_text() else Json()

    def _player_count(self, options: dict[str, Any] | None) -> int:
        return _checked_count((options or {}).get("num_players", self.num_players))

    def _start(self, seed: int | None, options: dict[str, Any] | None) -> None:
        keywords = {**(options or {}), "num_players": self._player_count(options)}
        if self.clear_transcript:
            for transcript in self._transcripts():
                transcript.clear()
        resolved(self.env.reset(seed=seed, **keywords))
        self.is_playing = True

    def _transcripts(self) -> list[dict[int, list[Any]]]:
        held = (vars(layer).get("full_observations") for layer in all_layers(self.env))
        return [transcript for transcript in held if isinstance(transcript, dict)]

    def _next_observation(self) -> tuple[int, Any]:
        player, observation = self.env.get_observation()
        if isinstance(observation, list):
            observation = [_plain_message(message) for message in observation]
        return player, observation

    def _last_observation(self) -> tuple[int, Any]:
        """TextArena's loop reads none after the last move, so this one must not show in the next game."""
        before = [
            (transcript, {player: list(messages) for player, messages in transcript.items()})
            for transcript in self._transcripts()
        ]
        observed = self._next_observation()
        for transcript, messages in before:
            transcript.clear()
            transcript.update(messages)
        return observed

    def _finish(self) -> tuple[dict[int, Any], dict[int, Any]]:
        """Gives each player's reward, and what TextArena says about its game."""
        self.is_playing = False
        rewards, game_info = self.env.close()
        return rewards or {}, game_info

    def close(self) -> None:
        # TextArena's `close` fails before the first reset, and has already run if the game is over.
        if self.is_playing:
            self._finish()


class TextArenaSoloBridge(TextArenaBridge, SingleAgentBridge):
    def __init__(self, env: Any, num_players: int = 1, clear_transcript: bool = False) -> None:
        self._set_up(env, num_players, clear_transcript)
        self.observation_space, self.action_space = self._new_observation_space(), text_space()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if (count := self._player_count(options)) != 1:
            raise ValueError(f"num_players is {count}, but a game of several players needs make_aec")
        self._start(seed, options)
        return self._next_observation()[1], {}

    def step(self, action: Any) -> Any:
        done, info = resolved(self.env.step(action=action))
        if not done:
            return self._next_observation()[1], 0.0, False, False, info
        _, observation = self._last_observation()
        rewards, game_info = self._finish()
        return observation, rewards.get(0, 0.0), True, False, {**info, "game_info": game_info[0]}


class TextArenaGameBridge(TextArenaBridge, pettingzoo.AECEnv[int, Any, Any]):
    """Its agents are TextArena's player ids. All stay in the game until it ends, and are rewarded then."""

    interface_names = Bridge.interface_names | {
        *("agents", "possible_agents", "agent_selection", "observe", "last"),
        *("rewards", "terminations", "truncations", "infos"),
    }

    def __init__(self, env: Any, num_players: int | None = None, clear_transcript: bool = False) -> None:
        if num_players is None:
            num_players = _FEWEST_PLAYERS.get(type(innermost(env)).__name__, 2)
        self._set_up(env, num_players, clear_transcript)
        self.metadata = {"render_modes": [], "is_parallelizable": False}
        self.possible_agents, self.agents = list(range(self.num_players)), []
        self._observation_space, self._action_space = self._new_observation_space(), text_space()
        self._latest_observations: dict[int, Any] = {}

    def observation_space(self, agent: int) -> Json:
        return self._observation_space

    def action_space(self, agent: int) -> Json:
        return self._action_space

    def observe(self, agent: int) -> Any:
        """What the player saw when it was last in turn."""
        if agent in self._latest_observations:
            return self._latest_observations[agent]
        return "" if self._gives_text() else []

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._start(seed, options)
        self.agents = list(range(self._player_count(options)))
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self._latest_observations = {}
        self._pass_turn(*self._next_observation())

    def step(self, action: Any) -> None:
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        done, self.infos[mover] = resolved(self.env.step(action=action))
        if not done:
            self._pass_turn(*self._next_observation())
            return
        self._pass_turn(*self._last_observation())
        rewards, game_info = self._finish()
        for agent in self.agents:
            self.rewards[agent] = self._cumulative_rewards[agent] = rewards.get(agent, 0.0)
            self.terminations[agent] = True
            self.infos[agent] = {**self.infos[agent], "game_info": game_info[agent]}

    def _pass_turn(self, player: int, observation: Any) -> None:
        self.agent_selection = player
        self._latest_observations[player] = observation

    def render(self) -> None:
        """TextArena draws only on a terminal."""


@functools.cache
def _settle_default_roles() -> None:
    """Makes the one change that TextArena ever makes to its states' default `role_mapping`.

    The first reset in a process adds the game's own name to that default argument. If it came while other
    games were open, it would look like state that they share, and their snapshots would be refused.
    """
    textarena = importlib.import_module("textarena")
    textarena.SinglePlayerState(num_players=1).reset()
    textarena.TwoPlayerState(num_players=2).reset()


def _checked_count(num_players: Any) -> int:
    """Some games set no limit, and a client must not be able to fill the worker's memory with players."""
    if not isinstance(num_players, numbers.Integral) or not 1 <= int(num_players) <= _MAX_PLAYERS:
        raise ValueError(f"num_players must be from 1 to {_MAX_PLAYERS}, but is {num_players!r:.80}")
    return int(num_players)


def _plain_message(message: Any) -> Any:
    """A message is its sender, its text and an `ObservationType`, which travels as its name."""
    if not isinstance(message, tuple):
        return message
    return tuple(part.name if isinstance(part, enum.Enum) else part for part in message)
