"""Adds a shard's finished episodes to its totals. It is told only of requests that run for the first time."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gymwire.v1.environments_pb2 import AUTORESET_NEXT_STEP, AUTORESET_SAME_STEP
from gymwire.v1.snapshots_pb2 import PHASE_DONE
from gymwire.wire.batches import Columns
from gymwire.wire.tensors import Array
from gymwire.wire.timesteps import Game
from gymwire_server.shared_memory.episode_table import UNKNOWN, EpisodeTable
from gymwire_server.shared_memory.shard_table import EPISODE_ENTRIES, EPISODE_RETURNS, EPISODE_STEPS, EPISODES
from gymwire_server.worker.host import Host, Report, Rows

log = logging.getLogger("gymwire")
_MODES: dict[int, AutoresetMode] = {
    AUTORESET_NEXT_STEP: AutoresetMode.NEXT_STEP,
    AUTORESET_SAME_STEP: AutoresetMode.SAME_STEP,
}
# What a slot's return and length become when its episode ends. Without autoreset, steps past the end
# belong to no episode. With next-step autoreset, the next step only resets, and brings the length to 0.
_AFTER_AN_EPISODE: dict[AutoresetMode | None, tuple[float, int]] = {
    AutoresetMode.NEXT_STEP: (0.0, -1),
    AutoresetMode.SAME_STEP: (0.0, 0),
}


class EpisodeCounter:
    """No method raises. An episode whose return is unknown, or is not a finite number, is left out."""

    def __init__(self, host: Host, row: memoryview, table: EpisodeTable | None) -> None:
        plan = host.plan
        self._traits, self._env_id = plan.spec.traits, plan.spec.id
        self._totals, self._float_totals = row, row.cast("B").cast("d")
        count = len(plan.slots)
        if table is not None and row[EPISODE_ENTRIES]:
            self._returns, self._lengths = table.entries(row[EPISODE_ENTRIES], count)
        else:
            self._returns, self._lengths = np.full(count, UNKNOWN), np.zeros(count, np.int64)
        # For one slot at a time, these views are several times quicker than NumPy.
        self._return_of: Any = self._returns.data
        self._length_of: Any = self._lengths.data
        self._mode = _autoreset_mode(host)
        self._next_return, self._next_length = _AFTER_AN_EPISODE.get(self._mode, (UNKNOWN, 0))
        self._agents = len(host.factory.api.possible_agents(host.env(0)))

    def note_reset(self, rows: Rows, options: Any) -> None:
        where = self._where(rows)
        if self._traits.is_indivisible and isinstance(options, dict):
            mask = options.get("reset_mask")
            if isinstance(mask, np.ndarray) and mask.shape == self._returns.shape:
                where = mask.astype(bool)
        self._returns[where], self._lengths[where] = 0.0, 0

    def note_restore(self, rows: Rows, phases: Sequence[int]) -> None:
        self._returns[self._where(rows)] = UNKNOWN
        if self._mode is AutoresetMode.NEXT_STEP and PHASE_DONE in phases:
            # The next step begins an episode, all of which will be seen.
            where = self._where([row for row, phase in zip(rows, phases, strict=True) if phase == PHASE_DONE])
            self._returns[where], self._lengths[where] = self._next_return, self._next_length

    def note_step(self, report: Report) -> None:
        rows, results = report.rows, report.results
        if not rows:
            return
        try:
            if isinstance(results, Columns):
                self._add_batch(rows, results.rewards, _ended(results))
            elif isinstance(results, dict):
                self._add_batched_games(rows, list(results.values()))
            elif self._traits.is_indivisible:
                self._add_native_vector(rows, results[0])
            elif self._traits.has_agents:
                self.note_timesteps(rows, [self._as_timestep(game) for game in results])
            else:
                self.note_timesteps(rows, results)
        except Exception as error:
            self._give_up(rows, error)

    def note_timesteps(self, rows: Rows, timesteps: Sequence[Any]) -> None:
        """`note_step` for the results of Gymnasium environments. This runs for every slot at every step."""
        return_of, length_of = self._return_of, self._length_of
        try:
            for row, (_, reward, terminated, truncated, _) in zip(rows, timesteps):  # noqa: B905 (strict is slow)
                return_of[row] += reward if type(reward) is float else _as_number(reward)
                length_of[row] += 1
                if terminated or truncated:
                    self._add_to_totals(1, return_of[row], length_of[row])
                    return_of[row], length_of[row] = self._next_return, self._next_length
        except Exception as error:
            self._give_up(rows, error)

    def _as_timestep(self, game: Any) -> tuple[Any, ...]:
        reward = sum(map(_as_number, game.rewards.values())) / (self._agents or len(game.rewards) or 1)
        return None, reward, self._has_ended(game), False, None

    def _has_ended(self, game: Game) -> bool:
        if self._traits.takes_turns:
            # A client may reset without stepping the finished agents out of the game.
            return _have_all_finished(game, game.live)
        if self._mode is AutoresetMode.SAME_STEP and game.terminations:
            # The live agents are already those of the next episode.
            return _have_all_finished(game, game.terminations)
        return not game.live

    def _add_native_vector(self, rows: Rows, result: Any) -> None:
        rewards = np.asarray(result.reward, np.float64)
        if rewards.ndim > 1:
            rewards = rewards.reshape(len(rewards), -1).sum(axis=1)
        self._add_batch(rows, rewards, _ended(result))

    def _add_batched_games(self, rows: Rows, agents: list[Any]) -> None:
        rewards = sum(columns.rewards for columns in agents) / len(agents)
        self._add_batch(rows, rewards, np.logical_and.reduce([_ended(columns) for columns in agents]))

    def _add_batch(self, rows: Rows, rewards: Any, has_ended: Array) -> None:
        returns, lengths, ended = self._returns, self._lengths, has_ended.nonzero()[0]
        where = self._where(rows)
        if isinstance(where, slice):
            returns += rewards
            lengths += 1
        else:
            returns[where] += rewards
            lengths[where] += 1
            ended = where[ended]
        if not len(ended):
            return
        counted, total = ended, float(returns[ended].sum())
        if not isfinite(total):
            counted = ended[np.isfinite(returns[ended])]
            total = float(returns[counted].sum())
        self._add_to_totals(len(counted), total, int(lengths[counted].sum()))
        returns[ended], lengths[ended] = self._next_return, self._next_length

    def _add_to_totals(self, count: int, returns: float, steps: int) -> None:
        total = self._float_totals[EPISODE_RETURNS] + returns
        if isfinite(total):
            self._totals[EPISODE_STEPS] += steps
            self._float_totals[EPISODE_RETURNS] = total
            self._totals[EPISODES] += count

    def _where(self, rows: Rows) -> Any:
        """The rows as an index into the arrays. A native vector's one row stands for all slots."""
        is_all = len(rows) == len(self._returns) or (self._traits.is_indivisible and len(rows) > 0)
        return slice(None) if is_all else np.array(rows, np.intp)

    def _give_up(self, rows: Rows, error: Exception) -> None:
        log.debug("cannot count the episodes of %s: %r", self._env_id, error)
        self._returns[self._where(rows)] = UNKNOWN


def _autoreset_mode(host: Host) -> AutoresetMode | None:
    if not host.plan.spec.traits.is_indivisible:
        return _MODES.get(host.plan.autoreset)
    # A native vector resets its own slots. Gymnasium's wrappers assume the same if it does not say how.
    metadata = getattr(host.env(0), "metadata", None)
    mode = metadata.get("autoreset_mode") if isinstance(metadata, Mapping) else None
    return next((known for known in AutoresetMode if mode in (known, known.value)), AutoresetMode.NEXT_STEP)


def _ended(results: Any) -> Array:
    has_ended: Array = np.logical_or(results.terminated, results.truncated)
    return has_ended


def _have_all_finished(game: Game, agents: Any) -> bool:
    return all(game.terminations.get(agent) or game.truncations.get(agent) for agent in agents)


def _as_number(reward: Any) -> float:
    """A vector counts as the sum of its parts."""
    try:
        if isinstance(reward, (np.ndarray, list, tuple)):
            return float(np.sum(reward))
        return float(reward)
    except Exception:
        return UNKNOWN
