"""The three views of the signaling game."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box
from pettingzoo import AECEnv, ParallelEnv

from gymwire_envs import _checks
from gymwire_envs._dynamics import Array
from gymwire_envs._engine import Infos, ResetNeeded
from gymwire_envs._single import RENDER_MODES, BatchedEnv, SlotView, first_info, first_row
from gymwire_envs.communication import Communicating
from gymwire_envs.signaling import rendering
from gymwire_envs.signaling.dynamics import (
    AGENTS,
    LISTENER,
    SILENCE,
    SPEAKER,
    SignalingBatch,
    SignalingDynamics,
    SoloDynamics,
)


class _Round(SlotView[SignalingDynamics]):
    """The attributes and renderings that every view has."""

    @property
    def vocab(self) -> int:
        """The number of tokens."""
        return self._dynamics.vocab

    @property
    def hidden(self) -> int:
        """The token that is to be guessed. Setting it does what `set_hidden` does."""
        return self._read("hidden")

    @hidden.setter
    def hidden(self, token: int) -> None:
        self.set_hidden(token)

    @property
    def received(self) -> int:
        """The token that the listener has heard, or -1 if it has heard none."""
        return self._read("received")

    def set_hidden(self, token: int) -> None:
        """Chooses the hidden token, and makes the listener forget what it has heard.

        Args:
            token: From 0 to `vocab - 1`.

        Raises:
            ValueError: The token is out of range.
        """
        self._write(hidden=token, received=SILENCE, guess=SILENCE)

    def _text(self) -> str:
        return rendering.text(self.vocab, self.hidden, self.received, self._read("guess"))

    def _picture(self) -> Array:
        return rendering.picture(self.vocab, self.hidden, self.received, self._read("guess"))


class _TwoAgents(_Round, Communicating):
    """What the parallel game and the game in turns share."""

    _batch_class = SignalingBatch

    def __init__(self, vocab: int, hidden: int | str, seed: int | None, render_mode: str | None) -> None:
        super().__init__(SignalingDynamics(vocab, hidden), seed, render_mode)
        layouts = self._dynamics.layouts
        self.declare_communication(layouts)
        self.possible_agents = list(AGENTS)
        self.state_space = self._dynamics.observation_space
        self.action_spaces: dict[str, Space[Any]] = {agent: layouts[agent].action_space() for agent in AGENTS}
        self.observation_spaces: dict[str, Space[Any]] = {
            SPEAKER: Box(0, 1, (self.vocab,), np.float32),
            LISTENER: Box(SILENCE, self.vocab - 1, (1,), np.float32),
        }

    def observation_space(self, agent: str) -> Space[Any]:
        """Looks up the space of an agent's observations.

        Args:
            agent: "speaker" or "listener".

        Returns:
            A `Box`: for the speaker's one-hot token, or for the one token that the listener receives.

        Raises:
            ValueError: There is no such agent.
        """
        return self.observation_spaces[_checks.one_of("agent", agent, AGENTS)]

    def action_space(self, agent: str) -> Space[Any]:
        """Looks up the space of an agent's actions.

        Args:
            agent: "speaker" or "listener".

        Returns:
            `MultiDiscrete([vocab])`, which holds the speaker's token or the listener's guess.

        Raises:
            ValueError: There is no such agent.
        """
        return self.action_spaces[_checks.one_of("agent", agent, AGENTS)]

    def observe(self, agent: str) -> Array:
        """Observes without taking a step.

        Args:
            agent: "speaker" or "listener".

        Returns:
            That agent's current observation.

        Raises:
            ValueError: There is no such agent.
        """
        observations, _ = self._batch.observe_slots(self._slots)
        observation: Array = first_row(observations[_checks.one_of("agent", agent, AGENTS)])
        return observation

    def state(self) -> Array:
        """Observes the whole game.

        Returns:
            The speaker's observation followed by the listener's.
        """
        return np.concatenate([self.observe(agent) for agent in AGENTS])

    def close(self) -> None:
        """There is nothing to release, but PettingZoo wants `close` wherever there is `render`."""


class Signaling(_TwoAgents, ParallelEnv[str, Any, Any]):
    """The signaling game in which both agents act at once, so the token arrives too late to help the guess.

    Args:
        vocab: The number of tokens, from 1 to 4,096.
        hidden: The token to be guessed, which resets keep. With "random", each reset draws a new one.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    metadata: dict[str, Any] = {"name": "signaling_v0", "render_modes": RENDER_MODES, "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        vocab: int = 2,
        hidden: int | str = 0,
        *,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(vocab, hidden, seed, render_mode)

    @property
    def agents(self) -> list[str]:  # type: ignore[override]
        """Both agents while a round is under way, and otherwise none."""
        return [] if self._read("needs_reset") or self._read("done") else list(AGENTS)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Starts a round, in which the listener has heard nothing yet.

        Args:
            seed: Seeds this episode and the later ones. With None, the generator goes on from where it is.
            options: `{"hidden": k}` chooses the hidden token. Other keys are ignored.

        Returns:
            The observations and the infos, each as a dict by agent.

        Raises:
            ValueError: The seed or the hidden token is invalid.
        """
        observations, _ = self._batch.reset_slots(self._slots, [seed], options)
        return first_info(observations), {agent: {} for agent in AGENTS}

    def step(self, actions: dict[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        """Plays the round. Both agents earn 1 if the guess is the hidden token, and both terminate.

        Args:
            actions: `{"speaker": [token], "listener": [guess]}`.

        Returns:
            The observations, rewards, terminations, truncations and infos, each as a dict by agent.

        Raises:
            ValueError: An action is missing or invalid, or no round is under way. Nothing has changed.
        """
        if not isinstance(actions, dict):
            raise ValueError(f"actions must be a dict by agent, got {_checks.shown(actions)}")
        if not actions and self._read("done"):
            return {}, {}, {}, {}, {}
        rows = {agent: [action] for agent, action in actions.items()}
        self._batch.check_actions(self._slots, rows)
        observations, rewards, terminated, truncated, infos = map(
            first_info, self._batch.step_slots(self._slots, rows)
        )
        return observations, rewards, terminated, truncated, infos


class SignalingTurns(_TwoAgents, AECEnv[str, Any, Any]):
    """The signaling game in turns: the speaker sends a token, and the listener sees it before it guesses.

    Args:
        vocab: The number of tokens, from 1 to 4,096.
        hidden: The token to be guessed, which resets keep. With "random", each reset draws a new one.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "signaling_turns_v0",
        "render_modes": RENDER_MODES,
        "render_fps": 1,
        "is_parallelizable": False,
    }

    def __init__(
        self,
        vocab: int = 2,
        hidden: int | str = "random",
        *,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(vocab, hidden, seed, render_mode)
        self._update_attributes(won=False, retired=0)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Starts a round, in which the listener has heard nothing yet.

        Args:
            seed: Seeds this episode and the later ones. With None, the generator goes on from where it is.
            options: `{"hidden": k}` chooses the hidden token. Other keys are ignored.

        Raises:
            ValueError: The seed or the hidden token is invalid.
        """
        self._batch.reset_slots(self._slots, [seed], options)
        self._update_attributes(won=False, retired=0)

    def step(self, action: Any) -> None:
        """Makes the move of the agent whose turn it is. `last()` then gives what the next agent sees.

        Args:
            action: The speaker's `[token]` or the listener's `[guess]`. Once the round is over, each agent
                passes None.

        Raises:
            ValueError: The action is invalid, or no round is under way. Nothing has changed.
        """
        if not self.agents:
            raise ResetNeeded("no game is under way; call reset")
        agent = self.agent_selection
        if self._read("done"):
            if action is not None:
                raise ValueError(f"agent {agent!r} has finished, so its action must be None")
            self._update_attributes(self._won, self._retired + 1)
            return
        # The agent whose turn it isn't gets a valid entry, so that only this action can be refused.
        rows = {SPEAKER: [[max(self.received, 0)]], LISTENER: [[0]], agent: [action]}
        self._batch.check_actions(self._slots, rows)
        if agent == SPEAKER:
            self._write(received=int(action[0]))
            self._update_attributes(won=False, retired=0)
        else:
            _, rewards, *_ = self._batch.step_slots(self._slots, rows)
            self._update_attributes(won=bool(rewards[LISTENER][0]), retired=0)

    def set_hidden(self, token: int) -> None:
        """Chooses the hidden token. A token that has been sent is dropped, and the speaker moves again.

        Args:
            token: From 0 to `vocab - 1`.

        Raises:
            ValueError: The token is out of range.
        """
        super().set_hidden(token)
        self._update_attributes(self._won, self._retired)

    def clone_state(self) -> dict[str, Any]:
        """Saves the complete state, including the random generators.

        Returns:
            Plain data for `restore_state`. It shares no memory with the environment.
        """
        return {"slot": super().clone_state(), "won": self._won, "retired": self._retired}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Returns to a saved state.

        Args:
            state: What `clone_state` returned, in an environment with the same arguments.

        Raises:
            ValueError: The state is invalid. Nothing has changed.
        """
        _checks.record("the state", state, ["slot", "won", "retired"])
        row = self._checked_row(state["slot"])
        won = _checks.flag("won", state["won"])
        retired = _checks.integer("retired", state["retired"], 0, len(AGENTS))
        if (won or retired) and not row["done"][0]:
            raise ValueError("won and retired must be unset while the game goes on")
        self._batch.set_state(self._slots, row)
        self._update_attributes(won, retired)

    def _update_attributes(self, won: bool, retired: int) -> None:
        """Derive PettingZoo's attributes from the state.

        `retired` counts the agents that have taken their final step, with None, after the game ended.
        """
        self._won, self._retired = won, retired
        over = bool(self._read("done"))
        self.agents = [] if self._read("needs_reset") else list(AGENTS[retired:])
        listener_is_next = retired > 0 if over else self.received != SILENCE
        self.agent_selection = LISTENER if listener_is_next else SPEAKER
        self.rewards = dict.fromkeys(self.agents, float(won and not retired))
        self._cumulative_rewards = dict.fromkeys(self.agents, float(won))
        self.terminations = dict.fromkeys(self.agents, over)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Infos] = {agent: {} for agent in self.agents}


class SignalingSolo(_Round, BatchedEnv[SignalingDynamics]):
    """The signaling game for one agent. It sees the hidden token, and its action is both token and guess.

    Args:
        vocab: The number of tokens, from 1 to 4,096.
        hidden: The token to be guessed, which resets keep. With "random", each reset draws a new one.
        seed: Seeds the episodes until a reset gives another seed.
        render_mode: "ansi" for text, "rgb_array" for a picture, or None.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """

    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 1}  # noqa: RUF012

    def __init__(
        self,
        vocab: int = 2,
        hidden: int | str = 0,
        *,
        seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(SoloDynamics(vocab, hidden), seed, render_mode)
