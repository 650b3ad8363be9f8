"""Expands the nodes of a search tree in batches, beside the same search in this process."""

import copy
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol

import ale_py
import gymnasium
import mujoco
import numpy as np
import pettingzoo

import gymwire
from benchmarks.harness import Effort, Timed, gymwire_server, interleave, ratio, table, verdict
from gymwire_server.snapshot_methods.atari_memory import Emulator

gymnasium.register_envs(ale_py)
BATCH = 64
# A tree is started anew at this size, so that both sides search to the same depths however quick they are.
_BATCHES_IN_A_TREE = 10


class Node(NamedTuple):
    state: Any
    moves: Any
    """The legal ones in a game, and else None."""


class Expander(Protocol):
    root: Node

    def expand(self, parents: list[Node], actions: list[Any]) -> list[Node]:
        """Gives the children whose episodes go on."""


class LocalGame:
    """A copy written for these two games. It takes only what a move changes."""

    _TABLES = ("rewards", "_cumulative_rewards", "terminations", "truncations", "infos")

    def __init__(self, env_id: str) -> None:
        self.env = pettingzoo.make("aec", env_id)
        self.env.reset(seed=0)
        self.game, self.guard = self.env.unwrapped, self.env
        while type(self.guard).__name__ != "TerminateIllegalWrapper":
            self.guard = self.guard.env
        self.root = self._node()

    def _copy(self, source: dict[str, Any]) -> dict[str, Any]:
        state = {name: source[name].copy() for name in ("board", "agents", *self._TABLES)}
        state["_agent_selector"] = copy.copy(source["_agent_selector"])
        state["agent_selection"] = source["agent_selection"]
        if "board_history" in source:
            state["board_history"] = source["board_history"]
        return state

    def _node(self) -> Node:
        observation = self.env.last()[0]
        # The next restore replaces these objects, so the node can keep them with no copy.
        state = dict(vars(self.game)), self.guard._prev_obs, self.guard._prev_info
        return Node(state, np.flatnonzero(observation["action_mask"]))

    def expand(self, parents: list[Node], actions: list[Any]) -> list[Node]:
        children = []
        for parent, action in zip(parents, actions, strict=True):
            attributes, self.guard._prev_obs, self.guard._prev_info = parent.state
            vars(self.game).update(self._copy(attributes))
            self.env.step(action)
            child = self._node()
            if not self.game.terminations[self.game.agent_selection]:
                children.append(child)
        return children


class LocalEnv:
    def __init__(self, env_id: str) -> None:
        self.env = gymnasium.make(env_id, max_episode_steps=-1, disable_env_checker=True)
        self.simulator: Any = self.env.unwrapped
        self.env.reset(seed=0)
        self.root = Node(self.save(), None)

    def save(self) -> Any:
        raise NotImplementedError

    def restore(self, state: Any) -> None:
        raise NotImplementedError

    def expand(self, parents: list[Node], actions: list[Any]) -> list[Node]:
        children = []
        for parent, action in zip(parents, actions, strict=True):
            self.restore(parent.state)
            terminated = self.env.step(action)[2]
            child = Node(self.save(), None)
            if not terminated:
                children.append(child)
        return children


class InexactAtari(LocalEnv):
    """ALE's own state. It lacks the sticky action and the screen."""

    def save(self) -> Any:
        return self.simulator.ale.cloneState(include_rng=True)

    def restore(self, state: Any) -> None:
        self.simulator.ale.restoreState(state)


class LocalAtari(InexactAtari):
    """The same, with the emulator's memory that makes it exact."""

    def save(self) -> Any:
        return super().save(), Emulator(self.simulator.ale).read()

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        Emulator(self.simulator.ale).write(state[1])


class LocalMujoco(LocalEnv):
    """Ant's reward reads positions from before the last substep, so only a whole `MjData` is exact."""

    def save(self) -> Any:
        return copy.copy(self.simulator.data)

    def restore(self, state: Any) -> None:
        mujoco.mj_copyData(self.simulator.data, self.simulator.model, state)


class RemoteGame:
    def __init__(self, env_id: str, client: gymwire.Client) -> None:
        self.games = client.make_aec_vec(env_id, BATCH)
        observations, _ = self.games.reset(seed=0)
        self.root = Node(self.games.snapshot([0], "server"), np.flatnonzero(observations["action_mask"][0]))

    def expand(self, parents: list[Node], actions: list[Any]) -> list[Node]:
        results, children = self.games.step_from([parent.state for parent in parents], actions)
        observations, _, terminated, _, _ = results
        rows = zip(children, observations["action_mask"], terminated, strict=True)
        return [Node(state, np.flatnonzero(mask)) for state, mask, is_over in rows if not is_over]


class RemoteEnv:
    def __init__(self, env_id: str, client: gymwire.Client) -> None:
        self.envs = client.make_vec(env_id, BATCH)
        self.envs.reset(seed=0)
        self.root = Node(self.envs.snapshot([0], "server"), None)

    def expand(self, parents: list[Node], actions: list[Any]) -> list[Node]:
        results, children = self.envs.step_from([parent.state for parent in parents], np.array(actions))
        return [Node(state, None) for state, is_over in zip(children, results[2], strict=True) if not is_over]


def searching(expander: Expander, samples: list[Any]) -> Timed:
    """Each batch expands random nodes of the two batches before it, so the tree grows deep as well as wide."""
    rng = np.random.default_rng(0)

    def action_for(node: Node) -> Any:
        choices = samples if node.moves is None else node.moves
        return choices[rng.integers(len(choices))]

    def rate(seconds: float) -> float:
        started, expansions = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            tree = [expander.root]
            for _ in range(_BATCHES_IN_A_TREE):
                newest = tree[-2 * BATCH :]
                parents = [newest[index] for index in rng.integers(len(newest), size=BATCH)]
                tree += expander.expand(parents, [action_for(parent) for parent in parents])
                expansions += BATCH
        return expansions / elapsed

    return Timed(rate)


class Case(NamedTuple):
    env_id: str
    local: Callable[[str], Any]
    remote: Callable[[str, gymwire.Client], Expander]
    target: float | None
    """None for a local copy that is not exact."""


CASES = [
    Case("classic/connect_four-v3", LocalGame, RemoteGame, 2),
    Case("classic/chess-v6", LocalGame, RemoteGame, 2),
    Case("ALE/MontezumaRevenge-v5", LocalAtari, RemoteEnv, 2),
    Case("ALE/MontezumaRevenge-v5", InexactAtari, RemoteEnv, None),
    Case("Ant-v5", LocalMujoco, RemoteEnv, 1),
]


def _row(case: Case, address: str, effort: Effort) -> list[str]:
    with ExitStack() as stack:
        local = case.local(case.env_id)
        remote = case.remote(case.env_id, stack.enter_context(gymwire.connect(address)))
        samples = []
        if isinstance(local, LocalEnv):
            local.env.action_space.seed(0)
            samples = [local.env.action_space.sample() for _ in range(256)]
        rates = interleave({"local": searching(local, samples), "remote": searching(remote, samples)}, effort)
    cost = ratio(rates["local"], rates["remote"])
    micros = [f"{1e6 / statistics.median(own):,.0f}" for own in rates.values()]
    if case.target is None:
        return ["the same, beside ALE's inexact copy", *micros, f"{cost:.2f}", "", ""]
    return [case.env_id, *micros, f"{cost:.2f}", f"{case.target:g}", verdict(cost <= case.target)]


def measure(effort: Effort) -> str:
    with gymwire_server() as server:
        rows = [_row(case, server.address, effort) for case in effort.cases(CASES, (0,))]
    return table(["one expansion of", "local, µs", "gymwire, µs", "ratio", "at most", ""], rows)
