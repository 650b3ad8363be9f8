"""The rules of the signaling game, and its batch of two agents."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from gymwire_envs import _checks, _random
from gymwire_envs._dynamics import Array, Dynamics, Field, State
from gymwire_envs._engine import Batch, Infos, Seeds, Slots
from gymwire_envs.communication import AgentLayout, place_message

MAX_VOCAB = 4096
SPEAKER, LISTENER = AGENTS = ("speaker", "listener")
SILENCE = -1


class SignalingDynamics(Dynamics):
    """The game with both roles joined into one agent, whose action is `[token, guess]`.

    The observation is the speaker's followed by the listener's.
    """

    def __init__(self, vocab: int, hidden: int | str) -> None:
        self.vocab = _checks.integer("vocab", vocab, 1, MAX_VOCAB)
        self.action_space = Discrete(self.vocab)
        self.draws_hidden = isinstance(hidden, str) and hidden == "random"
        first = 0
        if not self.draws_hidden:
            first = _checks.integer('hidden, unless "random",', hidden, 0, self.vocab - 1)
        self.fields = {
            "hidden": Field(np.int64, 0, self.vocab - 1, initial=first),
            "received": Field(np.int64, SILENCE, self.vocab - 1, initial=SILENCE),
            "guess": Field(np.int64, SILENCE, self.vocab - 1, initial=SILENCE),
        }
        self.layouts = {
            SPEAKER: AgentLayout(message_vocab=[self.vocab]),
            LISTENER: AgentLayout(task_sizes=[self.vocab], message_obs_size=1),
        }
        self.observation_space = Box(
            np.array([0] * self.vocab + [SILENCE], np.float32),
            np.array([1] * self.vocab + [self.vocab - 1], np.float32),
        )

    def start(self, state: State) -> None:
        if self.draws_hidden:
            state["hidden"][:] = _random.uniform(state) * self.vocab
        state["received"].fill(SILENCE)
        state["guess"].fill(SILENCE)

    def advance(self, state: State, actions: Array) -> tuple[Array, Array]:
        # In the single-agent game an action is one number, which is both the token and the guess.
        entries = actions if actions.ndim == 2 else actions[:, None]
        state["received"][:], state["guess"][:] = entries[:, 0], entries[:, -1]
        won = (state["guess"] == state["hidden"]) & ~state["done"]
        return won.astype(np.float64), np.ones(len(actions), np.bool_)

    def observe(self, state: State) -> Array:
        return place_message(one_hot(state["hidden"], self.vocab + 1), state["received"][:, None], self.vocab)

    def read_options(self, options: dict[str, Any]) -> dict[str, int]:
        if "hidden" not in options:
            return {}
        return {"hidden": _checks.integer("hidden", options["hidden"], 0, self.vocab - 1)}


class SoloDynamics(SignalingDynamics):
    def __init__(self, vocab: int, hidden: int | str) -> None:
        super().__init__(vocab, hidden)
        self.observation_space = Box(0, 1, (self.vocab,), np.float32)

    def observe(self, state: State) -> Array:
        return one_hot(state["hidden"], self.vocab)


class SignalingBatch(Batch):
    """Takes and gives a dict by agent wherever a `Batch` has an array."""

    agents = list(AGENTS)  # noqa: RUF012

    def reset_slots(
        self, slots: Slots, seeds: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, Infos]:
        return _by_agent(*super().reset_slots(slots, seeds, options))

    def observe_slots(self, slots: Slots) -> tuple[Any, Infos]:
        return _by_agent(*super().observe_slots(slots))

    def check_actions(self, slots: Slots, actions: Any) -> None:
        ignored = self._check_running(slots, self._rows(slots))
        if not isinstance(actions, dict):
            raise ValueError(f"actions must be a dict by agent, got {_checks.shown(actions)}")
        for agent in actions:
            if agent not in AGENTS:
                raise ValueError(f"unknown agent {_checks.shown(agent)}; the agents are {list(AGENTS)}")
        for agent, entry in ((SPEAKER, "token"), (LISTENER, "guess")):
            if agent not in actions:
                raise ValueError(f"agent {agent!r} has no action")
            name = f"the {entry} of agent {agent!r}"
            self._check_indices(slots, name, actions[agent], (1,), self._num_actions, ignored)

    def step_slots(self, slots: Slots, actions: Any) -> tuple[Any, Any, Any, Any, Infos]:
        joint_actions = np.empty((self._count(slots), 2), np.int64)
        joint_actions[:, :1], joint_actions[:, 1:] = actions[SPEAKER], actions[LISTENER]
        joint, rewards, terminated, truncated, joint_infos = super().step_slots(slots, joint_actions)
        observations, infos = _by_agent(joint, joint_infos)
        return (
            observations,
            _same_for_both(rewards),
            _same_for_both(terminated),
            _same_for_both(truncated),
            infos,
        )

    def _steps_past_end(self) -> bool:
        return False  # a finished game has no agents left to act


def one_hot(indices: Array, width: int) -> Array:
    if width <= len(indices):
        return np.eye(width, dtype=np.float32).take(indices, 0)
    rows = np.zeros((len(indices), width), np.float32)
    rows[np.arange(len(indices)), indices] = 1
    return rows


def _same_for_both(values: Array) -> dict[str, Array]:
    return {SPEAKER: values, LISTENER: values.copy()}


def _split_by_agent(joint: Array) -> dict[str, Array]:
    return {SPEAKER: joint[:, :-1].copy(), LISTENER: joint[:, -1:].copy()}


def _by_agent(joint: Array, joint_infos: Infos) -> tuple[dict[str, Array], Infos]:
    infos: Infos = {agent: {} for agent in AGENTS}
    if joint_infos:
        ended = joint_infos["_final_obs"]
        for agent, final in _split_by_agent(joint_infos["final_obs"]).items():
            infos[agent] = {
                "final_obs": final,
                "_final_obs": ended.copy(),
                "final_info": {},
                "_final_info": ended.copy(),
            }
    return _split_by_agent(joint), infos
